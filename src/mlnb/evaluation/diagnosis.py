"""Where a model fails, and the likely causes: the figures behind the report."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Longs, Ragged, padded, row_numbers
from mlnb.evaluation.measures.confusion import Confusions
from mlnb.evaluation.measures.label_rows import ratio
from mlnb.evaluation.measures.threshold_curve import ThresholdCurve
from mlnb.evaluation.mistakes import Mistakes
from mlnb.evaluation.scorecard import Scorecard
from mlnb.records import Documents

FEW_DOCUMENTS = 10
# The normal distribution's 97.5th percentile.
_Z = 1.96
_BAND_STARTS = (0, 1, 2, 5, 10, 30, 100, 300, 1000, 10_000)


class Cause(enum.StrEnum):
    UNSEEN = "not in training"
    FEW = "few documents"
    TOO_OFTEN = "given too often"
    CONFUSED = "confused with another"
    NO_CANDIDATE = "never a candidate"
    UNDER = "under the threshold"


class Band(NamedTuple):
    """The labels that have about as many training documents, scored together."""

    name: str
    labels: int
    true: int
    precision: float
    recall: float
    f1: float


class Diagnosis:
    """The running totals that a report needs besides its scorecard's.

    The curve is of sets with up to `most_labels`, and is exact at the `marked` thresholds too.
    """

    def __init__(self, card: Scorecard, most_labels: int | None = None, marked: Iterable[float] = ()) -> None:
        self.card, self._most_labels = card, most_labels
        self.confusions, self.thresholds = Confusions(), ThresholdCurve(marked)
        self.missed, self.wrongly_given = Mistakes(), Mistakes()
        # By label id, the misses where it was no candidate.
        self.not_proposed: Longs = np.zeros(0, np.int64)
        # By label id, its errors of either kind in documents that have one label and were given one.
        self._swaps: Longs = np.zeros(0, np.int64)

    def add(
        self, documents: Documents, truth: Ragged, chosen: Ragged, ranking: Ragged, scores: Array
    ) -> None:
        """After the scorecard's `add`. `ranking` holds all of each document's candidates."""
        self.confusions.add(truth, chosen)
        allowed = ranking.ranks() < (self._most_labels or len(ranking.ids))
        self.thresholds.add(truth, ranking.where(allowed), scores[allowed])
        missed, wrong = truth.without(chosen), chosen.without(truth)
        self.missed.add(documents, missed, wrong, ranking, scores)
        self.wrongly_given.add(documents, wrong, missed, ranking, scores)
        labels, one_for_one = len(self.card.sets.true), (truth.sizes == 1) & (chosen.sizes == 1)
        self.not_proposed, self._swaps = padded(self.not_proposed, labels, 0), padded(self._swaps, labels, 0)
        np.add.at(self.not_proposed, missed.without(ranking).ids, 1)
        for errors in (missed, wrong):
            np.add.at(self._swaps, errors.ids[one_for_one[row_numbers(errors.offsets)]], 1)

    def errors(self) -> Longs:
        """By label id, the documents where it was missed or wrongly given."""
        sets = self.card.sets
        return sets.true + sets.chosen - 2 * sets.true_positives

    def causes(self) -> dict[int, Cause]:
        """The likely cause for each label id that has an error: the first rule that applies."""
        sets, trained = self.card.sets, self.card.training_counts()
        missed, wrong = sets.true - sets.true_positives, sets.chosen - sets.true_positives
        pairs, (as_missed, as_given) = (
            self.confusions.pairs().of_labels(),
            np.zeros((2, len(missed)), np.int64),
        )
        np.maximum.at(as_missed, pairs.missed, pairs.documents)
        np.maximum.at(as_given, pairs.given, pairs.documents)
        commonest = np.where(wrong > missed, as_given, as_missed)
        has_rival = (commonest > 1) & (3 * commonest >= np.maximum(missed, wrong))
        rules = {
            Cause.UNSEEN: trained == 0,
            Cause.FEW: trained < FEW_DOCUMENTS,
            Cause.NO_CANDIDATE: (missed >= wrong) & (2 * self.not_proposed > missed),
            Cause.CONFUSED: has_rival | (2 * self._swaps > missed + wrong),
            Cause.TOO_OFTEN: wrong > missed,
            Cause.UNDER: missed > 0,
        }
        causes, first = list(rules), np.argmax(list(rules.values()), axis=0)
        return {label: causes[first[label]] for label in np.flatnonzero(self.errors()).tolist()}

    def failing_labels(self, count: int) -> list[int]:
        """The ids whose F1 is most surely low, among those that do no better than the whole.

        They are ordered by the upper end of Wilson's interval for hits / (hits + errors), which rises with
        F1. So 0 of 17 comes before 0 of 1, and before a common label with more errors but many hits.
        """
        hits, errors = self.card.sets.true_positives, self.errors()
        ids = np.flatnonzero((errors > 0) & (hits * errors.sum() <= errors * hits.sum()))
        hits, errors = hits[ids], errors[ids]
        spread = _Z * np.sqrt(hits * errors / (hits + errors) + _Z**2 / 4)
        upper = (hits + _Z**2 / 2 + spread) / (hits + errors + _Z**2)
        return list(ids[np.argsort(upper, kind="stable")[:count]].tolist())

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


def _band_name(band: int) -> str:
    first = _BAND_STARTS[band]
    if band + 1 == len(_BAND_STARTS):
        return f"{first:,}+"
    last = _BAND_STARTS[band + 1] - 1
    return f"{first:,}" if first == last else f"{first:,}–{last:,}"
