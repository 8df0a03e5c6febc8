// Texts and labels reach the page only through textContent and text nodes, never as markup.

import { ask, renderQuestion } from "./page/asking.js";
import { renderCorrecting } from "./page/correcting.js";
import { renderLanguages } from "./page/descriptions.js";
import { renderExplanation } from "./page/explanation.js";
import { renderHistory } from "./page/history.js";
import { renderLabels } from "./page/labels.js";
import { renderQueue } from "./page/queue.js";
import { renderSearch } from "./page/search.js";
import { renderSession } from "./page/session.js";
import { renderSimilar } from "./page/similar.js";
import { renderWith } from "./page/state.js";
import { renderThreshold } from "./page/threshold.js";
import { renderUnsaved } from "./page/unsaved.js";

renderWith(renderSession, renderLanguages, renderQuestion, renderThreshold, renderLabels, renderExplanation, renderSearch);
renderWith(renderCorrecting, renderQueue, renderSimilar, renderUnsaved, renderHistory);
ask({ needsText: false });
