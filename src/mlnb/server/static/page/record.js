// The form's boxes: one for a plain text, or one for each column of the model's schema.

import { byId, fromTemplate, setText } from "./dom.js";

const INVITATION = byId("text").placeholder;

// Both are empty while the form takes a plain text. The first text always has the box #text.
let textColumns = [];
let boxes = new Map();
let layout = null;

/** Gives the form a box for each of the model's columns. A column that the last model had too keeps its value. */
export function drawBoxes({ schema, learns }) {
  const { texts, fields, id, time, weight, group } = schema;
  // These change no answer, but a correction is saved with them.
  const saved = learns ? [time, weight, group].filter(Boolean) : [];
  const isPlain = texts.length < 2 && fields.length + saved.length === 0;
  const others = [...new Set([...fields, ...(learns && id ? [id] : []), ...saved])].filter((column) => !texts.includes(column));
  const wanted = JSON.stringify(isPlain ? null : [texts, others]);
  if (wanted === layout) return;
  const { record: before } = content();
  [layout, textColumns, boxes] = [wanted, isPlain ? [] : texts, new Map(isPlain ? [] : [[texts[0], byId("text")]])];
  const box = (column, template) => {
    const label = fromTemplate(template);
    label.querySelector("bdi").textContent = column;
    boxes.set(column, Object.assign(label.querySelector(".field"), { value: before?.get(column) ?? "" }));
    return label;
  };
  byId("more-texts").replaceChildren(...textColumns.slice(1).map((column) => box(column, "text-box")));
  byId("fields").replaceChildren(...(isPlain ? [] : others).map((column) => box(column, "field-box")));
  setText(byId("text-name"), isPlain ? "Text" : texts[0]);
  Object.assign(byId("text"), isPlain ? { rows: 5, placeholder: INVITATION } : { rows: 2, placeholder: "" });
  byId("ask").classList.toggle("record", !isPlain);
}

/** What the form holds: a `record` (a Map) if it has columns, and the `text` in which explanations count their spans. */
export function content() {
  if (boxes.size === 0) return { text: byId("text").value.toWellFormed() };
  const record = new Map([...boxes].map(([column, box]) => [column, box.value.toWellFormed()]));
  return { text: textColumns.map((column) => record.get(column)).filter(Boolean).join("\n"), record };
}

export function fillBoxes({ text, record }) {
  byId("text").value = text;
  for (const [column, box] of boxes) box.value = record ? (record.get(column) ?? "") : box === byId("text") ? text : "";
}

export const sameColumns = (a, b) => JSON.stringify([...(a.record?.keys() ?? [])]) === JSON.stringify([...(b.record?.keys() ?? [])]);
export const sameContent = (a, b) =>
  a.text === b.text && sameColumns(a, b) && [...(a.record ?? [])].every(([column, value]) => value === b.record.get(column));

/** What stands for the content in a list or a message. Empty if every box is blank. */
export const caption = ({ text, record }) => text.trim() || [...(record?.values() ?? [])].filter((value) => value.trim()).join(" · ");
