// Adding a label: a combobox that searches the model's labels, and a form for one that it lacks.

import { call } from "./api.js";
import { byId, fromTemplate, say, setName, show } from "./dom.js";
import { tick } from "./drafts.js";
import { canCorrect, sameQuestion, state, update } from "./state.js";
import { questionsOf, targetOf } from "./targets.js";
import { counted } from "./wording.js";

const MATCHES = 20;
const PAUSE_MILLISECONDS = 120;

const input = byId("search");
const cleaned = (text) => text.toWellFormed().normalize().replace(/\s+/g, " ").trim();

// The options listed, of which the last may be {name, target, isNew}, and the text that found them.
let options = [];
let searched = null;
let active = -1;
let underWay = new AbortController();
let timer, searchedFor;

export function renderSearch() {
  show("adding", canCorrect());
  if (sameQuestion(searchedFor, state.answer)) return;
  searchedFor = state.answer;
  clear();
}

/** The model's labels that match, or null if the search failed or another has begun. */
async function find(text) {
  stop();
  const { signal } = underWay;
  const query = new URLSearchParams({ model: state.answer.model, q: text, limit: MATCHES });
  say("search-status", "Searching…");
  try {
    return (await call(`labels?${query}`, { signal, onWait: (message) => say("search-status", message) })).labels;
  } catch (error) {
    if (!signal.aborted) {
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
  const found = await find(text);
  if (!found) return;
  list([...found, ...newOptions(text, found)], text);
  // Enter alone never makes a label, or every slip of the finger would.
  activate(found.length > 0 ? 0 : -1);
  const count = found.length < MATCHES ? `Found ${counted(found.length, "label")}` : `The first ${MATCHES} matches`;
  say("search-status", `${count}.`);
}

/** What the text could be made into: a label, or a value of one of the targets. */
function newOptions(text, found) {
  const { schema } = state.answer;
  const named = targetOf(text, schema);
  const possible = named === null ? questionsOf(schema).map((target) => [target, text]) : [[named, text.slice(named.length + 1).trim()]];
  const exists = (wanted) => found.some(({ label, name }) => label === wanted || name === wanted);
  return possible
    .filter(([target, name]) => name && !exists(target === null ? name : `${target}=${name}`))
    .map(([target, name]) => ({ name, target, isNew: true }));
}

function list(found, text = null) {
  [options, searched] = [found, text];
  byId("matches").replaceChildren(...options.map(optionRow));
  byId("matches").hidden = options.length === 0;
  input.setAttribute("aria-expanded", options.length > 0);
  activate(-1);
  if (options.length > 0) byId("matches").scrollIntoView({ block: "nearest" });
}

function optionRow(option, place) {
  const row = Object.assign(fromTemplate("match-row"), { id: `match-${place}` });
  const { label, name, target, isNew } = option;
  row.classList.toggle("new", Boolean(isNew));
  setName(row.querySelector(".match"), isNew ? `Make a new ${target ?? "label"} “${name}”` : name);
  row.querySelector(".quiet").textContent = isNew || name === label ? "" : label;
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
  if (!option.isNew) return add(option);
  if (option.target !== null) {
    const label = `${option.target}=${option.name}`;
    return add({ label, name: label, isNew: true });
  }
  close();
  byId("new-name").value = option.name;
  byId("new-id").value = "";
  show("making", true);
  show("searching", false, "new-name");
  byId("making").scrollIntoView({ block: "nearest" });
}

function add(row) {
  tick(state.answer.rows.find(({ label }) => label === row.label) ?? row, true);
  clear();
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
  event.preventDefault();
  if (event.key === "Escape") options.length > 0 ? close() : clear();
  // The list may still be that of fewer letters.
  else if (searched !== cleaned(input.value)) search();
  else if (step) activate(active < 0 && step < 0 ? options.length - 1 : (active + step + options.length) % options.length);
  else if (active >= 0) choose(options[active]);
});
input.addEventListener("blur", close);
// Keeps the focus in the input.
byId("matches").addEventListener("mousedown", (event) => event.preventDefault());

byId("making").addEventListener("submit", async (event) => {
  event.preventDefault();
  const name = cleaned(byId("new-name").value);
  const label = cleaned(byId("new-id").value) || name;
  const found = await find(label);
  if (!found || !canCorrect()) return;
  const taken = found.find((match) => match.label === label);
  if (taken) say("search-status", `The model has ${label} already, as “${taken.name}”.`, true);
  else add({ label, name, isNew: true });
});
byId("making").addEventListener("keydown", (event) => event.key === "Escape" && clear());
byId("cancel").addEventListener("click", clear);
