// Who is at the page: the token, and the name under which changes are made.

import { ask } from "./asking.js";
import { byId, setText, show } from "./dom.js";
import { inBrowser, inTab } from "./memory.js";
import { mayTeach, state, update } from "./state.js";
import { cleaned } from "./wording.js";

// Called once a name is entered.
let waiting = [];
let isRenaming = false;

export const userName = () => state.session?.user ?? inBrowser.get("user");

/** Gives the name, after asking for it if it is not known. */
export async function namedUser(onWait) {
  if (userName()) return userName();
  const focused = document.activeElement;
  onWait?.("Enter your name to go on.");
  byId("user").focus();
  await new Promise((resolve) => waiting.push(resolve));
  focused.focus();
  return userName();
}

export function renderSession() {
  const isFreeText = mayTeach() && state.session.user === null;
  show("naming", isFreeText && (isRenaming || !userName()));
  setText(byId("who"), isFreeText ? userName() : (state.session?.user ?? ""));
  show("rename", isFreeText && Boolean(userName()));
  show("sign-out", Boolean(state.session && inTab.get("token")));
}

byId("signing").addEventListener("submit", (event) => {
  event.preventDefault();
  inTab.set("token", byId("token").value.trim());
  byId("token").value = "";
  ask({ needsText: false });
});
byId("sign-out").addEventListener("click", () => {
  inTab.set("token", "");
  inBrowser.set("user", "");
  location.reload();
});
byId("naming").addEventListener("submit", (event) => {
  event.preventDefault();
  inBrowser.set("user", cleaned(byId("user").value));
  isRenaming = false;
  update();
  if (userName()) for (const resume of waiting.splice(0)) resume();
});
byId("rename").addEventListener("click", () => {
  isRenaming = true;
  byId("user").value = userName();
  update();
  byId("user").select();
});
