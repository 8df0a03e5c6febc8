// Adding a label: a combobox that searches the model's labels, and a form for one that it lacks.

import { call } from "./api.js";
import { broaderTerms, language } from "./descriptions.js";
import { byId, fromTemplate, say, setName, show } from "./dom.js";
import { tick } from "./drafts.js";
import { canCorrect, sameQuestion, state, update } from "./state.js";
import { questionsOf, targetOf } from "./targets.js";
import { cleaned, counted } from "./wording.js";

const MATCHES = 20;
const PAUSE_MILLISECONDS = 120;

const input = byId("search");
// Labels that were entered and wait for the server. Each promise gives whether its label was added.
const additions = new Set();

// The options listed, of which the last may be {name, target, isNew}, and the text that found them.
let options = [];
let searched = null;
let active = -1;
let underWay = new AbortController();
let timer, searchedFor;

export function renderSearch() {
  show("adding", canCorrect());
  input.placeholder = state.model?.closed_vocabulary ? "Add a label" : "Add a label, or make one";
  if (sameQuestion(searchedFor, state.answer)) return;
  searchedFor = state.answer;
  clear();
}

export const isAdding = () => additions.size > 0 || !byId("making").hidden;

/** Adds the labels that were entered or stand in the form, and gives whether all were. Null if there are none. */
export function finishAdding() {
  if (!isAdding()) return null;
  if (!byId("making").hidden && !byId("making").reportValidity()) return Promise.resolve(false);
  if (!byId("making").hidden) track(make());
  return Promise.all(additions).then((outcomes) => outcomes.every(Boolean));
}

function track(addition) {
  additions.add(addition);
  addition.finally(() => additions.delete(addition));
}

/** Gives the model's labels that match, and the one that the text names exactly. Null if the search failed or was ended. */
async function find(text, signal) {
  const query = { model: state.answer.model, q: text, limit: MATCHES, language: language() };
  say("search-status", "Searching…");
  try {
    const { labels, exact } = await call("labels", { query, signal, onWait: (message) => say("search-status", message) });
    return { labels, exact: exact && (labels.find(({ label }) => label === exact) ?? { label: exact, name: exact }) };
  } catch (error) {
    if (!signal?.aborted) {
      list([]);
      say("search-status", `${error.message} Press Enter to try again.`, true);
    }
    return null;
  }
}

function stop() {
  clearTimeout(timer);
  underWay.abort();
  underWay = new AbortController();
}

async function search() {
  const text = cleaned(input.value);
  if (!text) return close();
  stop();
  const found = await find(text, underWay.signal);
  if (found) offer(text, found);
}

function offer(text, { labels, exact }) {
  const matches = [...new Set([exact, ...labels])].filter(Boolean);
  list([...matches, ...(exact ? [] : newOptions(text, labels))], text);
  // Enter alone never makes a label, or every slip of the finger would.
  activate(matches.length > 0 ? 0 : -1);
  const count = matches.length < MATCHES ? `Found ${counted(matches.length, "matching label")}.` : `The first ${MATCHES} matches.`;
  say("search-status", matches.length > 0 ? count : "No label matches.");
}

/** Enter before the matches are there. The box is free at once, for whoever types on. */
async function addBest(text) {
  const { answer } = state;
  clear();
  const found = await find(text);
  if (!canCorrect() || !sameQuestion(answer, state.answer)) return false;
  const best = found?.exact ?? found?.labels[0];
  if (best) {
    add(best);
  } else if (input.value) {
    say("search-status", `“${text}” was not added: ${found ? "no label matches" : "the search failed"}.`, true);
  } else {
    input.value = text;
    if (found) offer(text, found);
  }
  return Boolean(best);
}

/** What the text could be made into: a label, or a value of one of the targets. */
function newOptions(text, found) {
  const { schema } = state.answer;
  const named = targetOf(text, schema);
  const possible = named === null ? questionsOf(schema).map((target) => [target, text]) : [[named, text.slice(named.length + 1).trim()]];
  const plain = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ");
  const exists = (wanted) => found.some(({ label, name }) => [label, name].map(plain).includes(plain(wanted)));
  return possible
    .filter(([target]) => target !== null || !state.model.closed_vocabulary)
    .filter(([target, name]) => name && !exists(target === null ? name : `${target}=${name}`))
    .map(([target, name]) => ({ name, target, isNew: true }));
}

