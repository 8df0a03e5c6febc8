"""Folded text to words. A word is known by a 64-bit hash of its folded bytes, its key."""

import functools
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import Stemmer

from mlnb.documents import Strings
from mlnb.errors import UsageError
from mlnb.runtime.arrays import take_spans
from mlnb.runtime.kernels import inlined, kernel, routine, subkernel
from mlnb.runtime.numerics import mix
from mlnb.runtime.types import Array, Bytes, Keys, Longs
from mlnb.text.folding import BEFORE_IDEOGRAPH, SPACE
from mlnb.text.marks import presort_marks

HASH_START = np.uint64(0xCBF29CE484222325)


class Words(NamedTuple):
    """Each text's words in order. spans[i] is the start and end of word i in the folded bytes."""

    offsets: Longs
    keys: Keys
    spans: Longs


@inlined
def hash_byte(state: np.uint64, byte: int) -> np.uint64:
    """One step of FNV-1a. A key is the mixed state after the last byte."""
    return (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)


@routine
def split_words(folded: Bytes, text_offsets: Longs) -> Words:
    room = len(folded) // 2 + 1
    offsets, keys = np.empty(len(text_offsets), np.int64), np.empty(room, np.uint64)
    spans = np.empty((room, 2), np.int64)
    count = _split(folded, text_offsets, offsets, keys, spans)
    return Words(offsets, keys[:count], spans[:count])


@subkernel
def _split(folded: Bytes, text_offsets: Longs, offsets: Longs, keys: Keys, spans: Longs) -> int:
    """Find and hash the words. Unspaced scripts give character pairs, ideographs and lone characters."""
    count = offsets[0] = 0
    for row in range(len(offsets) - 1):
        place, end = text_offsets[row] + 1, text_offsets[row + 1]
        pair_state, pair_start = HASH_START, -1
        while place < end:
            marker = folded[place] if folded[place] < SPACE else 0
            place += marker != 0
            start, state = place, HASH_START
            while folded[np.uint64(place)] > SPACE:
                state = hash_byte(state, folded[np.uint64(place)])
                place += 1
            run_ends = folded[place] == SPACE
            if pair_start >= 0:
                for byte in folded[start:place]:
                    pair_state = hash_byte(pair_state, byte)
                keys[count], spans[count, 0], spans[count, 1] = mix(pair_state), pair_start, place
                count += 1
            if marker == BEFORE_IDEOGRAPH or (run_ends and pair_start < 0):
                keys[count], spans[count, 0], spans[count, 1] = mix(state), start, place
                count += 1
            pair_state, pair_start = state, -1 if run_ends else start
            place += run_ends
        offsets[row + 1] = count
    return count


def string_keys(strings: Strings) -> Keys:
    keys = np.empty(len(strings), np.uint64)
    _hash_strings(strings.data, strings.offsets, keys)
    return keys


@kernel
def _hash_strings(data: Bytes, offsets: Longs, keys: Keys) -> None:
    for row in range(len(keys)):
        state = HASH_START
        for byte in data[offsets[row] : offsets[row + 1]]:
            state = hash_byte(state, byte)
        keys[row] = mix(state)


def spell(folded: Strings, spans: Array) -> Strings:
    """The folded bytes of each span."""
    offsets, data = take_spans(spans[:, 0], spans[:, 1] - spans[:, 0], folded.data)
    return Strings(data, offsets)


def readable(spelling: str) -> str:
    """A folded word as people write it: composed, and without markers."""
    word = spelling.replace("\x1f", "").replace("\x1e", "")
    return unicodedata.normalize("NFC", presort_marks(word, "NFD"))


@functools.cache
def check_language(language: str) -> None:
    known = Stemmer.algorithms()
    if language not in known:
        raise UsageError(f"stem must be one of {', '.join(known)}, not {language!r}")


def stems_of(words: list[str], language: str) -> list[str]:
    check_language(language)
    # A stemmer must not be shared between threads.
    stems: list[str] = Stemmer.Stemmer(language, 0).stemWords(words)
    return stems


def stem_keys(spellings: Iterable[str], language: str) -> Keys:
    """The keys of these folded words' stems."""
    return string_keys(Strings.of(stems_of([readable(word) for word in spellings], language)))


def stem_words(words: Words, folded: Strings, language: str) -> Words:
    """The same words under their stems' keys. The stemmer sees each distinct word once."""
    _, first, which = np.unique(words.keys, return_index=True, return_inverse=True)
    return words._replace(keys=stem_keys(spell(folded, words.spans[first]), language)[which])
