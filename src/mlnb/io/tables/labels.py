"""Normalises labels. Arrow is imported only for a batch, so that predicting one text does without it."""

import math
import unicodedata
from numbers import Integral
from typing import Any

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import DataError
from mlnb.strings import Strings

# Row i has the labels strings[offsets[i]:offsets[i + 1]].
Labels = tuple[Longs, Strings]

_MAX_COMBINING_MARKS = 200


def no_labels(rows: int) -> Labels:
    return np.zeros(rows + 1, np.int64), Strings.blank(0)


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
