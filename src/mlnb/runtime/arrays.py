"""Names for array types, and helpers for rows of differing length.

Such rows are stored as one flat array and `offsets`: row i is flat[offsets[i]:offsets[i + 1]].
"""

from collections.abc import Sequence
from typing import Any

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
