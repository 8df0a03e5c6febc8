// The default of the setting `snippets`.
const SNIPPET_CHARACTERS = 200;
const LONGEST_WORD = 30;
const EXCERPT_CHARACTERS = 60;

export const counted = (count, noun) =>
  `${count === 0 ? "no" : count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const cleaned = (text) => text.toWellFormed().normalize().replace(/\s+/g, " ").trim();

/** The time of day, with the date unless that is today. */
export function timeOf(iso) {
  const time = new Date(iso);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString(undefined, { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

/** Rounds down, so that a score as shown passes the same thresholds here as in the API. */
export const hundredths = (score) => Math.floor(100 * score + 1e-9);
export const spelled = (score) => (hundredths(score) < 1 ? "<0.01" : (hundredths(score) / 100).toFixed(2));

/** Ends a text that was cut anywhere at its last whole word. The segmenter knows scripts without spaces. */
function withEllipsis(cut) {
  const last = (granularity) => new Intl.Segmenter(undefined, { granularity }).segment(cut).containing(cut.length - 1);
  const word = last("word");
  const isDroppable = word.index > 0 && word.segment.length <= LONGEST_WORD;
  const end = !word.isWordLike ? cut.length : isDroppable ? word.index : last("grapheme").index;
  return `${cut.slice(0, end).replace(/[\s,;:.(，、。]+$/u, "")}…`;
}

export function excerpt(text) {
  const characters = Array.from(text.trim().slice(0, 1000).replace(/\s+/g, " "));
  const opening = characters.slice(0, EXCERPT_CHARACTERS).join("");
  return characters.length > EXCERPT_CHARACTERS ? withEllipsis(opening) : opening;
}

/** A model does not record whether it cut a snippet. One of full length was, unless it is known or ends a sentence. */
export function tidySnippet(snippet, askedText) {
  const characters = Array.from(snippet);
  const looksWhole = snippet === askedText || /\p{Sentence_Terminal}$/u.test(snippet);
  if (characters.length < SNIPPET_CHARACTERS || (characters.length === SNIPPET_CHARACTERS && looksWhole)) return snippet;
  return withEllipsis(characters.slice(0, SNIPPET_CHARACTERS).join(""));
}
