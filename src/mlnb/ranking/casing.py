"""What capitals say: which names are acronyms or proper names, and which words of a text may match those.

A capital counts only where it is a choice. It says nothing in a vocabulary that starts every name with one,
as German and Title Case do, nor in a text that is all in capitals or has none.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Bytes, Longs, row_numbers
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.labels import NameLists
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise_with_capitals
from mlnb.text.words import Words, split_words

# The kinds of a name's word. An AMBIGUOUS acronym may be spelt like a common word, as WHO is.
ORDINARY, PROPER, ACRONYM, AMBIGUOUS = range(4)
# How a word is written: "ngo", "Ngo", "NGOs" or "NGO". FORCED is a capital that the word's place demands.
LOWER, TITLE, INFLECTED, CAPITALS, FORCED, CASELESS = range(6)

# A longer word in capitals is mostly shouted, and a longer proper name shares its stem only with its kin.
_LONGEST_ACRONYM, _LONGEST_PROPER = 5, 8
_LONG_WORD, _VERY_LONG_WORD = 5, 7
# Where capitals cannot tell, a form of a proper name must be this close: "Glaciers" is, "parish" is not.
_NEARLY_SAME = np.float32(0.75)
_SAMPLED_NAMES = 4096
_IS_VOWEL = np.isin(np.arange(256), [*b"aeiouy", *range(0x80, 0x100)])
_FOLLOWS_A_CONSONANT = _IS_VOWEL | np.isin(np.arange(256), list(b"hlrw"))
_SMALL_A, _SMALL_S = b"as"


class Casing(NamedTuple):
    """What capitals mark in a vocabulary."""

    acronyms: bool = False
    proper_names: bool = False


NO_CASING = Casing()


def casing_of(names: Strings, settings: Settings) -> Casing:
    """Acronyms unless long words are in capitals too, and proper names if other names have none."""
    sample = names.take(np.arange(0, len(names), len(names) // _SAMPLED_NAMES + 1))
    normalised, capitals = normalise_with_capitals(sample, settings)
    words = split_words(normalised.data, normalised.offsets)
    cases, starts = cases_as_written(capitals.data, words), words.spans[:, 0]
    lengths = (words.spans[:, 1] - starts)[cases == CAPITALS]
    long, very_long = (lengths >= _LONG_WORD).sum(), (lengths >= _VERY_LONG_WORD).sum()
    # Some vocabularies have only a part of their names in capitals, such as the older ones.
    is_shouted = long > 0.4 * len(cases) or 3 * very_long > len(lengths)
    alone = cases[
        _have_case(normalised.data[starts]) & (np.diff(words.offsets) == 1)[row_numbers(words.offsets)]
    ]
    return Casing(
        not is_shouted,
        bool(7 * (alone == LOWER).sum() >= max((alone == TITLE).sum(), 1)),
    )


def _have_case(first_bytes: Bytes) -> Bools:
    """Digits, and the scripts whose letters take three bytes, have none."""
    return (first_bytes >= _SMALL_A) & (first_bytes < 0xE0)


def of_common_nouns(lists: NameLists, settings: Settings) -> Bools:
    """The names of labels whose first name is in lower case. After "forests", "Wald" is no proper name."""
    labels = np.flatnonzero(np.diff(lists.offsets) > 1)
    are_common = np.zeros(len(lists.offsets) - 1, np.bool_)
    normalised, capitals = normalise_with_capitals(lists.names.take(lists.offsets[labels]), settings)
    # Each starts with a space, which may be all of it.
    firsts = np.minimum(normalised.offsets[:-1] + 1, normalised.offsets[1:] - 1)
    are_common[labels] = _have_case(normalised.data[firsts]) & (capitals.data[firsts] == 0)
    return are_common[row_numbers(lists.offsets)]


@routine
def cases_as_written(capitals: Bytes, words: Words) -> Bytes:
    cases = np.empty(len(words.keys), np.uint8)
    _read_cases(capitals, words.spans, cases)
    return cases


@subkernel
def _read_cases(capitals: Bytes, spans: Longs, cases: Bytes) -> None:
    for word in range(len(cases)):
        start, last = np.uint64(spans[word, 0]), np.uint64(spans[word, 1] - 1)
        # Arithmetic, since a branch would often be mispredicted.
        ending = max(2 * capitals[last] * (last > start), capitals[last - np.uint64(1)] * (last - start > 1))
        cases[word] = capitals[start] * (TITLE + ending)


@inlined
def _length(spans: Longs, word: int) -> int:
    return spans[word, 1] - spans[word, 0]  # type: ignore[no-any-return]


@routine
def cases_in_texts(capitals: Bytes, words: Words) -> Bytes:
    """Each word's case, in so far as its text lets that mean anything."""
    cases = cases_as_written(capitals, words)
    for row in range(len(words.offsets) - 1):
        own = slice(words.offsets[row], words.offsets[row + 1])
        _discount_cases(words.spans[own], cases[own])
    return cases


