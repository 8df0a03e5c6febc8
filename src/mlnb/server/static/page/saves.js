// Sending corrections and taking them back, with a record of what is known about each.

import { call } from "./api.js";
import { sameLabels, sameQuestion } from "./state.js";

// {model, text, record, rows, undo, made, status}, newest first. A request whose reply was lost leaves the status in doubt.
export let saves = [];
export const [SAVED, MAYBE_SAVED, UNDONE, MAYBE_UNDONE] = ["saved", "maybe saved", "undone", "maybe undone"];

const labelsOf = ({ rows }) => rows.map(({ label }) => label);

/** Only the newest: an older save's `undo` knows nothing of what came after it. */
export const undoable = (model) => saves.find((save) => save.model === model && save.undo && save.status !== UNDONE);

/** Saves the rows as the labels of the text or record. Gives the reply, and what the model turned out to have before. */
export async function send({ model, text, record }, rows, onWait) {
  const save = { model, text, record, rows, undo: null, status: MAYBE_SAVED };
  const labels = labelsOf(save);
  const names = rows.filter(({ label, name, isNew }) => isNew && name !== label).map(({ label, name }) => [label, name]);
  // It replaces the documents with its id, or else with the same content, so a repeat does no harm.
  const correction = record ? { record: Object.fromEntries(record), labels } : { text, labels };
  const body = { model, documents: [correction], ...(names.length > 0 && { label_names: Object.fromEntries(names) }) };
  const lost = saves.filter((other) => other.status === MAYBE_SAVED && sameQuestion(other, save));
  let reply;
  try {
    reply = await call("learn", { body, onWait });
  } catch (error) {
    if (!error.isRefusal && !lost.some((other) => sameLabels(labelsOf(other), labels))) saves.unshift(save);
    throw error;
  }
  // The undo holds the correction that this one replaced. That shows whether a lost attempt had arrived,
  // even one that the browser repeated by itself, as it does when a connection that it kept open is cut.
  const isOwn = ({ id = reply.ids[0], exact = true }) => exact && id === reply.ids[0];
  const replaced = reply.undo?.documents?.find(isOwn)?.labels;
  const wasStored = (each) => Boolean(replaced) && sameLabels(labelsOf(each), replaced);
  const arrived = lost.find(wasStored);
  if (arrived) arrived.status = SAVED;
  saves = saves.filter((other) => other === arrived || !lost.includes(other));
  const isRepeat = wasStored(save);
  const previous = saves.find((other) => sameQuestion(other, save));
  if (!(isRepeat && previous?.status === SAVED && wasStored(previous))) {
    saves.unshift({ ...save, status: SAVED, undo: isRepeat ? null : reply.undo, made: reply.new_labels });
  }
  return { reply, isRepeat, followsLost: Boolean(arrived) };
}

/** Gives the labels that the save made and that are known to outlast it. */
export async function takeBack(save, onWait) {
  // It also takes back later saves of its text that have no undo of their own.
  const affected = saves.slice(0, saves.indexOf(save) + 1).filter((each) => sameQuestion(each, save) && each.status !== UNDONE);
  try {
    const reply = await call("learn", { body: { ...save.undo, model: save.model }, onWait });
    for (const each of affected) each.status = UNDONE;
    // A repeat forgets nothing, and so does not tell what was dropped.
    return save.rows.filter(({ label }) => reply.forgotten > 0 && save.made.includes(label) && !reply.dropped_labels.includes(label));
  } catch (error) {
    if (!error.isRefusal) for (const each of affected) each.status = MAYBE_UNDONE;
    throw error;
  }
}
