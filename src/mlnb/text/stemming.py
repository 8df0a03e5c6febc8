"""Telling whether the installed stemmer is the one that a model was trained with."""

import functools
import hashlib

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.types import Keys
from mlnb.text.folding import SPACE
from mlnb.text.stemmer_probes import probe_words
from mlnb.text.words import stem_keys, stems_of

_MOST_RESTEMMED = 5000


@functools.cache
def stemmer_fingerprint(language: str) -> str:
    """A short hash of the stems that the installed PyStemmer gives to a fixed list of words."""
    stems = stems_of(probe_words(language), language)
    return hashlib.sha256(" ".join(stems).encode()).hexdigest()[:16]


def stems_agree(keys: Keys, spellings: Strings, language: str) -> bool:
    """Whether a sample of a model's words, stemmed again from their spellings, still get their keys."""
    is_word = np.diff(spellings.offsets) > 0
    # A pair's spelling holds a space or, in scripts without spaces, one of the markers below it.
    separators = np.flatnonzero(spellings.data <= SPACE)
    is_word[np.searchsorted(spellings.offsets, separators, "right") - 1] = False
    # Words are in the order of their hashes, so the first ones are a random sample.
    rows = np.flatnonzero(is_word)[:_MOST_RESTEMMED]
    return np.array_equal(stem_keys(spellings.listed(rows), language), keys[rows])
