"""The words of label names, and which of them a word of a text is a form of.

Two words are forms of one another if they differ only in their endings, and the more surely the shorter
those are. That needs no language. Where one is given, words with the same Snowball stem are forms too.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Bytes,
    Floats,
    Ids,
    Keys,
    Longs,
    Ragged,
    int64,
    offsets_of,
    row_numbers,
)
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import mix, prefetch
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys, find_key
from mlnb.text.normalisation import SPACE
from mlnb.text.stemming import snowball_keys
from mlnb.text.words import HASH_START, hash_byte, string_keys

# Names are indexed so many at a time, which bounds the scratch arrays.
NAMES_AT_ONCE = 1 << 17

MOST_FORMS = 3
_SHORTEST_STEM = 3
LONGEST_ENDING = 3
LEAST_CLOSENESS = np.float32(0.3)
# Stemmers also join derived words, such as "fishing" and "fish", so a common stem is not sure either.
_SAME_STEM = np.float32(0.5)
# Words are looked up so many at a time, so that their loads from memory overlap.
_BLOCK = 64
# No more of a word is searched for a stem. It is longer than any word of a natural language.
_LONGEST_STEM = 128


class Lexicon(NamedTuple):
    """The distinct words of all names, in the order of their stems' keys, which may repeat."""

    spellings: Ragged
    stems: SortedKeys
    # A bit for the top bits of each of those keys, so that most beginnings of words cost no look-up.
    stem_filter: Bytes
    filter_shift: np.uint64
    # The keys of the words' Snowball stems, and the word of each. Empty without a language.
    snowball_stems: SortedKeys
    snowball_words: Ids

    @staticmethod
    def of(spellings: Strings, stems: Keys, snowball_stems: Keys, snowball_words: Ids) -> "Lexicon":
        bits = len(stems).bit_length() + 4
        marked, shift = np.zeros(1 << bits, np.bool_), np.uint64(64 - bits)
        marked[stems >> shift] = True
        return Lexicon(
            Ragged(spellings.offsets, spellings.data),
            SortedKeys.of(stems),
            np.packbits(marked, bitorder="little"),
            shift,
            SortedKeys.of(snowball_stems),
            snowball_words,
        )


class Forms(NamedTuple):
    """For each word of a text, the lexicon's words that it is a form of, and how closely, from 0 to 1."""

    offsets: Longs
    words: Ids
    closeness: Floats


def build_lexicon(spellings: Strings, stemmer: str) -> tuple[Lexicon, Longs]:
    """The lexicon of these distinct words, and the id that each has in it."""
    stems = string_keys(stems_of_words(spellings))
    order = np.argsort(stems, kind="stable")
    spellings = spellings.take(order)
    snowball = snowball_keys(spellings, stemmer)
    by_snowball = np.argsort(snowball, kind="stable").astype(np.int32)
    return Lexicon.of(spellings, stems[order], snowball[by_snowball], by_snowball), np.argsort(order)


