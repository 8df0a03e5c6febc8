"""Texts and labels inside nested values: the lists and dicts of parsed JSON, or of Arrow's `to_pylist`."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from mlnb.errors import DataError, quoted
from mlnb.io.tables.labels import label_text

# The first of these that an object has is its label.
_NAMING_KEYS = ("uri", "name", "label")
# An object with only these keys describes one label, even if all its values are numbers.
_DESCRIBING_KEYS = {*_NAMING_KEYS, "id", "score", "confidence"}
_ID_KEY = re.compile(r"(?:^|_)(?i:id)$|[a-z]I[dD]$")


class Number(str):
    """A JSON number as it was typed: the label 1.0 is not the label 1."""

    __slots__ = ()


def labels_in(value: Any) -> list[str]:
    """The labels in a value, not yet cleaned. Raises ValueError, with the cause, if it holds something else.

    >>> labels_in([{"id": 18, "name": "Drama"}, "History"])
    ['Drama', 'History']
    >>> labels_in({"oak": 0.9, "elm": 0.1, "ash": True})
    ['oak', 'ash']
    >>> labels_in({"choices": ["oak", "elm"]})
    ['oak', 'elm']
    """
    items = value if isinstance(value, list | tuple) else [value]
    return [label for item in items for label in _labels_of_item(item) if label]


def _labels_of_item(item: Any) -> list[str]:
    if not isinstance(item, dict):
        return [scalar_text(item, "a label")]
    if all(value is None for value in item.values()):
        return []
    describes = item.keys() <= _DESCRIBING_KEYS and not any(_is_flag(item.get(key)) for key in _NAMING_KEYS)
    if not describes and all(map(_is_weight, item.values())) and not _has_id(item):
        return [scalar_text(key, "a label") for key, weight in item.items() if float(weight or 0) >= 0.5]
    is_denied = _is_flag(item.get("value")) and float(item["value"]) < 0.5
    if is_denied or item.get("answer") in ("reject", "ignore"):
        return []
    for key in _NAMING_KEYS:
        if item.get(key) not in (None, ""):
            return labels_in(item[key])
    [first, *others] = item.values()
    if isinstance(first, list) and not others:
        return labels_in(list(flattened(first)))
    raise ValueError(
        f"expected a label, found {_shown(item)}; add the key that holds it to --label-column, after a dot"
    )


def _is_flag(value: Any) -> bool:
    """Whether a value is true, false or a probability. A whole number is as likely a label's code."""
    is_fraction = isinstance(value, float) or (isinstance(value, Number) and "." in value)
    return isinstance(value, bool) or (is_fraction and 0 <= float(value) <= 1)


def _has_id(item: dict[Any, Any]) -> bool:
    """Whether an object is a record such as {"tag_id": 7}. In a map, `id` may be a label: Indonesian."""
    return any(_ID_KEY.search(str(key)) and float(value or 0) > 1 for key, value in item.items())


def _is_weight(value: Any) -> bool:
    return value is None or isinstance(value, Number | int | float | Decimal)


def scalar_text(value: Any, role: str) -> str:
    """A string, number or truth value as text, and "" for a missing one. Raises ValueError for the rest."""
    if isinstance(value, list | tuple | dict):
        raise ValueError(f"expected {role}, found {_shown(value)}")
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("a string holds half of a surrogate pair, which is not valid Unicode") from None
    try:
        return value if isinstance(value, str) else label_text(value, role)
    except DataError:
        return str(value)


def flattened(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from flattened(value)
        else:
            yield value


def _shown(value: Any) -> str:
    return quoted(json.dumps(value, ensure_ascii=False, default=str))
