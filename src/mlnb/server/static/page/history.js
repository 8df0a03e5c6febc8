// The list of this visit's corrections: first those that wait unsaved, then those that were sent.

import { open } from "./asking.js";
import { byId, fromTemplate, show } from "./dom.js";
import { discard, unsavedDrafts } from "./drafts.js";
import { caption } from "./record.js";
import { SAVED, saves, UNDONE } from "./saves.js";
import { isAnswered, sameQuestion, state, update } from "./state.js";
import { counted, excerpt } from "./wording.js";

const LISTED_SAVES = 20;
const UNSAVED = "not saved";

let drawn = [];

const waitingDrafts = () => unsavedDrafts().filter((draft) => !(sameQuestion(draft, state.answer) && isAnswered()));

export function renderHistory() {
  const isInDoubt = ({ status }) => status !== SAVED && status !== UNDONE;
  const waiting = waitingDrafts();
  const entries = [...waiting, ...saves.filter((save, age) => age < LISTED_SAVES || isInDoubt(save))];
  const facts = [state.model?.name, ...entries.flatMap((entry) => [entry, entry.status])];
  if (facts.length === drawn.length && facts.every((fact, place) => fact === drawn[place])) return;
  drawn = facts;
  const hadFocus = byId("entries").contains(document.activeElement);
  byId("entries").replaceChildren(...entries.map(entryRow));
  show("history", entries.length > 0);
  show("waiting", waiting.length > 0);
  byId("waiting").textContent = `${counted(waiting.length, "correction")} not saved`;
  if (hadFocus) (byId("entries").querySelector("button") ?? byId("text")).focus();
}

function entryRow(entry) {
  const { model, status = UNSAVED, rows = [...entry.ticked.values()] } = entry;
  const row = fromTemplate("entry-row");
  const part = (selector) => row.querySelector(selector);
  const names = rows.map(({ name }) => name).join(" · ") || "No label applies";
  row.dataset.status = status;
  part(".open").textContent = excerpt(caption(entry));
  part(".open").addEventListener("click", () => open(entry));
  part(".state").textContent = status;
  part(".given").textContent = model === state.model.name ? names : `In ${model}: ${names}`;
  part(".drop").hidden = status !== UNSAVED;
  part(".drop").addEventListener("click", () => {
    discard(entry);
    update();
  });
  return row;
}

byId("waiting").addEventListener("click", () => byId("entries").querySelector("button").focus());
