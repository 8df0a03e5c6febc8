"""From held-out probabilities to how wrong each row's labels look, and what they might be instead."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Longs
from mlnb.evaluation.curation.held_out import Probabilities

# How many of a row's likeliest labels lend probability to those that they are confused with, and how much.
_LENDERS, _LENT = 3, 0.5
# A given label with this probability is as likely wrong as right.
_DOUBTFUL = 0.01
# A row's score if the model is sure of a missing label, and has no doubt of the given ones.
_ONLY_MISSING = 0.85
# Where no label is chosen, a given one below this probability should go.
_UNLIKELY = 0.1
# The least mean probability, in the rows that have it, of a label that may be called one too many.
_USUALLY_FOUND = 0.4
# Below this share of rows with several labels, the data counts as single-label.
_FEW_WITH_SEVERAL = 0.05


class Given(NamedTuple):
    """An entry for each row and each of its distinct labels."""

    rows: Longs
    labels: Longs


class Verdicts(NamedTuple):
    """A score from 0 to 1 for each row; which candidates to add; and which given labels to remove."""

    scores: Array
    added: Bools
    removed: Bools


def verdicts_of(found: Probabilities, given: Given, row_count: int) -> Verdicts:
    found_pairs, given_pairs = found.rows << 32 | found.labels, given.rows << 32 | given.labels
    is_other, own = ~np.isin(found_pairs, given_pairs), _sums_at(given_pairs, found_pairs, found.values)
    sizes = np.bincount(given.rows, minlength=row_count)
    is_single = np.mean(sizes[sizes > 0] > 1) < _FEW_WITH_SEVERAL
    return (_of_single_labels if is_single else _of_label_sets)(found, given, own, is_other, sizes)


def _of_single_labels(
    found: Probabilities, given: Given, own: Array, is_other: Bools, sizes: Longs
) -> Verdicts:
    """Goes by how implausible the given label is. A margin would favour labels that are much alike."""
    count = len(sizes)
    is_judged = np.isin(given.rows, found.rows)
    plausibility = (own + _LENT * _borrowed(found, given, count)) / (1 + _LENT)
    # The root spreads out the small values, which are the ones that matter.
    doubt = _row_maxima(given.rows, (1 - np.sqrt(plausibility)) * is_judged, count)
    scores = np.where(sizes > 0, doubt, _row_maxima(found.rows, found.values, count))
    is_best = np.diff(found.rows, prepend=-1) != 0
    added, is_empty = is_other & is_best & found.chosen, ~np.isin(given.rows, found.rows[found.chosen])
    removed = np.isin(given.rows, found.rows[added]) | (is_judged & is_empty & (own < _UNLIKELY))
    return Verdicts(scores, added, removed)


def _of_label_sets(found: Probabilities, given: Given, own: Array, is_other: Bools, sizes: Longs) -> Verdicts:
    """Many right labels are hard to predict. One is doubted only beside a better one, or if usually found."""
    count, documents = len(sizes), np.bincount(given.labels)[given.labels]
    usual = np.bincount(given.labels, own)[given.labels] / (documents + 1)
    doubt = _DOUBTFUL / (_DOUBTFUL + own) * np.isin(given.rows, found.rows)
    missing = _row_maxima(found.rows[is_other], found.values[is_other], count)
    missing *= _ONLY_MISSING + (1 - _ONLY_MISSING) * _row_maxima(given.rows, doubt, count)
    added = is_other & found.chosen
    removed = (doubt > 0.5) & (usual >= _USUALLY_FOUND)
    return Verdicts(np.maximum(missing, _row_maxima(given.rows, doubt * usual, count)), added, removed)


def _borrowed(found: Probabilities, given: Given, row_count: int) -> Array:
    """Each given label's mean probability in the rows that have the same likely labels as its own.

    One row's small probabilities are mostly noise. This tells a label that is near the likely ones from one
    that has nothing to do with them.
    """
    ranks = np.arange(len(found.rows)) - np.searchsorted(found.rows, found.rows)
    labels, weights = np.zeros((_LENDERS, row_count), np.int64), np.zeros((_LENDERS, row_count))
    top = ranks < _LENDERS
    labels[ranks[top], found.rows[top]] = found.labels[top]
    weights[ranks[top], found.rows[top]] = found.values[top]
    wanted, sums = labels[:, given.rows] << 32 | given.labels, np.zeros((_LENDERS, len(given.rows)))
    for lender, weight in zip(labels, weights, strict=True):
        sums += _sums_at(wanted, lender[found.rows] << 32 | found.labels, weight[found.rows] * found.values)
    masses = np.bincount(labels.ravel(), weights.ravel())[labels[:, given.rows]]
    return (weights[:, given.rows] * sums / np.maximum(masses, 1e-9)).sum(axis=0)  # type: ignore[no-any-return]


def _sums_at(wanted: Longs, keys: Longs, values: Array) -> Array:
    """For each wanted key, the sum of the values that have it."""
    distinct, places = np.unique(wanted, return_inverse=True)
    at = np.searchsorted(distinct, keys) % len(distinct)
    return np.bincount(at, values * (distinct[at] == keys), len(distinct))[places]


def _row_maxima(rows: Longs, values: Array, row_count: int) -> Array:
    maxima = np.zeros(row_count)
    np.maximum.at(maxima, rows, values)
    return maxima
