"""Which label is given in place of which."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs, Ragged, offsets_of, row_numbers, select_rows

# The id of the empty set, as the truth or as the answer.
NONE = 2**31 - 1
# A document with hundreds of errors says little about any one pair, and would cost their square.
_ERRORS_PAIRED = 10
_MOST_PAIRS = 1_000_000


class Pairs(NamedTuple):
    """In `documents` documents, `missed` was missed and `given` wrongly given."""

    missed: Longs
    given: Longs
    documents: Longs

    def of_labels(self) -> "Pairs":
        """Without the pairs that have NONE."""
        return Pairs._make(column[(self.missed != NONE) & (self.given != NONE)] for column in self)


class Confusions:
    """Running counts of pairs of errors. Past `most` different pairs, the rarest are forgotten."""

    def __init__(self, most: int = _MOST_PAIRS) -> None:
        self._most = most
        self._pairs, self._counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._waiting: list[Longs] = []
        self._waiting_size = 0

    def add(self, truth: Ragged, chosen: Ragged) -> None:
        truth, chosen = _or_none(truth), _or_none(chosen)
        missed, wrong = (
            rows.without(other).first(_ERRORS_PAIRED) for rows, other in ((truth, chosen), (chosen, truth))
        )
        offsets, places = select_rows(wrong.offsets, row_numbers(missed.offsets))
        self._waiting.append(
            np.repeat(missed.ids.astype(np.int64), np.diff(offsets)) << 32 | wrong.ids[places]
        )
        self._waiting_size += len(places) + 1
        if self._waiting_size >= self._most:
            self._merge()

    def pairs(self) -> Pairs:
        """The most frequent first."""
        self._merge()
        order = np.argsort(-self._counts, kind="stable")
        return Pairs(self._pairs[order] >> 32, self._pairs[order] & NONE, self._counts[order])

    def by_label(self, count: int) -> dict[int, list[tuple[int, int]]]:
        """For each missed id, its `count` most frequent (id given instead, documents)."""
        missed, given, documents = self.pairs()
        order = np.argsort(missed, kind="stable")
        places = np.arange(len(order)) - np.searchsorted(missed[order], missed[order])
        found: dict[int, list[tuple[int, int]]] = {}
        for pair in order[places < count].tolist():
            found.setdefault(int(missed[pair]), []).append((int(given[pair]), int(documents[pair])))
        return found

    def _merge(self) -> None:
        if not self._waiting:
            return
        pairs, places = np.unique(np.concatenate([self._pairs, *self._waiting]), return_inverse=True)
        counts = np.bincount(places[len(self._pairs) :], minlength=len(pairs))
        counts[places[: len(self._pairs)]] += self._counts
        kept = np.sort(np.argsort(-counts, kind="stable")[: self._most])
        self._pairs, self._counts, self._waiting, self._waiting_size = pairs[kept], counts[kept], [], 0


def _or_none(rows: Ragged) -> Ragged:
    empty = rows.offsets[:-1][rows.sizes == 0]
    return Ragged(offsets_of(np.maximum(rows.sizes, 1)), np.insert(rows.ids, empty, NONE))
