// The slider. Until it is moved, it shows the threshold that would give the model's own set, if any would.

import { byId, setText, show } from "./dom.js";
import { followThreshold } from "./drafts.js";
import { passing, sameLabels, state, update } from "./state.js";
import { counted, hundredths, spelled } from "./wording.js";

function equivalentThreshold() {
  const chosen = passing(null);
  const lowest = Math.min(100, ...chosen.map(({ score }) => hundredths(score)));
  return chosen.length > 0 && lowest > 0 && sameLabels(passing(lowest), chosen) ? lowest : null;
}

export function renderThreshold() {
  const { answer, threshold } = state;
  show("cutoff", answer?.rows.length > 0);
  if (!answer) return;
  const [slider, position, count] = [byId("threshold"), threshold ?? equivalentThreshold(), passing().length];
  const value = position === null ? "off" : spelled(position / 100);
  slider.value = (position ?? 50) / 100;
  slider.classList.toggle("off", position === null);
  slider.setAttribute("aria-valuetext", value);
  setText(byId("threshold-value"), value);
  const chose = `The model chose ${counted(count, "label")}${position === null && count ? ", not by a threshold" : ""}`;
  setText(byId("tally"), threshold === null ? chose : `This passes ${counted(count, "label")}`);
  show("reset", threshold !== null, "threshold");
}

function setThreshold(threshold) {
  state.threshold = threshold;
  followThreshold();
  update();
}

byId("threshold").addEventListener("input", () => setThreshold(Math.round(100 * byId("threshold").valueAsNumber)));
byId("reset").addEventListener("click", () => setThreshold(null));