@subkernel
def _discount_cases(spans: Longs, cases: Bytes) -> None:
    lower = shouted = 0
    for case in cases:
        lower += case == LOWER
        shouted += case == CAPITALS
    if lower == len(cases) or (
        2 * shouted > len(cases) > 2 and _has_long(spans, cases, CAPITALS, _LONG_WORD)
    ):
        for word in range(len(cases)):
            cases[word] = CASELESS
        return
    # Title Case spares only short words.
    for word in range(1 if _has_long(spans, cases, LOWER, _LONG_WORD - 1) else len(cases)):
        if cases[word] == TITLE:
            cases[word] = FORCED


@inlined
def _has_long(spans: Longs, cases: Bytes, case: int, least: int) -> bool:
    word = 0
    while word < len(cases) and (cases[word] != case or _length(spans, word) < least):
        word += 1
    return word < len(cases)


@routine
def kinds_in_names(normalised: Bytes, capitals: Bytes, words: Words, casing: Casing) -> Bytes:
    cases, kinds = cases_as_written(capitals, words), np.zeros(len(words.keys), np.uint8)
    for row in range(len(words.offsets) - 1):
        own = slice(words.offsets[row], words.offsets[row + 1])
        _find_kinds(normalised, words.spans[own], cases[own], casing, kinds[own])
    return kinds


@subkernel
def _find_kinds(normalised: Bytes, spans: Longs, cases: Bytes, casing: Casing, kinds: Bytes) -> None:
    """A name of several words needs less care, since each of them vouches for the others."""
    is_alone, shouted = len(cases) == 1, 0
    for case in cases:
        shouted += case == CAPITALS
    for word, case in enumerate(cases):
        spelling = normalised[spans[word, 0] : spans[word, 1]]
        letters = letter_count(spelling)
        if case == CAPITALS and letters <= _LONGEST_ACRONYM:
            if casing.acronyms and (is_alone or shouted < len(cases)):
                kinds[word] = (AMBIGUOUS if is_alone else ACRONYM) if _could_be_word(spelling) else PROPER
        elif case == TITLE and casing.proper_names and is_alone and letters <= _LONGEST_PROPER:
            kinds[word] = PROPER


@inlined
def letter_count(spelling: Bytes) -> int:
    count = 0
    for byte in spelling:
        count += byte & 0xC0 != 0x80
    return count


@inlined
def _could_be_word(spelling: Bytes) -> bool:
    """Not if it cannot be pronounced, like "html" and "dna", or has a digit."""
    has_vowel, has_digit = False, False
    for byte in spelling:
        has_vowel |= _IS_VOWEL[byte]
        has_digit |= byte < _SMALL_A
    starts_well = _IS_VOWEL[spelling[0]] or spelling[0] == _SMALL_S or _FOLLOWS_A_CONSONANT[spelling[1]]
    return bool(has_vowel and starts_well and not has_digit)


@inlined
def may_match(kind: int, case: int, length: int, closeness: np.float32, is_inflection: bool) -> bool:
    """Whether a text's word of this case and length is taken for a form of a name's word of this kind.

    `is_inflection` says that the language's stemmer joins the two.
    """
    if kind >= ACRONYM:
        if case == INFLECTED:
            return bool(closeness >= 0.5 and not is_inflection)
        return bool(closeness == 1 and (case == CAPITALS or (case == CASELESS and kind == ACRONYM)))
    if closeness == 1:
        return True
    if case == CAPITALS:
        return length >= _LONG_WORD
    if kind == ORDINARY or case in (TITLE, INFLECTED):
        return True
    return case != LOWER and bool(is_inflection or closeness >= _NEARLY_SAME)
