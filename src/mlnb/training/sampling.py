"""Every sample of documents: to store, to hold out, and to divide into folds or parts.

Documents are ordered by a seeded hash of their content, and the first ones are taken (bottom-k sampling). So
the input's order and sharding make no difference. Documents with the same hash are duplicates, or were given
the same group, and are never parted. Those that are held out take their near-copies along, which
`near_copies.py` finds. Of dated documents, the newest are held out.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from mlnb.arrays import Array, Keys, Longs, sum_rows
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import mix, mix_all
from mlnb.naive_bayes.examples import CORRECTION, Examples, text_keys_of
from mlnb.naive_bayes.sample_weights import SampleWeights, WeightScale
from mlnb.naive_bayes.table import MAX_COLUMNS
from mlnb.records import Documents, Features
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise
from mlnb.text.terms import Terms
from mlnb.text.words import string_keys

# A budget under which no document is sampled out.
ROOM_FOR_ALL = 1 << 60
# More duplicates than this would outweigh the other documents of a sample.
MOST_DUPLICATES = 20
# The bytes of what may stand for no text, such as dashes.
_LONGEST_PLACEHOLDER = 32
# The least of the `recency_keys` of documents without a time.
UNDATED = np.uint64(2**63)
_HALF = np.uint64(32)


def content_hashes(terms: Terms, seed: int) -> Keys:
    """A hash that duplicates share, and which sorts near-copies side by side more often than not.

    So a sample mostly has a document's near-copies too, where they cannot be sought later. Its upper half is
    a MinHash of the three smallest keys, and its lower half is of all. Only a record without words goes by
    its fields.
    """
    hashes = np.empty(terms.rows, np.uint64)
    # Rows of ready-made features may all have the same keys, and differ in their values.
    keys = terms.keys if terms.normalised is not None else mix_all(terms.keys + terms.counts.view(np.uint32))
    _hash_documents(terms.offsets, keys, np.uint64(seed), hashes)
    if terms.fields is not None:
        of_fields = mix_all(hashes + sum_rows(terms.fields.offsets, terms.fields.keys))
        hashes = np.where(np.diff(terms.offsets) == 0, of_fields, hashes)
    return hashes


@kernel
def _hash_documents(offsets: Longs, keys: Keys, seed: np.uint64, hashes: Keys) -> None:
    for row in range(len(hashes)):
        first = second = third = np.uint64(2**64 - 1)
        total = seed
        for key in keys[offsets[row] : offsets[row + 1]]:
            total += key
            third = min(third, max(second, key))
            second = min(second, max(first, key))
            first = min(first, key)
        hashes[row] = mix(mix(mix(first + seed) + second) + third) << _HALF | mix(total) >> _HALF


def with_groups(hashes: Keys, documents: Documents, rows: Array, seed: int) -> Keys:
    """The hashes of these rows, but for a row that names a group the one that all of that group share."""
    hashes = apart_if_wordless(hashes, documents, rows)
    if documents.groups is None:
        return hashes
    groups = documents.groups.take(rows)
    return np.where(np.diff(groups.offsets) > 0, mix_all(string_keys(groups) + np.uint64(seed)), hashes)


def apart_if_wordless(hashes: Keys, documents: Documents, rows: Array) -> Keys:
    """The hashes of these rows, but for a record with fields and no words one of its own.

    Such records are no duplicates for having the same fields. Held out together, they would leave none with
    their values to learn from.
    """
    if documents.fields is None or not isinstance(texts := documents.content, Strings):
        return hashes
    short = np.flatnonzero(np.diff(texts.offsets)[rows] <= _LONGEST_PLACEHOLDER)
    # Normalised, a text without words is one space.
    normalised, hashes = normalise(texts.take(rows[short]), Settings()), hashes.copy()
    wordless = short[np.diff(normalised.offsets) <= 1]
    if len(wordless):
        hashes[wordless] = mix_all(hashes[wordless] + string_keys(documents.row_ids().take(rows[wordless])))
    return hashes


def text_hashes(terms: Terms, content: Strings | Features, seed: int) -> Keys:
    """A hash that only exact duplicates share: the same counts, or the same words in the same order."""
    keys = text_keys_of(terms, content)
    if isinstance(content, Strings) and len(wordless := np.flatnonzero(np.diff(terms.offsets) == 0)):
        keys[wordless] = string_keys(Strings.of("".join(text.split()) for text in content.take(wordless)))
    return mix_all(keys + np.uint64(seed))


def sample_rows(hashes: Keys, count: int | None = None, copies: int | None = None) -> Longs:
    """The `count` rows with the lowest hashes, lowest first, and of duplicates only the first `copies`."""
    rows = np.argsort(hashes, kind="stable")
    if copies is not None:
        ordered = hashes[rows]
        rows = rows[np.arange(len(rows)) - np.searchsorted(ordered, ordered) < copies]
    return rows[:count]


def recency_keys(documents: "DatedDocuments") -> Keys:
    """Keys that order documents from the newest to the oldest, then those without a time; else by hash."""
    return _recency_keys(documents.hashes, documents.weights)


def newest_first(hashes: Keys, weights: SampleWeights | None) -> Keys:
    """Other hashes for the same groups, which order them by their newest documents, and else as before."""
    _, groups = np.unique(hashes, return_inverse=True)
    newest = np.full(len(hashes), 2**64 - 1, np.uint64)
    np.minimum.at(newest, groups, _recency_keys(hashes, weights))
    return newest[groups]


def _recency_keys(hashes: Keys, weights: SampleWeights | None) -> Keys:
    keys = hashes >> np.uint64(1) | UNDATED
    if weights is not None and len(dated := np.flatnonzero(~np.isnan(weights.times))):
        # 40 bits of seconds, counted backwards, and 23 of the hash.
        seconds = np.clip(2**39 - weights.times[dated] * 86_400, 0, 2**40 - 1).astype(np.uint64)
        keys[dated] = seconds << np.uint64(23) | hashes[dated] >> np.uint64(41)
    return keys


def resampled_rows(weights: SampleWeights, hashes: Keys, half_life: float = 0) -> Longs:
    """Rows drawn in proportion to their weights, so that what is fitted on them needs no weights.

    They are as many as the weights are worth: the effective sample size. Equal weights give each row once.
    """
    if not len(hashes):
        return np.arange(0)
    order = np.argsort(hashes, kind="stable")
    shares = WeightScale.of(weights, half_life).effective(weights, len(hashes))[order].astype(np.float64)
    shares = np.minimum(shares, MOST_DUPLICATES)
    ends = np.round(np.cumsum(shares) * (shares.sum() / np.square(shares).sum()))
    return np.sort(np.repeat(order, np.diff(ends, prepend=0).astype(np.int64)))


def fold_numbers(hashes: Keys, folds: int) -> Longs:
    """Each row's fold, from 0."""
    return (hashes % np.uint64(folds)).astype(np.int64)


