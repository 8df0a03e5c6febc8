"""Types of arrays, and rows of differing length.

Such rows are stored as one flat array and `offsets`: row i is flat[offsets[i]:offsets[i + 1]].
"""

from __future__ import annotations

from collections.abc import Sequence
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
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def join_offsets(parts: Sequence[Longs]) -> Longs:
    """The offsets of several sets of rows laid end to end."""
    return offsets_of(np.concatenate([np.diff(part) for part in parts]) if parts else ())


def row_numbers(offsets: Longs) -> Ids:
    """For each flat item, the row that holds it."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def select_rows(offsets: Longs, rows: Array) -> tuple[Longs, Longs]:
    """The offsets of the chosen rows, and where their items are in the flat array."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    chosen = offsets_of(lengths)
    return chosen, np.repeat(starts - chosen[:-1], lengths) + np.arange(chosen[-1])


def take_spans(starts: Array, lengths: Array, flat: Array) -> tuple[Longs, Array]:
    """The offsets and items of new rows, each a slice of `flat`."""
    offsets = offsets_of(lengths)
    if offsets[-1] < 1 << 13:
        return offsets, flat[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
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
    return offsets, taken


def take_rows(offsets: Longs, rows: Array, flat: Array) -> tuple[Longs, Array]:
    return take_spans(offsets[rows], offsets[rows + 1] - offsets[rows], flat)


def sum_rows(offsets: Longs, flat: Array) -> Array:
    """Each row's sum, for integers. Unsigned ones wrap around."""
    running = np.concatenate([np.zeros(1, flat.dtype), np.cumsum(flat, dtype=flat.dtype)])
    return np.diff(running[offsets])


def sorted_distinct_rows(rows: Array, items: Array, row_count: int) -> tuple[Longs, Ids]:
    """Rows made of (row, item) pairs, each ascending and without repeats. Negative items are left out."""
    pairs = np.sort((rows.astype(np.int64) << 32 | items)[items >= 0])
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return offsets_of(np.bincount(pairs >> 32, minlength=row_count)), pairs.astype(np.int32)


def padded(array: Array, length: int, value: Any) -> Array:
    """The array made up to this length with a value. It is copied only if it is shorter."""
    missing = length - len(array)
    return np.concatenate([array, np.full(missing, value, array.dtype)]) if missing > 0 else array


class Ragged(NamedTuple):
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

    def where(self, keep: Bools) -> Ragged:
        return Ragged(offsets_of(keep)[self.offsets], self.ids[keep])

    def first(self, count: int | None) -> Ragged:
        """Each row's first `count` ids, or for None all of them."""
        return self if count is None else self.where(self.ranks() < count)

    def first_mentions(self) -> Bools:
        """False where an id repeats an earlier one of its row."""
        first = np.zeros(len(self.ids), np.bool_)
        first[np.unique(self._pairs(), return_index=True)[1]] = True
        return first

    def distinct(self) -> Ragged:
        return self.where(self.first_mentions())

    def found_in(self, other: Ragged) -> Bools:
        """For each id, whether the same row of `other` has it."""
        mine, theirs = self._pairs(), np.sort(other._pairs())
        found: Bools = np.append(theirs, -1)[np.searchsorted(theirs, mine)] == mine
        return found

    def without(self, other: Ragged) -> Ragged:
        """Each row less the ids of the same row of `other`."""
        return self.where(~self.found_in(other))

    def _pairs(self) -> Longs:
        pairs: Longs = row_numbers(self.offsets).astype(np.int64) << 32 | self.ids
        return pairs
