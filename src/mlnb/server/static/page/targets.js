// A model's targets. Each is a question of its own, whose labels are `column=value`.

/** The target that a label answers, or null for an ordinary label. A column's name may itself hold a "=". */
export const targetOf = (label, { targets }) =>
  targets.filter((target) => label.startsWith(`${target}=`)).sort((a, b) => b.length - a.length)[0] ?? null;

/** Whether choosing one of these labels rules out the other. */
export const areRivals = (a, b, schema) =>
  a !== b && schema.single_valued.includes(targetOf(a, schema)) && targetOf(a, schema) === targetOf(b, schema);

/** Of each single-valued target only the first row stays. */
export const withoutRivals = (rows, schema) =>
  schema.single_valued.length === 0
    ? rows
    : rows.reduce((kept, row) => (kept.some(({ label }) => areRivals(label, row.label, schema)) ? kept : [...kept, row]), []);

/** The questions that the model answers: its targets, and null for its ordinary labels. */
export const questionsOf = ({ targets, labels }) => (targets.length === 0 || labels.length > 0 ? [...targets, null] : targets);