def hold_out(hashes: Keys, sizes: Sequence[int]) -> Longs:
    """Each row's part: from 1 for the held-out parts, which have at most these `sizes`, and 0 for the rest.

    Each group of duplicates, lowest hash first, goes whole to the first part that has room for it.
    """
    _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return hold_out_groups(counts, sizes)[groups]


def hold_out_groups(counts: Longs, sizes: Sequence[int]) -> Longs:
    """The part of each group, which has so many rows."""
    parts, room = np.zeros(len(counts), np.int64), list(sizes)
    for group, count in enumerate(counts.tolist()):
        part = next((part for part, left in enumerate(room) if left >= count), None)
        if part is not None:
            parts[group] = part + 1
            room[part] -= count
        elif not any(room):
            break
    return parts


class DatedDocuments(Protocol):
    @property
    def hashes(self) -> Keys: ...
    @property
    def weights(self) -> SampleWeights | None: ...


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
        self._limit: np.uint64 | None = None

    def __bool__(self) -> bool:
        """Whether a part was added, even an empty one."""
        return bool(self._parts)

    def add(self, part: Part) -> None:
        self._parts.append(self._below_limit(part))
        self._cost += int(self._costs_of(self._parts[-1]).sum())
        if self._cost > 1.25 * self._budget:
            self._shrink()

    def merge(self, other: "Reservoir[Part]") -> None:
        """Hold the sample of both one's and the other's documents. The budgets must be equal."""
        limits = [each for each in (self._limit, other._limit) if each is not None]
        parts, self._parts, self._cost = self._parts + other._parts, [], 0
        self._limit = min(limits, default=None)
        for part in parts:
            self.add(part)

    def narrow(self, budget: int) -> None:
        """From now on keep no more than this. The sample is the same as if it had always been the budget."""
        self._budget = min(self._budget, budget)

    def finish(self) -> Part:
        """The sample, in the order in which it came. At least one part must have been added."""
        self._shrink()
        parts, self._parts = self._parts, []
        return parts[0] if len(parts) == 1 else parts[0].join(parts)

    def _below_limit(self, part: Part) -> Part:
        if self._limit is None:
            return part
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


def example_reservoir(budget: int) -> Reservoir[Examples]:
    # The least cost keeps the number of documents within what a column can name.
    return Reservoir(budget, lambda part: np.maximum(part.sizes(), budget // MAX_COLUMNS + 1), _priorities)


def _priorities(part: Examples) -> Keys:
    """Corrections are the last to be sampled out."""
    return np.where(part.identities.have(CORRECTION), np.uint64(0), part.hashes)
