"""Labels: normalising them, and finding them in Python's values and in parsed JSON.

Arrow is imported only for a batch, so that predicting one text does without it.
"""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from mlnb.arrays import Longs, offsets_of
from mlnb.errors import DataError, quoted
from mlnb.strings import Strings

# Row i has the labels strings[offsets[i]:offsets[i + 1]].
Labels = tuple[Longs, Strings]

_MAX_COMBINING_MARKS = 200

# The first of these that an object has is its label.
_NAMING_KEYS = ("uri", "name", "label")
# An object with only these keys describes one label, even if all its values are numbers.
_DESCRIBING_KEYS = {*_NAMING_KEYS, "id", "score", "confidence"}
_ID_KEY = re.compile(r"(?:^|_)(?i:id)$|[a-z]I[dD]$")


def no_labels(rows: int) -> Labels:
    return np.zeros(rows + 1, np.int64), Strings.blank(0)


def flattened_labels(rows: Sequence[Sequence[str]]) -> Labels:
    return offsets_of(list(map(len, rows))), Strings.of(itertools.chain.from_iterable(rows))


def composed(text: str) -> str:
    """The text in NFC, unless it has a huge run of combining marks, which would take quadratic time."""
    if text.isascii():
        return text
    if len(text) > _MAX_COMBINING_MARKS:
        run = 0
        for character in text:
            run = run + 1 if unicodedata.category(character)[0] == "M" else 0
            if run > _MAX_COMBINING_MARKS:
                return text
    return unicodedata.normalize("NFC", text)


def clean_label(label: str) -> str:
    """The label in NFC, without spaces around it or <> around a URI. May be empty."""
    label = composed(label).strip()
    if label.startswith("<") and label.endswith(">") and ":" in label:
        return label[1:-1].strip()
    return label


def cleaned(offsets: Longs, labels: Strings) -> Labels:
    """`clean_label` for a batch. Labels that end up empty are dropped."""
    starts, ends = labels.offsets[:-1], labels.offsets[1:]
    data = labels.data
    if len(labels) == 0 or (
        (starts < ends).all()
        and data.max() < 0x80
        and min(data[starts].min(), data[ends - 1].min()) > ord(" ")
        and not (data[starts] == ord("<")).any()
    ):
        return offsets, labels

    from mlnb.io.arrow import longs_of, strings_of, take

    encoded = labels.to_arrow().dictionary_encode()
    distinct = Strings.of(map(clean_label, strings_of(encoded.dictionary)))
    codes = longs_of(encoded.indices)
    kept = np.flatnonzero(np.diff(distinct.offsets)[codes])
    return np.searchsorted(kept, offsets), take(distinct, codes[kept])


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def label_text(label: Any, where: str) -> str:
    """Converts a label that is a string or a number to text. A missing one is empty."""
    if isinstance(label, str):
        if any("\ud800" <= character <= "\udfff" for character in ("" if label.isascii() else label)):
            raise DataError(f"{where}: a label holds a lone surrogate, which is not valid Unicode")
        return str.__str__(label)
    if is_missing(label):
        return ""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    if isinstance(label, Integral):
        return str(label)
    if isinstance(label, float | np.floating):
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        return str(label).removesuffix(".0")
    raise DataError(f"{where}: a label must be a string or a number, not {type(label).__name__}")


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


def is_flag_map(value: Any) -> bool:
    """Whether a value says of some labels whether they apply, as {"oak": false, "elm": 0} does."""
    flags = [flag for flag in value.values() if flag is not None] if isinstance(value, dict) else []
    return bool(flags) and all(map(_is_weight, flags))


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
