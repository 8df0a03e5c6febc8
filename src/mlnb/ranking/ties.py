"""Ties between targets whose values go together only in some pairs, as categories and subcategories do."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Ids, Longs, row_numbers
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.label_sets import LabelSets

# Two targets are tied if a new pair of their values is so much rarer than chance would have it.
_MOST_LIFT = 0.05
# Keeps a label that gives way strictly below the one that it gives way to.
_GAP = np.float32(0.001)


class Tie(NamedTuple):
    """A target's tie to another."""

    # That one's number.
    other: int
    # The pairs that documents have, ascending: each an own label's id, and below it the other's.
    pairs: Longs
    # How often a document has any other pair, as a share of what chance would give.
    lift: float


def ties_of(sets: LabelSets, numbers: Ids, exclusive: Sequence[int]) -> dict[int, list[Tie]]:
    """The ties of each of the targets with these numbers. `numbers` has each label's target."""
    rows, answers = row_numbers(sets.offsets), {}
    for number in exclusive:
        is_own, answers[number] = numbers[sets.labels] == number, np.full(len(sets.documents), -1)
        answers[number][rows[is_own]] = sets.labels[is_own]
    ties: dict[int, list[Tie]] = {number: [] for number in exclusive}
    for first, second in itertools.combinations(exclusive, 2):
        both = (answers[first] >= 0) & (answers[second] >= 0)
        pairs, places = np.unique(answers[first][both] << 32 | answers[second][both], return_inverse=True)
        left, right = pairs >> 32, pairs & 0xFFFFFFFF
        if (lift := _lift_of_new_pairs(left, right, np.bincount(places, sets.documents[both]))) < _MOST_LIFT:
            ties[first].append(Tie(second, pairs, lift))
            ties[second].append(Tie(first, np.sort(right << 32 | left), lift))
    return ties


def _lift_of_new_pairs(left: Longs, right: Longs, documents: Array) -> float:
    """By Good and Turing: new pairs are as common as those that one document has."""
    total = max(float(documents.sum()), 1.0)
    expected = np.bincount(left, documents)[left] * np.bincount(right, documents)[right] / total
    return float((np.count_nonzero(documents == 1) + 1) / max(total - expected.sum(), 1.0))


def _best_places(offsets: Longs, scores: Array) -> Longs:
    """The place of each row's highest score, for the rows that have any."""
    return np.lexsort((-scores, row_numbers(offsets)))[offsets[:-1][np.diff(offsets) > 0]]


class Answer(NamedTuple):
    """For each text, a target's label and its probability, or -1 and 0."""

    labels: Longs
    probabilities: Array

    @staticmethod
    def of(decision: Decision, is_eligible: Bools, is_required: bool) -> "Answer":
        """The best of the eligible candidates. Unless an answer is required, it must be a chosen one."""
        is_eligible = is_eligible & (decision.chosen | is_required)
        best = _best_places(decision.offsets, np.where(is_eligible, decision.scores, -np.inf))
        best, count = best[is_eligible[best]], len(decision.offsets) - 1
        rows, answer = row_numbers(decision.offsets)[best], Answer(np.full(count, -1), np.zeros(count))
        answer.labels[rows], answer.probabilities[rows] = decision.labels[best], decision.probabilities[best]
        return answer


def reconciled(
    decision: Decision,
    is_eligible: Bools,
    own: Answer,
    others: Sequence[tuple[Tie, Answer]],
    is_required: bool,
) -> Decision:
    """The decision, in which a label that does not go with a surer answer gives way to one that does.

    It then scores just below that one. A label that no document pairs with any goes with all.
    """
    rows, labels = row_numbers(decision.offsets), decision.labels.astype(np.int64)
    weighted = np.where(is_eligible, decision.probabilities.astype(np.float64), -1)
    for tie, other in others:
        is_surer = (other.probabilities > own.probabilities) & np.isin(other.labels, tie.pairs & 0xFFFFFFFF)
        is_new = ~np.isin(labels << 32 | other.labels[rows], tie.pairs) & np.isin(labels, tie.pairs >> 32)
        weighted[is_surer[rows] & is_new] *= tie.lift
    best = np.zeros(len(own.labels), np.int64)
    best[np.diff(decision.offsets) > 0] = _best_places(decision.offsets, weighted)
    _, _, scores, probabilities, chosen = decision
    leaders = best[rows]
    gives_way = is_eligible & (probabilities > probabilities[leaders])
    has_changed = np.bincount(rows, gives_way, len(best))[rows] > 0
    is_likely = is_required | (probabilities > 1 - np.bincount(rows, probabilities, len(best))[rows])
    return decision._replace(
        scores=np.where(gives_way, scores[leaders] - _GAP, scores),
        probabilities=np.where(gives_way, probabilities[leaders] * (1 - _GAP), probabilities),
        chosen=np.where(has_changed, (leaders == np.arange(len(rows))) & is_likely, chosen),
    )
