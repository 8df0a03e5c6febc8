"""Texts as the matcher reads them: the tokeniser's words, all or only the first."""

import threading
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Keys, Ragged
from mlnb.jit.kernels import routine
from mlnb.strings import Strings
from mlnb.text.stemming import text_snowball_keys
from mlnb.text.terms import Terms
from mlnb.text.words import Words, split_words

# A cache's entry has so many numbers. The cache takes 2 MB, and holds most words of running text.
CACHED, _ENTRIES = 4, 1 << 16
_local = threading.local()


class TextWords(NamedTuple):
    normalised: Ragged
    # Beside the bytes of `normalised`: 1 for a capital.
    capitals: Bytes
    words: Words
    # The keys of the words' Snowball stems, with a column for each stemmer.
    snowball: Keys
    # The thread's own, for what lexicons have found for words. It changes no result.
    cache: Keys

    @staticmethod
    def of(normalised: Strings, capitals: Strings, words: Words, stemmer: str) -> "TextWords":
        if not hasattr(_local, "cache"):
            _local.cache = np.zeros((_ENTRIES, CACHED), np.uint64)
        snowball = text_snowball_keys(normalised, words, stemmer)
        return TextWords(
            Ragged(normalised.offsets, normalised.data), capitals.data, words, snowball, _local.cache
        )


def text_words(terms: Terms, stemmer: str, most_words: int = 0) -> TextWords:
    """The first `most_words` words of each text, or for 0 all. The terms must be those of texts."""
    normalised, capitals = terms.normalised, terms.capitals
    assert normalised is not None
    assert capitals is not None
    words = terms.words or split_words(normalised.data, normalised.offsets)
    if 0 < most_words < len(words.keys):
        words = _first_words(words, most_words)
    return TextWords.of(normalised, capitals, words, stemmer)


@routine
def _first_words(words: Words, most: int) -> Words:
    room = min(len(words.keys), most * (len(words.offsets) - 1))
    offsets, keys = np.empty(len(words.offsets), np.int64), np.empty(room, np.uint64)
    spans, size = np.empty((room, 2), np.int64), 0
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        for word in range(words.offsets[row], min(words.offsets[row + 1], words.offsets[row] + most)):
            keys[size] = words.keys[word]
            spans[size, 0], spans[size, 1] = words.spans[word, 0], words.spans[word, 1]
            size += 1
        offsets[row + 1] = size
    return Words(offsets, keys[:size], spans[:size])
