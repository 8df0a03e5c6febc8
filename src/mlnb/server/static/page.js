// Texts and labels reach the page only through textContent and text nodes, never as markup.

const RANKED = 10;
const MOST_EXPLAINED = 100;
// Words with less than this share of the strongest word's weight stay unmarked.
const FAINTEST = 0.15;

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const spelled = (score) => (score < 0.005 ? "<0.01" : score.toFixed(2));

// The text last answered, an explanation per label shown, and the labels of the model's own set.
let shown = { text: "", reasons: [], chosen: new Set() };
let lastQuestion = 0;

async function call(route, body) {
  const token = byId("token").value.trim();
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token.replace(/[^!-~]/g, "?")}`;
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(route, request).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    byId("token-field").hidden = false;
    byId("token").focus();
    throw new Error(token ? "That token is wrong." : "Enter the token first.");
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(`No answer: ${problem.detail ?? `status ${response.status}`}.`);
  }
  byId("token-field").hidden = true;
  return response.json();
}

function say(message, isError = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("error", isError);
}

async function loadModels() {
  const { models } = await call("models");
  const menu = byId("model");
  const current = menu.value;
  menu.replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === current)));
  menu.hidden = models.length < 2;
  const model = models[menu.selectedIndex];
  const facts = [model.preset, counted(model.labels, "label"), counted(model.documents, "document")];
  byId("about").textContent = (menu.hidden ? [model.name, ...facts] : facts).join(" · ");
}

async function ask() {
  const question = ++lastQuestion;
  const text = byId("text").value.toWellFormed();
  const predict = async (options) =>
    (await call("predict", { text, model: byId("model").value, explain: true, ...options })).predictions[0];
  try {
    say("Working…");
    await loadModels();
    const [set, ranking] = await Promise.all([predict({ max_labels: MOST_EXPLAINED }), predict({ top_k: RANKED })]);
    if (question !== lastQuestion) return;
    const reasons = new Map([...ranking.explanations, ...set.explanations].map((each) => [each.label, each]));
    show(text, [...reasons.values()].sort((a, b) => b.score - a.score), new Set(set.labels));
    say("");
  } catch (error) {
    if (question !== lastQuestion) return;
    show("", [], new Set());
    say(error.message, true);
  }
}

function show(text, reasons, chosen) {
  shown = { text, reasons, chosen };
  byId("empty").textContent = text.trim() ? "No labels: the model knows none of these words." : "No labels yet.";
  byId("empty").hidden = reasons.length > 0;
  byId("found").hidden = byId("why").hidden = reasons.length === 0;
  byId("labels").replaceChildren(...reasons.map(labelRow));
  if (reasons.length === 0) return;
  resetThreshold();
  byId("labels").querySelector("input").checked = true;
  explain(reasons[0]);
}

function labelRow(reason) {
  const row = fromTemplate("label-row");
  const name = reason.name ?? reason.label;
  row.querySelector(".name").textContent = name;
  row.querySelector(".id").textContent = name === reason.label ? "" : reason.label;
  row.querySelector(".score").textContent = spelled(reason.score);
  row.querySelector(".bar span").style.width = `${100 * reason.score}%`;
  row.querySelector("input").addEventListener("change", () => explain(reason));
  return row;
}

function keep(isKept) {
  const kept = shown.reasons.map(isKept);
  [...byId("labels").children].forEach((row, place) => {
    row.classList.toggle("kept", kept[place]);
    row.querySelector(".unseen").textContent = kept[place] ? "" : " (left out)";
  });
  byId("threshold-value").textContent = byId("threshold").valueAsNumber.toFixed(2);
  return kept.filter(Boolean).length;
}

function resetThreshold() {
  const isChosen = ({ label }) => shown.chosen.has(label);
  const lowest = Math.min(1, ...shown.reasons.filter(isChosen).map(({ score }) => score));
  byId("threshold").value = Math.floor(100 * lowest) / 100;
  byId("tally").textContent = `The model chose ${counted(keep(isChosen), "label")}`;
  byId("reset").hidden = true;
}

function applyThreshold() {
  const count = keep(({ score }) => score >= byId("threshold").valueAsNumber);
  byId("tally").textContent = `${count} of the best ${shown.reasons.length} pass`;
  byId("reset").hidden = false;
}

function explain(reason) {
  const { label, name, words, neighbours, partial_name: partial, name_spans: nameSpans } = reason;
  const whole = !partial && nameSpans.length > 0 && reason.matched_name;
  byId("why-label").textContent = name ?? label;
  byId("why-note").textContent = [
    words.length ? "The stronger a word's colour, the more it speaks for the label." : "",
    whole ? `The underlined words match its name “${whole}”.` : "",
    partial ? `The underlined words match only a part of its name “${partial}”.` : "",
    words.length || nameSpans.length ? "" : "No single word carried it.",
  ].join(" ").trim();
  byId("marked").replaceChildren(marked(shown.text, words, nameSpans, whole ? "whole-name" : "partial-name"));
  byId("similar").hidden = neighbours.length === 0;
  byId("neighbours").replaceChildren(...neighbours.map(neighbourRow));
}

function marked(text, words, nameSpans, nameClass) {
  // Spans count code points, where JavaScript's strings count UTF-16 units. They may overlap.
  const characters = Array.from(text);
  const strengths = new Float32Array(characters.length);
  for (const { weight, spans } of words.toReversed()) {
    for (const [start, end] of spans) strengths.fill(weight / words[0].weight, start, end);
  }
  const named = new Uint8Array(characters.length);
  for (const [start, end] of nameSpans) named.fill(1, start, end);
  const pieces = new DocumentFragment();
  for (let start = 0, end = 0; start < characters.length; start = end) {
    do end++;
    while (end < characters.length && strengths[end] === strengths[start] && named[end] === named[start]);
    const piece = characters.slice(start, end).join("");
    if (strengths[start] >= FAINTEST || named[start]) {
      const mark = pieces.appendChild(document.createElement("mark"));
      mark.textContent = piece;
      mark.style.setProperty("--strength", strengths[start]);
      if (named[start]) mark.className = nameClass;
    } else {
      pieces.append(piece);
    }
  }
  return pieces;
}

function neighbourRow({ id, similarity, snippet }) {
  const row = fromTemplate("neighbour-row");
  row.querySelector(".snippet").textContent = snippet;
  row.querySelector(".source").textContent = `Document ${id} · similarity ${spelled(similarity)}`;
  return row;
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
byId("model").addEventListener("change", ask);
byId("threshold").addEventListener("input", applyThreshold);
byId("reset").addEventListener("click", () => {
  resetThreshold();
  byId("threshold").focus();
});
loadModels().catch((error) => say(error.message, true));
