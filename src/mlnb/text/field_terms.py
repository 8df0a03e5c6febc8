"""The terms of a record's fields: one for each value, and for a number also the ranges that it lies in.

A term is spelled `column=value` after a byte that no word has, which gives its precision. A range keeps a
number's first significant digits: 1987 lies in `####`, `1###`, `19##` and `198#`.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Ids, Longs, take_spans
from mlnb.jit.kernels import routine, subkernel
from mlnb.strings import Strings
from mlnb.text.words import readable, string_keys

# A range's precision is the number of digits that it keeps. The value itself has this one.
EXACT = 4
_EQUALS, _MINUS, _POINT, _ZERO, _NINE, _ANY_DIGIT = b"=-.09#"


class FieldKinds(NamedTuple):
    """Some field terms' distinct pairs of a column and a precision, and which of those each term has."""

    kinds: list[tuple[str, int]]
    of_term: Ids


def kinds_of(spellings: Strings) -> FieldKinds:
    """`spellings` are those of field terms."""
    starts, signs = spellings.offsets[:-1], np.flatnonzero(spellings.data == _EQUALS)
    ends = np.minimum(np.append(signs, 2**62)[np.searchsorted(signs, starts)], spellings.offsets[1:])
    offsets, data = take_spans(starts, ends - starts, spellings.data)
    prefixes = Strings(data, offsets)
    _, firsts, of_term = np.unique(string_keys(prefixes), return_index=True, return_inverse=True)
    kinds = [(prefix[1:], ord(prefix[0])) for prefix in prefixes.listed(firsts)]
    return FieldKinds(kinds, of_term.astype(np.int32))


def readable_term(spelling: str) -> str:
    """A term of any kind as people write it, such as `reporter = 58`."""
    is_field = spelling and ord(spelling[0]) <= EXACT
    return spelling[1:].replace("=", " = ", 1) if is_field else readable(spelling).rstrip()


def readable_values(values: Strings) -> dict[int, str]:
    """By the key of each term of these values, the readable value itself."""
    rows, spellings = spell_fields(values)
    exact = spellings.take(np.repeat(rows[:-1], np.diff(rows)))
    return dict(zip(string_keys(spellings).tolist(), map(readable_term, exact), strict=True))


def spell_fields(values: Strings) -> tuple[Longs, Strings]:
    """A row of terms for each `column=value`: the exact one, and then any ranges from the widest on."""
    rows, data, offsets = _spell(values.data, values.offsets)
    return rows, Strings(data, offsets)


@routine
def _spell(data: Bytes, offsets: Longs) -> tuple[Longs, Bytes, Longs]:
    rows, ends = np.empty(len(offsets), np.int64), np.empty((EXACT + 1) * len(offsets), np.int64)
    spelled = np.empty((EXACT + 1) * (len(data) + len(offsets)), np.uint8)
    count = rows[0] = ends[0] = 0
    for row in range(len(offsets) - 1):
        value = data[offsets[row] : offsets[row + 1]]
        start = _start_of_number(value)
        for step in range(EXACT + 1 if start else 1):
            term, copied = spelled[ends[count] :], start if step else len(value)
            term[0] = step - 1 if step else EXACT
            for place in range(copied):
                term[1 + place] = value[place]
            size = _write_range(value[copied:], step - 1, term[1 + copied :]) if step else 0
            ends[count + 1] = ends[count] + 1 + copied + size
            count += 1
        rows[row + 1] = count
    return rows, spelled[: ends[count]], ends[: count + 1]


@subkernel
def _start_of_number(value: Bytes) -> int:
    """Where the digits start if the value is a number, which readers spell without an exponent; or else 0."""
    start, points = 1, 0
    while start < len(value) and value[start - 1] != _EQUALS:
        start += 1
    start += start < len(value) and value[start] == _MINUS
    for place in range(start, len(value)):
        if value[place] == _POINT and start < place < len(value) - 1:
            points += 1
        elif not _ZERO <= value[place] <= _NINE:
            return 0
    return start if start < len(value) and points <= 1 else 0


@subkernel
def _write_range(number: Bytes, digits: int, written: Bytes) -> int:
    """Write the range that keeps so many significant digits. Returns its length."""
    size = significant = 0
    is_fraction = False
    for byte in number:
        is_fraction |= byte == _POINT
        significant += byte != _POINT and (byte != _ZERO or significant > 0)
        if significant <= digits or byte == _POINT:
            written[size] = byte
            size += 1
        elif not is_fraction or significant == 1:
            written[size] = _ANY_DIGIT
            size += 1
    # 7 and 7.04 share the range 7.0.
    while is_fraction and (written[size - 1] == _ZERO or written[size - 1] == _POINT):
        size -= 1
        is_fraction = written[size] != _POINT
    return size
