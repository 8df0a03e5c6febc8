"""The `sparse` format of LSHTC, LIBSVM and the Extreme Classification Repository: `7, 21,4 3:2 9:0.5`.

The first LSHTC challenge keeps each row's number in feature 0. The compiled parser comes last.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bytes, Floats, Keys, Longs, offsets_of
from mlnb.errors import quoted
from mlnb.io.arrow import take
from mlnb.io.tables.labels import no_labels
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.text_stream import LineBlock, TextStream
from mlnb.jit.kernels import inlined, kernel, subkernel
from mlnb.records import Documents, Features, Schema
from mlnb.strings import Strings
from mlnb.threads import ordered_map

_HEADER = re.compile(r"\s*(?:(?P<rows>\d{1,18})\s+\d+\s+\d+|(?P<id>id\s*,\s*)?data)\s*", re.I | re.ASCII)
_GOOD, _BAD_LABEL, _BAD_FEATURE, _ID_TOO_LARGE, _BAD_VALUE, _NEGATIVE = range(6)
_CAUSES = {
    _BAD_LABEL: "expected labels as numbers with commas between them, found {}",
    _BAD_FEATURE: "expected feature:count, found {}",
    _ID_TOO_LARGE: "the feature id in {} is larger than 2^63",
    _BAD_VALUE: "the value in {} is not a finite number",
    _NEGATIVE: "the value in {} is negative, so it is not a count",
}

# A row number is typically this many times the row's largest count. The commonest word is not.
_MIN_RATIO = 10
_MIN_DISTINCT_SHARE = 0.9
# Not quite all: a row numbered 0 has no such feature.
_MIN_LEADING_SHARE = 0.98
# With fewer rows, prediction ignores feature 0 only if the model has no such feature.
_MIN_ROWS = 20

_TAB, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _NINE, _COLON, _E, _CAPITAL_E = b"\t #+,-.09:eE"
_LARGEST_KEY = np.uint64(1 << 63)
_LARGEST_VALUE = float(np.finfo(np.float32).max)
_POWERS = 10.0 ** np.arange(-80, 81)


def read_sparse(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    blocks = text.blocks(measure_lines=True)
    if (first := next(blocks, None)) is None:
        return
    top = int(first.blank().argmin())
    header = _HEADER.fullmatch(first.line(top))
    blocks = itertools.chain([first.part(top + 1) if header else first], blocks)
    if header and header["rows"]:
        context.declared_rows = int(header["rows"])
    feature_zero = None
    for rows in ordered_map(_parse, filter(len, blocks), 1 if context.live else context.threads):
        if feature_zero is None:
            feature_zero = _FeatureZero(rows, context, has_size_header=context.declared_rows is not None)
        rows = replace(rows, documents=feature_zero.applied(rows.documents))
        if header and header["id"]:
            rows = _with_ids(rows)
        if not context.wants_labels:
            offsets, labels = no_labels(len(rows.documents))
            rows = replace(rows, documents=replace(rows.documents, label_offsets=offsets, labels=labels))
        yield rows


def _parse(block: LineBlock) -> ParsedRows:
    lines = len(block)
    colons, commas = (np.count_nonzero(block.array == mark) for mark in b":,")
    out = Parsed(
        feature_offsets=np.empty(lines + 1, np.int64),
        keys=np.empty(colons, np.uint64),
        values=np.empty(colons, np.float32),
        label_offsets=np.empty(lines + 1, np.int64),
        label_bounds=np.empty(commas + lines + 1, np.int64),
        label_bytes=np.empty(len(block.data), np.uint8),
        status=np.empty(lines, np.uint8),
        fault_places=np.empty(lines, np.int64),
    )
    parse_sparse(block.array, block.starts, block.ends, out)
    faults = {}
    for row in np.flatnonzero(out.status).tolist():
        place = out.fault_places[row]
        rest = block.data[place : min(place + 80, block.ends[row])].decode(errors="replace")
        faults[row] = _CAUSES[out.status[row]].format(quoted(rest.split(" ")[0]))
    pairs = out.feature_offsets[-1]
    bounds = out.label_bounds[: out.label_offsets[-1] + 1]
    documents = Documents(
        Features(out.feature_offsets, out.keys[:pairs], out.values[:pairs]),
        out.label_offsets,
        Strings(out.label_bytes[: bounds[-1]].copy(), bounds),
    )
    # scikit-learn writes one space for a document with neither labels nor features.
    empty_document = (block.ends - block.starts == 1) & (block.array[block.starts] == ord(" "))
    blank = (block.blank() & ~empty_document) | (block.array[block.starts] == ord("#"))
    return ParsedRows(documents, block.line_numbers(), faults | block.faults, blank)


def _with_ids(rows: ParsedRows) -> ParsedRows:
    """Takes each row's first number as its id, as under Kaggle's `Id,Data`. A lone 0 after it is dropped."""
    documents = rows.documents
    first, counts = documents.label_offsets[:-1], np.diff(documents.label_offsets)
    numbers = Strings.join([documents.labels, Strings.of(["", "-"])])
    nothing = len(documents.labels)
    second = np.where(counts == 2, first + 1, nothing + 1)
    dummy = (np.diff(numbers.offsets)[second] == 1) & (numbers.data[numbers.offsets[second]] == ord("0"))
    is_label = np.ones(nothing, np.bool_)
    is_label[first[counts > 0]] = is_label[second[dummy]] = False
    documents = replace(
        documents,
        ids=take(numbers, np.where(counts > 0, first, nothing)),
        label_offsets=offsets_of(np.maximum(counts - 1, 0) - dummy),
        labels=take(numbers, np.flatnonzero(is_label)),
    )
    assert rows.blank is not None
    unnamed = dict.fromkeys(np.flatnonzero((counts == 0) & ~rows.blank).tolist(), "the row has no id")
    return replace(rows, documents=documents, faults=unnamed | rows.faults)


class _FeatureZero:
    """Decides whether to ignore feature 0. It uses only the first block, which every fragment reads."""

    def __init__(self, first: ParsedRows, context: ReadContext, has_size_header: bool) -> None:
        choice = context.corpus.feature_zero
        self._ignored, self._doubtful = choice == "ignore", False
        # Only the Extreme Classification Repository writes that header, and its feature 0 is real.
        if choice is not None or has_size_header or (leading := _leading_values(first)) is None:
            return
        values, largest_others = leading
        is_large = _are_large_and_distinct(values, largest_others)
        is_training = context.purpose == "train" and context.corpus.model_schema is None
        if is_large and (is_training or len(values) >= _MIN_ROWS) and _follow_rows(values, first):
            self._ignored = True
            context.detected.append("feature 0 ignored as a row number (--feature-zero keep overrules)")
        elif is_large and is_training:
            raise context.file_error(
                f"feature 0 leads each row with a large value of its own, such as "
                f"{', '.join(f'{value:.0f}' for value in values[:3])}; give --feature-zero keep if that is "
                "an amount, or --feature-zero ignore if it numbers the rows"
            )
        self._doubtful = not self._ignored
        if is_training:
            context.found |= Schema(feature_zero="ignore" if self._ignored else "keep")

    def applied(self, documents: Documents) -> Documents:
        if self._ignored:
            return without_feature_zero(documents)
        return replace(documents, may_have_row_numbers=True) if self._doubtful else documents


def without_feature_zero(documents: Documents) -> Documents:
    features = documents.content
    assert isinstance(features, Features)
    kept = features.keys != 0
    offsets = features.offsets - np.searchsorted(np.flatnonzero(~kept), features.offsets)
    return replace(documents, content=Features(offsets, features.keys[kept], features.values[kept]))


def _leading_values(rows: ParsedRows) -> tuple[Floats, Array] | None:
    """Each row's feature 0 and its largest other value, if feature 0 leads the rows."""
    features = rows.documents.content
    assert isinstance(features, Features)
    starts = features.offsets[:-1][np.diff(features.offsets) > 0]
    leads = features.keys[starts] == 0
    if len(starts) == 0 or leads.mean() < _MIN_LEADING_SHARE:
        return None
    largest_others = np.maximum.reduceat(np.where(features.keys == 0, 1, features.values), starts)
    return features.values[starts[leads]], largest_others[leads]


