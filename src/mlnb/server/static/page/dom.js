export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** Leaves an equal text alone, which a live region would read out again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** For labels such as paths and URIs, whose lines would otherwise break in mid-word. */
export function setName(element, name) {
  if (element.textContent === name) return;
  element.replaceChildren(...name.split(/(?<=[._/:])(?=\p{L})/u).flatMap((part) => [part, document.createElement("wbr")]));
}

export function say(id, message, isError = false) {
  setText(byId(id), message);
  byId(id).classList.toggle("error", isError);
}

/** Shows or hides an element. If it goes while it has the focus, `heir` gets that. */
export function show(id, isShown, heir = "text") {
  if (!isShown && byId(id).contains(document.activeElement)) {
    byId(heir).focus({ preventScroll: true });
    if (document.activeElement !== byId(heir)) focusQuestion();
  }
  byId(id).hidden = !isShown;
}

export const focusQuestion = () => byId(byId("item").hidden ? "text" : "item").focus();

/** Ignores the second click of a double click, by which time the button may stand for something else. */
export const onSingleClick = (button, action) => button.addEventListener("click", (event) => event.detail > 1 || action());

/** Ctrl, or Command, with a key. Holding it down acts once. */
export function onShortcut(key, applies, action, within = window) {
  within.addEventListener("keydown", (event) => {
    if (event.key?.toLowerCase() !== key || !(event.ctrlKey || event.metaKey) || event.altKey || !applies()) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) action();
  });
}
