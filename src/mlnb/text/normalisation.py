"""Normalising text: words in one normal form, with one space around each."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Longs, int64
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.characters import (
    DOTLESS_I,
    IDEOGRAPH,
    IGNORED,
    LETTER,
    MARK,
    SEPARATOR,
    SYMBOL,
    UNSPACED,
    Alphabet,
    alphabet_of,
    decode_character,
    entry_of,
    piece_count,
    piece_of,
)
from mlnb.text.characters import SPACE as SPACE
from mlnb.text.signs import JOINER, PLAIN, PLUS, WORD, is_small_letter, read_sign

BEFORE_UNSPACED, BEFORE_IDEOGRAPH = 0x1F, 0x1E

# A kind of character that is not in the table: a + or # that so far ends a word.
_SIGN = 8
_HASH, _SMALL_I, _DOT_ABOVE = map(ord, "#i\N{COMBINING DOT ABOVE}")
_DOTLESS_I_BYTES = int.from_bytes(chr(DOTLESS_I).encode())
_MOST_MARKS = 32
_LONGEST_SIGNED = 64
_ROOM_FOR_A_CHARACTER = 4 * _MOST_MARKS + 128
# For the Latin, Greek, Cyrillic and Armenian letters, and at last for all others.
_IS_CAPITAL = np.strings.isupper(np.arange(0x2001, dtype=np.uint32).view("U1"))


class Normalised(NamedTuple):
    """Texts as routines have them."""

    data: Bytes
    offsets: Longs
    # For each byte of a word, whether its character was a capital.
    capitals: Bytes
    # If they were traced, where each byte's character starts in the texts as they were typed.
    origins: Longs


def normalise(texts: Strings, settings: Settings) -> Strings:
    return Strings(*normalise_bytes(texts.data, texts.offsets, alphabet_of(settings), False)[:2])


def normalise_with_capitals(texts: Strings, settings: Settings) -> tuple[Strings, Strings]:
    data, offsets, capitals, _ = normalise_bytes(texts.data, texts.offsets, alphabet_of(settings), False)
    return Strings(data, offsets), Strings(capitals, offsets)


def normalise_traced(texts: Strings, settings: Settings) -> Normalised:
    return normalise_bytes(texts.data, texts.offsets, alphabet_of(settings), True)


@routine
def normalise_bytes(data: Bytes, text_offsets: Longs, alphabet: Alphabet, trace: bool) -> Normalised:
    offsets, marks = np.empty(len(text_offsets), np.int64), np.empty(_MOST_MARKS, np.int64)
    room = len(data) * 3 // 2 + 2 * len(offsets) + 2 * _ROOM_FOR_A_CHARACTER
    while True:
        normalised, capitals = np.empty(room, np.uint8), np.zeros(room, np.uint8)
        origins = np.empty(room if trace else 0, np.int64)
        size = _fold_texts(
            data, text_offsets, alphabet, marks, Normalised(normalised, offsets, capitals, origins)
        )
        if size >= 0:
            return Normalised(normalised[:size], offsets, capitals[:size], origins)
        room *= 2


@inlined
def _encode(code: int, normalised: Bytes, size: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    normalised[size] = code if more == 0 else (0xFF80 >> more) | (code >> 6 * more)
    for place in range(more):
        normalised[size + more - place] = 0x80 | (code >> 6 * place) & 0x3F
    return size + more + 1


@inlined
def _add_mark(piece: int, marks: Longs, count: int, normalised: Bytes, size: int) -> int:
    """Put a mark among the `count` just written, in canonical order, and write them again."""
    for mark in marks[:count]:
        code = mark & 0x1FFFFF
        size -= 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    place = count
    while place and marks[place - 1] >> 21 > piece >> 21:
        marks[place] = marks[place - 1]
        place -= 1
    marks[place] = piece
    for mark in marks[: count + 1]:
        size = _encode(mark & 0x1FFFFF, normalised, size)
    return size


@inlined
def _fold_ascii(
    data: Bytes, place: int, end: int, plain: Bytes, in_word: bool, out: Normalised, size: int
) -> tuple[int, int, bool]:
    """Fold up to the first byte that is not plain. Returns `place`, `size` and `in_word` as they then are."""
    last, normalised, capitals = int64(SPACE + in_word), out.data, out.capitals
    while place < end:
        # Only a second space ends this loop, so that no store's address has to wait for a load.
        letter, shift = int64(0), size - place
        while place < end:
            typed = data[np.uint64(place)]
            letter = plain[typed]
            if letter == 0 or letter + last == 2 * SPACE:
                break
            normalised[np.uint64(place + shift)] = last = letter
            capitals[np.uint64(place + shift)] = letter > max(typed, SPACE)
            place += 1
        size = place + shift
        if letter == 0 or place == end:
            break
        place += 1
    return place, size, last != SPACE


@subkernel
def _write_sign(role: int, first: int, second: int, in_word: bool, out: Normalised, size: int) -> int:
    """Write a sign as a word. A suffix follows a copy of its word, so that "HER2+" is also "HER2"."""
    start = size
    while role != WORD and out.data[start - 1] > SPACE and size - start < _LONGEST_SIGNED:
        start -= 1
    # Of a longer word only the end is copied, which must not start within a character.
    while start < size and out.data[start] & 0xC0 == 0x80:
        start += 1
    word_end = size
    if in_word:
        size = _encode(SPACE, out.data, size)
    for place in range(start, word_end):
        out.data[size] = out.data[place]
        size += 1
    size = _encode(first, out.data, size)
    return _encode(SPACE, out.data, _encode(second, out.data, size) if second else size)


@subkernel
def _trace_sign(out: Normalised, first: int, size: int, start: int, end: int, is_suffix: bool) -> None:
    """The bytes from `first` to `size` were written for the sign from `start` to `end` of the typed text."""
    for place in range(first, size):
        out.origins[place] = start
    out.origins[size - 1] = end
    if is_suffix:
        out.origins[first + 1] = out.origins[first - (size - first - 3)]


@subkernel
def _fold_texts(data: Bytes, offsets: Longs, alphabet: Alphabet, marks: Longs, out: Normalised) -> int:
    """Fold the texts into `out`. Returns the normalised size, or -1 if `out` is too short."""
    (table, plain, version), (normalised, ends, capitals, origins) = alphabet, out
    size = ends[0] = 0
    for row in range(len(offsets) - 1):
        place, end = offsets[row], offsets[row + 1]
        # The last character, and where the letter after an acronym's last dot was written.
        previous, mark_count, point, initial = SEPARATOR, 0, int64(SPACE), -1
        if size + end - place + _ROOM_FOR_A_CHARACTER > len(normalised):
            return -1
        normalised[size] = SPACE
        size += 1
        while place < end:
            if previous <= LETTER and len(origins) == 0:
                start = place
                place, size, in_word = _fold_ascii(data, place, end, plain, previous == LETTER, out, size)
                if place > start:
                    previous, mark_count = LETTER if in_word else SEPARATOR, 0
                    point = int64(data[place - 1])
                if place == end:
                    break
            if size + end - place + _ROOM_FOR_A_CHARACTER > len(normalised):
                return -1
            origin, written = place, size
            code, place = decode_character(data, place, end)
            entry = entry_of(table, code)
            for part in range(piece_count(entry)):
                piece = piece_of(table, entry, code, part)
                if piece >> 29 == IGNORED:
                    continue
                kind, before, point = piece >> 29, point, piece & 0x1FFFFF
                last = normalised[size - 1]
                if version > 1 and point == _DOT_ABOVE and previous == LETTER:
                    # The capital of the Turkish i keeps its dot, and the small letter has no second one.
                    if 256 * normalised[size - 2] + last == _DOTLESS_I_BYTES:
                        size = _encode(_SMALL_I, normalised, size - 2)
                    if normalised[size - 1] == _SMALL_I:
                        continue
                if kind == MARK:
                    if previous != SEPARATOR and previous != _SIGN:
                        ordered = piece >> 21 & 0xFF != 0
                        mark_count = mark_count % _MOST_MARKS if ordered else 0
                        size = _add_mark(piece, marks, mark_count, normalised, size)
                        mark_count += ordered
                    continue
                mark_count = 0
                if version > 1 and kind == SEPARATOR and SPACE < point < 0x80 and plain[point] == 0:
                    in_word = previous == LETTER
                    is_initial = is_small_letter(last) and (
                        normalised[size - 2] == SPACE or initial == size - 1
                    )
                    role, first, second, place = read_sign(
                        data, place, end, table, point, before, in_word, is_initial
                    )
                    if role == JOINER:
                        initial = size
                        continue
                    if role != PLAIN:
                        size = _write_sign(role, first, second, previous != SEPARATOR, out, size)
                        if len(origins):
                            _trace_sign(out, written, size, origin, place, role != WORD)
                        previous, written = SEPARATOR, size
                        continue
                # C++ and C# are words of their own, also in C++11; a+b is two words without the sign.
                if (point in (PLUS, _HASH)) and (is_small_letter(last) or last == point == PLUS):
                    size, previous = _encode(point, normalised, size), _SIGN
                    continue
                if previous == _SIGN:
                    size -= kind == LETTER and normalised[size - 2] != PLUS
                    size, previous = _encode(SPACE, normalised, size), SEPARATOR
                if UNSPACED <= kind <= IDEOGRAPH:
                    if previous == LETTER:
                        size = _encode(SPACE, normalised, size)
                    size = _encode(
                        BEFORE_UNSPACED if kind == UNSPACED else BEFORE_IDEOGRAPH, normalised, size
                    )
                elif previous != SEPARATOR and not kind == previous == LETTER:
                    size = _encode(SPACE, normalised, size)
                if kind != SEPARATOR:
                    size = _encode(point, normalised, size)
                if kind == SYMBOL:
                    size = _encode(SPACE, normalised, size)
                previous = SEPARATOR if kind == SYMBOL else kind
            if _IS_CAPITAL[min(code, len(_IS_CAPITAL) - 1)]:
                for each in range(written, size):
                    capitals[each] = normalised[each] > SPACE
            if len(origins):
                for each in range(written, size):
                    origins[each] = origin
        if previous != SEPARATOR:
            normalised[size] = SPACE
            if len(origins):
                origins[size] = end
            size += 1
        ends[row + 1] = size
    return size
