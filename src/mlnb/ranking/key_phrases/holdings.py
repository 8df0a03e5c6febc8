"""Which documents hold which phrases. A model stores this in place of its documents' word order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Bytes, Ids, Keys, Longs, Ragged, join_offsets, offsets_of, select_rows
from mlnb.checked_arrays import CheckedArrays
from mlnb.labels import NameLists
from mlnb.naive_bayes.counts import label_ids
from mlnb.naive_bayes.search import workspace
from mlnb.ranking.key_phrases.sample import Texts
from mlnb.ranking.phrase_index import CLOSENESS, PhraseIndex, PhraseMatches, find_matches, index_phrases
from mlnb.ranking.text_words import text_words
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.terms import Terms
from mlnb.text.words import places_among

# How a document holds a phrase: in another inflection; probably, as it has the words; as one of its stored
# terms; or letter for letter in its text.
INFLECTED, GUESSED, STORED, EXACT = range(4)
_LEAST_CLOSENESS = 0.5
_TEXTS_AT_ONCE = 256


def index_of(phrases: Strings, settings: Settings) -> PhraseIndex:
    """An index whose `labels` are the numbers of these phrases."""
    return index_phrases(NameLists(np.arange(len(phrases) + 1), phrases), "", settings)


def matches_in(texts: Terms, index: PhraseIndex) -> PhraseMatches:
    """The matches, with the phrases by their numbers."""
    space = workspace(max(len(index.labels), len(index.by_word)))
    matches = find_matches(index, text_words(texts, ""), space)
    return matches._replace(phrases=index.labels[matches.phrases])


def word_counts(index: PhraseIndex, count: int) -> Longs:
    """Those of the `count` phrases that it was made of."""
    words = np.zeros(count, np.int64)
    words[index.labels] = np.diff(index.offsets)
    return words


class Holdings(NamedTuple):
    """A row for each document, known by its text key, with the phrases that it holds and how."""

    text_keys: Keys
    offsets: Longs
    phrases: Ids
    grades: Bytes

    def held(self, keep: Bools) -> Ragged:
        return Ragged(self.offsets, self.phrases).where(keep)

    def to_store(self, numbers: Ids, words: Longs) -> "Holdings":
        """With these new numbers for the phrases, or -1. What the stored terms tell anyway is left out."""
        keep = (numbers[self.phrases] >= 0) & (words[self.phrases] > 1) & (self.grades != STORED)
        offsets, phrases = self.held(keep)
        return Holdings.union([Holdings(self.text_keys, offsets, numbers[phrases], self.grades[keep])])

    @staticmethod
    def union(parts: Sequence["Holdings"]) -> "Holdings":
        """The first row of each key, in the order of the keys."""
        keys, offsets, phrases, grades = zip(*parts, strict=True)
        distinct, rows = np.unique(np.concatenate(keys), return_index=True)
        chosen, places = select_rows(join_offsets(offsets), rows)
        return Holdings(distinct, chosen, np.concatenate(phrases)[places], np.concatenate(grades)[places])

    def to_arrays(self) -> dict[str, Any]:
        return {"text_keys": self.text_keys, "phrases": (self.offsets, self.phrases), "grades": self.grades}

    @staticmethod
    def from_arrays(arrays: CheckedArrays, phrase_count: int) -> "Holdings":
        keys = arrays.keys("text_keys")
        offsets, phrases = arrays.lists("phrases", len(keys), phrase_count)
        return Holdings(
            keys, offsets, phrases, arrays.numbers("grades", np.uint8, len(phrases), 0, EXACT + 1)
        )


NO_HOLDINGS = Holdings(
    np.zeros(0, np.uint64), np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.uint8)
)


def holdings_of(
    texts: Texts, phrases: Strings, index: PhraseIndex, earlier: Sequence[tuple[Strings, Holdings]] = ()
) -> Holdings:
    """Which of these indexed phrases the texts hold. The `earlier` models' phrases are among them.

    Any other is guessed to be in each stand-in that has its words. Else a common phrase that two documents
    open with would pass for a rare one.
    """
    words = word_counts(index, len(phrases))
    # Each is a document, a phrase and a grade in one number.
    cells, is_new = [np.zeros(0, np.int64)], np.ones(len(phrases), np.bool_)
    for own, holdings in earlier:
        numbers, places = label_ids(own, phrases), places_among(texts.text_keys, holdings.text_keys)
        is_new[numbers] = False
        rows = np.flatnonzero((places >= 0) & ~texts.is_whole)
        offsets, items = select_rows(holdings.offsets, places[rows])
        rows = np.repeat(rows, np.diff(offsets))
        cells.append((rows << 32 | numbers[holdings.phrases[items]]) << 2 | holdings.grades[items])
    for first in range(0, texts.terms.rows, _TEXTS_AT_ONCE):
        matches = matches_in(texts.terms.slice(first, min(first + _TEXTS_AT_ONCE, texts.terms.rows)), index)
        rows = first + Ragged(matches.offsets, matches.phrases).row_numbers().astype(np.int64)
        found, closeness = matches.phrases, matches.measures[:, CLOSENESS]
        is_unseen = ~texts.is_whole[rows] & (words[found] > 1 + texts.has_all_pairs[rows])
        is_guess = (closeness == 0) & is_unseen & is_new[found]
        grades = np.select(
            [is_guess, closeness < 1, texts.is_whole[rows]], [GUESSED, INFLECTED, EXACT], STORED
        )
        cells.append(((rows << 32 | found) << 2 | grades)[is_guess | (closeness > _LEAST_CLOSENESS)])
    ordered = np.sort(np.concatenate(cells))
    surest = ordered[np.diff(ordered >> 2, append=-1) != 0]
    offsets = offsets_of(np.bincount(surest >> 34, minlength=texts.terms.rows))
    numbers, grades = (surest >> 2).astype(np.int32), (surest & 3).astype(np.uint8)
    return Holdings(texts.text_keys, offsets, numbers, grades)
