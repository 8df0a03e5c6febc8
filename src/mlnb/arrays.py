"""Types of arrays, and rows of differing length.

Such rows are stored as one flat array and `offsets`: row i is flat[offsets[i]:offsets[i + 1]]. `Ragged` holds
the two. The functions serve classes in which several arrays share one set of offsets.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ids = NDArray[np.int32]
Keys = NDArray[np.uint64]
Longs = NDArray[np.int64]
Packed = NDArray[np.uint32]
# A row per text: the direction of its embedding, in a byte a dimension.
Vectors = NDArray[np.int8]

# Casts for kernels. To Numba these are NumPy's; to mypy their results mix with Python's numbers, as they do.
int64: Any = np.int64
uint32: Any = np.uint32


def offsets_of(lengths: Array | Sequence[int]) -> Longs:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def sizes_of(offsets: Array) -> Array:
    """Each row's length. `np.diff` takes several times as long for the few rows of an edit or a request."""
    sizes: Array = offsets[1:] - offsets[:-1]
    return sizes


def join_offsets(parts: Sequence[Longs]) -> Longs:
    """The offsets of several sets of rows laid end to end."""
    return offsets_of(np.concatenate(list(map(sizes_of, parts))) if parts else ())


def row_numbers(offsets: Longs) -> Ids:
    """For each flat item, the row that holds it."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(sizes_of(offsets))


def select_rows(offsets: Longs, rows: Array) -> tuple[Longs, Longs]:
    """The offsets of the chosen rows, and where their items are in the flat array."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    chosen = offsets_of(lengths)
    return chosen, np.repeat(starts - chosen[:-1], lengths) + np.arange(chosen[-1])


def take_spans(starts: Array, lengths: Array, flat: Array) -> Ragged:
    """New rows, each a slice of `flat`."""
    offsets = offsets_of(lengths)
    if offsets[-1] < 1 << 13:
        return Ragged(offsets, flat[(starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])])
    # An index per item would dwarf the items; here it pays to load a kernel.
    from mlnb.jit.numerics import copy_spans

    taken, source = np.empty(offsets[-1], flat.dtype), np.ascontiguousarray(flat).view(np.uint8)
    source.flags.writeable = False
    # Stretches that follow one another are copied as one.
    breaks = np.flatnonzero(np.append(True, starts[1:] != starts[:-1] + lengths[:-1]))
    copy_spans(
        source,
        starts[breaks].astype(np.int64),
        offsets[np.append(breaks, -1)],
        flat.itemsize,
        taken.view(np.uint8),
    )
    return Ragged(offsets, taken)


def take_rows(offsets: Longs, rows: Array, flat: Array) -> Ragged:
    return take_spans(offsets[rows], offsets[rows + 1] - offsets[rows], flat)


def sum_rows(offsets: Longs, flat: Array) -> Array:
    """Each row's sum, for integers. Unsigned ones wrap around."""
    running = np.zeros(len(flat) + 1, flat.dtype)
    np.add.accumulate(flat, out=running[1:], dtype=flat.dtype)
    return sizes_of(running[offsets])


def sorted_distinct_rows(rows: Array, items: Array, row_count: int) -> Ragged:
    """Rows made of (row, item) pairs, each ascending and without repeats. Negative items are left out."""
    pairs = np.sort((rows.astype(np.int64) << 32 | items)[items >= 0])
    is_first = np.ones(len(pairs), np.bool_)
    is_first[1:] = pairs[1:] != pairs[:-1]
    pairs = pairs[is_first]
    return Ragged(offsets_of(np.bincount(pairs >> 32, minlength=row_count)), pairs.astype(np.int32))


def padded(array: Array, length: int, value: Any) -> Array:
    """The array made up to this length with a value. It is copied only if it is shorter."""
    missing = length - len(array)
    return np.concatenate([array, np.full(missing, value, array.dtype)]) if missing > 0 else array


class Ragged(NamedTuple):
    """Rows of differing length: row i is values[offsets[i]:offsets[i + 1]].

    The methods that compare values need whole numbers from 0 to 2**32 - 1.
    """

    offsets: Longs
    values: Array

    @staticmethod
    def join(parts: Sequence[Ragged]) -> Ragged:
        """The rows of one or more parts, end to end."""
        offsets, values = zip(*parts, strict=True)
        return Ragged(join_offsets(offsets), np.concatenate(values))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Longs:
        return sizes_of(self.offsets)

    def row(self, number: int) -> Array:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def tolist(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def row_numbers(self) -> Ids:
        """Each value's row."""
        return row_numbers(self.offsets)

    def ranks(self) -> Longs:
        """Each value's place in its row, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.sizes)

    def with_values(self, values: Array) -> Ragged:
        return Ragged(self.offsets, values)

    def slice(self, first: int, last: int) -> Ragged:
        offsets = self.offsets[first : last + 1]
        return Ragged(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])

    def take(self, rows: Array) -> Ragged:
        return take_rows(self.offsets, rows, self.values)

    def where(self, keep: Bools) -> Ragged:
        """The same rows, with only the values that `keep` marks."""
        return Ragged(offsets_of(keep)[self.offsets], self.values[keep])

    def first(self, count: int | None) -> Ragged:
        """Each row's first `count` values, or for None all of them."""
        return self if count is None else self.where(self.ranks() < count)

    def first_mentions(self) -> Bools:
        """False where a value repeats an earlier one of its row."""
        first = np.zeros(len(self.values), np.bool_)
        first[np.unique(self._pairs(), return_index=True)[1]] = True
        return first

    def distinct(self) -> Ragged:
        """The rows in their own order, without repeats."""
        return self.where(self.first_mentions())

    def sorted_distinct(self) -> Ragged:
        """The rows ascending, without repeats or negative values."""
        return sorted_distinct_rows(self.row_numbers(), self.values, self.rows)

    def found_in(self, other: Ragged) -> Bools:
        """For each value, whether the same row of `other` has it."""
        mine, theirs = self._pairs(), np.sort(other._pairs())
        found: Bools = np.append(theirs, -1)[np.searchsorted(theirs, mine)] == mine
        return found

    def without(self, other: Ragged) -> Ragged:
        """Each row less the values of the same row of `other`."""
        return self.where(~self.found_in(other))

    def _pairs(self) -> Longs:
        pairs: Longs = self.row_numbers().astype(np.int64) << 32 | self.values
        return pairs
