"""The cells of fields and targets as `column=value`, and those of times and weights as numbers."""

import contextlib
import datetime
import math
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from mlnb.arrays import Doubles, offsets_of, select_rows
from mlnb.errors import quoted
from mlnb.io.arrow import longs_of, strings_of, take
from mlnb.io.tables import notations
from mlnb.io.tables.labels import Labels, composed, labels_in
from mlnb.strings import Strings

_NUMBER = re.compile(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_SECONDS_A_DAY = 86_400


def decimal_text(value: Decimal) -> str:
    """Without an exponent, or the zeros that a database's fixed scale adds."""
    text = f"{value:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def target_value(text: str) -> str:
    """A target's value as it was typed, but for what a data frame does to whole numbers and truth values."""
    text = composed(text).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text


def field_value(text: str) -> str:
    """A field's value in the one spelling that it has from any file or frame.

    >>> [field_value(each) for each in ("58", "58.0", "058", "5.8e1", "TRUE", " oak ")]
    ['58', '58', '58', '58', 'true', 'oak']
    """
    text = target_value(text)
    return decimal_text(Decimal(text) or Decimal()) if _NUMBER.fullmatch(text) else text


def named_values(name: str, cells: Labels, spelling: Callable[[str], str]) -> Labels:
    """`name=value` for each cell, and for each item of one that spells a list. None for an empty value."""
    offsets, items = cells
    encoded = items.to_arrow().dictionary_encode()
    lists = [
        [f"{name}={value}" for value in map(spelling, _items(cell)) if value]
        for cell in strings_of(encoded.dictionary)
    ]
    bounds, places = select_rows(offsets_of(list(map(len, lists))), longs_of(encoded.indices))
    return bounds[offsets], take(Strings.of(value for values in lists for value in values), places)


def _items(cell: str) -> list[str]:
    if cell.lstrip().startswith(("[", "{", "(")):
        with contextlib.suppress(ValueError):
            if (spelt := notations.parse(cell)) and (spelt.certain or spelt.notation == "["):
                return labels_in(spelt.value)
    return [cell]


def days_of(cells: Strings, faults: dict[int, str]) -> Doubles:
    """ISO dates as days since 1970, and NaN for an empty cell."""
    return _numbers(cells, _days, math.nan, "a date such as 2024-12-31", faults)


def weights_of(cells: Strings, faults: dict[int, str]) -> Doubles:
    """An empty cell weighs 1."""
    return _numbers(cells, _weight, 1.0, "a weight of 0 or more", faults)


def _days(text: str) -> float:
    time = datetime.datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp() / _SECONDS_A_DAY


def _weight(text: str) -> float:
    if not 0 <= (weight := float(text)) <= np.finfo(np.float32).max:
        raise ValueError(text)
    return weight


def _numbers(
    cells: Strings, parse: Callable[[str], float], missing: float, expected: str, faults: dict[int, str]
) -> Doubles:
    numbers = np.full(len(cells), missing)
    for row, cell in enumerate(map(str.strip, cells)):
        try:
            numbers[row] = parse(cell) if cell else missing
        except ValueError:
            faults.setdefault(row, f"expected {expected}, found {quoted(cell)}")
    return numbers
