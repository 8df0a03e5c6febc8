"""Where a model fails: the figures behind the report."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from mlnb.evaluation.scorecard import Scorecard
from mlnb.measures.calibration import ScoreBins
from mlnb.measures.label_rows import LabelRows, ratio
from mlnb.measures.ranks import CUTOFFS
from mlnb.runtime.arrays import row_numbers, select_rows
from mlnb.runtime.types import Array, Doubles

# A document with hundreds of errors says little about any one pair, and would cost their square.
_ERRORS_PAIRED = 10
_BAND_STARTS = (0, 1, 2, 5, 10, 30, 100, 300, 1000, 10_000)


class Band(NamedTuple):
    """The labels that have about as many training documents, scored together."""

    name: str
    labels: int
    true: int
    precision: float
    recall: float
    f1: float


class Diagnosis:
    """A scorecard, and the further running totals that a report needs."""

    def __init__(self, card: Scorecard) -> None:
        self.card = card
        self._fine_bins = ScoreBins(bins=1000, depth=max(CUTOFFS))
        self._confusions: Counter[int] = Counter()

    def add(self, truth: LabelRows, chosen: LabelRows, ranking: LabelRows, scores: Array) -> None:
        self.card.add(truth, chosen, ranking, scores)
        self._fine_bins.add(truth, ranking, scores)
        missed, wrong = _errors(truth, chosen), _errors(chosen, truth)
        offsets, places = select_rows(wrong.offsets, row_numbers(missed.offsets))
        pairs = np.repeat(missed.ids.astype(np.int64), np.diff(offsets)) << 32 | wrong.ids[places]
        self._confusions.update(pairs.tolist())

    def precision_and_recall(self) -> tuple[Doubles, Doubles]:
        """The precision-recall curve of the ranked labels, as the threshold falls from 1 to 0."""
        used = self._fine_bins.labels > 0
        hits = np.cumsum(self._fine_bins.true_positives[used][::-1])
        return hits / np.cumsum(self._fine_bins.labels[used][::-1]), hits / self.card.sets.true.sum()

    def bands(self) -> list[Band]:
        sets = self.card.sets
        band_of = np.searchsorted(_BAND_STARTS, self.card.training_counts(), side="right") - 1
        bands = []
        for band in np.unique(band_of[sets.true + sets.chosen > 0]).tolist():
            inside = band_of == band
            true, chosen, hits = (
                int(row[inside].sum()) for row in (sets.true, sets.chosen, sets.true_positives)
            )
            scores = ratio(hits, chosen), ratio(hits, true), ratio(2 * hits, true + chosen)
            bands.append(Band(_band_name(band), int(np.count_nonzero(sets.true[inside])), true, *scores))
        return bands

    def worst_labels(self, count: int) -> list[int]:
        """The ids with the most errors, missed and wrongly given together."""
        sets = self.card.sets
        errors = sets.true + sets.chosen - 2 * sets.true_positives
        worst = np.argsort(-errors, kind="stable")[:count]
        return list(worst[errors[worst] > 0].tolist())

    def confusions(self, count: int) -> list[tuple[int, int, int]]:
        """(missed id, id given instead, documents), most frequent first."""
        return [(*divmod(pair, 1 << 32), times) for pair, times in self._confusions.most_common(count)]


def _errors(rows: LabelRows, other: LabelRows) -> LabelRows:
    return rows.where(~rows.found_in(other)).first(_ERRORS_PAIRED)


def _band_name(band: int) -> str:
    first = _BAND_STARTS[band]
    if band + 1 == len(_BAND_STARTS):
        return f"{first:,}+"
    last = _BAND_STARTS[band + 1] - 1
    return f"{first:,}" if first == last else f"{first:,}–{last:,}"
