// Stored records that are like the last one saved but have other labels. Each can be corrected where it stands.

import { call } from "./api.js";
import { ConflictError, correct, failureOf, inTurn } from "./changes.js";
import { described, withNotation } from "./descriptions.js";
import { byId, fromTemplate, onShortcut, onSingleClick, say, setName, setText, show } from "./dom.js";
import { caption, contentOf } from "./record.js";
import { state, update } from "./state.js";
import { areRivals } from "./targets.js";
import { counted, excerpt, spelled, tidySnippet } from "./wording.js";

let listedFor = null;
// The functions that draw the rows.
let drawers = [];

export function renderSimilar() {
  const saved = state.saved?.question.model === state.model?.name ? state.saved : null;
  if (saved !== listedFor) {
    [listedFor, drawers] = [saved, []];
    show("disagreeing", false, "save");
    show("to-similar", false, "save");
    if (saved) load(saved);
  }
  for (const draw of drawers) draw();
}

async function load(saved) {
  const { question, id, labels } = saved;
  const { records = [], revision, error } = await call("similar", {
    body: { model: question.model, id, ...contentOf(question), labels },
  }).catch((error) => ({ error }));
  if (saved !== listedFor) return;
  const note = `They resemble “${excerpt(caption(question))}”, whose labels are ticked. Save only those that were wrong.`;
  say("disagreeing-note", error ? `They could not be listed. ${error.message}` : note, Boolean(error));
  byId("records").replaceChildren(...records.map((record) => recordRow(saved, record, revision)));
  show("disagreeing", Boolean(error) || records.length > 0);
  setText(byId("to-similar"), `${counted(records.length, "record")} like the last saved, with other labels`);
  show("to-similar", records.length > 0);
  update();
}

function recordRow({ question, labels: proposed }, { id, labels: stored, similarity, snippet }, revision) {
  const row = fromTemplate("record-row");
  const part = (selector) => row.querySelector(selector);
  const [status, button, attempts] = [part("[role=status]"), part("button"), []];
  let overruled = null;
  const choices = new Map([...new Set([...proposed, ...stored])].map((label) => [label, fromTemplate("choice")]));
  const boxOf = (label) => choices.get(label).querySelector("input");
  const tell = (message, isError = false) => {
    setText(status, message);
    status.classList.toggle("error", isError);
  };
  part(".snippet").textContent = snippet ? tidySnippet(snippet) : "";
  part(".source").textContent = `Record ${id} · similarity ${spelled(similarity)}`;
  part(".choices").setAttribute("aria-label", `Record ${id}`);
  part(".choices").replaceChildren(...choices.values());
  for (const label of choices.keys()) {
    boxOf(label).checked = proposed.includes(label);
    boxOf(label).addEventListener("change", ({ target }) => {
      for (const other of choices.keys()) if (target.checked && areRivals(label, other, state.model.schema)) boxOf(other).checked = false;
      if (!status.classList.contains("error")) tell("");
      update();
    });
  }
  drawers.push(() => {
    for (const [label, choice] of choices) {
      const [isTicked, isStored] = [boxOf(label).checked, stored.includes(label)];
      setName(choice.querySelector(".name"), withNotation(described({ label })));
      setText(choice.querySelector(".change"), isTicked === isStored ? "" : isTicked ? "add" : "remove");
      choice.classList.toggle("rejected", isStored && !isTicked);
    }
  });
  const save = (seen) => {
    const labels = [...choices.keys()].filter((label) => boxOf(label).checked);
    tell("Saving…");
    inTurn(async () => {
      try {
        await correct(question.model, { id, labels, revision: seen }, { attempts, onWait: tell });
        stored = labels;
        setText(button, "Save");
        tell("Saved.");
      } catch (error) {
        if (error instanceof ConflictError) {
          overruled = error.change;
          setText(button, "Overrule");
        }
        tell(failureOf(error, "save"), true);
      }
    });
  };
  // Only the button overrules.
  onSingleClick(button, () => save(overruled ?? revision));
  onShortcut("s", () => true, () => save(revision), row);
  return row;
}

byId("to-similar").addEventListener("click", () => {
  byId("records").querySelector("input").focus({ preventScroll: true });
  byId("disagreeing").scrollIntoView();
});
