"""The words of label names, and which of them a word of a text is a form of.

Two words are forms of one another if they differ only in their endings, and the more surely the shorter
those are. That needs no language. Where one is given, words with the same Snowball stem are forms too.
Acronyms and proper names have fewer forms, as `casing.py` says.
"""

import os
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import (
    Bools,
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
from mlnb.checked_arrays import CheckedArrays, ascends, require
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import bits_of, float_of, mix, prefetch
from mlnb.ranking.casing import ACRONYM, AMBIGUOUS, CASELESS, cases_in_texts, letter_count, may_match
from mlnb.ranking.text_words import CACHED, TextWords
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys, find_key
from mlnb.text.normalisation import SPACE
from mlnb.text.stemming import snowball_keys
from mlnb.text.words import HASH_START, hash_byte, string_keys

# Names are indexed so many at a time, which bounds the scratch arrays.
NAMES_AT_ONCE = 1 << 17

_MOST_FORMS = CACHED - 1
_SHORTEST_STEM = 3
_LONGEST_ENDING = 3
_LEAST_CLOSENESS = np.float32(0.3)
# A form that a closer one has pushed below this is not worth following up.
_LEAST_KEPT = np.float32(0.05)
# Fewer letters than this are too easily shared by chance.
TELLING = 4
# Stemmers also join derived words, such as "fishing" and "fish", so a common stem is not sure either.
_SAME_STEM = np.float32(0.5)
# Words are looked up so many at a time, so that their loads from memory overlap.
_BLOCK = 64
# No more of a word is searched for a stem. It is longer than any word of a natural language.
_LONGEST_STEM = 128
# Words are sought in the cache so many at a time.
_RECALLED = 512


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
    # Each word's kind, such as ACRONYM. Format 2 has none: it ignores capitals, and keeps every form.
    kinds: Bytes
    # Tells its entries in a thread's cache from other lexicons'.
    salt: np.uint64
    # Whether to leave out guesses, such as "rich" for "rice", which a ranker can weigh but a reader cannot.
    is_strict: bool = False

    @staticmethod
    def of(
        spellings: Strings, stems: Keys, snowball_stems: Keys, snowball_words: Ids, kinds: Bytes
    ) -> "Lexicon":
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
            kinds,
            _new_salt(),
        )

    @property
    def words(self) -> Strings:
        return Strings(self.spellings.values, self.spellings.offsets)

    def with_uncommon(self, is_uncommon: Bools | bool) -> "Lexicon":
        """Acronyms that are known not to be common words are also found in texts without case."""
        kinds = np.where((self.kinds == AMBIGUOUS) & is_uncommon, np.uint8(ACRONYM), self.kinds)
        return self._replace(kinds=kinds, salt=_new_salt())

    def for_readers(self) -> "Lexicon":
        """To mark names that are known to have matched."""
        return self.with_uncommon(True)._replace(is_strict=True)

    def to_arrays(self) -> dict[str, Any]:
        return {
            "spellings": self.spellings,
            "stems": self.stems.keys,
            "snowball_stems": self.snowball_stems.keys,
            "snowball_words": self.snowball_words,
            "kinds": self.kinds,
        }

    @staticmethod
    def from_arrays(arrays: CheckedArrays) -> "Lexicon":
        def sorted_keys(name: str, count: int) -> Keys:
            keys = arrays.plain(name, np.uint64, count)
            require(ascends(keys), name, "is out of order")
            return keys

        spellings = arrays.strings("spellings")
        require(np.diff(spellings.offsets).all(), "spellings", "has an empty word")
        snowball_words = arrays.numbers("snowball_words", np.int32, None, 0, len(spellings))
        kinds = arrays.numbers("kinds", np.uint8, None, 0, AMBIGUOUS + 1)
        require(len(kinds) in (0, len(spellings)), "kinds", "does not fit the spellings")
        return Lexicon.of(
            spellings,
            sorted_keys("stems", len(spellings)),
            sorted_keys("snowball_stems", len(snowball_words)),
            snowball_words,
            kinds,
        )


NO_KINDS = np.zeros(0, np.uint8)


def _new_salt() -> np.uint64:
    return np.uint64(int.from_bytes(os.urandom(8)))


class Forms(NamedTuple):
    """For each word of a text, the lexicon's words that it is a form of, and how closely, from 0 to 1."""

    offsets: Longs
    words: Ids
    closeness: Floats


class TextForms(NamedTuple):
    """Text i has the words from offsets[i] to offsets[i + 1]. `places` has the word of each form."""

    offsets: Longs
    forms: Forms
    places: Longs


