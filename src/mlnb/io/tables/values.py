"""The cells of fields and targets as `column=value`, and those of weights as numbers."""

import contextlib
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from mlnb.arrays import Floats, offsets_of, select_rows
from mlnb.errors import quoted
from mlnb.io.arrow import longs_of, strings_of, take
from mlnb.io.tables import notations
from mlnb.io.tables.labels import Labels, composed, labels_in
from mlnb.io.tables.rows import ReadContext
from mlnb.strings import Strings

_NUMBER = re.compile(r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
# Ambiguous unless its mark is the column's decimal mark.
_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_MOST_WEIGHT = 1e30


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
            raise ValueError("is no number such as 2 or 0.5")
        if not 0 <= float(number) <= _MOST_WEIGHT:
            raise ValueError(f"does not lie between 0 and {_MOST_WEIGHT:.0e}")
        return float(number)


def _has_decimal_comma(text: str) -> bool:
    return "," in text and bool(_NUMBER.fullmatch(text.replace(",", "."))) and not _THOUSANDS.fullmatch(text)
