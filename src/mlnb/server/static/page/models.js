// The menu of models. The address holds the choice, so that going back, reloading and bookmarks keep it.

import { call, RequestError } from "./api.js";
import { byId } from "./dom.js";
import { drawBoxes } from "./record.js";
import { state, update } from "./state.js";
import { counted } from "./wording.js";

let models = [];

export async function loadModels(options) {
  [{ models }, state.session] = await Promise.all([call("models", options), call("session", options)]);
  const menu = byId("model");
  if (models.length !== menu.length || models.some(({ name }, place) => name !== menu[place].value)) {
    menu.replaceChildren(...models.map(({ name }) => new Option(name, name)));
  }
  menu.hidden = models.length < 2;
  const wanted = state.model?.name ?? new URLSearchParams(location.search).get("model");
  chooseModel(wanted);
  if (wanted !== null && wanted !== state.model.name) {
    throw new RequestError(`The server has no model “${wanted}”. The page now uses “${state.model.name}”.`);
  }
}

export function chooseModel(name) {
  const model = models.find((each) => each.name === name) ?? models[0];
  const teaches = model.learns && state.session.may_teach;
  const address = new URL(location);
  if (models.length > 1) address.searchParams.set("model", model.name);
  else address.searchParams.delete("model");
  if (address.href !== location.href) history.replaceState(null, "", address);
  byId("model").value = model.name;
  byId("about").textContent = [
    models.length < 2 && model.name,
    model.preset,
    counted(model.labels, "label"),
    counted(model.documents, "document"),
    teaches && "learns from corrections",
  ].filter(Boolean).join(" · ");
  drawBoxes(model.schema, teaches);
  update({ model, item: model.name === state.model?.name ? state.item : null });
}
