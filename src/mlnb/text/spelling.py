"""Spelling correction: known words are added in place of the unknown ones that resemble them.

They are found in a table of hashes that holds no readable word. A word is entered whole, with a wildcard for
each letter in turn, and by each of its beginnings. Accents are left out. The hash is a polynomial in the
letters, so that of an edited word takes constant time.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Floats, Ids, Keys, Longs, int64
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import ONE, mix, prefetch
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys, find_key
from mlnb.text.normalisation import SPACE
from mlnb.text.terms import TermRows
from mlnb.text.words import HASH_START, hash_byte

MOST_LETTERS = 40
MOST_PROBES = 4 * MOST_LETTERS + 1
# An entry is the top of a hash, and below it the word's rank by frequency.
RANK_MASK = np.uint64(2**20 - 1)
# Of two words one edit apart, the longer must have this many letters.
_SHORTEST_EDITED = 4
_SHORTEST_PART = 5
_MOST_PER_HASH = 4

_BASE = 0x9E3779B97F4A7C15
_POWERS = np.array([pow(_BASE, power, 2**64) for power in range(MOST_LETTERS + 1)], np.uint64)
_INVERSES = np.array([pow(_BASE, -power, 2**64) for power in range(MOST_LETTERS + 1)], np.uint64)
_WILDCARD, _BEGINNING = np.uint64(1), np.uint64(1 << 32)
# These mark a number, a code, a pair or a script without spaces, where one edit changes the meaning.
_NOT_A_LETTER = np.strings.isdigit(np.arange(0x2000, dtype=np.uint32).view("U1"))
_NOT_A_LETTER[: ord("a")] = True


class SimilarWords(NamedTuple):
    entries: SortedKeys
    # The word id of each rank.
    words: Ids


def index_spellings(spellings: Strings, frequencies: Longs, most: int) -> tuple[SimilarWords, int]:
    """The table of the `most` commonest words of letters, and how many such words there are in all."""
    lengths, sums = np.zeros(len(frequencies), np.uint8), np.empty(MOST_LETTERS + 1, np.uint64)
    _count_letters(spellings.data, spellings.offsets, frequencies, sums, lengths)
    all_words = np.flatnonzero(lengths > 0)
    # NumPy sorts 16-bit integers in linear time.
    rarity = ~np.minimum(frequencies[all_words], 2**16 - 1).astype(np.uint16)
    words = all_words[np.argsort(rarity, kind="stable")[:most]].astype(np.int32)
    entries = np.empty(2 * int(lengths[words].sum()), np.uint64)
    entries = entries[: _enter(spellings.data, spellings.offsets, words, sums, entries)]
    entries.sort()
    kept = np.ones(len(entries), np.bool_)
    kept[1:] = entries[1:] != entries[:-1]
    kept[_MOST_PER_HASH:] &= entries[_MOST_PER_HASH:] ^ entries[:-_MOST_PER_HASH] > RANK_MASK
    return SimilarWords(SortedKeys.of(entries[kept]), words), len(all_words)


@inlined
def is_accent(word: Bytes, place: int) -> bool:
    """Whether one of U+0300 to U+036F, which take two bytes each, starts here."""
    return place + 1 < len(word) and bool(0xCC80 <= 256 * word[place] + word[place + 1] < 0xCDB0)


@subkernel
def hash_letters(word: Bytes, sums: Keys) -> int:
    """Set sums[i] to the hash of the first i letters. Returns how many, or 0 for a word to leave alone."""
    count, place, sums[0] = 0, 0, 0
    while place < len(word):
        if is_accent(word, place):
            place += 2
            continue
        code = int64(word[place])
        if code >= 0xC0:
            code &= 0x1F if code < 0xE0 else 0x0F
        place += 1
        while place < len(word) and word[place] & 0xC0 == 0x80:
            code = (code << 6 | word[place] & 0x3F) & 0x1FFFFF
            place += 1
        if count == MOST_LETTERS or (code < len(_NOT_A_LETTER) and _NOT_A_LETTER[code]):
            return 0
        sums[count + 1] = sums[count] + np.uint64(code) * _POWERS[count]
        count += 1
    return count


@kernel
def _count_letters(data: Bytes, offsets: Longs, frequencies: Longs, sums: Keys, lengths: Bytes) -> None:
    for word in range(len(lengths)):
        if frequencies[word]:
            lengths[word] = hash_letters(data[offsets[word] : offsets[word + 1]], sums)


@inlined
def _with_wildcard(sums: Keys, length: int, place: int) -> np.uint64:
    return mix(sums[length] - sums[place + 1] + sums[place] + _WILDCARD * _POWERS[place])  # type: ignore[no-any-return]


@inlined
def _part(sums: Keys, start: int, end: int) -> np.uint64:
    """The hash that these letters have as a word's beginning."""
    return mix((sums[end] - sums[start]) * _INVERSES[start] + _BEGINNING)  # type: ignore[no-any-return]


