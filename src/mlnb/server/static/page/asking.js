// Asking for a text's labels, and saying when the answer no longer fits.

import { call } from "./api.js";
import { expireDescriptions, language } from "./descriptions.js";
import { byId, focusQuestion, onShortcut, say, setText, show } from "./dom.js";
import { dropSavedDrafts, hasChanges, ticked } from "./drafts.js";
import { isWide } from "./explanation.js";
import { inBrowser } from "./memory.js";
import { chooseModel, loadModels } from "./models.js";
import { caption, drawItem, fillBoxes, sameColumns } from "./record.js";
import { isAnswered, passing, question, sameQuestion, state, update } from "./state.js";
import { counted } from "./wording.js";

// The server's limit, in code points.
const EXPLAINED_CHARACTERS = 100_000;
// Every label that the slider could pass. Not `top_k`: more candidates would change the scores of `fast`.
const RANKING = { threshold: 0.01, min_labels: 10, max_labels: 1000 };
const INVITATION = byId("empty").textContent;

let underWay = new AbortController();
// The `choices` of the moment when the status said what was found.
let announced = null;

const choices = () => JSON.stringify([hasChanges(), [...ticked().keys()].sort()]);

/** Asks about what the form holds, in place of any question under way. */
export async function ask({ needsText = true } = {}) {
  underWay.abort();
  const { signal } = (underWay = new AbortController());
  const options = { signal, onWait: (message) => say("status", message) };
  const typed = question();
  const isBlank = !typed.item && !caption(typed);
  announced = null;
  show("retry", false);
  say("status", isBlank ? "" : "Working…");
  update(isBlank ? { answer: null, isAsking: false } : { isAsking: true });
  if (isBlank && needsText) {
    say("status", "Type or paste a text first.", true);
    byId("text").focus();
  }
  try {
    await loadModels(options);
    if (isBlank) return;
    // The model may have turned out to have other columns.
    const asked = sameColumns(typed, question()) ? { ...typed, model: state.model.name } : question();
    showAnswer(await answerTo(asked, state.model.schema, options));
  } catch (error) {
    if (signal.aborted) return;
    underWay.abort();
    // The form for the token speaks for itself.
    say("status", byId("signing").hidden || !isBlank ? error.message : "", true);
    show("retry", byId("signing").hidden);
    if (state.answer) state.answer.isOutdated = true;
    update({ isAsking: false });
  }
}

/** Call this when the model has changed, or may have. */
export function refresh() {
  if (state.answer) state.answer.isOutdated = true;
  if (state.isAsking || isAnswered()) ask({ needsText: false });
  else update();
}

/** Puts a question in the form, and asks it. */
export function open({ model, text, record, item = null }) {
  chooseModel(model);
  fillBoxes(item ? { text: "" } : { text, record });
  update({ item: state.model.name === model ? item : null });
  focusQuestion();
  if (state.model.name === model) ask({ needsText: false });
  else say("status", `The server no longer has the model “${model}”.`, true);
}

async function answerTo(asked, schema, options) {
  const { model, text, record } = asked;
  const sent = record ? [...record.values()].join("") : text;
  const explain = sent.length <= EXPLAINED_CHARACTERS || Array.from(sent).length <= EXPLAINED_CHARACTERS;
  const body = { model, explain, language: language(), ...(record ? { records: [Object.fromEntries(record)] } : { text }) };
  const revisions = [];
  const predict = async (selection) => {
    const { predictions, revision = 0 } = await call("predict", { ...options, body: { ...body, ...selection } });
    revisions.push(revision);
    const [{ labels, scores, names, notations, broadened_from: origins, explanations }] = predictions;
    return labels.map((label, at) => ({
      label,
      name: names?.[at] ?? label,
      notation: notations?.[at],
      score: scores[at],
      origin: origins?.[at],
      reason: explanations?.[at],
    }));
  };
  const [set, ranking] = await Promise.all([predict({}), predict(RANKING)]);
  const rows = [...new Map([...ranking, ...set].map((row) => [row.label, row])).values()];
  rows.sort((a, b) => b.score - a.score);
  const chosen = new Set(set.map(({ label }) => label));
  return { ...asked, schema, rows, chosen, revision: Math.min(...revisions), isExplained: explain, isOutdated: false };
}

function showAnswer(answer) {
  const isRepeat = sameQuestion(answer, state.answer);
  const keepsPick = isRepeat && answer.rows.some(({ label }) => label === state.picked);
  // On a phone an explanation stands among the labels, so none opens unasked.
  const first = isWide.matches ? (answer.rows[0]?.label ?? null) : null;
  dropSavedDrafts();
  expireDescriptions();
  update({ answer, isAsking: false, picked: keepsPick ? state.picked : first, ...(!isRepeat && { showsAll: false, threshold: null }) });
  const found = hasChanges() ? "Found your unsaved choices." : `Found ${counted(passing().length, "label")}.`;
  say("status", isAnswered() ? found : "");
  announced = choices();
}

function staleness() {
  const { answer, model, isAsking } = state;
  if (!answer) return "";
  if (answer.model !== model.name) return `From the model ${answer.model}`;
  if (!isAnswered()) return `For the earlier ${answer.record ? "record" : "text"}`;
  return !answer.isOutdated ? "" : isAsking ? "Updating…" : "May be out of date";
}

export function renderQuestion() {
  const { answer, isAsking } = state;
  const note = staleness();
  drawItem(state.item);
  if (announced && !(answer && announced === choices())) {
    announced = null;
    say("status", "");
  }
  setText(byId("stale"), note);
  show("refresh", Boolean(note) && !isAsking);
  document.body.classList.toggle("stale", Boolean(note));
  byId("empty").hidden = answer?.rows.length > 0;
  setText(byId("empty"), answer ? "No labels: the model knows none of these words." : INVITATION);
  show("found", Boolean(answer));
  byId("unexplained").hidden = answer?.isExplained ?? true;
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  // Whoever tries again to reach the server need not have a text yet.
  ask({ needsText: event.submitter !== byId("retry") });
});
onShortcut("enter", () => !state.item, ask);
byId("ask").addEventListener("input", () => {
  if (!state.isAsking && byId("retry").hidden) say("status", "");
  update();
});
byId("model").addEventListener("change", () => {
  chooseModel(byId("model").value);
  ask({ needsText: false });
});
byId("language").addEventListener("change", () => {
  inBrowser.set("language", byId("language").value);
  refresh();
});
byId("refresh").addEventListener("click", () => ask());
