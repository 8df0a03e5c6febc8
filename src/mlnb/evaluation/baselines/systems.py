"""What the systems have in common, and those that are only other settings of the decoder."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mlnb.counting.counts import Counts
from mlnb.counting.examples import Examples
from mlnb.documents import Documents, Strings
from mlnb.errors import UsageError
from mlnb.evaluation.scorecard import Scorecard
from mlnb.evaluation.scoring import rows_of
from mlnb.measures.label_rows import LabelRows
from mlnb.measures.sets import SetMeasures
from mlnb.model import Model, predict_at_once

# Eq. 1: the one label that is best by its own frequency and its words.
MULTINOMIAL_NB = {"max_labels": 1, "prior_exponent": 0.0, "frequency_weight": 1.0, "iteration_pruning": False}
# Greedy Iterative Addition: every label is tried in every round, and each trial scores the whole set anew.
GIA = {
    "reverse_index": False,
    "order": "none",
    "iteration_pruning": False,
    "rejection": False,
    "removal": False,
    "caching": False,
    "shortlist": 0,
    "posting_budget": 0,
}


class System(NamedTuple):
    """`choose` gives each document's set, as places in `labels`."""

    labels: Sequence[str] | Strings
    choose: Callable[[Documents], LabelRows]

    @staticmethod
    def of(model: Model, **options: Any) -> "System":
        return System(model.labels, lambda batch: rows_of(predict_at_once(model, batch, **options)))

    def judge(self, documents: Sequence[Documents]) -> tuple[dict[str, float], float]:
        """The measures of its sets, and the CPU seconds a document that this thread took to choose them."""
        started = time.thread_time()
        chosen = list(map(self.choose, documents))
        seconds = time.thread_time() - started
        card, sets = Scorecard(list(self.labels)), SetMeasures()
        for batch, rows in zip(documents, chosen, strict=True):
            sets.add(card.truth_of(batch), rows)
        return sets.scores(), seconds / sets.documents


def examples_of(counts: Counts) -> Examples:
    if counts.examples is None or len(counts.examples.lots) < counts.documents:
        raise UsageError("this system needs every training document: set ranker, and a larger max_memory")
    return counts.examples
