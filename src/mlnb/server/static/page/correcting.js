// The buttons that save and undo, and what they report.

import { open, refresh } from "./asking.js";
import { byId, say, setText, show } from "./dom.js";
import { currentDraft, discard, dropSavedDrafts, openDraft, ticked } from "./drafts.js";
import { caption } from "./record.js";
import { saves, SAVED, send, takeBack, undoable } from "./saves.js";
import { canCorrect, sameLabels, sameQuestion, state, update } from "./state.js";
import { counted, excerpt } from "./wording.js";

// One request at a time, so that the server gets them in the order of the record.
let isSending = false;
// What became of the last request: {about: a question, message, isError}.
let report = null;

function tell(about, message, isError = false) {
  report = { about, message, isError };
  update();
}

export function renderCorrecting() {
  const { answer, model } = state;
  const last = undoable(model?.name);
  const hasChanges = Boolean(currentDraft()) && !currentDraft().isSaved;
  const isSaved = !hasChanges && saves.find((save) => sameQuestion(save, answer))?.status === SAVED;
  const count = answer ? ticked().size : 0;
  show("saving", Boolean(model?.learns && (answer || last || report)));
  setText(byId("save"), count > 0 ? `Save ${counted(count, "label")}` : "Save: no label applies");
  show("save", Boolean(answer));
  // Not `disabled`, which would drop the focus.
  byId("save").setAttribute("aria-disabled", isSending || !canCorrect());
  byId("undo").setAttribute("aria-disabled", isSending);
  show("discard", hasChanges && canCorrect() && !isSending, "save");
  show("next", isSaved && canCorrect());
  setText(byId("undo"), !last || sameQuestion(last, answer) ? "Undo" : `Undo “${excerpt(caption(last))}”`);
  show("undo", Boolean(last), "save");

  // "Saved" must not stand under ticks that have changed since.
  if (hasChanges && !isSending && !report?.isError) report = null;
  const subject = report && !(canCorrect() && sameQuestion(report.about, answer)) ? `“${excerpt(caption(report.about))}”: ` : "";
  say("save-status", report ? subject + report.message : hasChanges ? "Not saved yet." : "", Boolean(report?.isError));
}

/** Runs a request that changes the model. `work` gives the message for its success. */
async function write(about, wording, work) {
  isSending = true;
  tell(about, wording.underWay);
  let mayHaveChanged = true;
  try {
    report = { about, message: await work((message) => tell(about, message)) };
  } catch (error) {
    mayHaveChanged = !error.isRefusal;
    report = { about, message: `${error.message} ${error.isRefusal ? wording.refused : wording.lost}`, isError: true };
  }
  isSending = false;
  if (mayHaveChanged) refresh();
  else update();
}

function save() {
  if (isSending || !canCorrect()) return;
  const draft = Object.assign(openDraft(), { wasSent: true });
  const [labels, rows] = [[...draft.ticked.keys()], [...draft.ticked.values()]];
  const wording = {
    underWay: "Saving…",
    refused: "This attempt saved nothing.",
    lost: "The correction may or may not have been saved. Saving it again is safe.",
  };
  write(draft, wording, async (onWait) => {
    const outcome = await send(draft, rows.map(({ label, name, isNew }) => ({ label, name, isNew })), onWait);
    draft.isSaved = sameLabels([...draft.ticked.keys()], labels);
    return describe(draft, labels, outcome);
  });
}

function describe({ record }, labels, { reply, isRepeat, followsLost }) {
  const { new_labels: made, dropped_labels: dropped, replaced, undo, warnings = [] } = reply;
  if (isRepeat) {
    return followsLost
      ? "Saved: the earlier attempt had arrived. What it replaced is not known here, so it has no undo of its own."
      : "Saved. The model had this correction already, so this save adds nothing to undo.";
  }
  return [
    labels.length > 0 ? `Saved ${counted(labels.length, "label")}${made.length > 0 ? `, ${made.length} new` : ""}.` : "Saved: no label applies.",
    replaced > 0 && `It replaces ${counted(replaced, "document")}${record ? "" : " with this text"}.`,
    dropped.length > 0 && `The model dropped ${counted(dropped.length, "label")} that no document has now.`,
    followsLost && "The earlier attempt had arrived, and Undo goes back only to that.",
    !undo && "It cannot be undone.",
    ...warnings.map((warning) => `The server warns: ${warning}.`),
  ].filter(Boolean).join(" ");
}

function undo() {
  const last = undoable(state.model.name);
  if (isSending || !last) return;
  const wording = {
    underWay: "Undoing…",
    refused: "This attempt undid nothing.",
    lost: "The correction may or may not have been undone. Undoing it again is safe.",
  };
  write(last, wording, async (onWait) => {
    const left = await takeBack(last, onWait);
    dropSavedDrafts();
    return ["Undone.", ...left.map(({ name }) => `The label “${name}” stays in the model.`)].join(" ");
  });
}

byId("save").addEventListener("click", save);
byId("undo").addEventListener("click", undo);
byId("discard").addEventListener("click", () => {
  discard(currentDraft());
  report = null;
  update();
});
byId("next").addEventListener("click", () => {
  report = null;
  open({ model: state.model.name, text: "" });
});
addEventListener("keydown", (event) => {
  if (event.key.toLowerCase() !== "s" || !(event.ctrlKey || event.metaKey) || event.altKey || !state.model?.learns) return;
  event.preventDefault();
  if (!event.repeat) save();
});
