"""Building output text a batch at a time, in NumPy: `predict --text` must not wait for pyarrow."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from mlnb.documents import Strings
from mlnb.runtime.arrays import Floats, Longs, offsets_of

_THREE_DIGITS = np.frombuffer(b"".join(b"%03d" % number for number in range(1000)), np.uint8).reshape(-1, 3)
_SMALLEST_FIXED = 1e-3


def side_by_side(parts: Sequence[Strings | bytes], rows: int) -> Strings:
    """Row by row, the parts end to end. Bytes stand for the same text in every row."""
    lengths = [len(part) if isinstance(part, bytes) else np.diff(part.offsets) for part in parts]
    offsets = offsets_of(functools.reduce(np.add, lengths, np.zeros(rows, np.int64)))
    data = np.empty(offsets[-1], np.uint8)
    places = offsets[:-1].copy()
    for part, length in zip(parts, lengths, strict=True):
        if isinstance(part, bytes):
            for shift, byte in enumerate(part):
                data[shift:][places] = byte
        else:
            data[np.repeat(places - part.offsets[:-1], length) + np.arange(len(part.data))] = part.data
        places += length
    return Strings(data, offsets)


def joined(items: Strings, offsets: Longs, separator: bytes, around: bytes = b"") -> Strings:
    """Each row's items, each with `around` on both sides, and `separator` between them."""
    spread = side_by_side([around, items, around + separator], len(items))
    ends = spread.offsets[offsets]
    filled = np.diff(offsets) > 0
    kept = np.ones(len(spread.data), np.bool_)
    for back in range(1, len(separator) + 1):
        kept[ends[1:][filled] - back] = False
    return Strings(spread.data[kept], ends - len(separator) * offsets_of(filled))


def holding(strings: Strings, characters: bytes, controls: bool = False) -> Longs:
    """The strings that hold any of the ASCII `characters`, or optionally any control character."""
    found = strings.data < (ord(" ") if controls else 0)
    for character in characters:
        found |= strings.data == character
    return np.unique(np.searchsorted(strings.offsets, np.flatnonzero(found), "right") - 1)


def starting_with(strings: Strings, characters: bytes) -> Longs:
    rows = np.flatnonzero(np.diff(strings.offsets))
    return rows[np.isin(strings.data[strings.offsets[rows]], list(characters))]


def rewritten(strings: Strings, rows: Longs, rewrite: Callable[[str], str]) -> Strings:
    if len(rows) == 0:
        return strings
    chosen = np.arange(len(strings))
    chosen[rows] = len(strings) + np.arange(len(rows))
    return Strings.join([strings, Strings.of(map(rewrite, strings.take(rows)))]).take(chosen)


def spelled_scores(scores: Floats) -> Strings:
    """Six decimals, less trailing zeros. Small scores as 1.234e-05, so that none becomes 0."""
    values = scores.astype(np.float64)
    millionths = np.rint(values * 1e6).astype(np.int32)
    text = np.zeros((len(values), 9), np.uint8)
    text[:, 0], text[:, 1] = ord("0") + millionths // 1_000_000, ord(".")
    text[:, 2:5] = _THREE_DIGITS.take(millionths // 1000 % 1000, axis=0)
    text[:, 5:8] = _THREE_DIGITS.take(millionths % 1000, axis=0)
    lengths = np.full(len(values), 8)
    for place in range(7, 2, -1):
        needless = np.flatnonzero((lengths == place + 1) & (text[:, place] == ord("0")))
        text[needless, place], lengths[needless] = 0, place

    small = np.flatnonzero((values > 0) & (values < _SMALLEST_FIXED))
    exponents = -np.floor(np.log10(values[small])).astype(np.int64)
    digits = np.minimum(np.rint(values[small] * 10.0 ** (exponents + 3)), 9999).astype(np.int64)
    text[small, 0], text[small, 2:5] = ord("0") + digits // 1000, _THREE_DIGITS[digits % 1000]
    text[small, 5:7], text[small, 7:9], lengths[small] = list(b"e-"), _THREE_DIGITS[exponents, 1:], 9
    return Strings(text[text != 0], offsets_of(lengths))
