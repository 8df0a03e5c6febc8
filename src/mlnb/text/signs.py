"""Punctuation that carries meaning in its context: comparisons, a plus or minus, emoticons, acronyms' dots.

These rules are those of version 2 of the tokeniser.
"""

from mlnb.arrays import Bytes, Packed, int64
from mlnb.jit.kernels import inlined, subkernel
from mlnb.text.characters import IGNORED, LETTER, SEPARATOR, SPACE, decode_character, entry_of, piece_of

# A sign is no more than a separator, a word of its own, a part of the word before it, or left out of a word.
PLAIN, WORD, SUFFIX, JOINER = range(4)

PLUS, MINUS, _LESS, _GREATER, _EQUALS, _NOT, _DOT, _COLON, _SEMICOLON, _APOSTROPHE = b"+-<>=!.:;'"
_OPENS, _CLOSES, _SLASH, _COMMA, _QUESTION, _GRIN, _TONGUE, _DOLLAR = b"()/,?dp$"
_AT_MOST, _AT_LEAST, _UNEQUAL = map(ord, "≤≥≠")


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
        if in_word:
            if point <= SPACE or point in (
                _DOT,
                _COMMA,
                _SEMICOLON,
                _COLON,
                _SLASH,
                _CLOSES,
                _NOT,
                _QUESTION,
            ):
                role = SUFFIX
        elif _is_digit(point) and (before <= SPACE or before in (_OPENS, _LESS, _GREATER, _EQUALS, _COLON)):
            role = WORD
    elif (sign == _NOT and point == _EQUALS) or (sign == _LESS and point == _GREATER):
        role, first, last = WORD, _UNEQUAL, after
    elif sign in (_LESS, _GREATER):
        if point == _EQUALS:
            role, first, last = WORD, _AT_MOST if sign == _LESS else _AT_LEAST, after
        elif before not in (MINUS, _EQUALS):
            # A tag or an arrow has neither a number after it nor the same on both sides.
            is_between = point <= SPACE if before <= SPACE else in_word and kind == LETTER
            while point <= SPACE and after < end:
                kind, point, after = _next(data, after, end, table)
            if is_between or _is_digit(point) or point == _DOLLAR:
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