@kernel
def _enter(data: Bytes, offsets: Longs, words: Ids, sums: Keys, entries: Keys) -> int:
    size = 0
    for rank, word in enumerate(words):
        length, first = hash_letters(data[offsets[word] : offsets[word + 1]], sums), size
        entries[size] = mix(sums[length])
        size += 1
        for place in range(length if length >= _SHORTEST_EDITED else 0):
            entries[size] = _with_wildcard(sums, length, place)
            size += 1
        for end in range(_SHORTEST_PART, length + 1):
            entries[size] = _part(sums, 0, end)
            size += 1
        for entry in range(first, size):
            entries[entry] = entries[entry] & ~RANK_MASK | np.uint64(rank)
    return size


@subkernel
def _look_up(table: SimilarWords, idf: Floats, probe: np.uint64, after: int) -> int:
    """The lowest rank above `after` of a word with this hash that the index has, or -1."""
    keys, starts, shift = table.entries
    bucket = probe >> shift
    for entry in keys[starts[bucket] : starts[bucket + np.uint64(1)]]:
        rank = int64(entry & RANK_MASK)
        if entry ^ probe <= RANK_MASK and rank > after and idf[table.words[rank]] > 0:
            return rank  # type: ignore[no-any-return]
    return -1


@subkernel
def _prefetch_all(entries: SortedKeys, probes: Keys) -> None:
    for probe in probes:
        prefetch(entries.starts, probe >> entries.shift)
    for probe in probes:
        prefetch(entries.keys, entries.starts[probe >> entries.shift])


@subkernel
def find_same_letters(table: SimilarWords, idf: Floats, sums: Keys, length: int) -> int:
    """The commonest word that differs only in its accents, or -1."""
    rank = _look_up(table, idf, mix(sums[length]), int64(-1))
    return -1 if rank < 0 else table.words[rank]


@subkernel
def find_within_one_edit(
    table: SimilarWords, idf: Floats, sums: Keys, length: int, ranks: int, probes: Keys
) -> int:
    """The commonest word with a letter more, fewer or changed, or with two adjacent ones swapped.

    Returns -1 if there is none among the `ranks` commonest words.
    """
    whole, size = sums[length], 0
    # A letter is missing; or else one is wrong, too many, or swapped with the one before it.
    for place in range(length + 1):
        probes[size] = mix(sums[place] + _WILDCARD * _POWERS[place] + (whole - sums[place]) * _POWERS[1])
        size += 1
    for place in range(length if length >= _SHORTEST_EDITED else 0):
        probes[size] = _with_wildcard(sums, length, place)
        probes[size + 1] = mix(sums[place] + (whole - sums[place + 1]) * _INVERSES[1])
        size += 2
        if place:
            left, right = sums[place] - sums[place - 1], sums[place + 1] - sums[place]
            probes[size] = mix(whole - left - right + left * _POWERS[1] + right * _INVERSES[1])
            size += 1
    _prefetch_all(table.entries, probes[:size])
    best = ranks
    for probe in probes[:size]:
        rank = _look_up(table, idf, probe, int64(-1))
        if 0 <= rank < best:
            best = rank
    return -1 if best == ranks else table.words[best]


