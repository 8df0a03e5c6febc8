// The form's boxes: one for a plain text, or one for each column of the model's schema. A queue's record has none.

import { byId, fromTemplate, setText, show } from "./dom.js";

const INVITATION = byId("text").placeholder;
// A longer value gets a line to itself.
const SHORT_VALUE = 30;

// Both are empty while the form takes a plain text. The first text always has the box #text.
let textColumns = [];
let boxes = new Map();
let layout = null;
let drawnItem = null;

/** Gives the form a box for each of the model's columns. A column that the last model had too keeps its value. */
export function drawBoxes(schema, learns) {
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

const spelledValue = (value) =>
  Array.isArray(value) ? value.map(spelledValue).join("; ") : typeof value === "object" && value ? JSON.stringify(value) : String(value ?? "");

/** Shows a record of the queue in place of the boxes. It cannot be edited, or its correction would be another record's. */
export function drawItem(item) {
  if (item === drawnItem) return;
  drawnItem = item;
  const values = Object.entries(item?.record ?? {}).map(([column, value]) => [column, spelledValue(value)]);
  const rows = values.filter(([, value]) => value.trim()).map(([column, value]) => {
    const row = fromTemplate("value-row");
    [row.firstElementChild.textContent, row.lastElementChild.textContent] = [column, value];
    // A lone text needs no heading.
    row.firstElementChild.classList.toggle("unseen", values.length === 1);
    row.classList.toggle("long", value.length > SHORT_VALUE);
    return row;
  });
  byId("values").replaceChildren(...rows);
  byId("item-name").textContent = item?.id ? `Record ${item.id}` : `Row ${item?.position} of the file`;
  byId("item").scrollTop = 0;
  byId("item").hidden = !item;
  show("boxes", !item);
  show("finding", !item);
}

/** What is on show: a `record` (a Map) if it has columns, and the `text` in which explanations count their spans. */
export function content(item, schema) {
  if (item) {
    const record = new Map(Object.entries(item.record));
    const texts = schema.texts.length + schema.fields.length > 0 ? schema.texts : [...record.keys()];
    return { text: texts.map((column) => spelledValue(record.get(column))).filter(Boolean).join("\n"), record, item };
  }
  if (boxes.size === 0) return { text: byId("text").value.toWellFormed() };
  const record = new Map([...boxes].map(([column, box]) => [column, box.value.toWellFormed()]));
  return { text: textColumns.map((column) => record.get(column)).filter(Boolean).join("\n"), record };
}

export function fillBoxes({ text, record }) {
  byId("text").value = text;
  for (const [column, box] of boxes) box.value = record ? (record.get(column) ?? "") : box === byId("text") ? text : "";
}

export const sameColumns = (a, b) => JSON.stringify([...(a.record?.keys() ?? [])]) === JSON.stringify([...(b.record?.keys() ?? [])]);
// Not by position, since the server may be restarted with another file.
export const sameItem = (a, b) => Boolean(a && b) && (a === b || (a.id === b.id && JSON.stringify(a.record) === JSON.stringify(b.record)));
export const sameContent = (a, b) =>
  a.item || b.item
    ? sameItem(a.item, b.item)
    : a.text === b.text && sameColumns(a, b) && [...(a.record ?? [])].every(([column, value]) => value === b.record.get(column));

/** The content as /learn and /similar take it. */
export const contentOf = ({ text, record }) => (record ? { record: Object.fromEntries(record) } : { text });

/** What stands for the content in a list or a message. Empty if every box is blank. */
export const caption = ({ text, record }) => text.trim() || [...(record?.values() ?? [])].map(spelledValue).filter((value) => value.trim()).join(" · ");
