"""The compiled parser of lines such as `7, 21,4 3:2 9:0.5`."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Floats, Keys, Longs
from mlnb.jit.kernels import inlined, kernel, subkernel

GOOD, BAD_LABEL, BAD_FEATURE, ID_TOO_LARGE, BAD_VALUE, NEGATIVE = range(6)

_TAB, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _NINE, _COLON, _E, _CAPITAL_E = b"\t #+,-.09:eE"
_LARGEST_KEY = np.uint64(1 << 63)
_LARGEST_VALUE = float(np.finfo(np.float32).max)
_POWERS = 10.0 ** np.arange(-80, 81)


class Parsed(NamedTuple):
    """Room for the result. A bad line has a status, and the place in the data where it went wrong."""

    feature_offsets: Longs  # lines + 1
    keys: Keys  # one for each colon
    values: Floats
    label_offsets: Longs  # lines + 1
    label_bounds: Longs  # commas + lines + 1
    label_bytes: Bytes  # as long as the data
    status: Bytes  # lines
    fault_places: Longs


@inlined
def _byte(data: Bytes, at: int) -> int:
    # An unsigned index spares Numba's test for a negative one.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@inlined
def _after_spaces(data: Bytes, at: int) -> int:
    while _byte(data, at) == _SPACE or _byte(data, at) == _TAB:
        at += 1
    return at


@subkernel
def _decimal(data: Bytes, at: int) -> tuple[float, int]:
    """The number that starts at `at`, and its end; the end is -1 if there is none."""
    sign = -1.0 if _byte(data, at) == _MINUS else 1.0
    if _byte(data, at) == _MINUS or _byte(data, at) == _PLUS:
        at += 1
    mantissa = exponent = digits = fraction = 0
    while _is_digit(_byte(data, at)) or (_byte(data, at) == _DOT and not fraction):
        if _byte(data, at) == _DOT:
            fraction = 1
        else:
            digits += 1
            exponent -= fraction
            if mantissa < 10**17:
                mantissa = 10 * mantissa + _byte(data, at) - _ZERO
            else:
                exponent += 1
        at += 1
    if digits and (_byte(data, at) == _E or _byte(data, at) == _CAPITAL_E):
        direction = -1 if _byte(data, at + 1) == _MINUS else 1
        at += 2 if _byte(data, at + 1) == _MINUS or _byte(data, at + 1) == _PLUS else 1
        power = digits = 0
        while _is_digit(_byte(data, at)):
            if power < 10**12:
                power = 10 * power + _byte(data, at) - _ZERO
            digits += 1
            at += 1
        exponent += direction * power
    # Beyond the table a float32 is zero or infinite anyway.
    place = 0 if exponent < -80 else 160 if exponent > 80 else exponent + 80
    return sign * mantissa * _POWERS[place], at if digits else -1


@subkernel
def _labels(data: Bytes, at: int, end: int, out: Parsed, count: int) -> tuple[int, int, int]:
    """Returns the status, where the features start, and the new count of labels."""
    expected = False
    while True:
        stop = at + (_byte(data, at) == _MINUS or _byte(data, at) == _PLUS)
        first_digit = stop
        while _is_digit(_byte(data, stop)) or (_byte(data, stop) == _DOT and stop > first_digit):
            stop += 1
        if at == end or _byte(data, stop) == _COLON or _byte(data, at) == _HASH:
            return BAD_LABEL if expected else GOOD, at, count
        after = _after_spaces(data, stop)
        expected = _byte(data, after) == _COMMA
        if stop == first_digit or not (expected or after > stop or stop == end):
            return BAD_LABEL, at, count
        filled = out.label_bounds[count]
        for place in range(at, stop):
            out.label_bytes[filled + place - at] = data[place]
        count += 1
        out.label_bounds[count] = filled + stop - at
        if not expected:
            return GOOD, after, count
        at = _after_spaces(data, after + 1)


@subkernel
def _features(data: Bytes, at: int, end: int, out: Parsed, count: int) -> tuple[int, int, int]:
    """Returns the status, the start of the last pair tried, and the new count of features."""
    while at < end and _byte(data, at) != _HASH:
        start = at
        key = np.uint64(0)
        while _is_digit(_byte(data, at)):
            if key > _LARGEST_KEY // np.uint64(10):
                return ID_TOO_LARGE, start, count
            key = key * np.uint64(10) + np.uint64(_byte(data, at) - _ZERO)
            at += 1
        if at == start or _byte(data, at) != _COLON:
            return BAD_FEATURE, start, count
        if key > _LARGEST_KEY:
            return ID_TOO_LARGE, start, count
        if _is_digit(_byte(data, at + 1)) and _byte(data, at + 2) == _SPACE:
            value, at = np.float64(_byte(data, at + 1) - _ZERO), at + 2
        else:
            value, at = _decimal(data, at + 1)  # type: ignore[assignment]
            if at < 0 or value > _LARGEST_VALUE or (at < end and _after_spaces(data, at) == at):
                return BAD_VALUE, start, count
            if value < 0:
                return NEGATIVE, start, count
        if np.float32(value) > 0:
            out.keys[np.uint64(count)] = key
            out.values[np.uint64(count)] = value
            count += 1
        at = _after_spaces(data, at)
    return GOOD, at, count


@kernel
def parse_sparse(data: Bytes, starts: Longs, ends: Longs, out: Parsed) -> None:
    """Every line must be followed by CR or LF: that is what stops each scan. Zero counts are left out."""
    out.feature_offsets[0] = out.label_offsets[0] = out.label_bounds[0] = 0
    for row in range(len(starts)):
        features = out.feature_offsets[row]
        status, at, labels = _labels(
            data, _after_spaces(data, starts[row]), ends[row], out, out.label_offsets[row]
        )
        if status == GOOD:
            status, at, features = _features(data, at, ends[row], out, features)
        out.status[row] = status
        out.fault_places[row] = at
        out.label_offsets[row + 1] = labels
        out.feature_offsets[row + 1] = features