@subkernel
def find_longest_part(
    table: SimilarWords, idf: Floats, sums: Keys, length: int, first: int, last: int, probes: Keys, found: Ids
) -> tuple[int, int]:
    """Seek the longest part that starts from letter `first` to `last`, and with which known words begin.

    The commonest of those words go into `found`. Returns how many did, and where the part ends.
    """
    starts = max(min(last, length - _SHORTEST_PART) + 1 - first, 0)
    for step in range(starts):
        probes[step] = _part(sums, first + step, first + step + _SHORTEST_PART)
    _prefetch_all(table.entries, probes[:starts])
    longest, best = _SHORTEST_PART - 1, -1
    for start in range(first, first + starts):
        # A beginning's own beginnings are in the table too, so only a longer part need be tried.
        while start + longest < length:
            if _look_up(table, idf, _part(sums, start, start + longest + 1), int64(-1)) < 0:
                break
            longest, best = longest + 1, start
    if best < 0:
        return 0, 0
    probe, rank = _part(sums, best, best + longest), int64(-1)
    for count in range(len(found)):
        rank = _look_up(table, idf, probe, rank)
        if rank < 0:
            return count, best + longest
        found[count] = table.words[rank]
    return len(found), best + longest


# What becomes of an unknown word: nothing, one known word, or known words for its parts.
UNKNOWN, CORRECTED, SPLIT = range(3)

_FEWEST_LETTERS = 3
# Short nonsense is often one edit from some word. So in a text without a known word, a string of this many
# letters (the index) is only corrected to one of so many commonest words.
_RANKS_WITHOUT_CONTEXT = np.array([0, 0, 0, 0, 100, 2000, 20_000])
_WORDS_PER_PART = 3
# A later part starts after so many letters, and may take back a few that the beginning matched by chance.
_SHORTEST_HEAD, _OVERLAP = 3, 2


class Substitutes(NamedTuple):
    """A row per text of known words and pairs, each with the key of the unknown one that it replaces."""

    offsets: Longs
    words: Ids
    typed: Keys
    counts: Floats


class SpellingCorrections(NamedTuple):
    substitutes: Substitutes
    # A row per text, with the share of its first words that are UNKNOWN, CORRECTED and SPLIT.
    shares: Floats


class _Dictionary(NamedTuple):
    vocabulary: SortedKeys
    idf: Floats
    # These need no substitute, and are none.
    new_words: SortedKeys
    similar: SimilarWords


class _Opening(NamedTuple):
    """Scratch for a text's first words: where each starts, its key as typed, and its key once corrected."""

    starts: Longs
    keys: Keys
    corrected: Keys
    is_known: Bytes


class _WordScratch(NamedTuple):
    """Scratch for one word."""

    sums: Keys
    probes: Keys
    found: Ids


