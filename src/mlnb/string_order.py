"""Sorting strings without a Python object for each. Arrow could, but predicting must do without it."""

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.types import Array, Ids, Keys, Longs

# So many bytes are compared at once. The eighth byte of a key says how many of them the string has.
_STEP = 7
_FEW = 200
_KEPT = np.array([(1 << 8 * size) - 1 << 64 - 8 * size for size in range(_STEP + 1)], np.uint64)


def ranks_of(strings: Strings) -> Ids:
    """For each string, how many others sort before it. Equal strings have equal ranks."""
    ranks, rows, depth = np.zeros(len(strings), np.int32), np.arange(len(strings), dtype=np.int32), 0
    data = np.append(strings.data, np.zeros(8, np.uint8))
    windows: Array = np.ndarray(len(data) - 7, ">u8", data, strides=(1,))
    # `rows` are those that are still tied, in the order of their ranks.
    while len(rows) > _FEW:
        keys, tied = _keys_at(windows, strings.offsets, rows, depth), ranks[rows]
        same_rank = tied[1:] == tied[:-1]
        if np.any(same_rank & (keys[1:] < keys[:-1])):
            order = np.lexsort((keys, tied))
            rows, keys = rows[order], keys[order]
        same_key = same_rank & (keys[1:] == keys[:-1])
        ranks[rows] = tied + _run_starts(same_key) - _run_starts(same_rank)
        is_tied = np.append(False, same_key) | np.append(same_key, False)
        rows, depth = rows[is_tied & (keys.astype(np.uint8) == _STEP)], depth + _STEP
    if len(rows):
        texts, tied = strings.listed(rows), ranks[rows]
        ordered = sorted(range(len(rows)), key=texts.__getitem__)
        same_text = np.array([texts[at] for at in ordered], object)
        ranks[rows[ordered]] = (
            tied + _run_starts(same_text[1:] == same_text[:-1]) - _run_starts(tied[1:] == tied[:-1])
        )
    return ranks


def distinct(strings: Strings) -> tuple[Strings, Ids]:
    """The distinct strings, sorted, and each string's place among them."""
    ranks = ranks_of(strings)
    if np.all(ranks[1:] > ranks[:-1]):
        return strings, ranks
    holders = np.full(len(ranks), -1, np.int32)
    holders[ranks] = np.arange(len(ranks), dtype=np.int32)
    is_held = holders >= 0
    return strings.take(holders[is_held]), np.cumsum(is_held, dtype=np.int32)[ranks] - 1


def _keys_at(windows: Array, offsets: Longs, rows: Ids, depth: int) -> Keys:
    starts = offsets[rows] + depth
    sizes = np.minimum(offsets[1:][rows] - starts, _STEP).astype(np.uint8)
    keys: Keys = windows[starts] & _KEPT[sizes]
    keys |= sizes
    return keys


def _run_starts(is_like_previous: Array) -> Ids:
    """For each item, the place of the first of its run. The first item has no entry in the argument."""
    starts = np.arange(len(is_like_previous) + 1, dtype=np.int32)
    starts[1:][is_like_previous] = 0
    return np.maximum.accumulate(starts)
