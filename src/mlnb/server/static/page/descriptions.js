// Labels' names in the chosen language, with their notations and broader terms. They are fetched as they are shown.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { inBrowser } from "./memory.js";
import { state, update } from "./state.js";

// Proxies refuse a longer address, and the server more labels.
const QUERY_CHARACTERS = 4000;
const QUERY_LABELS = 100;

// {key, known: Map of {label, name, notation, broader}, asked: Set, wanted: []}, of one model in one language.
let cache = {};
let listedLanguages = null;

/** The chosen language, or undefined for the model's own. */
export const language = () => state.model?.languages.find((code) => code === inBrowser.get("language"));

/** The row, with what is known of its label. A new label is not the model's yet. */
export function described(row) {
  if (row.isNew) return row;
  const [model, key] = [state.answer?.model ?? state.model.name, JSON.stringify([state.model.name, language()])];
  if (model !== state.model.name) return row;
  if (cache.key !== key) cache = { key, known: new Map(), asked: new Set(), wanted: [] };
  if (!cache.asked.has(row.label)) {
    cache.asked.add(row.label);
    if (cache.wanted.push(row.label) === 1) queueMicrotask(() => fetchWanted(cache));
  }
  return { name: row.label, ...row, ...cache.known.get(row.label) };
}

/** Has them fetched again, and shows the old ones until then. */
export const expireDescriptions = () => cache.asked?.clear();

function fetchWanted({ known, wanted }) {
  while (wanted.length > 0) {
    const label = wanted.splice(0, 1);
    const fits = (labels) => encodeURIComponent(labels.join("&label=")).length <= QUERY_CHARACTERS;
    while (wanted.length > 0 && label.length < QUERY_LABELS && fits([...label, wanted[0]])) label.push(wanted.shift());
    call("labels", { query: { model: state.model.name, language: language(), label } }).then(
      ({ labels }) => {
        for (const each of labels) known.set(each.label, each);
        update();
      },
      // The labels stay usable without, and the next answer asks again.
      () => {},
    );
  }
}

export const withNotation = ({ notation, name }) => (notation ? `${notation} ${name}` : name);

/** What tells a label from another of the same name. */
export const broaderTerms = ({ broader = [] }) => (broader.length > 0 ? `under ${broader.join("; ")}` : "");

function nameOfLanguage(code) {
  try {
    return new Intl.DisplayNames(["en"], { type: "language" }).of(code);
  } catch {
    // A vocabulary's tag need not be well formed.
    return code;
  }
}

export function renderLanguages() {
  const [menu, codes] = [byId("language"), state.model?.languages ?? []];
  menu.hidden = codes.length < 2;
  if (listedLanguages !== codes.join()) {
    listedLanguages = codes.join();
    menu.replaceChildren(new Option("Default names", ""), ...codes.map((code) => new Option(`${nameOfLanguage(code)} names`, code)));
  }
  menu.value = language() ?? "";
}