def _follow_rows(values: Floats, rows: ParsedRows) -> bool:
    """Whether the values count the rows, or change little from row to row beside the counts of many words."""
    features, steps = rows.documents.content, np.diff(values)
    assert isinstance(features, Features)
    if len(steps) < 2 or (steps == steps[0]).all():
        return len(steps) > 1
    are_words = len(np.unique(features.keys)) > len(values) and not (features.values % 1).any()
    low, high = np.percentile(values, [25, 75])
    return bool(are_words and _MIN_RATIO * np.median(np.abs(steps)) < high - low)


def _are_large_and_distinct(values: Floats, largest_others: Array) -> bool:
    return bool(
        (values == np.floor(values)).all()
        and len(np.unique(values)) >= _MIN_DISTINCT_SHARE * len(values)
        and np.median(values / largest_others) >= _MIN_RATIO
    )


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
            return _BAD_LABEL if expected else _GOOD, at, count
        after = _after_spaces(data, stop)
        expected = _byte(data, after) == _COMMA
        if stop == first_digit or not (expected or after > stop or stop == end):
            return _BAD_LABEL, at, count
        filled = out.label_bounds[count]
        for place in range(at, stop):
            out.label_bytes[filled + place - at] = data[place]
        count += 1
        out.label_bounds[count] = filled + stop - at
        if not expected:
            return _GOOD, after, count
        at = _after_spaces(data, after + 1)


