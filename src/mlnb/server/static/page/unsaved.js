// The list of drafts that wait while another text or record is on show.

import { open } from "./asking.js";
import { byId, fromTemplate, show } from "./dom.js";
import { discard, unsavedDrafts } from "./drafts.js";
import { caption } from "./record.js";
import { isAnswered, sameQuestion, state, update } from "./state.js";
import { counted, excerpt } from "./wording.js";

let drawn = [];

export function renderUnsaved() {
  const waiting = unsavedDrafts().filter((draft) => !(sameQuestion(draft, state.answer) && isAnswered()));
  const facts = [state.model?.name, ...waiting];
  if (facts.length === drawn.length && facts.every((fact, place) => fact === drawn[place])) return;
  drawn = facts;
  show("unsaved", waiting.length > 0);
  const hadFocus = byId("drafts").contains(document.activeElement);
  byId("drafts").replaceChildren(...waiting.map(draftRow));
  if (hadFocus) byId("drafts").querySelector("button").focus();
  show("waiting", waiting.length > 0);
  byId("waiting").textContent = `${counted(waiting.length, "correction")} not saved`;
}

function draftRow(draft) {
  const row = fromTemplate("draft-row");
  const part = (selector) => row.querySelector(selector);
  const names = [...draft.ticked.values()].map(({ name }) => name).join(" · ") || "No label applies";
  part(".open").textContent = excerpt(caption(draft));
  part(".open").addEventListener("click", () => open(draft));
  part(".given").textContent = draft.model === state.model.name ? names : `In ${draft.model}: ${names}`;
  part(".act").addEventListener("click", () => {
    discard(draft);
    update();
  });
  return row;
}

byId("waiting").addEventListener("click", () => byId("drafts").querySelector("button").focus());
