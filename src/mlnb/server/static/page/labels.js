// The list of labels. It is one stop for Tab, and the arrow keys move within it.

import { byId, fromTemplate, setName, setText, show } from "./dom.js";
import { currentDraft, tick, ticked } from "./drafts.js";
import { isWide } from "./explanation.js";
import { canCorrect, passing, state, update } from "./state.js";
import { spelled } from "./wording.js";

const ALWAYS_SHOWN = 10;

// An element lasts as long as its label is listed, so that it keeps the focus.
const elements = new Map();
let listed = [];
let lastFocused = null;

const controlOf = (label) => elements.get(label).querySelector(canCorrect() ? "input" : "button");

export function renderLabels() {
  const hadFocus = byId("labels").contains(document.activeElement);
  const rows = state.answer?.rows ?? [];
  const kept = state.answer ? ticked() : new Map();
  const passed = new Set(state.answer ? passing().map(({ label }) => label) : []);
  const drafted = new Map([...(currentDraft()?.touched ?? []), ...kept]);
  const isListed = ({ label }, rank) =>
    state.showsAll || rank < ALWAYS_SHOWN || drafted.has(label) || passed.has(label) || label === state.picked;
  const proposed = rows.filter(isListed);
  const added = new Map(drafted);
  for (const { label } of rows) added.delete(label);
  listed = [...proposed, ...[...added.values()].map(({ label, name, isNew }) => ({ label, name, isNew }))];

  arrange();
  const stop = [lastFocused, state.picked, listed[0]?.label].find((label) => elements.has(label));
  for (const row of listed) fill(row, kept.has(row.label), passed.has(row.label));
  if (stop !== undefined) controlOf(stop).tabIndex = 0;
  if (hadFocus && !byId("labels").contains(document.activeElement)) {
    (stop === undefined ? byId("text") : controlOf(stop)).focus({ preventScroll: true });
  }
  setText(byId("more"), state.showsAll ? "Show fewer" : `Show ${rows.length - proposed.length} more`);
  show("more", state.showsAll || proposed.length < rows.length);
  byId("keys").hidden = listed.length === 0;
  byId("learning-keys").hidden = !state.model?.learns;
}

function arrange() {
  const labels = new Set(listed.map(({ label }) => label));
  for (const [label, element] of elements) {
    if (labels.has(label)) continue;
    element.remove();
    elements.delete(label);
  }
  const list = byId("labels");
  listed.forEach(({ label }, place) => {
    if (!elements.has(label)) elements.set(label, newElement(label));
    if (list.children[place] !== elements.get(label)) list.insertBefore(elements.get(label), list.children[place] ?? null);
  });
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
    if (event.key === "Enter" && event.target === box) toggle();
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

function fill({ label, name, notation, score, isNew }, isKept, isPassed) {
  const element = elements.get(label);
  const part = (selector) => element.querySelector(selector);
  const [box, button] = element.querySelectorAll("input, button");
  element.classList.toggle("kept", isKept);
  element.classList.toggle("rejected", isPassed && !isKept);
  element.classList.toggle("picked", label === state.picked);
  setName(part(".name"), name);
  setName(part(".id"), notation || (name === label ? "" : label));
  setText(part(".unseen"), isKept ? "" : " (left out)");
  setText(part(".change"), isKept === isPassed ? "" : isPassed ? "rejected" : isNew ? "new" : "added");
  setText(part(".score"), score === undefined ? "" : spelled(score));
  part(".bar span").style.width = `${100 * (score ?? 0)}%`;
  part(".tick").hidden = !state.model.learns;
  Object.assign(box, { checked: isKept, disabled: !canCorrect(), tabIndex: -1 });
  box.setAttribute("aria-label", score === undefined ? name : `${name}, ${spelled(score)}`);
  button.tabIndex = -1;
  button.setAttribute("aria-expanded", label === state.picked);
}

byId("more").addEventListener("click", () => update({ showsAll: !state.showsAll }));