def stems_of_words(words: Strings) -> Strings:
    """Each word without its ending: the last letter of four, two of six, or three of eight or more.

    A word that is short, has a digit or is of a script without spaces must stand whole: it gets a space.
    """
    data, rows = words.data, row_numbers(words.offsets)
    letters_before = offsets_of(data & 0xC0 != 0x80)
    letters = np.diff(letters_before[words.offsets])
    whole = letters < _SHORTEST_STEM
    whole[rows[(data < SPACE) | ((data >= ord("0")) & (data <= ord("9")))]] = True
    kept = np.maximum(letters - np.minimum(letters // 2 - 1, LONGEST_ENDING), _SHORTEST_STEM)
    in_stem = whole[rows] | (letters_before[1:] <= (letters_before[words.offsets[:-1]] + kept)[rows])
    lengths = np.bincount(rows[in_stem], minlength=len(words))
    spaced = np.insert(data[in_stem], np.cumsum(lengths)[whole], SPACE)
    return Strings(spaced, offsets_of(lengths + whole))


@routine
def forms_of(lexicon: Lexicon, normalised: Bytes, spans: Longs, snowball: Keys) -> Forms:
    """The forms of the words at these spans. `snowball` has their Snowball stems' keys, or is empty."""
    # There is room to write, and to read, a full set of forms after the last.
    room = MOST_FORMS * (len(spans) + 1)
    offsets, words, closeness = (
        np.empty(len(spans) + 1, np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
    )
    keys, ends = np.empty(_BLOCK * (_LONGEST_STEM + 1) + 1, np.uint64), np.empty(_BLOCK + 1, np.int64)
    forms = Forms(offsets, words, closeness)
    _find_forms(lexicon, normalised, spans, snowball, keys, ends, forms)
    return forms


@subkernel
def _find_forms(
    lexicon: Lexicon, normalised: Bytes, spans: Longs, snowball: Keys, keys: Keys, ends: Longs, forms: Forms
) -> None:
    spellings, stems, snowball_stems = lexicon.spellings, lexicon.stems.keys, lexicon.snowball_stems.keys
    size = forms.offsets[0] = 0
    for block in range(0, len(spans), _BLOCK):
        own = spans[block : block + _BLOCK]
        _find_stems(lexicon, normalised, own, keys, ends)
        for place in range(len(own)):
            first = size
            for found in range(ends[place], ends[place + 1]):
                word = start = int64(keys[found])
                while 0 <= word < len(stems) and stems[word] == stems[start]:
                    closeness = _closeness(
                        normalised[own[place, 0] : own[place, 1]],
                        spellings.values[spellings.offsets[word] : spellings.offsets[word + 1]],
                    )
                    if closeness >= LEAST_CLOSENESS:
                        size = _add_form(forms, first, size, word, closeness)
                    word += 1
            if len(snowball):
                entry = int64(find_key(lexicon.snowball_stems, snowball[block + place]))
                while 0 <= entry < len(snowball_stems) and snowball_stems[entry] == snowball[block + place]:
                    size = _add_form(forms, first, size, int64(lexicon.snowball_words[entry]), _SAME_STEM)
                    entry += 1
            # "Forest" says little for "forestry" where "forests" is a name too.
            for form in range(first + 1, size):
                ratio = forms.closeness[form] / forms.closeness[first]
                forms.closeness[form] *= ratio * ratio
            forms.offsets[block + place + 1] = size


@inlined
def _passes(lexicon: Lexicon, key: np.uint64) -> np.uint64:
    bit = key >> lexicon.filter_shift
    return lexicon.stem_filter[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1)  # type: ignore[no-any-return]


@subkernel
def _find_stems(lexicon: Lexicon, normalised: Bytes, spans: Longs, found: Keys, ends: Longs) -> None:
    """List in `found`, for each beginning of each word that may be a stem, its first word, or -1."""
    stems, count = lexicon.stems, np.uint64(0)
    ends[0] = 0
    for word in range(len(spans)):
        state = HASH_START
        for place in range(spans[word, 0], min(spans[word, 1], spans[word, 0] + _LONGEST_STEM)):
            state = hash_byte(state, normalised[np.uint64(place)])
            found[count] = key = mix(state)
            count += _passes(lexicon, key)
        found[count] = key = mix(hash_byte(state, SPACE))
        count += _passes(lexicon, key)
        ends[word + 1] = count
    for key in found[:count]:
        prefetch(stems.starts, key >> stems.shift)
    for key in found[:count]:
        prefetch(stems.keys, stems.starts[key >> stems.shift])
        prefetch(lexicon.spellings.offsets, stems.starts[key >> stems.shift])
    for place in range(int64(count)):
        word = int64(find_key(stems, found[place]))
        found[place] = word
        prefetch(lexicon.spellings.values, lexicon.spellings.offsets[max(word, 0)])


@inlined
def _closeness(first: Bytes, second: Bytes) -> np.float32:
    """The square of the share that the words' common beginning has of it and both their endings."""
    shared, most = 0, min(len(first), len(second))
    while shared < most and first[np.uint64(shared)] == second[np.uint64(shared)]:
        shared += 1
    share = np.float32(shared) / np.float32(len(first) + len(second) - shared)
    return share * share


@inlined
def _add_form(forms: Forms, first: int, size: int, word: int, closeness: np.float32) -> int:
    """Keep a text word's closest forms, from `first` on, distinct and in order. Returns their new end."""
    place = first
    while place < size and forms.words[place] != word:
        place += 1
    if place < size and forms.closeness[place] >= closeness:
        return size
    size = min(max(size, place + 1), first + MOST_FORMS)
    while place > first and forms.closeness[place - 1] < closeness:
        forms.words[place], forms.closeness[place] = forms.words[place - 1], forms.closeness[place - 1]
        place -= 1
    forms.words[place], forms.closeness[place] = word, closeness
    return size
