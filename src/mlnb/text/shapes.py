"""The shapes of numbers, by which an unseen one is known: 48213 is also #####, and 12kg also ##kg.

A shape's spelling ends with a space, so that, like a pair, it is never taken for a word.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Bytes, Keys, Longs
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import mix
from mlnb.strings import Strings
from mlnb.text.words import HASH_START, hash_byte

_ZERO, _NINE, _ANY_DIGIT = b"09#"


class Shapes(NamedTuple):
    # The places of the words that have one.
    words: Longs
    keys: Keys


NO_SHAPES = Shapes(np.zeros(0, np.int64), np.zeros(0, np.uint64))


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@routine
def shapes_of(normalised: Bytes, spans: Longs, tokeniser: int) -> Shapes:
    words, keys = np.empty(len(spans), np.int64), np.empty(len(spans), np.uint64)
    count = _find(normalised, spans, Shapes(words, keys)) if tokeniser > 1 else 0
    return Shapes(words[:count], keys[:count])


@subkernel
def _find(normalised: Bytes, spans: Longs, shapes: Shapes) -> int:
    """A number starts with a digit or ends with four. With fewer, as in B12 or A380, it is a name."""
    count = 0
    for word in range(len(spans)):
        start, end = spans[word, 0], spans[word, 1]
        digits = end
        while digits > start and _is_digit(normalised[digits - 1]):
            digits -= 1
        if _is_digit(normalised[start]) or end - digits >= 4:
            state = HASH_START
            for byte in normalised[start:end]:
                state = hash_byte(state, _ANY_DIGIT if _is_digit(byte) else byte)
            shapes.words[count], shapes.keys[count] = word, mix(state)
            count += 1
    return count


def as_shapes(spellings: Strings, which: Bools) -> Strings:
    """The spellings, with the digits of some hidden."""
    if not which.any():
        return spellings
    data = spellings.data
    is_hidden = np.repeat(which, np.diff(spellings.offsets)) & (data >= _ZERO) & (data <= _NINE)
    return Strings(np.where(is_hidden, np.uint8(_ANY_DIGIT), data), spellings.offsets)
