"""Texts as the matcher reads them: the tokeniser's words, all or only the first."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Keys, Ragged
from mlnb.jit.kernels import routine
from mlnb.text.stemming import text_snowball_keys
from mlnb.text.terms import Terms
from mlnb.text.words import Words, split_words


class TextWords(NamedTuple):
    normalised: Ragged
    # Beside the bytes of `normalised`: 1 for a capital.
    capitals: Bytes
    words: Words
    # The keys of the words' Snowball stems. Empty without a stemmer.
    snowball: Keys


def text_words(terms: Terms, stemmer: str, most_words: int = 0) -> TextWords:
    """The first `most_words` words of each text, or for 0 all. The terms must be those of texts."""
    normalised, capitals = terms.normalised, terms.capitals
    assert normalised is not None
    assert capitals is not None
    words = terms.words or split_words(normalised.data, normalised.offsets)
    if most_words:
        words = _first_words(words, most_words)
    snowball = text_snowball_keys(normalised, words, stemmer)
    return TextWords(Ragged(normalised.offsets, normalised.data), capitals.data, words, snowball)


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
