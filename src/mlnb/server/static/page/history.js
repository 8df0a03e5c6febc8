// The server's history of changes, a page at a time, with a button to take each back.

import { open } from "./asking.js";
import { failureOf, inTurn, nameIn, readHistory, takeBack } from "./changes.js";
import { language } from "./descriptions.js";
import { byId, fromTemplate, onSingleClick, say, show } from "./dom.js";
import { caption } from "./record.js";
import { userName } from "./session.js";
import { mayTeach, state, update } from "./state.js";
import { excerpt, timeOf } from "./wording.js";

const PAGE = 10;

// What this tab saved, by JSON of [model, id]. The server gives no text that could be opened again.
const questions = new Map();
// The `before` of each page that was turned to, and the oldest change on show.
let pages = [];
let oldest, listed, loaded;
let underWay = new AbortController();

export const rememberQuestion = (id, question) => questions.set(JSON.stringify([question.model, id]), question);

export function renderHistory() {
  show("history", mayTeach());
  if (!mayTeach()) return;
  const selection = { model: state.model.name, user: byId("whose").value === "mine" ? userName() : undefined };
  if (JSON.stringify(selection) !== listed) {
    [listed, pages] = [JSON.stringify(selection), []];
    byId("entries").replaceChildren();
    say("undo-status", "");
  }
  const wanted = JSON.stringify([listed, pages, language(), state.edition]);
  if (wanted === loaded) return;
  loaded = wanted;
  load(selection);
}

async function load(selection) {
  underWay.abort();
  const { signal } = (underWay = new AbortController());
  try {
    // One more tells whether there is another page.
    const query = { ...selection, before: pages.at(-1), limit: PAGE + 1 };
    const { changes, labels } = selection.user === "" ? { changes: [] } : await readHistory(query, { signal });
    const focused = document.activeElement.closest("#entries li")?.dataset.number;
    const rows = changes.slice(0, PAGE).map((change) => changeRow(selection.model, change, labels));
    byId("entries").replaceChildren(...rows);
    if (focused) (rows.find((row) => row.dataset.number === focused) ?? byId("whose")).focus();
    oldest = changes[rows.length - 1]?.number;
    show("newer", pages.length > 0, "whose");
    show("older", changes.length > PAGE, "whose");
    say("history-status", rows.length > 0 ? "" : "No changes yet.");
  } catch (error) {
    if (!signal.aborted) say("history-status", error.message, true);
  }
}

function changeRow(model, change, labels) {
  const { number, id, user, time, action, reverts, reverted_by: reverter } = change;
  const row = fromTemplate("change-row");
  const part = (selector) => row.querySelector(selector);
  const question = action !== "forget" && questions.get(JSON.stringify([model, id]));
  const title = excerpt(question ? caption(question) : change.text || (id ? `Record ${id}` : "An erased record"));
  row.dataset.number = number;
  row.classList.toggle("undone", Boolean(reverter));
  part(question ? "bdi.subject" : "button.subject").remove();
  part(".subject").textContent = title;
  if (question) part(".subject").addEventListener("click", () => open(question));
  part(".given").replaceChildren(...labelsOf(change, labels).flatMap((each, place) => (place > 0 ? [" · ", each] : [each])));
  const verb = { correct: "saved", revert: `undid no. ${reverts}`, forget: "erased it" }[action];
  part(".made").textContent = `No. ${number} · ${user || "Someone"} ${verb} · ${timeOf(time)}`;
  part(".state").textContent = reverter ? "undone" : "";
  const button = Object.assign(part(".act"), { hidden: Boolean(reverter) || action === "forget" || !id });
  button.textContent = action === "revert" ? "Redo" : "Undo";
  button.setAttribute("aria-label", `${button.textContent}: ${title}`);
  onSingleClick(button, () => undo(model, change, title));
  return row;
}

/** The labels after the change, and struck out those that it took away. */
function labelsOf({ action, before, after }, labels) {
  const element = (tag, label) => Object.assign(document.createElement(tag), { textContent: nameIn(labels, label), dir: "auto" });
  const kept = (after ?? []).map((label) => element(before && !before.includes(label) ? "ins" : "span", label));
  const removed = (before ?? []).filter((label) => !after?.includes(label)).map((label) => element("del", label));
  return [...(after?.length === 0 && action !== "forget" ? ["No label applies"] : kept), ...removed];
}

function undo(model, change, title) {
  const tell = (message, isError) => say("undo-status", `“${title}”: ${message}`, isError);
  inTurn(async () => {
    tell("Undoing…");
    try {
      await takeBack(model, change, tell);
      tell(change.action === "revert" ? "Redone." : "Undone.");
    } catch (error) {
      tell(failureOf(error, "undo"), true);
    }
  });
}

function turnTo(turned) {
  pages = turned;
  update({ edition: state.edition + 1 });
}

byId("whose").addEventListener("change", () => update());
byId("reload").addEventListener("click", () => turnTo([]));
byId("newer").addEventListener("click", () => turnTo(pages.slice(0, -1)));
byId("older").addEventListener("click", () => pages.at(-1) !== oldest && turnTo([...pages, oldest]));
