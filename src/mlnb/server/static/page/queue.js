// Going on to the next text, or with a queue to the next record. The server holds that record for this tab.

import { call } from "./api.js";
import { open } from "./asking.js";
import { clearReport, discardChanges, isSaved, save } from "./correcting.js";
import { byId, onShortcut, onSingleClick, say, setText, show } from "./dom.js";
import { dropSavedDrafts } from "./drafts.js";
import { focusLabels } from "./labels.js";
import { inBrowser, inTab } from "./memory.js";
import { caption, sameItem } from "./record.js";
import { isAdding } from "./search.js";
import { namedUser } from "./session.js";
import { canCorrect, mayTeach, question, sameQuestion, state, update } from "./state.js";

const RENEWAL_MILLISECONDS = 60_000;

// Stored only while the page is away, or a duplicate of the tab would inherit it, and get the same record.
const holder = inTab.get("holder") || crypto.getRandomValues(new Uint32Array(4)).join("-");
inTab.set("holder", "");
addEventListener("pagehide", () => inTab.set("holder", holder));
addEventListener("pageshow", () => inTab.set("holder", ""));

// The server's last reply, {item, progress}, and the model whose queue that is.
let latest = null;
let startedFor = null;
let moves = 0;
let undos = 0;
// The server knows a holder by its name too, so a new name must wait for a reload.
let user = null;
let isMoving = false;
let wantsFocus = false;

const hasQueue = () => mayTeach() && state.model.queue;
const isHeld = () => sameItem(state.item, latest?.item);
// This tab has saved the record on show, whatever has been ticked since.
const isDone = () => sameQuestion(state.saved?.question, question());

async function request(options) {
  user ??= await namedUser((message) => say("queue-status", message));
  const body = { model: state.model.name, user, holder, order: byId("order").value, ...options };
  return call("queue/next", { body, onWait: (message) => say("queue-status", message) });
}

async function move(options = {}) {
  const [model, own] = [state.model.name, ++moves];
  isMoving = true;
  inTab.set("paused", "");
  say("queue-status", "Fetching a record…");
  try {
    const reply = await request(options);
    if (own !== moves) return;
    if (options.skip !== undefined) discardChanges();
    // Its save has been taken back elsewhere.
    if (sameItem(reply.item, state.saved?.question.item)) {
      state.saved = null;
      if (state.answer) state.answer.isOutdated = true;
      dropSavedDrafts();
    }
    latest = reply;
    const { held, skipped } = reply.progress;
    say("queue-status", reply.item ? "" : held > 0 ? "No record is free." : skipped > 0 ? "Only skipped records are left." : "Every record is done.");
    open({ model, text: "", item: reply.item });
    wantsFocus = Boolean(reply.item);
  } catch (error) {
    if (own !== moves) return;
    say("queue-status", error.message, true);
  }
  isMoving = false;
  byId("question").scrollIntoView({ block: "nearest" });
  update();
}

/** Keeps the hold. A tab that was asleep for long may have lost it. */
async function renew() {
  const own = moves;
  const isInHand = () => own === moves && hasQueue() && isHeld() && !isMoving && !state.pending && !isDone();
  if (!isInHand()) return;
  const reply = await request().catch(() => null);
  if (!reply || !isInHand()) return;
  latest = reply;
  say("queue-status", isHeld() ? "" : "This record has been saved meanwhile, or has gone to someone else. Skip goes on.", !isHeld());
  update();
}

/** Takes a record, unless that would displace something on show. */
const moveIfIdle = () => inTab.get("paused") || state.item || caption(question()) || move();

async function next() {
  if (isMoving || !canCorrect()) return;
  if (!state.item) {
    clearReport();
    return open({ model: state.model.name, text: "" });
  }
  const { item } = state;
  isMoving = true;
  const hasSaved = (isSaved() && !isAdding()) || (await save());
  isMoving = false;
  if (hasSaved && state.item === item) move();
}

function skip() {
  if (isMoving || state.pending > 0) return;
  move(isHeld() && !isDone() ? { skip: latest.item.position } : {});
}

export function renderQueue() {
  const wanted = hasQueue() ? state.model.name : null;
  if (wanted !== startedFor) {
    [startedFor, latest, isMoving] = [wanted, null, false];
    moves++;
    say("queue-status", "");
    // After all parts are drawn, since it may need the box for the name.
    if (wanted !== null) queueMicrotask(moveIfIdle);
  }
  // An undo changes the counts, and may put a record back into a queue that was empty.
  if (undos !== state.undos && !state.pending) {
    undos = state.undos;
    if (wanted !== null && !isMoving) queueMicrotask(state.item ? renew : moveIfIdle);
  }
  const hasItem = Boolean(state.item);
  show("queue", hasQueue());
  show("next", hasItem || (isSaved() && canCorrect()), "save");
  setText(byId("next"), !hasItem ? "Next text" : isSaved() ? "Next" : "Save and next");
  byId("next").title = hasItem ? "Ctrl-Enter" : "";
  byId("next").setAttribute("aria-disabled", !canCorrect());
  show("skip", hasItem && !isSaved(), "next");
  show("queue-keys", hasItem);
  show("pause", hasItem);
  show("resume", !hasItem);
  show("again", latest?.progress.skipped > 0, "order");
  renderProgress();
  if (wantsFocus && hasItem && canCorrect()) {
    wantsFocus = false;
    focusLabels();
  }
}

function renderProgress() {
  byId("progress").hidden = !latest;
  if (!latest) return setText(byId("counts"), "");
  const { total, skipped, held } = latest.progress;
  const done = Math.min(total, latest.progress.done + (isHeld() && isDone() ? 1 : 0));
  const others = held - (latest.item ? 1 : 0);
  const spelled = (count) => count.toLocaleString("en");
  Object.assign(byId("progress"), { max: total || 1, value: done });
  const counts = [`${spelled(done)} of ${spelled(total)} done`, skipped > 0 && `${spelled(skipped)} skipped`, others > 0 && `${spelled(others)} with others`];
  setText(byId("counts"), counts.filter(Boolean).join(" · "));
}

byId("order").value = inBrowser.get("order") || "file";
byId("order").addEventListener("change", () => {
  inBrowser.set("order", byId("order").value);
  if (state.item) say("queue-status", "This order begins with the next record.");
});
onSingleClick(byId("next"), next);
onShortcut("enter", () => state.item, next);
onSingleClick(byId("skip"), skip);
onShortcut("k", () => state.item, skip);
onSingleClick(byId("resume"), () => move());
onSingleClick(byId("again"), () => move({ again: true }));
onSingleClick(byId("pause"), () => {
  inTab.set("paused", "yes");
  open({ model: state.model.name, text: "" });
});
setInterval(renew, RENEWAL_MILLISECONDS);
document.addEventListener("visibilitychange", () => document.hidden || renew());
