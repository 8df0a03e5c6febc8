"""How well rows without labels can be told from labelled ones."""

from typing import NamedTuple

import numpy as np

from mlnb.runtime.arrays import join_offsets, row_numbers, take_rows
from mlnb.runtime.types import Array, Bools, Doubles, Ids, Keys, Longs

_MOST_ROWS, _MOST_TERMS, _ROWS_OF_ANY_LENGTH = 4000, 400_000, 400
_FOLDS, _STEPS = 4, 5


class Rows(NamedTuple):
    """Documents as the keys of their terms."""

    offsets: Longs
    keys: Keys
    hashes: Keys


def sampled_rows(offsets: Longs, hashes: Keys, wanted: Bools | bool = True) -> Longs:
    """A bounded sample of the wanted rows that have words: one of each text, lowest hashes first."""
    rows = np.flatnonzero((np.diff(offsets) > 0) & wanted)
    rows = rows[np.unique(hashes[rows], return_index=True)[1][:_MOST_ROWS]]
    fitting = np.searchsorted(np.cumsum(np.diff(offsets)[rows]), _MOST_TERMS)
    return rows[: max(int(fitting), _ROWS_OF_ANY_LENGTH)]


def _joined(parts: list[Rows]) -> Rows:
    nothing = np.zeros(0, np.uint64)
    return Rows(
        join_offsets([part.offsets for part in parts]),
        np.concatenate([nothing, *(part.keys for part in parts)]),
        np.concatenate([nothing, *(part.hashes for part in parts)]),
    )


def sample_of(parts: list[Rows]) -> Rows:
    offsets, keys, hashes = _joined(parts)
    rows = sampled_rows(offsets, hashes)
    return Rows(*take_rows(offsets, rows, keys), hashes[rows])


def separability(labelled: Rows, unlabelled: Rows) -> float:
    """The cross-validated area under the ROC curve of the better of two classifiers.

    One counts a text's words that labelled rows have, and so needs no negatives to learn from. The other
    finds words that come with labels, as abuse does among ordinary posts.
    """
    offsets, keys, hashes = _joined([labelled, unlabelled])
    has_labels, folds = np.arange(len(hashes)) < len(labelled.hashes), hashes % np.uint64(_FOLDS)
    rows, words, lengths = row_numbers(offsets), np.unique(keys, return_inverse=True)[1], np.diff(offsets)
    values = np.log(len(hashes) / np.bincount(words))[words] + 1
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    scores = np.zeros((2, len(hashes)))
    for fold in range(_FOLDS):
        held = folds == fold
        is_known = np.bincount(words, (has_labels & ~held)[rows]) > 0
        scores[0, held] = (np.bincount(rows, is_known[words]) / lengths)[held]
        scores[1, held] = _ridge_scores(rows, words, values, has_labels, ~held)[held]
    return max(_area_under_curve(each[has_labels], each[~has_labels]) for each in scores)


def _ridge_scores(rows: Ids, words: Longs, values: Doubles, y_true: Bools, visible: Bools) -> Array:
    """Each row's score under a ridge regression on the visible rows, by a few conjugate gradient steps."""

    def kernel_times(duals: Array) -> Array:
        return np.bincount(rows, values * np.bincount(words, values * duals[rows])[words])

    residual = (y_true - y_true[visible].sum() / max(visible.sum(), 1)) * visible
    duals, direction = np.zeros(len(y_true)), residual
    for _ in range(_STEPS):
        product, squares = kernel_times(direction) * visible + direction, np.sum(residual**2) + 1e-30
        step = squares / (np.sum(direction * product) + 1e-30)
        duals, residual = duals + step * direction, residual - step * product
        direction = residual + np.sum(residual**2) / squares * direction
    return kernel_times(duals)


def _area_under_curve(positive: Doubles, negative: Array) -> float:
    ordered = np.sort(negative)
    below = np.searchsorted(ordered, positive, "left") + np.searchsorted(ordered, positive, "right")
    return float(below.mean() / (2 * len(ordered)))
