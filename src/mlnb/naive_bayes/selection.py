"""The best few of many scores, with few unpredictable branches."""

from typing import Any

import numpy as np

from mlnb.arrays import Floats, Longs, Packed, int64
from mlnb.jit.kernels import inlined, subkernel
from mlnb.jit.numerics import bits_of, float_of, larger

NO_SCORE = np.float32(-np.inf)
_LOWEST_SCORE = np.finfo(np.float32).min
_FEW = 256
_GROUPS = 64


@inlined
def key_of(score: Any, item: int) -> Any:
    """A number that orders items by float32 score, and equal scores by the lower item."""
    bits = np.int64(bits_of(score))
    return (bits ^ bits >> 63 & 0x7FFFFFFF) << 32 | 0xFFFFFFFF - np.int64(item)


@inlined
def item_of(key: int) -> int:
    return 0xFFFFFFFF - (key & 0xFFFFFFFF)


@inlined
def score_of(key: int) -> Any:
    return float_of(key >> 32 ^ key >> 63 & 0x7FFFFFFF)


@subkernel
def _sort_few(keys: Longs, ordered: Longs) -> None:
    """Sort distinct keys, largest first, by counting. That is quadratic, but vectorises without branches."""
    for key in keys:
        rank = 0
        for other in range(len(keys)):
            rank += keys[other] > key
        ordered[rank] = key


@subkernel
def _sort_many(keys: Longs, wanted: int) -> None:
    size = len(keys)
    for step in range(size // 2 + wanted):
        parent = max(len(keys) // 2 - 1 - step, 0)
        if step >= len(keys) // 2:
            size -= 1
            keys[0], keys[size] = keys[size], keys[0]
        sinking = keys[parent]
        while 2 * parent + 1 < size:
            child = 2 * parent + 1
            child += child + 1 < size and keys[child + 1] > keys[child]
            if keys[child] < sinking:
                break
            keys[parent], parent = keys[child], child
        keys[parent] = sinking
    for place in range(len(keys) // 2):
        keys[place], keys[-1 - place] = keys[-1 - place], keys[place]


@subkernel
def select_best(keys: Longs, count: int, wanted: int, spare: Longs) -> int:
    """Put the `wanted` largest of keys[:count] first, in order. Returns how many there are."""
    wanted = min(wanted, count)
    groups = max(2 * wanted, 16)
    if wanted and groups <= _FEW and count >= 2 * groups:
        # If `wanted` groups have a key above some floor, nothing below the floor is needed.
        largest, ordered = spare[:groups], spare[groups:]
        for group in range(groups):
            largest[group] = keys[group]
        for start in range(groups, count - groups + 1, groups):
            stretch = keys[start:]
            for group in range(groups):
                largest[group] = larger(largest[group], stretch[group])
        _sort_few(largest, ordered)
        floor, survivors = ordered[wanted - 1], 0
        for key in keys[:count]:
            if key >= floor:
                keys[survivors] = key
                survivors += 1
        count = survivors
    if count > _FEW:
        _sort_many(keys[:count], wanted)
    else:
        _sort_few(keys[:count], spare)
        for place in range(wanted):
            keys[place] = spare[place]
    return wanted


@subkernel
def select_scored(items: Packed, scores: Floats, wanted: int, keys: Longs, spare: Longs) -> int:
    """`select_best` for the items that have a score. A first floor spares making most of their keys."""
    floor, count, grouped = _LOWEST_SCORE, int64(0), 0
    if wanted < _GROUPS and len(scores) >= 2 * _GROUPS:
        largest, grouped = spare.view(np.float32)[:_GROUPS], len(scores) // _GROUPS * _GROUPS
        for group in range(_GROUPS):
            largest[group] = scores[group]
        for start in range(_GROUPS, grouped, _GROUPS):
            stretch = scores[start:]
            for group in range(_GROUPS):
                largest[group] = larger(stretch[group], largest[group])
        for score in largest:
            rank = np.int32(0)
            for group in range(_GROUPS):
                rank = np.int32(rank + np.int32(largest[group] >= score))
            floor = larger(floor, score if rank >= wanted else floor)
        for group in range(_GROUPS):
            for place in range(group, grouped if largest[group] >= floor else 0, _GROUPS):
                keys[np.uint64(count)] = place
                count += scores[np.uint64(place)] >= floor
    for place in range(grouped, len(scores)):
        keys[np.uint64(count)] = place
        count += scores[np.uint64(place)] >= floor
    for found, place in enumerate(keys[:count]):
        keys[found] = key_of(scores[np.uint64(place)], items[np.uint64(place)])
    return select_best(keys, count, wanted, spare)