@routine
def correct_spelling(
    terms: TermRows,
    normalised: Bytes,
    text_offsets: Longs,
    vocabulary: SortedKeys,
    idf: Floats,
    new_words: SortedKeys,
    similar: SimilarWords,
    words: int,
) -> tuple[TermRows, SpellingCorrections]:
    """The terms with substitutes added for the unknown ones among each text's first `words` words."""
    rows = len(text_offsets) - 1
    # A word gives at most a pair and the words of two parts, and never more than it has bytes.
    room = min(rows * words * (2 * _WORDS_PER_PART + 1), len(normalised))
    substitutes = Substitutes(
        np.zeros(rows + 1, np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.uint64),
        np.empty(room, np.float32),
    )
    opening = _Opening(
        np.empty(words + 1, np.int64),
        np.empty(words, np.uint64),
        np.empty(words, np.uint64),
        np.empty(words, np.uint8),
    )
    search = _WordScratch(
        np.empty(MOST_LETTERS + 1, np.uint64),
        np.empty(MOST_PROBES, np.uint64),
        np.empty(_WORDS_PER_PART, np.int32),
    )
    shares, dictionary = np.zeros((rows, 3), np.float32), _Dictionary(vocabulary, idf, new_words, similar)
    _find_substitutes(terms, normalised, text_offsets, dictionary, opening, search, substitutes, shares)
    room = len(terms.keys) + substitutes.offsets[rows]
    offsets, keys, counts = (
        np.empty(rows + 1, np.int64),
        np.empty(room, np.uint64),
        np.empty(room, np.float32),
    )
    size = _add_substitutes(terms, substitutes, vocabulary.keys, TermRows(offsets, keys, counts))
    return TermRows(offsets, keys[:size], counts[:size]), SpellingCorrections(substitutes, shares)


@inlined
def _known(dictionary: _Dictionary, key: np.uint64) -> int:
    """The id of the word with this key, or -1 if no counted document has it."""
    word = find_key(dictionary.vocabulary, key)
    return word if word >= 0 and dictionary.idf[word] > 0 else -1


@subkernel
def _place_of(keys: Keys, key: np.uint64) -> int:
    """Where the key first is, or else len(keys)."""
    place = 0
    while place < len(keys) and keys[place] != key:
        place += 1
    return place


@inlined
def _append(substitutes: Substitutes, row: int, word: int, typed: np.uint64, count: np.float32) -> None:
    size = substitutes.offsets[row + 1]
    substitutes.words[size], substitutes.typed[size], substitutes.counts[size] = word, typed, count
    substitutes.offsets[row + 1] = size + 1


@subkernel
def _find_substitutes(
    terms: TermRows,
    normalised: Bytes,
    text_offsets: Longs,
    dictionary: _Dictionary,
    opening: _Opening,
    search: _WordScratch,
    substitutes: Substitutes,
    shares: Floats,
) -> None:
    starts, keys, corrected, is_known = opening
    for row in range(len(shares)):
        text, first = normalised[text_offsets[row] : text_offsets[row + 1]], terms.offsets[row]
        term_keys = terms.keys[first : terms.offsets[row + 1]]
        substitutes.offsets[row + 1] = substitutes.offsets[row]
        words, known = _read_opening(text, dictionary, opening)
        for position in range(words):
            if is_known[position]:
                continue
            key = keys[position]
            earlier, term = _place_of(keys[:position], key), _place_of(term_keys, key)
            if earlier < position:
                corrected[position] = corrected[earlier]
            # A stretch of a script without spaces is no term.
            elif term < len(term_keys):
                spelling, count = (
                    text[starts[position] : starts[position + 1] - 1],
                    terms.counts[first + term],
                )
                length = hash_letters(spelling, search.sums)
                word = _whole_word(dictionary, spelling, length, known > 0, search)
                if word >= 0:
                    _append(substitutes, row, word, key, count)
                    corrected[position], outcome = dictionary.vocabulary.keys[word], CORRECTED
                else:
                    outcome = (
                        SPLIT
                        if _append_parts(dictionary, length, search, substitutes, row, key, count)
                        else UNKNOWN
                    )
                shares[row, outcome] += 1 / words
        for position in range(words - 1 if shares[row, CORRECTED] else 0):
            typed = mix(keys[position] * np.uint64(3) + keys[position + 1])
            pair = mix(corrected[position] * np.uint64(3) + corrected[position + 1])
            word = -1 if pair == typed else _known(dictionary, pair)
            # The settings decide which pairs are terms.
            if word >= 0 and _place_of(term_keys, typed) < len(term_keys):
                _append(substitutes, row, word, typed, ONE)


