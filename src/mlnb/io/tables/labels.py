"""Labels: normalising them, and finding them in Python's values and in parsed JSON.

Arrow is imported only for a batch, so that predicting one text does without it.
"""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from mlnb.arrays import Longs, offsets_of
from mlnb.errors import DataError, quoted
from mlnb.records import Documents, Schema
from mlnb.strings import Strings

# Row i has the labels strings[offsets[i]:offsets[i + 1]].
Labels = tuple[Longs, Strings]

_MAX_COMBINING_MARKS = 200
# No-break spaces, and what has no width. The joiners stay, since they spell Persian words and emoji.
_INVISIBLE = str.maketrans("\u00a0\u2007\u202f", "   ", "\u00ad\u200b\u2060\ufeff")

# The first of these that an object has is its label.
_NAMING_KEYS = ("uri", "name", "label")
# An object with only these keys describes one label, even if all its values are numbers.
_DESCRIBING_KEYS = {*_NAMING_KEYS, "id", "score", "confidence"}
_SCORE_KEY = re.compile("score|confidence|prob|percent", re.IGNORECASE)
_SCORE = re.compile(r"([0-9]*\.?[0-9]+(?:[eE]-[0-9]+)?)(\s?%)?")
_LEAST_SCORE = 0.5
_TYPED = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.0)?|(?i:true|false)")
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
    """The label in NFC, with plain spaces and none around it, and no <> around a URI. May be empty."""
    label = (label if label.isascii() else composed(label.translate(_INVISIBLE))).strip()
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
    return _mapped(offsets, labels, clean_label)


def joined_spelling(label: str) -> str:
    """The one spelling of labels that differ only in case, width, spacing or a final stop. URIs stay.

    >>> [joined_spelling(label) for label in ("Rye  Bread.", "\uff33crum", "3.0", "C#")]
    ['rye bread', 'scrum', '3', 'c#']
    """
    if "://" in label or len(label) > _MAX_COMBINING_MARKS:
        return label
    lower = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", lower.rstrip(" .,;\u3002")) or label


def split_target(label: str, schema: Schema) -> tuple[str, str]:
    """A target's `column=` and value. For any other label, "" and the label."""
    start = next((f"{name}=" for name in schema.targets if label.startswith(f"{name}=")), "")
    return start, label[len(start) :]


def with_chosen_labels(batch: Documents, schema: Schema) -> Documents:
    """The batch under the `empty_label` and `label_spelling` of its own schema, or else of this one."""
    if not (any(schema.empty_label) or schema.label_spelling == "join") or not len(batch.labels):
        return batch
    schema |= batch.schema
    spell = joined_spelling if schema.label_spelling == "join" else str
    empty = set(map(spell, schema.empty_label))

    def chosen(label: str) -> str:
        start, value = split_target(label, schema)
        return "" if spell(value) in empty else start + spell(value)

    offsets, labels = _mapped(batch.label_offsets, batch.labels, chosen)
    return replace(batch, label_offsets=offsets, labels=labels)


def with_values_spelt_as(known: Strings, batch: Documents) -> Documents:
    """The batch with a model's spelling of whole numbers and truth values, if it has no other labels.

    A data frame gives `101` and `true` for what it writes into a file as `101.0` and `True`.
    """
    firsts = (batch.labels[0], known[0]) if len(batch.labels) else ()
    if all(joined_spelling(label) == label for label in firsts) or not all(map(_TYPED.fullmatch, firsts)):
        return batch
    if not all(map(_TYPED.fullmatch, known)):
        return batch
    spellings = {joined_spelling(label): label for label in known}
    if len(spellings) < len(known):
        return batch

    def spelt(label: str) -> str:
        return spellings.get(joined_spelling(label), label) if _TYPED.fullmatch(label) else label

    offsets, labels = _mapped(batch.label_offsets, batch.labels, spelt)
    return replace(batch, label_offsets=offsets, labels=labels)


def _mapped(offsets: Longs, labels: Strings, change: Callable[[str], str]) -> Labels:
    """Changes each distinct label once, and drops those that end up empty."""
    from mlnb.io.arrow import longs_of, strings_of, take

    encoded = labels.to_arrow().dictionary_encode()
    distinct = Strings.of(map(change, strings_of(encoded.dictionary)))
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


def labels_in(value: Any, least: float | None = None) -> list[str]:
    """The labels in a value, not yet cleaned. Raises ValueError, with the cause, if it holds something else.

    `least` is the score from which a label counts, if the user has named it.

    >>> labels_in([{"id": 18, "name": "Drama"}, "History"])
    ['Drama', 'History']
    >>> labels_in({"oak": 0.9, "elm": 0.1, "ash": True})
    ['oak', 'ash']
    >>> labels_in({"choices": ["oak", "elm"]})
    ['oak', 'elm']
    """
    items = value if isinstance(value, list | tuple) else [value]
    if least is None and any(isinstance(item, dict) for item in items):
        _check_scale(items)
    return [label for item in items for label in _labels_of_item(item, least) if label]


