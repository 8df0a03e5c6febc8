// What the page knows. Handlers change it and call `update`, and each part then draws itself from it.

import { content, sameContent } from "./record.js";
import { withoutRivals } from "./targets.js";
import { hundredths } from "./wording.js";

export const state = {
  // The summary of the model in the menu.
  model: null,
  // The reply of /session.
  session: null,
  // The queue's {position, id, record} that stands in place of the form.
  item: null,
  // {model, text, record, item, schema, rows: [{label, name, score, reason}], chosen: Set, revision, isExplained, isOutdated}
  answer: null,
  isAsking: false,
  // In hundredths, or null for the model's own choice.
  threshold: null,
  // The label whose explanation is open.
  picked: null,
  showsAll: false,
  // This tab's last save: {question, labels, id, number, earlier}. `earlier` is its own that it replaced.
  saved: null,
  // How many saves and undos are under way.
  pending: 0,
  // Grows whenever the history may have changed.
  edition: 0,
  // How many changes this tab has taken back.
  undos: 0,
};

const renderers = [];

export function renderWith(...parts) {
  renderers.push(...parts);
}

export function update(changes = {}) {
  Object.assign(state, changes);
  for (const render of renderers) render();
}

/** A question is a model's name and a text or a record. Answers, drafts and saves each belong to one. */
export const question = () => ({ model: state.model?.name, ...content(state.item, state.model?.schema) });
export const sameQuestion = (a, b) => Boolean(a && b) && a.model === b.model && sameContent(a, b);
export const isAnswered = () => sameQuestion(state.answer, question());
export const mayTeach = () => Boolean(state.model?.learns && state.session.may_teach);
export const canCorrect = () => mayTeach() && isAnswered();

export const sameLabels = (a, b) => a.length === b.length && a.every((label) => b.includes(label));

/** The answer's rows that reach the threshold, or without one the model's chosen set. */
export function passing(threshold = state.threshold) {
  const { rows, chosen, schema } = state.answer;
  const passes = ({ label, score }) => (threshold === null ? chosen.has(label) : hundredths(score) >= threshold);
  return withoutRivals(rows.filter(passes), schema);
}
