// The list of labels, under a heading for each target. It is one stop for Tab, and the arrow keys move within it.

import { broaderTerms, described } from "./descriptions.js";
import { byId, focusQuestion, fromTemplate, setName, setText, show } from "./dom.js";
import { currentDraft, tick, ticked } from "./drafts.js";
import { isWide } from "./explanation.js";
import { canCorrect, mayTeach, passing, state, update } from "./state.js";
import { questionsOf, targetOf } from "./targets.js";
import { spelled } from "./wording.js";

const ALWAYS_SHOWN = 10;
const ALWAYS_SHOWN_OF_EACH = 3;

// An element lasts as long as its label is listed, so that it keeps the focus.
const elements = new Map();
const headings = new Map();
let listed = [];
let lastFocused = null;

const controlOf = (label) => elements.get(label).querySelector(canCorrect() ? "input" : "button");

export function renderLabels() {
  const hadFocus = byId("labels").contains(document.activeElement);
  const rows = state.answer?.rows ?? [];
  const kept = state.answer ? ticked() : new Map();
  const passed = new Set(state.answer ? passing().map(({ label }) => label) : []);
  const drafted = new Map([...(currentDraft()?.touched ?? []), ...kept]);
  const questions = state.answer ? questionsOf(state.answer.schema) : [];
  const alwaysShown = questions.length > 1 ? ALWAYS_SHOWN_OF_EACH : ALWAYS_SHOWN;
  const isListed = ({ label }, rank) =>
    state.showsAll || rank < alwaysShown || drafted.has(label) || passed.has(label) || label === state.picked;
  const unproposed = new Map(drafted);
  for (const { label } of rows) unproposed.delete(label);
  const added = [...unproposed.values()].map(({ label, name, isNew }) => ({ label, name, isNew }));
  // A model of targets alone may still have been taught an ordinary label.
  const groups = [...new Set(state.answer ? [...questions, null] : [])].map((target) => {
    const isOwn = ({ label }) => targetOf(label, state.answer.schema) === target;
    const own = rows.filter(isOwn).filter(isListed);
    // Labels from the search stand with the chosen ones, where they are in view.
    return { target, rows: own.toSpliced(own.findLastIndex(({ label }) => passed.has(label)) + 1, 0, ...added.filter(isOwn)) };
  });
  listed = groups.flatMap((group) => group.rows);
  const hiddenRows = rows.length + added.length - listed.length;

  arrange(groups.filter((group) => group.rows.length > 0));
  const stop = [lastFocused, state.picked, listed[0]?.label].find((label) => elements.has(label));
  for (const row of listed) fill(described(row), kept.has(row.label), passed.has(row.label));
  if (stop !== undefined) controlOf(stop).tabIndex = 0;
  if (hadFocus && !byId("labels").contains(document.activeElement)) {
    if (stop === undefined) focusQuestion();
    else controlOf(stop).focus({ preventScroll: true });
  }
  setText(byId("more"), state.showsAll ? "Show fewer" : `Show ${hiddenRows} more`);
  byId("more").setAttribute("aria-expanded", state.showsAll);
  show("more", state.showsAll || hiddenRows > 0);
  byId("keys").hidden = listed.length === 0;
  byId("learning-keys").hidden = !mayTeach();
}

/** Puts the keyboard on the best label, or without one in the search. */
export const focusLabels = () => (listed.length > 0 ? controlOf(listed[0].label) : byId("search")).focus({ preventScroll: true });

function arrange(groups) {
  const labels = new Set(listed.map(({ label }) => label));
  for (const [label, element] of elements) {
    if (labels.has(label)) continue;
    element.remove();
    elements.delete(label);
  }
  for (const label of labels) if (!elements.has(label)) elements.set(label, newElement(label));
  const hasHeadings = state.answer?.schema.targets.length > 0;
  const wanted = groups.flatMap(({ target, rows }) => [...(hasHeadings ? [headingOf(target)] : []), ...rows.map(({ label }) => elements.get(label))]);
  for (const heading of headings.values()) if (!wanted.includes(heading)) heading.remove();
  const list = byId("labels");
  wanted.forEach((element, place) => {
    if (list.children[place] !== element) list.insertBefore(element, list.children[place] ?? null);
  });
}

function headingOf(target) {
  if (!headings.has(target)) headings.set(target, Object.assign(document.createElement("h3"), { textContent: target ?? "Other labels", dir: "auto" }));
  return headings.get(target);
}

function newElement(label) {
  const element = fromTemplate("label-row");
  const [box, button] = element.querySelectorAll("input, button");
  const place = () => listed.findIndex((row) => row.label === label);
  const toggle = () => pick(state.picked === label && !isWide.matches ? null : label);
  box.addEventListener("change", () => {
    tick(listed[place()], box.checked);
    update();
  });
  button.addEventListener("click", toggle);
  element.addEventListener("focusin", () => (lastFocused = label));
  element.addEventListener("keydown", (event) => {
    if (event.target !== box && event.target !== button) return;
    const target = { ArrowUp: place() - 1, ArrowDown: place() + 1, Home: 0, End: listed.length - 1 }[event.key];
    if (event.key === "Enter" && event.target === box && !event.ctrlKey && !event.metaKey) toggle();
    if (target === undefined) return;
    event.preventDefault();
    if (!listed[target]) return;
    const next = listed[target].label;
    controlOf(next).focus();
    pick(isWide.matches || state.picked !== null ? next : null);
  });
  return element;
}

function pick(label) {
  update({ picked: label });
  elements.get(label)?.scrollIntoView({ block: "nearest" });
}

function fill(row, isKept, isPassed) {
  const { label, name, notation, score, origin, isNew } = row;
  const element = elements.get(label);
  const part = (selector) => element.querySelector(selector);
  const [box, button] = element.querySelectorAll("input, button");
  element.classList.toggle("kept", isKept);
  element.classList.toggle("rejected", isPassed && !isKept);
  element.classList.toggle("picked", label === state.picked);
  const target = targetOf(label, state.answer.schema);
  const shown = target !== null && name === label ? label.slice(target.length + 1) : name;
  element.dataset.title = target === null ? shown : `${target} = ${shown}`;
  setName(part(".name"), shown);
  setText(part(".notation"), notation ?? "");
  setText(part(".origin"), origin ? `broadened from ${described({ label: origin }).name ?? origin}` : "");
  setText(part(".broader"), broaderTerms(row));
  setText(part(".id"), notation || name === label ? "" : label);
  part(".details").title = [broaderTerms(row), label].filter(Boolean).join("\n");
  setText(part(".unseen"), isKept ? "" : " (left out)");
  setText(part(".change"), isKept === isPassed ? "" : isPassed ? "rejected" : isNew ? "new" : "added");
  setText(part(".score"), score === undefined ? "" : spelled(score));
  part(".bar span").style.width = `${100 * (score ?? 0)}%`;
  part(".tick").hidden = !mayTeach();
  Object.assign(box, { checked: isKept, disabled: !canCorrect(), tabIndex: -1 });
  box.setAttribute("aria-label", element.dataset.title + (score === undefined ? "" : `, ${spelled(score)}`));
  button.tabIndex = -1;
  button.setAttribute("aria-expanded", label === state.picked);
}

byId("more").addEventListener("click", () => update({ showsAll: !state.showsAll }));
