"""What each threshold on the scores would give."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Doubles, Ragged
from mlnb.evaluation.measures.label_rows import ratios

_STEPS = 1000


class Curve(NamedTuple):
    """An entry per threshold, ascending. Precision is NaN where no label is given."""

    thresholds: Doubles
    precision: Doubles
    recall: Doubles
    answered: Doubles


class ThresholdCurve:
    """Running totals at every thousandth from 0 to 1, and at the `marked` thresholds."""

    def __init__(self, marked: Iterable[float] = ()) -> None:
        self._thresholds = np.union1d(np.arange(_STEPS + 1) / _STEPS, list(marked))
        # By the highest threshold that they reach: labels, right labels, and documents' best labels.
        self._totals = np.zeros((3, len(self._thresholds)), np.int64)
        self._documents = self._true = 0

    def add(self, truth: Ragged, ranking: Ragged, scores: Array) -> None:
        self._documents += truth.documents
        self._true += len(truth.ids)
        reached = np.searchsorted(self._thresholds, scores, side="right") - 1
        groups = reached, reached[ranking.found_in(truth)], reached[ranking.ranks() == 0]
        self._totals += [np.bincount(group, minlength=len(self._thresholds)) for group in groups]

    def curve(self) -> Curve:
        given, hits, answered = np.cumsum(self._totals[:, ::-1], axis=1)[:, ::-1]
        return Curve(
            self._thresholds, ratios(hits, given, np.nan), hits / self._true, answered / self._documents
        )
