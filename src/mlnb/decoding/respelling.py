"""Texts' terms, with known words added in place of the unknown ones that resemble them."""

from typing import NamedTuple

import numpy as np

from mlnb.index.similar_words import (
    MOST_LETTERS,
    MOST_PROBES,
    SimilarWords,
    find_longest_part,
    find_same_letters,
    find_within_one_edit,
    hash_letters,
    is_accent,
)
from mlnb.runtime.kernels import inlined, routine, subkernel
from mlnb.runtime.numerics import ONE, mix, prefetch
from mlnb.runtime.types import Bytes, Floats, Ids, Keys, Longs, int64
from mlnb.text.folding import SPACE
from mlnb.text.terms import TermRows
from mlnb.text.vocabulary import SortedKeys, find_key
from mlnb.text.words import HASH_START, hash_byte

# What becomes of an unknown word: nothing, one known word, or known words for its parts.
UNKNOWN, RESPELLED, SPLIT = range(3)

_FEWEST_LETTERS = 3
# Short nonsense is often one edit from some word. So in a text without a known word, a string of this many
# letters (the index) stands only for one of so many commonest words.
_RANKS_WITHOUT_CONTEXT = np.array([0, 0, 0, 0, 100, 2000, 20_000])
_WORDS_PER_PART = 3
# A later part starts after so many letters, and may take back a few that the beginning matched by chance.
_SHORTEST_HEAD, _OVERLAP = 3, 2


class StandIns(NamedTuple):
    """A row per text of known words and pairs, each with the key of the unknown one that it stands for."""

    offsets: Longs
    words: Ids
    typed: Keys
    counts: Floats


class _Lexicon(NamedTuple):
    vocabulary: SortedKeys
    idf: Floats
    # These need no stand-in, and are none.
    new_words: SortedKeys
    similar: SimilarWords


class _Opening(NamedTuple):
    """Scratch for a text's first words: where each starts, its key as typed, and its key once respelled."""

    starts: Longs
    keys: Keys
    respelled: Keys
    is_known: Bytes


class _Search(NamedTuple):
    """Scratch for one word."""

    sums: Keys
    probes: Keys
    found: Ids