@subkernel
def _features(data: Bytes, at: int, end: int, out: Parsed, count: int) -> tuple[int, int, int]:
    """Returns the status, the start of the last pair tried, and the new count of features."""
    while at < end and _byte(data, at) != _HASH:
        start = at
        key = np.uint64(0)
        while _is_digit(_byte(data, at)):
            if key > _LARGEST_KEY // np.uint64(10):
                return _ID_TOO_LARGE, start, count
            key = key * np.uint64(10) + np.uint64(_byte(data, at) - _ZERO)
            at += 1
        if at == start or _byte(data, at) != _COLON:
            return _BAD_FEATURE, start, count
        if key > _LARGEST_KEY:
            return _ID_TOO_LARGE, start, count
        if _is_digit(_byte(data, at + 1)) and _byte(data, at + 2) == _SPACE:
            value, at = np.float64(_byte(data, at + 1) - _ZERO), at + 2
        else:
            value, at = _decimal(data, at + 1)  # type: ignore[assignment]
            if at < 0 or value > _LARGEST_VALUE or (at < end and _after_spaces(data, at) == at):
                return _BAD_VALUE, start, count
            if value < 0:
                return _NEGATIVE, start, count
        if np.float32(value) > 0:
            out.keys[np.uint64(count)] = key
            out.values[np.uint64(count)] = value
            count += 1
        at = _after_spaces(data, at)
    return _GOOD, at, count


@kernel
def parse_sparse(data: Bytes, starts: Longs, ends: Longs, out: Parsed) -> None:
    """Every line must be followed by CR or LF: that is what stops each scan. Zero counts are left out."""
    out.feature_offsets[0] = out.label_offsets[0] = out.label_bounds[0] = 0
    for row in range(len(starts)):
        features = out.feature_offsets[row]
        status, at, labels = _labels(
            data, _after_spaces(data, starts[row]), ends[row], out, out.label_offsets[row]
        )
        if status == _GOOD:
            status, at, features = _features(data, at, ends[row], out, features)
        out.status[row] = status
        out.fault_places[row] = at
        out.label_offsets[row + 1] = labels
        out.feature_offsets[row + 1] = features
