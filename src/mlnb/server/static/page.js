// Texts and labels reach the page only through textContent and text nodes, never as markup.

import { ask, renderQuestion } from "./page/asking.js";
import { renderCorrecting } from "./page/correcting.js";
import { renderExplanation } from "./page/explanation.js";
import { renderHistory } from "./page/history.js";
import { renderLabels } from "./page/labels.js";
import { renderSearch } from "./page/search.js";
import { renderWith } from "./page/state.js";
import { renderThreshold } from "./page/threshold.js";

renderWith(renderQuestion, renderThreshold, renderLabels, renderExplanation, renderSearch, renderCorrecting, renderHistory);
ask({ needsText: false });