@routine
def with_stand_ins(
    terms: TermRows,
    folded: Bytes,
    text_offsets: Longs,
    vocabulary: SortedKeys,
    idf: Floats,
    new_words: SortedKeys,
    similar: SimilarWords,
    words: int,
) -> tuple[TermRows, StandIns, Floats]:
    """Add stand-ins for the unknown ones among each text's first `words` words.

    Returns the terms, the stand-ins, and a row per text with the share of those words for each outcome.
    """
    rows = len(text_offsets) - 1
    # A word gives at most a pair and the words of two parts, and never more than it has bytes.
    room = min(rows * words * (2 * _WORDS_PER_PART + 1), len(folded))
    stand_ins = StandIns(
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
    search = _Search(
        np.empty(MOST_LETTERS + 1, np.uint64),
        np.empty(MOST_PROBES, np.uint64),
        np.empty(_WORDS_PER_PART, np.int32),
    )
    shares, lexicon = np.zeros((rows, 3), np.float32), _Lexicon(vocabulary, idf, new_words, similar)
    _find_stand_ins(terms, folded, text_offsets, lexicon, opening, search, stand_ins, shares)
    room = len(terms.keys) + stand_ins.offsets[rows]
    offsets, keys, counts = (
        np.empty(rows + 1, np.int64),
        np.empty(room, np.uint64),
        np.empty(room, np.float32),
    )
    size = _add_stand_ins(terms, stand_ins, vocabulary.keys, TermRows(offsets, keys, counts))
    return TermRows(offsets, keys[:size], counts[:size]), stand_ins, shares


@inlined
def _known(lexicon: _Lexicon, key: np.uint64) -> int:
    """The id of the word with this key, or -1 if no counted document has it."""
    word = find_key(lexicon.vocabulary, key)
    return word if word >= 0 and lexicon.idf[word] > 0 else -1


@subkernel
def _place_of(keys: Keys, key: np.uint64) -> int:
    """Where the key first is, or else len(keys)."""
    place = 0
    while place < len(keys) and keys[place] != key:
        place += 1
    return place


@inlined
def _append(stand_ins: StandIns, row: int, word: int, typed: np.uint64, count: np.float32) -> None:
    size = stand_ins.offsets[row + 1]
    stand_ins.words[size], stand_ins.typed[size], stand_ins.counts[size] = word, typed, count
    stand_ins.offsets[row + 1] = size + 1


@subkernel
def _find_stand_ins(
    terms: TermRows,
    folded: Bytes,
    text_offsets: Longs,
    lexicon: _Lexicon,
    opening: _Opening,
    search: _Search,
    stand_ins: StandIns,
    shares: Floats,
) -> None:
    starts, keys, respelled, is_known = opening
    for row in range(len(shares)):
        text, first = folded[text_offsets[row] : text_offsets[row + 1]], terms.offsets[row]
        term_keys = terms.keys[first : terms.offsets[row + 1]]
        stand_ins.offsets[row + 1] = stand_ins.offsets[row]
        words, known = _read_opening(text, lexicon, opening)
        for position in range(words):
            if is_known[position]:
                continue
            key = keys[position]
            earlier, term = _place_of(keys[:position], key), _place_of(term_keys, key)
            if earlier < position:
                respelled[position] = respelled[earlier]
            # A stretch of a script without spaces is no term.
            elif term < len(term_keys):
                spelling, count = (
                    text[starts[position] : starts[position + 1] - 1],
                    terms.counts[first + term],
                )
                length = hash_letters(spelling, search.sums)
                word = _whole_word(lexicon, spelling, length, known > 0, search)
                if word >= 0:
                    _append(stand_ins, row, word, key, count)
                    respelled[position], outcome = lexicon.vocabulary.keys[word], RESPELLED
                else:
                    outcome = (
                        SPLIT
                        if _append_parts(lexicon, length, search, stand_ins, row, key, count)
                        else UNKNOWN
                    )
                shares[row, outcome] += 1 / words
        for position in range(words - 1 if shares[row, RESPELLED] else 0):
            typed = mix(keys[position] * np.uint64(3) + keys[position + 1])
            pair = mix(respelled[position] * np.uint64(3) + respelled[position + 1])
            word = -1 if pair == typed else _known(lexicon, pair)
            # The settings decide which pairs are terms.
            if word >= 0 and _place_of(term_keys, typed) < len(term_keys):
                _append(stand_ins, row, word, typed, ONE)


@subkernel
def _read_opening(text: Bytes, lexicon: _Lexicon, opening: _Opening) -> tuple[int, int]:
    """Split a folded text's first words at spaces. Returns their number, and how many are known."""
    starts, keys, respelled, is_known = opening
    vocabulary, words, known, place = lexicon.vocabulary, 0, 0, 1
    while place < len(text) and words < len(keys):
        starts[words], state = place, HASH_START
        while text[np.uint64(place)] != SPACE:
            state = hash_byte(state, text[np.uint64(place)])
            place += 1
        keys[words] = respelled[words] = mix(state)
        prefetch(vocabulary.starts, keys[words] >> vocabulary.shift)
        words, place = words + 1, place + 1
    starts[words] = place
    for key in keys[:words]:
        near = vocabulary.starts[key >> vocabulary.shift]
        prefetch(vocabulary.keys, near)
        prefetch(lexicon.idf, near)
    for position in range(words):
        key = keys[position]
        is_known[position] = _known(lexicon, key) >= 0 or find_key(lexicon.new_words, key) >= 0
        known += is_known[position]
    return words, known


@subkernel
def _whole_word(lexicon: _Lexicon, spelling: Bytes, length: int, has_context: bool, search: _Search) -> int:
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
    word = _known(lexicon, mix(state))
    if word < 0:
        word = find_same_letters(lexicon.similar, lexicon.idf, search.sums, length)
    if word < 0:
        ranks = len(lexicon.similar.words)
        if not has_context and length < len(_RANKS_WITHOUT_CONTEXT):
            ranks = _RANKS_WITHOUT_CONTEXT[length]
        word = find_within_one_edit(lexicon.similar, lexicon.idf, search.sums, length, ranks, search.probes)
    return word


@subkernel
def _append_parts(
    lexicon: _Lexicon,
    length: int,
    search: _Search,
    stand_ins: StandIns,
    row: int,
    typed: np.uint64,
    count: np.float32,
) -> bool:
    """Append the words for the longest beginning and the longest later part. Returns whether any were."""
    sums, probes, found = search
    first, last, before = int64(0), int64(0), stand_ins.offsets[row + 1]
    for _ in range(2):
        size, end = find_longest_part(lexicon.similar, lexicon.idf, sums, length, first, last, probes, found)
        for word in found[:size]:
            _append(stand_ins, row, word, typed, count / np.float32(size))
        first, last = max(end - _OVERLAP, _SHORTEST_HEAD), length
    return bool(stand_ins.offsets[row + 1] > before)


@subkernel
def _add_stand_ins(terms: TermRows, stand_ins: StandIns, word_keys: Keys, united: TermRows) -> int:
    """Copy the terms and add the stand-ins, so that each row's keys stay distinct. Returns the new size."""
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
        for each in range(stand_ins.offsets[row], stand_ins.offsets[row + 1]):
            key = word_keys[stand_ins.words[each]]
            term = _place_of(row_keys[:length], key)
            if term == length:
                row_keys[term], row_counts[term], length = key, 0, length + 1
            row_counts[term] += stand_ins.counts[each]
        size = offsets[row + 1] = size + length
    return size
