"""How many of the documents that a model is scored on it has learnt, or learnt a near-copy of."""

from collections.abc import Iterator

import numpy as np

from mlnb.arrays import Bools
from mlnb.model.inspection import comparison_keys, stored_text_keys
from mlnb.records import Documents
from mlnb.state import ModelState
from mlnb.text.terms import Terms
from mlnb.text.words import places_among
from mlnb.training.near_copies import WordSets, near_copies, stored_word_sets, word_sets_of
from mlnb.training.sampling import sample_rows
from mlnb.update.store import live_rows

# Collections have some duplicates of their own, and short texts many near-copies. Future texts will too.
_MANY_COPIES, _MANY_WITH_NEAR_COPIES = 0.1, 0.25
# So many documents, or words, wait for one pass over the stored documents.
_MOST_DOCUMENTS, _MOST_WORDS = 50_000, 4_000_000
_BACKGROUND = 8000


class Overlap:
    def __init__(self, state: ModelState) -> None:
        self._state, self._keys = state, stored_text_keys(state)
        self._copies = self._near_copies = 0
        self._waiting: list[tuple[WordSets, Bools]] = []
        self._documents = self._words = 0

    def add(self, documents: Documents, terms: Terms) -> None:
        if not len(self._keys):
            return
        keys = comparison_keys(self._state, documents, terms)
        words, is_copy = word_sets_of(terms, keys, self._state.settings), places_among(keys, self._keys) >= 0
        self._copies += int(is_copy.sum())
        self._waiting.append((words, is_copy))
        self._documents, self._words = self._documents + len(keys), self._words + len(words.codes)
        if self._documents >= _MOST_DOCUMENTS or self._words >= _MOST_WORDS:
            self._search()

    def counts(self) -> dict[str, int]:
        """Empty if the model stores no documents, and so cannot know."""
        self._search()
        seen = self._copies + self._near_copies
        counts = {"documents_in_training": seen, "near_copies_in_training": self._near_copies}
        return counts if len(self._keys) else {}

    def warning(self, documents: int, whose: str) -> str | None:
        self._search()
        seen = self._copies + self._near_copies
        if self._copies < _MANY_COPIES * documents and seen < _MANY_WITH_NEAR_COPIES * documents:
            return None
        near = f", {self._near_copies:,} of them as near-copies" if self._near_copies else ""
        # Short requests repeat each other in use too.
        unless = "" if self._copies >= _MANY_COPIES * documents else " unless those have as many"
        return (
            f"{seen:,} of the {documents:,} documents ({seen / documents:.0%}) are in {whose} training data"
            f"{near}, so its scores are higher than new texts will give{unless}; evaluate on documents that"
            " were held out"
        )

    def _search(self) -> None:
        if not self._waiting:
            return
        parts, are_copies = zip(*self._waiting, strict=True)
        words, self._waiting, self._documents, self._words = WordSets.join(parts), [], 0, 0
        if len((others := words.take(np.flatnonzero(~np.concatenate(are_copies)))).codes):
            background = [words.distinct(), *(each.distinct() for each in self._stored(_BACKGROUND))]
            self._near_copies += int(
                (near_copies(others, self._stored(), background).similarities[:, 0] > 0).sum()
            )

    def _stored(self, most: int | None = None) -> Iterator[WordSets]:
        store = self._state.store
        rows = live_rows(store)
        if most is not None:
            hashes = np.concatenate([each.hashes for each in store.examples])
            rows = np.sort(rows[sample_rows(hashes[rows], most)])
        for counts, own in zip(store.segments, store.locate(rows), strict=False):
            yield from stored_word_sets(counts, own)
