"""Helpers for rows of differing length.

Such rows are stored as one flat array and `offsets`: row i is flat[offsets[i]:offsets[i + 1]].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlnb.runtime.types import Array, Ids, Longs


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
    from mlnb.runtime.copying import copy_spans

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
