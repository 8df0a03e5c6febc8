// Changes to the model: sending corrections, taking them back, and reading the history.

import { call, RequestError } from "./api.js";
import { refresh } from "./asking.js";
import { language, withNotation } from "./descriptions.js";
import { namedUser, userName } from "./session.js";
import { sameLabels, state, update } from "./state.js";
import { timeOf } from "./wording.js";

const CONFLICT = 409;

// The changes that this tab made, as JSON of [model, number].
const own = new Set();
let lastTurn = Promise.resolve();

/** Someone has changed the record. Sending `change` as the revision overrules them. */
export class ConflictError extends RequestError {
  constructor({ number, user, time, action, after }, labels) {
    const who = user === userName() ? "You have, elsewhere," : `${user || "Someone"} has`;
    const names = after?.map((label) => nameIn(labels, label)).join(" · ") || "no label";
    const what = action === "forget" ? "erased this record" : after ? `changed this record to: ${names}` : "taken back this record's correction";
    super(`${who} ${what} (${timeOf(time)}).`, CONFLICT, number);
  }
}

export const nameIn = (labels, label) => (Object.hasOwn(labels, label) ? withNotation(labels[label]) : label);

/** Runs `work` after all that came before, so that the server gets changes in the order in which they were made. */
export function inTurn(work) {
  update({ pending: state.pending + 1 });
  const turn = lastTurn.then(work).finally(() => update({ pending: state.pending - 1 }));
  lastTurn = turn.catch(() => {});
  return turn;
}

/** Gives {changes, labels}, newest first. */
export const readHistory = (query, options) => call("history", { ...options, query: { language: language(), ...query } });

async function readChange(model, number) {
  const { changes, labels } = await readHistory({ model, before: number + 1, limit: 1 });
  return { change: changes.find((change) => change.number === number), labels };
}

async function learn(model, body, onWait) {
  const user = await namedUser(onWait);
  let mayHaveChanged = true;
  try {
    const reply = await call("learn", { body: { model, user, ...body }, onWait });
    for (const number of reply.changes) own.add(JSON.stringify([model, number]));
    return reply;
  } catch (error) {
    mayHaveChanged = !error.isRefusal || error.status === CONFLICT;
    throw error;
  } finally {
    if (mayHaveChanged) {
      state.edition++;
      refresh();
    }
  }
}

/**
 * Saves a document of /learn, and gives the reply. Throws a ConflictError if its record has changed since its revision.
 * `attempts` collects the labels of this record's saves whose replies were lost: those conflict with nothing.
 */
export async function correct(model, correction, { names = [], attempts, onWait }) {
  try {
    return await learn(model, { documents: [correction], ...(names.length > 0 && { label_names: Object.fromEntries(names) }) }, onWait);
  } catch (error) {
    if (!error.isRefusal) attempts.push(correction.labels);
    const revision = error.change;
    if (!(revision > correction.revision)) throw error;
    const { change, labels } = await readChange(model, revision).catch(() => ({}));
    if (!change) throw error;
    const isAttempt = change.user === userName() && change.after && attempts.some((sent) => sameLabels(sent, change.after));
    if (!isAttempt && !own.has(JSON.stringify([model, revision]))) throw new ConflictError(change, labels);
    return correct(model, { ...correction, revision }, { names, attempts, onWait });
  }
}

/** Takes a change back, and gives the reply. Without one it was taken back already, as by an attempt whose reply was lost. */
export async function takeBack(model, change, onWait) {
  let reply;
  try {
    reply = await learn(model, { revert: [change.number] }, onWait);
  } catch (error) {
    if (error.status !== CONFLICT || !(await readChange(model, change.number)).change?.reverted_by) throw error;
  }
  state.undos++;
  const { saved } = state;
  if (saved?.question.model === model && saved.id === change.id) update({ saved: saved.number === change.number ? saved.earlier : null });
  return reply;
}

const OUTCOMES = {
  save: ["This attempt saved nothing.", "The correction may or may not have been saved. Saving it again is safe."],
  undo: ["This attempt undid nothing.", "The change may or may not have been undone. Undoing it again is safe."],
};

/** What to tell of a failed "save" or "undo". */
export const failureOf = (error, action) => `${error.message} ${OUTCOMES[action][error.isRefusal ? 0 : 1]}`;
