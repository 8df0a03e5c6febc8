"""Normalising text: words in one normal form, with one space around each."""

import functools
import zlib
from pathlib import Path

import numpy as np

from mlnb.arrays import Bytes, Longs, Packed, int64
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.strings import Strings

SPACE, BEFORE_UNSPACED, BEFORE_IDEOGRAPH = 0x20, 0x1F, 0x1E

# The kinds of character, and the table's layout, are those of tools/make_unicode_table.py.
_SEPARATOR, _LETTER, _MARK, _UNSPACED, _IDEOGRAPH, _SYMBOL, _IGNORED, _EXPANDS = range(8)
# Not in the table: a + or # that so far ends a word.
_SIGN = 8
_PLUS, _HASH = b"+#"
_POOL_START = 0x1100
_MOST_MARKS = 32
_ROOM_FOR_A_CHARACTER = 4 * _MOST_MARKS + 128
# What a byte is normalised to on its own; 0 if that depends on its neighbours.
_ASCII = np.zeros(256, np.uint8)
_ASCII[:128] = [ord(c.lower()) if c.isalnum() else SPACE * (c not in "+#") for c in map(chr, range(128))]


@functools.cache
def unicode_table() -> Packed:
    packed = Path(__file__).with_name("unicode.bin").read_bytes()
    return np.frombuffer(zlib.decompress(packed), "<u4").astype(np.uint32)


def normalise(texts: Strings) -> Strings:
    return Strings(*normalise_bytes(texts.data, texts.offsets, unicode_table(), False)[:2])


def normalise_with_origins(texts: Strings) -> tuple[Strings, Longs]:
    """The normalised texts, and for each of their bytes where its character starts in `texts.data`."""
    normalised, offsets, origins = normalise_bytes(texts.data, texts.offsets, unicode_table(), True)
    return Strings(normalised, offsets), origins


@routine
def normalise_bytes(
    data: Bytes, text_offsets: Longs, table: Packed, trace: bool
) -> tuple[Bytes, Longs, Longs]:
    """The normalised bytes, their offsets and, with `trace`, their origins."""
    offsets, marks = np.empty(len(text_offsets), np.int64), np.empty(_MOST_MARKS, np.int64)
    room = len(data) * 3 // 2 + 2 * len(offsets) + 2 * _ROOM_FOR_A_CHARACTER
    while True:
        normalised, origins = np.empty(room, np.uint8), np.empty(room if trace else 0, np.int64)
        size = _fold_texts(data, text_offsets, table, marks, normalised, offsets, origins)
        if size >= 0:
            return normalised[:size], offsets, origins
        room *= 2


@inlined
def _encode(code: int, normalised: Bytes, size: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    normalised[size] = code if more == 0 else (0xFF80 >> more) | (code >> 6 * more)
    for place in range(more):
        normalised[size + more - place] = 0x80 | (code >> 6 * place) & 0x3F
    return size + more + 1


@inlined
def decode_character(data: Bytes, place: int, end: int) -> tuple[int, int]:
    """The code point at `place`, and the place after it. It stays in range even for invalid UTF-8."""
    code = int64(data[place])
    more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    if more:
        code &= 0x3F >> more
    after = min(place + 1 + more, end)
    for each in range(place + 1, after):
        code = code << 6 | data[each] & 0x3F
    return min(code, 0x10FFFF), after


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
    data: Bytes, place: int, end: int, in_word: bool, normalised: Bytes, size: int
) -> tuple[int, int, bool]:
    """Fold up to the first byte that is not plain. Returns `place`, `size` and `in_word` as they then are."""
    last = int64(SPACE + in_word)
    while place < end:
        # Only a second space ends this loop, so that no store's address has to wait for a load.
        letter, shift = int64(0), size - place
        while place < end:
            letter = _ASCII[data[np.uint64(place)]]
            if letter == 0 or letter + last == 2 * SPACE:
                break
            normalised[np.uint64(place + shift)] = last = letter
            place += 1
        size = place + shift
        if letter == 0 or place == end:
            break
        place += 1
    return place, size, last != SPACE


@subkernel
def _fold_texts(
    data: Bytes, offsets: Longs, table: Packed, marks: Longs, normalised: Bytes, ends: Longs, origins: Longs
) -> int:
    """Fold the texts into `normalised`. Returns the normalised size, or -1 if `normalised` is too short."""
    size = ends[0] = 0
    for row in range(len(offsets) - 1):
        place, end = offsets[row], offsets[row + 1]
        previous, mark_count = _SEPARATOR, 0
        if size + end - place + _ROOM_FOR_A_CHARACTER > len(normalised):
            return -1
        normalised[size] = SPACE
        size += 1
        while place < end:
            if previous <= _LETTER and len(origins) == 0:
                start = place
                place, size, in_word = _fold_ascii(data, place, end, previous == _LETTER, normalised, size)
                if place > start:
                    previous, mark_count = _LETTER if in_word else _SEPARATOR, 0
                if place == end:
                    break
            if size + end - place + _ROOM_FOR_A_CHARACTER > len(normalised):
                return -1
            origin, before = place, size
            code, place = decode_character(data, place, end)
            entry = int64(table[table[code >> 8] + (code & 0xFF)])
            expands = entry >> 29 == _EXPANDS
            for part in range(entry & 31 if expands else 1):
                piece = (
                    table[table[_POOL_START] + (entry >> 5 & 0xFFFFFF) + part] if expands else entry | code
                )
                kind, point = piece >> 29, piece & 0x1FFFFF
                if kind == _IGNORED:
                    continue
                if kind == _MARK:
                    if previous != _SEPARATOR and previous != _SIGN:
                        ordered = piece >> 21 & 0xFF != 0
                        mark_count = mark_count % _MOST_MARKS if ordered else 0
                        size = _add_mark(piece, marks, mark_count, normalised, size)
                        mark_count += ordered
                    continue
                mark_count = 0
                # C++ and C# are words of their own, also in C++11; a+b is two words without the sign.
                last = normalised[size - 1]
                if (point in (_PLUS, _HASH)) and (0x61 <= last <= 0x7A or last == point == _PLUS):
                    size, previous = _encode(point, normalised, size), _SIGN
                    continue
                if previous == _SIGN:
                    size -= kind == _LETTER and normalised[size - 2] != _PLUS
                    size, previous = _encode(SPACE, normalised, size), _SEPARATOR
                if _UNSPACED <= kind <= _IDEOGRAPH:
                    if previous == _LETTER:
                        size = _encode(SPACE, normalised, size)
                    size = _encode(
                        BEFORE_UNSPACED if kind == _UNSPACED else BEFORE_IDEOGRAPH, normalised, size
                    )
                elif previous != _SEPARATOR and not kind == previous == _LETTER:
                    size = _encode(SPACE, normalised, size)
                if kind != _SEPARATOR:
                    size = _encode(point, normalised, size)
                if kind == _SYMBOL:
                    size = _encode(SPACE, normalised, size)
                previous = _SEPARATOR if kind == _SYMBOL else kind
            if len(origins):
                for each in range(before, size):
                    origins[each] = origin
        if previous != _SEPARATOR:
            normalised[size] = SPACE
            if len(origins):
                origins[size] = end
            size += 1
        ends[row + 1] = size
    return size
