"""The cosines between documents in memory.

A model's index of neighbours will not do: only some presets have one, and only of training rows.
"""

import numpy as np

from mlnb.runtime.arrays import offsets_of, row_numbers, select_rows
from mlnb.runtime.types import Array
from mlnb.text.terms import Terms

# A long document goes by its weightiest terms, which bounds the time of a comparison.
_MOST_TERMS = 100


class SparseVectors:
    """Made of entries with weights above 0, in order of row."""

    def __init__(self, rows: Array, columns: Array, weights: Array, row_count: int) -> None:
        self._offsets, self._columns = offsets_of(np.bincount(rows, minlength=row_count)), columns
        self._weights = weights / np.sqrt(np.bincount(rows, weights**2))[rows]
        order = np.argsort(columns, kind="stable")
        self._posting_offsets = offsets_of(np.bincount(columns))
        self._posting_rows, self._posting_weights = rows[order], self._weights[order]

    def cosines(self, row: int) -> Array:
        """The row's cosine with every row, itself included."""
        own = slice(self._offsets[row], self._offsets[row + 1])
        offsets, places = select_rows(self._posting_offsets, self._columns[own])
        products = self._posting_weights[places] * np.repeat(self._weights[own], np.diff(offsets))
        return np.bincount(self._posting_rows[places], products, len(self._offsets) - 1)


def tf_idf(terms: Terms) -> SparseVectors:
    _, words, frequencies = np.unique(terms.keys, return_inverse=True, return_counts=True)
    rows = row_numbers(terms.offsets)
    weights = np.log1p(terms.counts) * np.log((terms.rows + 1) / frequencies)[words]
    kept = np.lexsort((-weights, rows))[np.arange(len(rows)) - terms.offsets[rows] < _MOST_TERMS]
    return SparseVectors(rows[kept], words[kept], weights[kept], terms.rows)
