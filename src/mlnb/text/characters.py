"""What each character is normalised to, under each version of the tokeniser. Saved models depend on it."""

import functools
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Packed, int64
from mlnb.jit.kernels import inlined
from mlnb.settings import Settings

SPACE = 0x20
# The kinds of character, and the table's layout, are those of tools/make_unicode_table.py.
SEPARATOR, LETTER, MARK, UNSPACED, IDEOGRAPH, SYMBOL, IGNORED, EXPANDS = range(8)
_POOL_START = 0x1100
DOTLESS_I = ord("\N{LATIN SMALL LETTER DOTLESS I}")

CURRENCIES = [*map(ord, "$¢£¤¥֏؋৳฿៛"), *range(0x20A0, 0x20C1)]
# Each with the one that it is a variant of.
_SYMBOLS = {code: code for code in (*CURRENCIES, *map(ord, "%‰±≠≤≥≈"))} | str.maketrans("≦⩽≧⩾٪", "≤≤≥≥%")
# Word processors put these where a minus was typed.
_MINUSES = [0x2010, 0x2012, 0x2013, 0x2212]
# Those of the Arabic, Persian, Indic, Thai, Lao, Tibetan, Myanmar and Khmer digits.
_ZEROS = [0x660, 0x6F0, *range(0x966, 0xD67, 0x80), 0xE50, 0xED0, 0xF20, 0x1040, 0x17E0]
# Hebrew and Arabic vowels, and the hamza and madda that tell alefs apart. Most writing leaves them out.
_OPTIONAL_MARKS = [*range(0x591, 0x5BE), 0x5BF, 0x5C1, 0x5C2, 0x5C7, *range(0x64B, 0x660), 0x670]
# Alef wasla; the Persian kaf and yeh, and alef maksura; teh marbuta, and the heh that bears a hamza.
_ARABIC_LETTERS = {0x671: 0x627, 0x6A9: 0x643, 0x6CC: 0x64A, 0x649: 0x64A, 0x629: 0x647, 0x6D5: 0x647}


class Alphabet(NamedTuple):
    table: Packed
    # What a byte is normalised to on its own; 0 if that takes the table or depends on its neighbours.
    plain: Bytes
    version: int


def alphabet_of(settings: Settings) -> Alphabet:
    return _alphabet(settings.tokeniser, settings.dotless_i)


@functools.cache
def _alphabet(version: int, has_dotless_i: bool) -> Alphabet:
    packed = Path(__file__).with_name("unicode.bin").read_bytes()
    table, special = np.frombuffer(zlib.decompress(packed), "<u4").astype(np.uint32), "+#"
    if version > 1:
        pieces = {code: SYMBOL << 29 | own for code, own in _SYMBOLS.items()}
        pieces |= dict.fromkeys(_MINUSES, SEPARATOR << 29 | ord("-"))
        pieces |= {zero + digit: LETTER << 29 | ord(str(digit)) for zero in _ZEROS for digit in range(10)}
        pieces |= dict.fromkeys(_OPTIONAL_MARKS, IGNORED << 29)
        letters = _ARABIC_LETTERS | ({ord("I"): DOTLESS_I} if has_dotless_i else {DOTLESS_I: ord("i")})
        table = _with_pieces(table, pieces | {code: LETTER << 29 | own for code, own in letters.items()})
        special += "-<>!.:;$%" + "I" * has_dotless_i
    plain = np.zeros(256, np.uint8)
    plain[:128] = [
        (ord(c.lower()) if c.isalnum() else SPACE) * (c not in special) for c in map(chr, range(128))
    ]
    return Alphabet(table, plain, version)


def _with_pieces(table: Packed, pieces: Mapping[int, int]) -> Packed:
    """The table in which these characters become these pieces, also where they are parts of others."""
    codes, values = np.array(sorted(pieces.items()), np.uint32).T
    pool, pages = table[table[_POOL_START] :].copy(), np.unique(codes >> 8)
    places = np.minimum(np.searchsorted(codes, pool & 0x1FFFFF), len(codes) - 1)
    pool = np.where(codes[places] == pool & 0x1FFFFF, values[places], pool)
    # Equal pages are stored once, so those that change get copies.
    copies = (table[table[page] :][:256] for page in pages)
    changed = np.concatenate([table[: table[_POOL_START]], pool, values, *copies])
    changed[pages] = len(table) + len(values) + 256 * np.arange(len(pages))
    changed[changed[codes >> 8] + (codes & 0xFF)] = EXPANDS << 29 | len(pool) + np.arange(len(codes)) << 5 | 1
    return changed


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
def entry_of(table: Packed, code: int) -> int:
    return int64(table[table[code >> 8] + (code & 0xFF)])  # type: ignore[no-any-return]


@inlined
def piece_count(entry: int) -> int:
    return entry & 31 if entry >> 29 == EXPANDS else 1


@inlined
def piece_of(table: Packed, entry: int, code: int, part: int) -> int:
    """One of the pieces that a character becomes: kind << 29 | combining class << 21 | code point."""
    if entry >> 29 == EXPANDS:
        return int64(table[table[_POOL_START] + (entry >> 5 & 0xFFFFFF) + part])  # type: ignore[no-any-return]
    return entry | code
