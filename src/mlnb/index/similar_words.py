"""Finding the known words that a spelling resembles, in a table of hashes that holds no readable word.

A word is entered whole, with a wildcard for each letter in turn, and by each of its beginnings. Accents are
left out. The hash is a polynomial in the letters, so that of an edited word takes constant time.
"""

from typing import NamedTuple

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.kernels import inlined, kernel, subkernel
from mlnb.runtime.numerics import mix, prefetch
from mlnb.runtime.types import Bytes, Floats, Ids, Keys, Longs, int64
from mlnb.text.vocabulary import SortedKeys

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
