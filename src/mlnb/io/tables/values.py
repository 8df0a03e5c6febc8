"""The values in cells: typed ones as text, fields and targets as `column=value`, and weights as numbers."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlnb.arrays import Floats, offsets_of, select_rows
from mlnb.errors import quoted
from mlnb.io.arrow import TEXT, Column, bools_of, longs_of, strings_of, take, text_scalar
from mlnb.io.corpus import Corpus
from mlnb.io.tables import notations
from mlnb.io.tables.columns import Columns
from mlnb.io.tables.label_check import SEPARATOR_WORDS
from mlnb.io.tables.labels import Labels, Number, clean_label, is_flag_map, labels_in
from mlnb.io.tables.rows import ReadContext
from mlnb.strings import Strings

_NUMBER = re.compile(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")
_FULL_WIDTH = re.compile("[\uff0b-\uff19]+")
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_MOMENT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[-+.:0-9Z]{2,30}")
# A duration as pandas or Python writes it, or a time of day.
_CLOCK = re.compile(r"(?:(-?[0-9]{1,9}) days?,? \+?)?([0-9]{1,2}:[0-9]{2}:[0-9]{2})(\.[0-9]{1,9})?")
# For Arrow: any other cell is one value, as it stands.
_MAY_CHANGE = r"(?i)^$|^[\s\[({<]|\s$|[^ -~À-ɏ]|[|;]|^[-+.\d][-+.,'\d :adestyz]*$"
_MAY_CHANGE += r"|^(true|false|#?n/?an?|null)$"
# How pandas, R, spreadsheets and databases write a missing value.
_MISSING = {"NaN", "nan", "NA", "N/A", "n/a", "#N/A", "NULL", "null"}
# Ambiguous unless its mark is the column's decimal mark.
_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}([.,])[0-9]{3}")
# With a mark between its thousands. Four groups between points are an address.
_GROUPED = re.compile(
    r"(?!(?:[0-9]+\.){3})[-+]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\1[0-9]{3}){0,4}(?:(?!\1)[.,][0-9]+)?"
)
_MOST_WEIGHT = 1e30


def decimal_text(value: Decimal) -> str:
    """Without an exponent, or the zeros that a database's fixed scale adds."""
    text = f"{value:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def scalar_texts(column: Column) -> Column:
    """A column that is not nested as large_string, with nulls for what is missing."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return _texts(value if value is None else decimal_text(value) for value in column.to_pylist())
    if pa.types.is_duration(kind):
        # Arrow would give a count of the column's unit.
        return _texts(column.cast(pa.duration("us"), safe=False).to_pylist())
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name.startswith("pandas."):
            values = kind.to_pandas_dtype().__from_arrow__(column)
            return _texts(
                None if missing else each for each, missing in zip(values, values.isna(), strict=True)
            )
        return _texts(column.to_pylist())
    text = column.cast(TEXT)
    if not pa.types.is_floating(kind):
        return text
    if kind == pa.float64() and pc.any(pc.match_substring(text, "e+")).as_py():
        # pandas makes floats of whole numbers if one is missing, and Arrow gives an ISBN an exponent.
        pairs = zip(column.to_pylist(), text.to_pylist(), strict=True)
        text = _texts(int(value) if _is_exact_integer(value) else cast for value, cast in pairs)
    return pc.if_else(pc.is_nan(column), text_scalar(""), text)


def _is_exact_integer(value: float | None) -> bool:
    return value is not None and value.is_integer() and abs(value) <= 2**53


def _texts(values: Iterable[Any]) -> Column:
    return Strings.of("" if value is None else str(value) for value in values).to_arrow()


def target_value(text: str) -> str:
    """A target's value as it was typed, but for what a data frame does to numbers, truth values and times."""
    text = clean_label(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    if _MOMENT.fullmatch(text):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return str(in_utc).removesuffix(" 00:00:00")
    if found := _CLOCK.fullmatch(text):
        days, clock = int(found[1] or 0), found[2].zfill(8) + (found[3] or "")[:7].rstrip("0").rstrip(".")
        # Midnight is 00:00:00, and Python's empty duration 0:00:00.
        if clock == "00:00:00" and not text.startswith(clock):
            return f"{days} days"
        return f"{days} days {clock}" if days else clock
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text


def field_value(text: str) -> str:
    """A field's value in the one spelling that it has from any file or frame.

    >>> [field_value(each) for each in ("58", "58.0", "058", "5.8e1", "TRUE", " oak ")]
    ['58', '58', '58', '58', 'true', 'oak']
    """
    text = target_value(text)
    if text in _MISSING:
        return ""
    number = unicodedata.normalize("NFKC", text) if _FULL_WIDTH.fullmatch(text) else text
    if (grouped := _GROUPED.fullmatch(number)) and not _THOUSANDS.fullmatch(number.lstrip("-")):
        number = number.replace(grouped[1], "").replace(",", ".")
    elif _has_decimal_comma(number):
        number = number.replace(",", ".")
    return decimal_text(Decimal(number) or Decimal()) if _NUMBER.fullmatch(number) else text


def value_separator(columns: Columns, corpus: Corpus) -> str | None:
    """What separates the values in a target's cell: the label separator if one was given, and else bars."""
    schema = corpus.schema
    given = corpus.label_separator if columns.is_worksheet else schema.label_separator
    separator = given and SEPARATOR_WORDS.get(given, given)
    # Spaces are then meant for the label columns, and a value such as `in progress` stays whole.
    if not separator or (separator == " " and (columns.labels or schema.labels)):
        return None if "|" in (schema.label_path or "") else "|"
    return None if separator == "none" else separator


def named_values(name: str, cells: Labels, is_field: bool, are_items: bool, separator: str | None) -> Labels:
    """`name=value` for each cell, and for each item of one that spells a list. None for an empty value.

    `are_items` says that the cells come from lists, and so are one value each. `separator` is a target's.
    """
    offsets, items = cells
    encoded = items.to_arrow().dictionary_encode()
    distinct = strings_of(encoded.dictionary)
    may_change = bools_of(pc.match_substring_regex(encoded.dictionary, _MAY_CHANGE))
    if separator:
        may_change = may_change | bools_of(pc.match_substring(encoded.dictionary, separator))
    spelling = field_value if is_field else target_value
    lists = [
        list(filter(None, map(spelling, [cell] if are_items else _items(cell, is_field, separator))))
        for cell in distinct.listed(np.flatnonzero(may_change))
    ]
    counts = np.ones(len(distinct), np.int64)
    counts[may_change] = list(map(len, lists))
    values = Strings.join([distinct, Strings.of(value for own in lists for value in own)])
    sources = np.arange(len(distinct)).repeat(counts)
    sources[may_change.repeat(counts)] = np.arange(len(distinct), len(values))
    bounds, places = select_rows(offsets_of(counts), longs_of(encoded.indices))
    named = pc.binary_join_element_wise(text_scalar(name), values.to_arrow(), text_scalar("="))
    return bounds[offsets], take(strings_of(named), sources[places])


def _items(cell: str, is_field: bool, separator: str | None) -> list[str]:
    """The items of a list that a cell spells, or between separators: for a field, bars or semicolons."""
    items_in = field_items if is_field else labels_in
    if cell.lstrip().startswith(("[", "{", "(")):
        with contextlib.suppress(ValueError, RecursionError):
            return items_in(json.loads(cell, parse_int=Number, parse_float=Number))
        with contextlib.suppress(ValueError):
            # `[deleted]` may be an answer, which must stay as it is.
            if (spelt := notations.parse(cell)) and spelt.certain and (is_field or re.search("['\",]", cell)):
                return items_in(spelt.value)
    if is_field:
        return re.split("[|;]", cell)
    return cell.split(separator) if separator else [cell]


def field_items(value: Any) -> list[str]:
    """The items of a field's list or object. An object without a name gives `key:value` for each entry.

    >>> field_items([{"name": "oak"}, {"rooms": 2.0, "lift": True, "pool": False}])
    ['oak', 'rooms:2', 'lift']
    """
    if isinstance(value, list | tuple):
        return [item for each in value for item in field_items(each)]
    if not isinstance(value, dict):
        return labels_in(value)
    if not is_flag_map(value):
        with contextlib.suppress(ValueError):
            return labels_in(value)
    return [
        str(key) if own is True else f"{key}:{item}"
        for key, own in value.items()
        for item in map(field_value, field_items(own))
        if item and own is not False
    ]


class WeightReader:
    """Reads a column of weights, batch by batch. An empty cell weighs 1."""

    def __init__(self, context: ReadContext) -> None:
        self._context, self._has_decimal_commas = context, False

    def __call__(self, cells: Strings, faults: dict[int, str]) -> Floats:
        encoded = cells.to_arrow().dictionary_encode()
        texts, codes = [text.strip() for text in strings_of(encoded.dictionary)], longs_of(encoded.indices)
        if not self._has_decimal_commas and any(map(_has_decimal_comma, texts)):
            self._has_decimal_commas = True
            self._context.note_choice()
        weights, causes = np.ones(len(texts), np.float32), {}
        for place, text in enumerate(texts):
            try:
                weights[place] = self._weight(text) if text else 1
            except ValueError as error:
                causes[place] = f"the weight {quoted(text)} {error}"
        for row in np.flatnonzero(np.isin(codes, list(causes))).tolist():
            faults.setdefault(row, causes[codes[row]])
        return weights[codes]

    def _weight(self, text: str) -> float:
        if (grouped := _THOUSANDS.fullmatch(text)) and (grouped[1] == ",") != self._has_decimal_commas:
            whole = text.replace(grouped[1], "")
            raise ValueError(f"may be {whole} or {text.replace(',', '.')}0; write one of these")
        if not _NUMBER.fullmatch(number := text.replace(",", ".")):
            raise ValueError("is no plain number, such as 1250 or 0.5")
        if not 0 <= float(number) <= _MOST_WEIGHT:
            raise ValueError(f"does not lie between 0 and {_MOST_WEIGHT:.0e}")
        return float(number)


def _has_decimal_comma(text: str) -> bool:
    return "," in text and bool(_NUMBER.fullmatch(text.replace(",", "."))) and not _THOUSANDS.fullmatch(text)