function list(found, text = null) {
  [options, searched] = [found, text];
  byId("matches").replaceChildren(...options.map(optionRow));
  byId("matches").hidden = options.length === 0;
  byId("matches").classList.toggle("above", input.getBoundingClientRect().top > innerHeight / 2);
  input.setAttribute("aria-expanded", options.length > 0);
  activate(-1);
  if (options.length > 0) byId("matches").scrollIntoView({ block: "nearest" });
}

function optionRow(option, place) {
  const row = Object.assign(fromTemplate("match-row"), { id: `match-${place}` });
  const { label, name, notation, target, isNew } = option;
  row.classList.toggle("new", Boolean(isNew));
  setName(row.querySelector(".match"), isNew ? `Make a new ${target ?? "label"} “${name}”` : name);
  row.querySelector(".notation").textContent = notation ?? "";
  row.querySelector(".broader").textContent = broaderTerms(option);
  row.querySelector(".id").textContent = isNew || notation || name === label ? "" : label;
  row.addEventListener("click", () => choose(option));
  return row;
}

function activate(place) {
  active = place;
  const rows = [...byId("matches").children];
  rows.forEach((row, at) => row.setAttribute("aria-selected", at === place));
  if (place < 0) return input.removeAttribute("aria-activedescendant");
  input.setAttribute("aria-activedescendant", rows[place].id);
  rows[place].scrollIntoView({ block: "nearest" });
}

function close() {
  stop();
  list([]);
  say("search-status", "");
}

function clear() {
  input.value = "";
  byId("searching").hidden = false;
  show("making", false, "search");
  close();
}

function choose(option) {
  clear();
  if (!option.isNew) return add(option);
  if (option.target !== null) {
    const label = `${option.target}=${option.name}`;
    return add({ label, name: label, isNew: true });
  }
  byId("new-name").value = option.name;
  byId("new-id").value = "";
  show("making", true);
  show("searching", false, "new-name");
  byId("making").scrollIntoView({ block: "nearest" });
}

function add(row) {
  tick(state.answer.rows.find(({ label }) => label === row.label) ?? row, true);
  say("search-status", `Added ${row.name}.`);
  update();
  input.scrollIntoView({ block: "nearest" });
}

input.addEventListener("input", () => {
  stop();
  timer = setTimeout(search, PAUSE_MILLISECONDS);
});
input.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(step || event.key === "Enter" || event.key === "Escape")) return;
  const text = cleaned(input.value);
  if (event.ctrlKey || event.metaKey) {
    // The queue is about to save and go on, which would lose what was typed.
    if (event.key === "Enter" && text && state.item) searched === text && active >= 0 ? choose(options[active]) : track(addBest(text));
    return;
  }
  event.preventDefault();
  if (event.key === "Escape") options.length > 0 ? close() : clear();
  // The list may still be that of fewer letters.
  else if (searched !== text) step || !text ? search() : track(addBest(text));
  else if (step) activate(active < 0 && step < 0 ? options.length - 1 : (active + step + options.length) % options.length);
  else if (active >= 0) choose(options[active]);
});
// A longer message stays: if its lines went, a button would move from under the pointer that is pressing it.
input.addEventListener("blur", () => input.value && !byId("search-status").classList.contains("error") && close());
// Keeps the focus in the input.
byId("matches").addEventListener("mousedown", (event) => event.preventDefault());

/** Adds the form's label, and gives whether it did. A name that the model knows stands for that label. */
async function make() {
  const [name, id] = [cleaned(byId("new-name").value), cleaned(byId("new-id").value)];
  const { answer } = state;
  const found = await find(id || name);
  if (!found || !canCorrect() || !sameQuestion(answer, state.answer)) return false;
  if (id && found.exact) {
    say("search-status", `The model has ${id} already, as “${found.exact.name}”.`, true);
    return false;
  }
  if (!byId("making").hidden) clear();
  add(found.exact ?? { label: id || name, name, isNew: true });
  if (found.exact) say("search-status", `Added ${found.exact.name}, which is the model's label for “${name}”.`);
  return true;
}

byId("making").addEventListener("submit", (event) => {
  event.preventDefault();
  track(make());
});
byId("making").addEventListener("keydown", (event) => event.key === "Escape" && clear());
byId("cancel").addEventListener("click", clear);
