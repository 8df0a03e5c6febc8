"""Samples of documents, chosen by content so that order and sharding do not matter."""

import operator
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from mlnb.arrays import Array, Keys, Longs
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import mix, mix_all
from mlnb.naive_bayes.examples import CORRECTION, Examples
from mlnb.naive_bayes.table import MAX_COLUMNS
from mlnb.text.terms import Terms


def content_hashes(terms: Terms, seed: int) -> Keys:
    """A MinHash signature per document, which duplicates always share and near-duplicates often.

    It hashes the document's three smallest word keys: texts that share 90% of their words agree on those
    three times in four.
    """
    hashes = np.empty(terms.rows, np.uint64)
    # HashedDocuments of ready-made features may all have the same keys, and differ in their values.
    keys = terms.keys if terms.normalised is not None else mix_all(terms.keys + terms.counts.view(np.uint32))
    _hash_documents(terms.offsets, keys, np.uint64(seed), hashes)
    return hashes


@kernel
def _hash_documents(offsets: Longs, keys: Keys, seed: np.uint64, hashes: Keys) -> None:
    for row in range(len(hashes)):
        first = second = third = np.uint64(2**64 - 1)
        for key in keys[offsets[row] : offsets[row + 1]]:
            third = min(third, max(second, key))
            second = min(second, max(first, key))
            first = min(first, key)
        hashes[row] = mix(mix(mix(first + seed) + second) + third)


class HashedDocuments(Protocol):
    @property
    def hashes(self) -> Keys: ...
    def take(self, rows: Array) -> Self: ...
    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self: ...


Part = TypeVar("Part", bound=HashedDocuments)


class Reservoir(Generic[Part]):
    """Keeps the documents with the lowest hashes that fit a budget, and equal hashes together."""

    def __init__(
        self,
        budget: int,
        costs_of: Callable[[Part], Longs],
        hashes_of: Callable[[Part], Keys] = operator.attrgetter("hashes"),
    ) -> None:
        self._budget, self._costs_of, self._hashes_of = budget, costs_of, hashes_of
        self._parts: list[Part] = []
        self._cost = 0
        self._limit = np.uint64(2**64 - 1)

    def __bool__(self) -> bool:
        """Whether a part was added, even an empty one."""
        return bool(self._parts)

    def add(self, part: Part) -> None:
        self._parts.append(self._below_limit(part))
        self._cost += int(self._costs_of(self._parts[-1]).sum())
        if self._cost > 1.25 * self._budget:
            self._shrink()

    def narrow(self, budget: int) -> None:
        """From now on keep no more than this. The sample is the same as if it had always been the budget."""
        self._budget = min(self._budget, budget)

    def finish(self) -> Part:
        """The sample, in the order in which it came. At least one part must have been added."""
        self._shrink()
        parts, self._parts = self._parts, []
        return parts[0] if len(parts) == 1 else parts[0].join(parts)

    def _below_limit(self, part: Part) -> Part:
        rows = np.flatnonzero(self._hashes_of(part) < self._limit)
        return part if len(rows) == len(part.hashes) else part.take(rows)

    def _shrink(self) -> None:
        if self._cost <= self._budget:
            return
        hashes = np.concatenate([self._hashes_of(part) for part in self._parts])
        order = np.argsort(hashes)
        costs = np.concatenate([self._costs_of(part) for part in self._parts])[order]
        self._limit = hashes[order[np.searchsorted(np.cumsum(costs), self._budget, "right")]]
        self._cost = int(costs[hashes[order] < self._limit].sum())
        for place, part in enumerate(self._parts):
            self._parts[place] = self._below_limit(part)
        if len(self._parts) > 8 and len(hashes) < 100 * len(self._parts):
            self._parts = [self._parts[0].join(self._parts)]


# A budget under which no document is sampled out.
ROOM_FOR_ALL = 1 << 60


def example_reservoir(budget: int) -> Reservoir[Examples]:
    # The least cost keeps the number of documents within what a column can name.
    return Reservoir(budget, lambda part: np.maximum(part.sizes(), budget // MAX_COLUMNS + 1), _priorities)


def _priorities(part: Examples) -> Keys:
    """Corrections are the last to be sampled out."""
    return np.where(part.identified.have(CORRECTION), np.uint64(0), part.hashes)
