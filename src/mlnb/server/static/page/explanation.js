// Why the picked label was given: its words in the text, the record's fields, and similar training documents.

import { byId, fromTemplate } from "./dom.js";
import { state, update } from "./state.js";
import { spelled, tidySnippet } from "./wording.js";

// Words with less than this share of the strongest word's weight stay unmarked.
const FAINTEST = 0.15;
const RESPELLINGS = 5;
const POOLED_SHOWN = 3;

// As in page.css.
export const isWide = matchMedia("(min-width: 52rem)");

// A field's value comes as a word, such as `reporter = 58`, that has no place in the text.
const isField = ({ spans }) => spans.length === 0;

// Held here, because the panel leaves the document with a row that it stands in.
const panel = byId("why");
let drawn = null;

export function renderExplanation() {
  const row = document.querySelector(".row.picked");
  const parent = row && !isWide.matches ? row : document.querySelector("main");
  if (panel.parentElement !== parent) parent.append(panel);
  panel.hidden = !row || (isWide.matches && !state.answer.isExplained);
  if (panel.hidden) return;
  const reason = state.answer.rows.find(({ label }) => label === state.picked)?.reason;
  byId("why-label").textContent = row.dataset.title;
  byId("marked").hidden = !reason || !state.answer.text;
  byId("evidence").hidden = !reason?.words.some(isField);
  byId("similar").hidden = !reason?.neighbours.length;
  if (!reason) {
    byId("why-note").textContent = state.answer.isExplained ? "The model did not propose it." : "The text is too long to explain.";
  } else if (reason !== drawn) {
    explain(reason, state.answer.text);
  }
  drawn = reason;
}

function explain(reason, text) {
  const { words, neighbours, matched_name: whole, partial_name: partial, name_spans: nameSpans } = reason;
  const keySpans = reason.key_phrases.flatMap(({ spans }) => spans);
  const pooled = reason.broadened_from.slice(0, POOLED_SHOWN).map(({ label, name, score }) => `${name ?? label} (${spelled(score)})`);
  byId("why-note").textContent = [
    pooled.length ? `No narrower label passed, so it was broadened from ${pooled.join(", ")}. The reasons are the first one's.` : "",
    words.length ? "The stronger a word's colour, the more it speaks for the label." : "",
    ...respellings(words),
    whole ? `The underlined words match its name “${whole}”.` : "",
    partial ? `The underlined words match only a part of its name “${partial}”.` : "",
    keySpans.length ? "The bold words are its key phrases, learnt from the training documents." : "",
    words.length || nameSpans.length || keySpans.length ? "" : "No single word carried it.",
  ].join(" ").trim();
  const box = byId("marked");
  box.replaceChildren(marked(text, words, nameSpans, whole ? "whole-name" : "partial-name", keySpans));
  box.scrollTop = (box.querySelector("mark")?.offsetTop ?? 0) - box.clientHeight / 3;
  // The keyboard needs a stop here only to scroll.
  box.tabIndex = box.scrollHeight > box.clientHeight ? 0 : -1;
  byId("field-values").replaceChildren(...words.filter(isField).map((field) => fieldRow(field, words[0].weight)));
  byId("neighbours").replaceChildren(...neighbours.map((neighbour) => neighbourRow(neighbour, text)));
}

function respellings(words) {
  // A pair says no more than its word.
  const respelt = words.filter(({ word, read_as: known }) => known != null && !/\s/.test(word) && !/[^,] /.test(known));
  return respelt.slice(0, RESPELLINGS).map(({ word, read_as: known }) => `“${word}” was read as ${known ? `“${known}”` : "a similar word"}.`);
}

function marked(text, words, nameSpans, nameClass, keySpans) {
  // Spans count code points, where JavaScript's strings count UTF-16 units. They may overlap.
  const characters = Array.from(text);
  const strengths = new Float32Array(characters.length);
  for (const { weight, spans } of words.toReversed()) {
    for (const [start, end] of spans) strengths.fill(weight / words[0].weight, start, end);
  }
  const [named, keyed] = [nameSpans, keySpans].map((spans) => {
    const isInside = new Uint8Array(characters.length);
    for (const [start, end] of spans) isInside.fill(1, start, end);
    return isInside;
  });
  const pieces = new DocumentFragment();
  for (let start = 0, end = 0; start < characters.length; start = end) {
    do end++;
    while (end < characters.length && [strengths, named, keyed].every((each) => each[end] === each[start]));
    const piece = characters.slice(start, end).join("");
    if (strengths[start] >= FAINTEST || named[start] || keyed[start]) {
      const mark = pieces.appendChild(document.createElement("mark"));
      mark.textContent = piece;
      mark.style.setProperty("--strength", strengths[start]);
      if (named[start]) mark.classList.add(nameClass);
      if (keyed[start]) mark.classList.add("key-phrase");
    } else {
      pieces.append(piece);
    }
  }
  return pieces;
}

function fieldRow({ word, weight }, strongest) {
  const row = document.createElement("li");
  const mark = row.appendChild(document.createElement("mark"));
  mark.textContent = word;
  mark.style.setProperty("--strength", weight / strongest);
  return row;
}

function neighbourRow({ id, similarity, snippet }, text) {
  const row = fromTemplate("neighbour-row");
  row.querySelector(".snippet").textContent = tidySnippet(snippet, text);
  row.querySelector(".source").textContent = `Document ${id} · similarity ${spelled(similarity)}`;
  return row;
}

isWide.addEventListener("change", () => update());
