"""A model's answers to labelled documents, with what evaluation needs to know about them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Ragged
from mlnb.evaluation.measures.ranks import CUTOFFS
from mlnb.model.inspection import stored_text_keys
from mlnb.model.model import Model
from mlnb.model.requests import checked_top_k
from mlnb.naive_bayes.answers import Selection
from mlnb.naive_bayes.examples import text_keys_of
from mlnb.predictions import PredictionBatch
from mlnb.records import Documents
from mlnb.settings import DESCRIPTIONS
from mlnb.text.terms import terms_of
from mlnb.vocabulary import resolved

_ALL_CANDIDATES = 2**31


class Examined(NamedTuple):
    documents: Documents
    # What `predict` would give.
    chosen: Ragged
    ranking: PredictionBatch
    # How many of the documents have the text of a training document; None if the model stores none.
    in_training: int | None


class Examiner:
    """`top_k` and `options` are those of `Model.predict`.

    Rankings are as deep as the measures look, or with `all_candidates` hold every label that was considered.
    """

    def __init__(
        self, model: Model, top_k: int | None, options: dict[str, Any], all_candidates: bool = False
    ) -> None:
        if top_k is not None:
            # The best K are the first K of all candidates, which the pass that ranks can also give.
            top_k = checked_top_k(top_k)
            given = {name: value for name, value in options.items() if value is not None}
            options = {"threshold": 0.0, "max_labels": DESCRIPTIONS["max_labels"].high} | given
        depth = max(*CUTOFFS, top_k or 0)
        self._model, self._top_k = model, top_k
        self._request = model._requests.parse(**options)._replace(top_k=depth)
        self._ranking = Selection(False, 0.0, 0, _ALL_CANDIDATES if all_candidates else depth)
        self._training_keys = stored_text_keys(model)

    @property
    def most_labels(self) -> int:
        """The most labels that a set may have."""
        return min(self._request.selection.most, self._top_k or _ALL_CANDIDATES)

    def examine(self, batches: Iterable[Documents]) -> Iterator[Examined]:
        return self._model._predictor.in_pieces(
            self._examined, resolved(batches, self._model._snapshot.live.scheme), self._request
        )

    def _examined(self, piece: Documents) -> Examined:
        predictor, request, keys = self._model._predictor, self._request, self._training_keys
        terms, in_training = terms_of(piece.content, predictor.parts.settings)[0], None
        if len(keys):
            own = text_keys_of(terms, piece.content)
            in_training = int(np.count_nonzero(keys.take(keys.searchsorted(own), mode="clip") == own))
        judged = predictor.decide(piece, request, terms)
        sets, ranking = (
            predictor.select(piece, judged, selection, request.allowed)[0]
            for selection in (request.selection, self._ranking)
        )
        return Examined(piece, Ragged(sets.offsets, sets.label_ids).first(self._top_k), ranking, in_training)
