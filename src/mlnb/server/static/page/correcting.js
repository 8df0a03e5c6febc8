// The buttons that save and undo, and what they report.

import { refresh } from "./asking.js";
import { ConflictError, correct, failureOf, inTurn, takeBack } from "./changes.js";
import { byId, onShortcut, onSingleClick, say, setText, show } from "./dom.js";
import { currentDraft, discard, dropSavedDrafts, hasChanges, openDraft, ticked } from "./drafts.js";
import { rememberQuestion } from "./history.js";
import { caption, contentOf } from "./record.js";
import { finishAdding } from "./search.js";
import { canCorrect, mayTeach, sameLabels, sameQuestion, state, update } from "./state.js";
import { counted, excerpt } from "./wording.js";

// What became of the last request: {about: a question, message, isError, saved}.
let report = null;
// The last save that is not finished: {draft, labels, done}.
let underWay = null;

function tell(about, message, isError = false) {
  report = { about, message, isError };
  update();
}

/** Whether the ticks on show are those of this tab's last save. */
export const isSaved = () =>
  !hasChanges() && sameQuestion(state.saved?.question, state.answer) && sameLabels([...ticked().keys()], state.saved.labels);

export function renderCorrecting() {
  const { answer, model, pending } = state;
  const last = state.saved?.question.model === model?.name ? state.saved?.question : null;
  const isInConflict = canCorrect() && Boolean(currentDraft()?.conflict);
  const count = answer ? ticked().size : 0;
  show("saving", mayTeach() && Boolean(answer || last || report || state.item));
  setText(byId("save"), count > 0 ? `Save ${counted(count, "label")}` : "Save: no label applies");
  show("save", Boolean(answer));
  // Not `disabled`, which would drop the focus.
  byId("save").setAttribute("aria-disabled", !canCorrect());
  byId("undo").setAttribute("aria-disabled", pending > 0);
  show("discard", hasChanges() && canCorrect() && !pending && !isInConflict, "save");
  show("conflict", isInConflict && !pending, "save");
  setText(byId("undo"), !last || sameQuestion(last, answer) ? "Undo" : `Undo “${excerpt(caption(last))}”`);
  show("undo", Boolean(last), "save");

  // "Saved" must not stand under ticks that have changed since, nor outlast an undo from the history.
  if (!pending && !report?.isError && (hasChanges() || (report?.saved && report.saved !== state.saved))) report = null;
  const told = isInConflict && !pending ? currentDraft().conflict : report;
  const subject = told && !(canCorrect() && sameQuestion(told.about, answer)) ? `“${excerpt(caption(told.about))}”: ` : "";
  say("save-status", told ? subject + told.message : hasChanges() ? "Not saved yet." : "", Boolean(told?.isError));
}

/** Saves the ticks, with any label that is being added. Gives whether that worked. */
export async function save() {
  const { answer } = state;
  if (!canCorrect()) return false;
  const adding = finishAdding();
  if (adding && !((await adding) && sameQuestion(answer, state.answer))) {
    tell(answer, "Not saved, because a label could not be added.", true);
    return false;
  }
  // With a revision from before the last save, the server knows that save again, and enters nothing.
  const seen = isSaved() && { revision: state.saved.number - 1 };
  const draft = Object.assign(openDraft(), { wasSent: true }, seen);
  const [labels, rows] = [[...draft.ticked.keys()], [...draft.ticked.values()]];
  if (underWay?.draft === draft && sameLabels(underWay.labels, labels)) return underWay.done;
  const sending = (underWay = { draft, labels, done: inTurn(() => send(draft, labels, rows)) });
  return sending.done.finally(() => underWay === sending && (underWay = null));
}

async function send(draft, labels, rows) {
  const { model, text, record, item, revision, suggested, attempts } = draft;
  const names = rows.filter(({ label, name, isNew }) => isNew && name !== label).map(({ label, name }) => [label, name]);
  const correction = { id: item?.id, ...contentOf(draft), labels, revision, suggested };
  const onWait = (message) => tell(draft, message);
  tell(draft, "Saving…");
  try {
    const reply = await correct(model, correction, { names, attempts, onWait });
    const [question, [id], [number]] = [{ model, text, record, item }, reply.ids, reply.changes];
    Object.assign(draft, { conflict: null, revision: number ?? revision, isSaved: sameLabels([...draft.ticked.keys()], labels) });
    const last = sameQuestion(state.saved?.question, question) ? state.saved : null;
    if (number !== undefined) state.saved = { question, labels, id, number, earlier: last?.number === number ? last.earlier : last };
    rememberQuestion(id, question);
    report = { about: draft, message: describe(draft, labels, reply), isError: number === undefined, saved: state.saved };
    return number !== undefined;
  } catch (error) {
    if (error instanceof ConflictError) {
      draft.conflict = { about: draft, message: `${error.message} Your choices are not saved.`, isError: true, revision: error.change };
      report = draft.conflict;
    } else {
      draft.conflict = null;
      tell(draft, failureOf(error, "save"), true);
    }
    return false;
  }
}

function describe({ record, attempts }, labels, { changes, new_labels: made, dropped_labels: dropped, replaced, warnings = [] }) {
  const saved = labels.length > 0 ? `Saved ${counted(labels.length, "label")}${made.length > 0 ? `, ${made.length} new` : ""}.` : "Saved: no label applies.";
  return [
    changes.length > 0 ? saved : "Nothing was saved.",
    // What a repeat replaces is most likely its own earlier attempt.
    replaced > 0 && attempts.length === 0 && `It replaces ${counted(replaced, "document")}${record ? "" : " with this text"}.`,
    dropped.length > 0 && `The model dropped ${counted(dropped.length, "label")} that no document has now.`,
    ...warnings.map((warning) => `The server warns: ${warning}.`),
  ].filter(Boolean).join(" ");
}

function undo() {
  const { saved, pending } = state;
  if (pending > 0 || !saved) return;
  const { question } = saved;
  inTurn(async () => {
    tell(question, "Undoing…");
    try {
      const reply = await takeBack(question.model, saved, (message) => tell(question, message));
      dropSavedDrafts();
      tell(question, reply?.replaced > 0 ? "Undone. Its earlier labels stand." : question.item ? "Undone. It is back in the queue." : "Undone.");
    } catch (error) {
      tell(question, failureOf(error, "undo"), true);
    }
  });
}

export function clearReport() {
  if (!report?.isError) report = null;
}

export function discardChanges() {
  discard(currentDraft());
  report = null;
  update();
}

onSingleClick(byId("save"), save);
onShortcut("s", mayTeach, save);
onSingleClick(byId("undo"), undo);
byId("discard").addEventListener("click", discardChanges);
onSingleClick(byId("overrule"), () => {
  currentDraft().revision = currentDraft().conflict.revision;
  save();
});
byId("yield").addEventListener("click", () => {
  discardChanges();
  refresh();
});