@subkernel
def _read_opening(text: Bytes, dictionary: _Dictionary, opening: _Opening) -> tuple[int, int]:
    """Split a normalised text's first words at spaces. Returns their number, and how many are known."""
    starts, keys, corrected, is_known = opening
    vocabulary, words, known, place = dictionary.vocabulary, 0, 0, 1
    while place < len(text) and words < len(keys):
        starts[words], state = place, HASH_START
        while text[np.uint64(place)] != SPACE:
            state = hash_byte(state, text[np.uint64(place)])
            place += 1
        keys[words] = corrected[words] = mix(state)
        prefetch(vocabulary.starts, keys[words] >> vocabulary.shift)
        words, place = words + 1, place + 1
    starts[words] = place
    for key in keys[:words]:
        near = vocabulary.starts[key >> vocabulary.shift]
        prefetch(vocabulary.keys, near)
        prefetch(dictionary.idf, near)
    for position in range(words):
        key = keys[position]
        is_known[position] = _known(dictionary, key) >= 0 or find_key(dictionary.new_words, key) >= 0
        known += is_known[position]
    return words, known


@subkernel
def _whole_word(
    dictionary: _Dictionary, spelling: Bytes, length: int, has_context: bool, search: _WordScratch
) -> int:
    """The known word with other accents, or else one edit away, or -1."""
    if length < _FEWEST_LETTERS:
        return -1
    state, place = HASH_START, 0
    while place < len(spelling):
        if is_accent(spelling, place):
            place += 2
        else:
            state, place = hash_byte(state, spelling[place]), place + 1
    # The vocabulary also has the words that are too rare for the table.
    word = _known(dictionary, mix(state))
    if word < 0:
        word = find_same_letters(dictionary.similar, dictionary.idf, search.sums, length)
    if word < 0:
        ranks = len(dictionary.similar.words)
        if not has_context and length < len(_RANKS_WITHOUT_CONTEXT):
            ranks = _RANKS_WITHOUT_CONTEXT[length]
        word = find_within_one_edit(
            dictionary.similar, dictionary.idf, search.sums, length, ranks, search.probes
        )
    return word


@subkernel
def _append_parts(
    dictionary: _Dictionary,
    length: int,
    search: _WordScratch,
    substitutes: Substitutes,
    row: int,
    typed: np.uint64,
    count: np.float32,
) -> bool:
    """Append the words for the longest beginning and the longest later part. Returns whether any were."""
    sums, probes, found = search
    first, last, before = int64(0), int64(0), substitutes.offsets[row + 1]
    for _ in range(2):
        size, end = find_longest_part(
            dictionary.similar, dictionary.idf, sums, length, first, last, probes, found
        )
        for word in found[:size]:
            _append(substitutes, row, word, typed, count / np.float32(size))
        first, last = max(end - _OVERLAP, _SHORTEST_HEAD), length
    return bool(substitutes.offsets[row + 1] > before)


@subkernel
def _add_substitutes(terms: TermRows, substitutes: Substitutes, word_keys: Keys, united: TermRows) -> int:
    """Copy the terms and add the substitutes, so that each row's keys stay distinct. Returns the new size."""
    offsets, keys, counts = united
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        own = slice(terms.offsets[row], terms.offsets[row + 1])
        own_keys, own_counts, row_keys, row_counts = (
            terms.keys[own],
            terms.counts[own],
            keys[size:],
            counts[size:],
        )
        for term in range(len(own_keys)):
            row_keys[term], row_counts[term] = own_keys[term], own_counts[term]
        length = len(own_keys)
        for each in range(substitutes.offsets[row], substitutes.offsets[row + 1]):
            key = word_keys[substitutes.words[each]]
            term = _place_of(row_keys[:length], key)
            if term == length:
                row_keys[term], row_counts[term], length = key, 0, length + 1
            row_counts[term] += substitutes.counts[each]
        size = offsets[row + 1] = size + length
    return size