_NONE = np.zeros(0, np.int64)
NO_FORMS = TextForms(_NONE, Forms(_NONE, np.zeros(0, np.int32), np.zeros(0, np.float32)), _NONE)


def build_lexicon(spellings: Strings, kinds: Bytes, stemmer: str) -> tuple[Lexicon, Longs]:
    """The lexicon of these words, and the id that each has in it. A spelling may come once for each kind."""
    stems = string_keys(stems_of_words(spellings))
    order = np.argsort(stems, kind="stable")
    spellings, kinds = spellings.take(order), kinds[order] if len(kinds) else kinds
    snowball = snowball_keys(spellings, stemmer)
    by_snowball = np.argsort(snowball.reshape(-1), kind="stable")
    owners = (by_snowball // max(snowball.shape[1], 1)).astype(np.int32)
    lexicon = Lexicon.of(spellings, stems[order], snowball.reshape(-1)[by_snowball], owners, kinds)
    return lexicon, np.argsort(order)


def stems_of_words(words: Strings) -> Strings:
    """Each word without its ending: the last letter of four, two of six, or three of eight or more.

    A word that is short, has a digit or is of a script without spaces must stand whole: it gets a space.
    """
    data, rows = words.data, row_numbers(words.offsets)
    letters_before = offsets_of(data & 0xC0 != 0x80)
    letters = np.diff(letters_before[words.offsets])
    whole = letters < _SHORTEST_STEM
    whole[rows[(data < SPACE) | ((data >= ord("0")) & (data <= ord("9")))]] = True
    kept = np.maximum(letters - np.minimum(letters // 2 - 1, _LONGEST_ENDING), _SHORTEST_STEM)
    in_stem = whole[rows] | (letters_before[1:] <= (letters_before[words.offsets[:-1]] + kept)[rows])
    lengths = np.bincount(rows[in_stem], minlength=len(words))
    spaced = np.insert(data[in_stem], np.cumsum(lengths)[whole], SPACE)
    return Strings(spaced, offsets_of(lengths + whole))


@routine
def find_forms(lexicon: Lexicon, texts: TextWords) -> TextForms:
    """The forms of the texts' words, in order. Most words have come before, and are not looked up again."""
    words, cache = texts.words, texts.cache
    count, room = len(words.keys), _MOST_FORMS * (len(words.keys) + 1)
    forms = Forms(np.empty(count + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    cases, places = cases_in_texts(texts.capitals, words), np.empty(room, np.int64)
    entries, missing = np.empty((_RECALLED, CACHED), np.uint64), np.empty(_RECALLED + 1, np.int64)
    forms.offsets[0] = 0
    for first in range(0, count, _RECALLED):
        own = entries[: count - first]
        new = missing[: _recall(cache, lexicon.salt, words.keys, cases, first, own, missing)]
        found = forms_of(lexicon, texts.normalised.values, words.spans, cases, texts.snowball, new)
        _remember(cache, found, new, first, own)
        _unpack(own, first, forms, places)
    return TextForms(words.offsets, forms, places[: forms.offsets[count]])


@inlined
def _cache_key(salt: np.uint64, keys: Keys, cases: Bytes, word: int) -> np.uint64:
    return (keys[np.uint64(word)] ^ salt) + np.uint64(cases[np.uint64(word)])  # type: ignore[no-any-return]


@subkernel
def _recall(
    cache: Keys, salt: np.uint64, keys: Keys, cases: Bytes, first: int, entries: Keys, missing: Longs
) -> int:
    """Copy the cache's entries for the words from `first` on. List those that it lacks, and count them."""
    mask, size = np.uint64(len(cache) - 1), 0
    for step in range(len(entries)):
        key = entries[step, 0] = _cache_key(salt, keys, cases, first + step)
        prefetch(cache, (key & mask) * np.uint64(CACHED))
    # Short loops, so that no load has to wait for the address of a store.
    for step in range(len(entries)):
        entry = cache[entries[step, 0] & mask]
        key, first_form, second_form, third_form = entry[0], entry[1], entry[2], entry[3]
        missing[step] = key != entries[step, 0]
        entries[step, 1], entries[step, 2], entries[step, 3] = first_form, second_form, third_form
    for step in range(len(entries)):
        is_missing, missing[np.uint64(size)] = missing[step], first + step
        size += is_missing
    return size


@subkernel
def _remember(cache: Keys, found: Forms, words: Longs, first: int, entries: Keys) -> None:
    """An entry is a key and then forms, each a word above the bits of its closeness, or else 0."""
    for number, word in enumerate(words):
        step, start = word - first, found.offsets[number]
        slot = entries[step, 0] & np.uint64(len(cache) - 1)
        cache[slot, 0] = entries[step, 0]
        for form in range(_MOST_FORMS):
            packed = int64(found.words[start + form]) << 32 | bits_of(found.closeness[start + form])
            cache[slot, form + 1] = entries[step, form + 1] = packed * (
                start + form < found.offsets[number + 1]
            )


@subkernel
def _unpack(entries: Keys, first: int, forms: Forms, places: Longs) -> None:
    offsets, size = forms.offsets[first:], forms.offsets[first]
    for step in range(len(entries)):
        size += (entries[step, 1] != 0) + (entries[step, 2] != 0) + (entries[step, 3] != 0)
        offsets[step + 1] = size
    for step in range(len(entries)):
        start = np.uint64(offsets[step])
        # All are written, since a branch would often be mispredicted.
        for form in range(_MOST_FORMS):
            at, packed = start + np.uint64(form), entries[step, form + 1]
            forms.words[at], forms.closeness[at] = packed >> np.uint64(32), float_of(np.int32(packed))
            places[at] = first + step


def forms_of_spellings(lexicon: Lexicon, spellings: Strings, chosen: Longs, stemmer: str) -> Forms:
    """The forms of the chosen normalised words, whose case is no longer known."""
    own = spellings.take(chosen)
    spans, cases = (
        np.stack([own.offsets[:-1], own.offsets[1:]], axis=1),
        np.full(len(own), CASELESS, np.uint8),
    )
    return forms_of(lexicon, own.data, spans, cases, snowball_keys(own, stemmer), np.arange(len(own)))


@routine
def forms_of(
    lexicon: Lexicon, normalised: Bytes, spans: Longs, cases: Bytes, snowball: Keys, chosen: Longs
) -> Forms:
    """The forms of the `chosen` among the words with these spans, cases and keys of Snowball stems."""
    # There is room to write, and to read, a full set of forms after the last.
    room = _MOST_FORMS * (len(chosen) + 1)
    forms = Forms(np.empty(len(chosen) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    keys, ends = np.empty(_BLOCK * (_LONGEST_STEM + 1) + 1, np.uint64), np.empty(_BLOCK + 1, np.int64)
    _look_up(lexicon, normalised, spans, cases, snowball, chosen, keys, ends, forms)
    return forms


@subkernel
def _look_up(
    lexicon: Lexicon,
    normalised: Bytes,
    spans: Longs,
    cases: Bytes,
    snowball: Keys,
    chosen: Longs,
    keys: Keys,
    ends: Longs,
    forms: Forms,
) -> None:
    spellings, stems, snowball_stems = lexicon.spellings, lexicon.stems.keys, lexicon.snowball_stems.keys
    least_kept = _LEAST_KEPT if len(lexicon.kinds) and not lexicon.is_strict else np.float32(0)
    size = forms.offsets[0] = 0
    for block in range(0, len(chosen), _BLOCK):
        own = chosen[block : block + _BLOCK]
        _find_stems(lexicon, normalised, spans, own, keys, ends)
        for number, place in enumerate(own):
            first, typed, case = size, normalised[spans[place, 0] : spans[place, 1]], cases[place]
            for found in range(ends[number], ends[number + 1]):
                word = start = int64(keys[found])
                while 0 <= word < len(stems) and stems[word] == stems[start]:
                    spelling = spellings.values[spellings.offsets[word] : spellings.offsets[word + 1]]
                    closeness = _closeness(typed, spelling, lexicon.is_strict)
                    if closeness >= _LEAST_CLOSENESS and _case_allows(
                        lexicon, word, typed, case, closeness, False
                    ):
                        size = _add_form(forms, first, size, word, closeness)
                    word += 1
            for stemmer in range(snowball.shape[1]):
                entry = int64(find_key(lexicon.snowball_stems, snowball[place, stemmer]))
                while 0 <= entry < len(snowball_stems) and snowball_stems[entry] == snowball[place, stemmer]:
                    word = int64(lexicon.snowball_words[entry])
                    if _case_allows(lexicon, word, typed, case, _SAME_STEM, True):
                        size = _add_form(forms, first, size, word, _SAME_STEM)
                    entry += 1
            # "Forest" says little for "forestry" where "forests" is a name too.
            for form in range(first + 1, size):
                ratio = forms.closeness[form] / forms.closeness[first]
                forms.closeness[form] *= ratio * ratio
                size -= forms.closeness[form] < least_kept
            forms.offsets[block + number + 1] = size


@inlined
def _case_allows(
    lexicon: Lexicon, word: int, typed: Bytes, case: int, closeness: np.float32, is_inflection: bool
) -> bool:
    return len(lexicon.kinds) == 0 or may_match(
        lexicon.kinds[word], case, len(typed), closeness, is_inflection
    )


@inlined
def _passes(lexicon: Lexicon, key: np.uint64) -> np.uint64:
    bit = key >> lexicon.filter_shift
    return lexicon.stem_filter[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1)  # type: ignore[no-any-return]


@subkernel
def _find_stems(
    lexicon: Lexicon, normalised: Bytes, spans: Longs, words: Longs, found: Keys, ends: Longs
) -> None:
    """List in `found`, for each beginning of each word that may be a stem, its first word, or -1."""
    stems, count = lexicon.stems, np.uint64(0)
    ends[0] = 0
    for number, word in enumerate(words):
        state = HASH_START
        for place in range(spans[word, 0], min(spans[word, 1], spans[word, 0] + _LONGEST_STEM)):
            state = hash_byte(state, normalised[np.uint64(place)])
            found[count] = key = mix(state)
            count += _passes(lexicon, key)
        found[count] = key = mix(hash_byte(state, SPACE))
        count += _passes(lexicon, key)
        ends[number + 1] = count
    for key in found[:count]:
        prefetch(stems.starts, key >> stems.shift)
    for key in found[:count]:
        prefetch(stems.keys, stems.starts[key >> stems.shift])
        prefetch(lexicon.spellings.offsets, stems.starts[key >> stems.shift])
    for place in range(int64(count)):
        word = int64(find_key(stems, found[place]))
        found[place] = word
        prefetch(lexicon.kinds, word)
        prefetch(lexicon.spellings.values, lexicon.spellings.offsets[max(word, 0)])


@inlined
def _shared(first: Bytes, second: Bytes) -> int:
    """The length of the words' common beginning."""
    shared, most = 0, min(len(first), len(second))
    while shared < most and first[np.uint64(shared)] == second[np.uint64(shared)]:
        shared += 1
    return shared


@inlined
def _closeness(first: Bytes, second: Bytes, is_strict: bool) -> np.float32:
    """The square of the share that the words' common beginning has of it and both their endings."""
    shared = _shared(first, second)
    if is_strict and not _is_inflection(first, second, shared):
        return np.float32(0)
    share = np.float32(shared) / np.float32(len(first) + len(second) - shared)
    return share * share


@subkernel
def _is_inflection(first: Bytes, second: Bytes, shared: int) -> bool:
    """Whether words that share so many bytes have short endings, after a telling stem or one of the words."""
    while 0 < shared < len(first) and first[shared] & 0xC0 == 0x80:
        shared -= 1
    one, other = letter_count(first[shared:]), letter_count(second[shared:])
    return max(one, other) <= _LONGEST_ENDING and (
        letter_count(first[:shared]) >= TELLING or min(one, other) == 0
    )


@inlined
def _add_form(forms: Forms, first: int, size: int, word: int, closeness: np.float32) -> int:
    """Keep a text word's closest forms, from `first` on, distinct and in order. Returns their new end."""
    place = first
    while place < size and forms.words[place] != word:
        place += 1
    if place < size and forms.closeness[place] >= closeness:
        return size
    size = min(max(size, place + 1), first + _MOST_FORMS)
    while place > first and forms.closeness[place - 1] < closeness:
        forms.words[place], forms.closeness[place] = forms.words[place - 1], forms.closeness[place - 1]
        place -= 1
    forms.words[place], forms.closeness[place] = word, closeness
    return size


def relatives_of(lexicon: Lexicon, word: int, texts: TextWords, found: TextForms) -> Bools:
    """Which words of the texts are its forms, compounds that hold its stem, or its first or last part."""
    relatives = np.zeros(len(texts.words.keys), np.bool_)
    relatives[found.places[found.forms.words[: len(found.places)] == word]] = True
    spelling = lexicon.words.take(np.array([word]))
    (whole,), (stem,) = spelling, stems_of_words(spelling)
    if len(whole) >= TELLING and not stem.endswith(" ") and not lexicon.kinds[word : word + 1].any():
        size = len(whole[: max(len(stem), TELLING)].encode())
        _mark_compounds(texts.normalised.values, texts.words.spans, spelling.data, size, relatives)
    return relatives


@kernel
def _mark_compounds(normalised: Bytes, spans: Longs, spelling: Bytes, stem: int, relatives: Bools) -> None:
    for place in range(len(spans)):
        typed = normalised[spans[place, 0] : spans[place, 1]]
        for start in range(len(typed) - stem + 1):
            relatives[place] |= _shared(typed[start:], spelling) >= stem
        if len(typed) < len(spelling) and letter_count(typed) >= TELLING:
            at_an_end = max(_shared(typed, spelling), _shared(typed, spelling[len(spelling) - len(typed) :]))
            relatives[place] |= at_an_end == len(typed)
