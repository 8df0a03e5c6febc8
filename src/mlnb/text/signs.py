"""Punctuation that carries meaning in its context: comparisons, a plus or minus, emoticons, acronyms' dots.

These rules are those of version 2 of the tokeniser.
"""

import numpy as np

from mlnb.arrays import Bytes, Packed, int64
from mlnb.jit.kernels import inlined, subkernel
from mlnb.text.characters import (
    CURRENCIES,
    IDEOGRAPH,
    IGNORED,
    LETTER,
    SEPARATOR,
    SPACE,
    UNSPACED,
    decode_character,
    entry_of,
    piece_of,
)

# A sign is no more than a separator, a word of its own, a part of the word before it, or left out of a word.
PLAIN, WORD, SUFFIX, JOINER = range(4)

PLUS, MINUS, _LESS, _GREATER, _EQUALS, _NOT, _DOT, _COLON, _SEMICOLON, _APOSTROPHE = b"+-<>=!.:;'"
_OPENS, _CLOSES, _SLASH, _GRIN, _TONGUE, _QUOTE = b'()/dp"'
_AT_MOST, _AT_LEAST, _UNEQUAL = map(ord, "≤≥≠")

# What a character may do beside a sign, as bits. The last entry stands for all later characters.
_ENDS_A_WORD, _OPENS_A_NUMBER, _OPENING_BRACKET, _CLOSING_BRACKET, _BEFORE_DIGITS = 1, 2, 4, 8, 16
_BESIDE = np.zeros(max(CURRENCIES) + 2, np.uint8)
_BESIDE[[*range(SPACE + 1), *b".,;:/)]}|!?"]] |= _ENDS_A_WORD
_BESIDE[[*range(SPACE + 1), *b'([<>=:,;"']] |= _OPENS_A_NUMBER
_BESIDE[list(b"([")] |= _OPENING_BRACKET
_BESIDE[list(b")]")] |= _CLOSING_BRACKET
_BESIDE[[*CURRENCIES, _DOT]] |= _BEFORE_DIGITS


@subkernel
def _next(data: Bytes, place: int, end: int, table: Packed) -> tuple[int, int, int]:
    """The kind and normal form of the character at `place`, and the place after it. At the end, a space."""
    while place < end:
        code, place = decode_character(data, place, end)
        piece = piece_of(table, entry_of(table, code), code, 0)
        if piece >> 29 != IGNORED:
            return piece >> 29, piece & 0x1FFFFF, place
    return int64(SEPARATOR), int64(SPACE), end


@inlined
def _is_digit(point: int) -> bool:
    return 0x30 <= point <= 0x39


@inlined
def is_small_letter(point: int) -> bool:
    return 0x61 <= point <= 0x7A


@inlined
def _may(point: int, role: int) -> bool:
    return bool(_BESIDE[min(point, len(_BESIDE) - 1)] & role)


@subkernel
def _starts_a_number(data: Bytes, place: int, end: int, table: Packed) -> bool:
    """Such as 5, .5 or $5."""
    _, point, after = _next(data, place, end, table)
    return _is_digit(_next(data, after, end, table)[1] if _may(point, _BEFORE_DIGITS) else point)


@subkernel
def _role_of_plus_or_minus(
    data: Bytes,
    place: int,
    end: int,
    table: Packed,
    sign: int,
    before: int,
    in_word: bool,
    ends_initial: bool,
) -> int:
    """A minus is mostly a hyphen or a dash, so it counts in fewer places than a plus."""
    kind, point, after = _next(data, place, end, table)
    if in_word:
        # A quotation mark may also open what a hyphen joins.
        may_close = point in (_QUOTE, _APOSTROPHE) or (kind == SEPARATOR and point >= 0x80)
        is_last = _may(point, _ENDS_A_WORD) or (may_close and _next(data, after, end, table)[0] != LETTER)
        # "CD4+T cells" has a suffix, and "a+b" and "1+1" are sums.
        is_joined = (
            kind == LETTER and not (ends_initial or _is_digit(point))
        ) or UNSPACED <= kind <= IDEOGRAPH
        return SUFFIX if is_last or (sign == PLUS and is_joined) else PLAIN
    is_bracketed = _may(before, _OPENING_BRACKET) and _may(point, _CLOSING_BRACKET)
    is_alone = sign == PLUS and before <= SPACE and _may(point, _ENDS_A_WORD)
    is_of_a_number = _may(before, _OPENS_A_NUMBER) and _starts_a_number(data, place, end, table)
    return WORD if is_bracketed or is_alone or is_of_a_number else PLAIN


@subkernel
def _is_comparison(data: Bytes, place: int, end: int, table: Packed, before: int) -> bool:
    """A tag or an arrow has neither a number after its < or >, nor the same on both sides."""
    kind, point, after = _next(data, place, end, table)
    kind_before = piece_of(table, entry_of(table, before), before, 0) >> 29
    is_in_text = LETTER <= kind_before <= IDEOGRAPH and LETTER <= kind <= IDEOGRAPH
    if is_in_text or max(before, point) <= SPACE:
        return True
    while point <= SPACE and after < end:
        place = after
        _, point, after = _next(data, place, end, table)
    return _starts_a_number(data, after if point in (PLUS, MINUS) else place, end, table)


@subkernel
def read_sign(
    data: Bytes,
    place: int,
    end: int,
    table: Packed,
    sign: int,
    before: int,
    in_word: bool,
    ends_initial: bool,
) -> tuple[int, int, int, int]:
    """What the sign that ends at `place` is, the one or two characters to write for it, and where it ends.

    `before` is the character before it, and `ends_initial` tells whether that was a letter on its own.
    """
    kind, point, after = _next(data, place, end, table)
    role, first, second, last = int64(PLAIN), sign, int64(0), place
    if sign == _DOT:
        if ends_initial and is_small_letter(point) and _next(data, after, end, table)[0] != LETTER:
            role = JOINER
    elif sign in (PLUS, MINUS):
        role = _role_of_plus_or_minus(data, place, end, table, sign, before, in_word, ends_initial)
    elif (sign == _NOT and point == _EQUALS) or (sign == _LESS and point == _GREATER):
        role, first, last = WORD, _UNEQUAL, after
    elif sign in (_LESS, _GREATER):
        if point == _EQUALS:
            role, first, last = WORD, _AT_MOST if sign == _LESS else _AT_LEAST, after
        elif before not in (MINUS, _EQUALS) and _is_comparison(data, place, end, table, before):
            role = WORD
    elif sign in (_COLON, _SEMICOLON):
        if point in (MINUS, _APOSTROPHE):
            kind, point, after = _next(data, after, end, table)
        is_clear = point in (_OPENS, _CLOSES) and sign == _COLON
        if is_clear or (not in_word and point in (_CLOSES, _GRIN, _TONGUE, _SLASH)):
            kind, following, _ = _next(data, after, end, table)
            if kind != LETTER and following != _SLASH:
                role, second, last = WORD, point, after
    return role, first, second, last