def _check_scale(items: Sequence[Any]) -> None:
    """Raises ValueError if scores above 1 would give other labels as percentages."""
    objects = [item for item in items if isinstance(item, dict)]
    scores = [score for item in objects if (score := _score_of(item)) is not None and not _is_map(item)]
    weights = [_number(weight) for item in objects if _is_map(item) for weight in item.values()]
    # A map of small numbers holds counts.
    scores += weights if max(weights, default=0) >= 50 else []
    if 1 < max(scores, default=0) <= 100 and any(_LEAST_SCORE <= score < 50 for score in scores):
        raise ValueError(
            f"the score {max(scores):g} may be a percentage; end --label-column with the least score that "
            "counts, in quotes: 'labels.>=50' for percentages, or 'labels.>=0' for every label"
        )


def _is_map(item: dict[Any, Any]) -> bool:
    """Whether an object's keys are labels, and its values their flags or scores."""
    describes = item.keys() <= _DESCRIBING_KEYS and not any(_is_flag(item.get(key)) for key in _NAMING_KEYS)
    return not describes and all(map(_is_weight, item.values())) and not _has_id(item)


def _labels_of_item(item: Any, least: float | None) -> list[str]:
    if not isinstance(item, dict):
        return [scalar_text(item, "a label")]
    if all(value is None for value in item.values()):
        return []
    bound = _LEAST_SCORE if least is None else least
    if _is_map(item):
        scored = ((key, weight) for key, weight in item.items() if weight is not None)
        return [scalar_text(key, "a label") for key, weight in scored if _number(weight) >= bound]
    if is_denied(item, bound) or item.get("answer") in ("reject", "ignore"):
        return []
    for key in _NAMING_KEYS:
        if item.get(key) not in (None, ""):
            return labels_in(item[key], least)
    [first, *others] = item.values()
    if isinstance(first, list) and not others:
        return labels_in(list(flattened(first)), least)
    raise ValueError(
        f"expected a label, found {_shown(item)}; add the key that holds it to --label-column, after a dot"
    )


def is_flag_map(value: Any) -> bool:
    """Whether a value says of some labels whether they apply, as {"oak": false, "elm": 0} does."""
    flags = [flag for flag in value.values() if flag is not None] if isinstance(value, dict) else []
    return bool(flags) and all(map(_is_weight, flags))


def is_denied(item: dict[Any, Any], least: float = _LEAST_SCORE) -> bool:
    """Whether an object that describes a label has too low a score, or the `value` false."""
    return (score := _score_of(item)) is not None and score < least


def _score_of(item: dict[Any, Any]) -> float | None:
    """The number under a key that says it is a score, or else an object's only fraction from 0 to 1."""
    numbers = {key: value for key, value in item.items() if value is not None and _is_weight(value)}
    fractions = [
        value
        for key, value in numbers.items()
        if _is_flag(value) and key not in _NAMING_KEYS and (key == "value" or not isinstance(value, bool))
    ]
    named = (value for key, value in item.items() if value is not None and _SCORE_KEY.search(str(key)))
    scores = [value for value in named if _is_weight(value) or _SCORE.fullmatch(str(value))] or fractions
    return _number(scores[0]) if len(scores) == 1 else None


def _number(score: Any) -> float:
    return float(score[:-1]) / 100 if _is_percentage(score) else float(score or 0)


def _is_percentage(value: Any) -> bool:
    return isinstance(value, str) and value.endswith("%") and bool(_SCORE.fullmatch(value))


def _is_flag(value: Any) -> bool:
    """Whether a value is true, false or a probability. A whole number is as likely a label's code."""
    if _is_percentage(value):
        return True
    is_fraction = isinstance(value, float) or (isinstance(value, Number) and not value.isdigit())
    return isinstance(value, bool) or (is_fraction and 0 <= float(value) <= 1)


def _has_id(item: dict[Any, Any]) -> bool:
    """Whether an object is a record such as {"tag_id": 7}. In a map, `id` may be a label: Indonesian."""
    return any(_ID_KEY.search(str(key)) and _number(value) > 1 for key, value in item.items())


def _is_weight(value: Any) -> bool:
    return value is None or isinstance(value, Number | int | float | Decimal) or _is_percentage(value)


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


def strings_in(values: Iterable[Any]) -> list[str]:
    """The values, with "" for each that is no string."""
    return [value if isinstance(value, str) else "" for value in values]


def flattened(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from flattened(value)
        else:
            yield value


def _shown(value: Any) -> str:
    return quoted(json.dumps(value, ensure_ascii=False, default=str))
