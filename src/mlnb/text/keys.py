"""Keys to small ids: a growing table for training, and a sorted one for finished models."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Ids, Keys, Longs
from mlnb.jit.kernels import inlined, kernel
from mlnb.jit.numerics import prefetch

_PIECE = 1 << 15


class KeyTable:
    """Numbers keys in the order in which they first come."""

    def __init__(self) -> None:
        self.size = 0
        self._keys = np.empty(1024, np.uint64)
        self._slots = np.full(2048, -1, np.int32)

    @property
    def keys(self) -> Keys:
        return self._keys[: self.size]

    def enter(self, keys: Keys) -> tuple[Ids, Longs]:
        """Each key's id, and the places in `keys` where new ones first occur."""
        ids, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
        before, done = self.size, 0
        while True:
            done, self.size = _enter(keys, done, self._slots, self._keys, self.size, ids, firsts, before)
            if done == len(keys):
                return ids, firsts[: self.size - before]
            known = self._keys
            self.size, self._keys = 0, np.empty(2 * len(known), np.uint64)
            self._slots = np.full(4 * len(known), -1, np.int32)
            self.enter(known)


@kernel
def _enter(
    keys: Keys, first: int, slots: Ids, known: Keys, size: int, ids: Ids, firsts: Longs, size_before: int
) -> tuple[int, int]:
    """Look up or insert keys until `known` is full. Returns how many were done, and the new size."""
    mask = np.uint64(len(slots) - 1)
    for place in range(first, len(keys)):
        if place + 16 < len(keys):
            prefetch(slots, keys[place + 16] & mask)
            prefetch(known, slots[keys[place + 8] & mask])
        key = keys[place]
        slot = key & mask
        while slots[slot] >= 0 and known[np.uint32(slots[slot])] != key:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            if size == len(known):
                return place, size
            slots[slot], known[size], firsts[size - size_before] = size, key, place
            size += 1
        ids[place] = slots[slot]
    return len(keys), size


class SortedKeys(NamedTuple):
    """A key's id is its rank. Those whose top bits are b lie between starts[b] and starts[b + 1]."""

    keys: Keys
    starts: Ids
    shift: np.uint64

    @staticmethod
    def of(keys: Keys) -> "SortedKeys":
        bits = max(len(keys).bit_length(), 1)
        starts = np.zeros((1 << bits) + 1, np.int32)
        for first in range(0, len(keys), _PIECE):
            buckets = (keys[first : first + _PIECE] >> np.uint64(64 - bits)).view(np.int64)
            starts[buckets[0] + 1 : buckets[-1] + 2] += np.bincount(buckets - buckets[0])
        np.cumsum(starts, dtype=np.int32, out=starts)
        return SortedKeys(keys, starts, np.uint64(64 - bits))


@inlined
def find_key(table: SortedKeys, key: np.uint64) -> int:
    """The key's id, or -1."""
    bucket = key >> table.shift
    place, end = table.starts[bucket], table.starts[bucket + np.uint64(1)]
    while place < end:
        if table.keys[np.uint32(place)] == key:
            return place  # type: ignore[no-any-return]
        place += 1
    return -1
