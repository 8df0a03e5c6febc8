"""Any function from documents to label sets, scored and timed as a model would be."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mlnb.arrays import Ragged
from mlnb.evaluation.measures import SetMeasures
from mlnb.evaluation.scorecard import Scorecard
from mlnb.model import Model
from mlnb.records import Documents
from mlnb.strings import Strings


class System(NamedTuple):
    """A classifier. `choose` gives each document's set, as indices into `labels`."""

    labels: Sequence[str] | Strings
    choose: Callable[[Documents], Ragged]

    @staticmethod
    def of(model: Model, **options: Any) -> "System":
        predictor = model.predictor(options)
        return System(model.labels, lambda batch: predictor.predict_all([batch]).label_rows())

    def evaluate(self, documents: Sequence[Documents]) -> tuple[dict[str, float], float]:
        """The measures of its sets, and the CPU seconds a document that this thread took to choose them."""
        started = time.thread_time()
        chosen = list(map(self.choose, documents))
        seconds = time.thread_time() - started
        card, sets = Scorecard(list(self.labels)), SetMeasures()
        for batch, rows in zip(documents, chosen, strict=True):
            sets.add(card.truth_of(batch), rows)
        return sets.scores(), seconds / sets.documents
