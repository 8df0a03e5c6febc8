"""A list of label ids per document, and the operations that all measures share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlnb.runtime.arrays import offsets_of, row_numbers
from mlnb.runtime.types import Array, Bools, Doubles, Longs


class LabelRows(NamedTuple):
    """Document i has ids[offsets[i]:offsets[i + 1]]. The measures expect no repeat within a row."""

    offsets: Longs
    ids: Array

    @property
    def documents(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Longs:
        return np.diff(self.offsets)

    def ranks(self) -> Longs:
        """Each id's place in its row, from 0."""
        return np.arange(len(self.ids)) - np.repeat(self.offsets[:-1], self.sizes)

    def row_sums(self, values: Array) -> Doubles:
        return np.bincount(row_numbers(self.offsets), values, self.documents).astype(np.float64)

    def where(self, keep: Bools) -> LabelRows:
        return LabelRows(offsets_of(keep)[self.offsets], self.ids[keep])

    def first(self, count: int | None) -> LabelRows:
        """Each row's first `count` ids, or for None all of them."""
        return self if count is None else self.where(self.ranks() < count)

    def first_mentions(self) -> Bools:
        """False where an id repeats an earlier one of its row."""
        first = np.zeros(len(self.ids), np.bool_)
        first[np.unique(self._pairs(), return_index=True)[1]] = True
        return first

    def distinct(self) -> LabelRows:
        return self.where(self.first_mentions())

    def found_in(self, other: LabelRows) -> Bools:
        """For each id, whether the same row of `other` has it."""
        mine, theirs = self._pairs(), np.sort(other._pairs())
        found: Bools = np.append(theirs, -1)[np.searchsorted(theirs, mine)] == mine
        return found

    def without(self, other: LabelRows) -> LabelRows:
        """Each row less the ids of the same row of `other`."""
        return self.where(~self.found_in(other))

    def _pairs(self) -> Longs:
        pairs: Longs = row_numbers(self.offsets).astype(np.int64) << 32 | self.ids
        return pairs


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def ratios(parts: Array, wholes: Array, empty: float = 0.0) -> Doubles:
    shares: Doubles = np.divide(parts, wholes, out=np.full(len(parts), empty), where=wholes > 0)
    return shares
