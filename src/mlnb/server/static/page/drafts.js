// Choices that are not saved yet. Each draft belongs to one question, and waits while others are asked.

import { passing, sameLabels, sameQuestion, state } from "./state.js";
import { areRivals, withoutRivals } from "./targets.js";

// Newest first: {model, text, record, item, ticked: Map of rows by label, touched: likewise, revision, suggested,
// attempts, conflict, wasSent, isSaved}.
let drafts = [];

const byLabel = (rows) => new Map(rows.map((row) => [row.label, row]));

export const currentDraft = () => drafts.find((draft) => sameQuestion(draft, state.answer));
export const hasChanges = () => Boolean(currentDraft()) && !currentDraft().isSaved;
export const unsavedDrafts = () => drafts.filter(({ isSaved }) => !isSaved);

/** The rows that a save would send, by label. */
export const ticked = () => currentDraft()?.ticked ?? byLabel(passing());

/** The answer's draft, which is begun if there is none. It keeps the revision and the suggestions that it began with. */
export function openDraft() {
  const { model, text, record, item, revision } = state.answer;
  if (!currentDraft()) {
    const suggested = Object.fromEntries(passing(null).map(({ label, score }) => [label, score]));
    drafts.unshift({ model, text, record, item, revision, suggested, ticked: ticked(), touched: new Map(), attempts: [] });
  }
  return Object.assign(currentDraft(), { isSaved: false });
}

export function tick(row, isTicked) {
  const draft = openDraft();
  draft.touched.set(row.label, row);
  for (const label of isTicked ? draft.ticked.keys() : []) {
    if (areRivals(label, row.label, state.answer.schema)) draft.ticked.delete(label);
  }
  if (isTicked) draft.ticked.set(row.label, row);
  else draft.ticked.delete(row.label);
  // A row that was added and then unticked stays, so that it can be ticked again.
  const onlyProposed = [...draft.touched.values()].every(({ score }) => score !== undefined);
  const isUnchanged = sameLabels([...draft.ticked.keys()], passing().map(({ label }) => label));
  if (isUnchanged && onlyProposed && !draft.wasSent) discard(draft);
}

/** The slider decides the labels that were not ticked or unticked by hand. */
export function followThreshold() {
  const draft = currentDraft();
  if (!draft || draft.isSaved) return;
  const isTouched = ({ label }) => draft.touched.has(label);
  const byHand = [...draft.ticked.values()].filter(isTouched);
  draft.ticked = byLabel(withoutRivals([...byHand, ...passing().filter((row) => !isTouched(row))], state.answer.schema));
}

export function discard(draft) {
  drafts = drafts.filter((other) => other !== draft);
}

/** A saved draft stays until the next answer, or the ticks would fall back to the answer that it corrected. */
export function dropSavedDrafts() {
  drafts = unsavedDrafts();
}

addEventListener("beforeunload", (event) => {
  if (unsavedDrafts().length > 0) event.preventDefault();
});
