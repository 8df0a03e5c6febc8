"""Texts and labels held in Python's own collections. Arrow is not imported for them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np

from mlnb.documents import Documents, Features, Strings
from mlnb.errors import DataError, UsageError
from mlnb.formats.corpus import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_LABELS, Purpose
from mlnb.formats.tables.labels import Labels, clean_label, refuse_flag_lists, warn_if_several
from mlnb.runtime.arrays import offsets_of

BATCH_BYTES = 1 << 20
BATCH_ROWS = 1 << 15


class LabelSupply(Protocol):
    def take(self, count: int) -> Labels:
        """The labels of the next `count` documents, or of as many as are left."""


def is_tabular(value: Any) -> bool:
    """An array, column, table or matrix of NumPy, SciPy, pandas, Polars or Arrow."""
    return not isinstance(value, list | tuple) and any(
        hasattr(value, name) for name in ("shape", "__arrow_c_stream__", "__arrow_c_array__")
    )


def object_batches(documents: Any, labels: Any, purpose: Purpose) -> Iterator[Documents]:
    contents: Iterable[Strings | Features]
    if is_tabular(documents):
        from mlnb.formats.objects import frames

        if frames.is_table(documents):
            yield from _with_labels(
                frames.table_batches(documents, purpose if labels is None else "predict"), labels
            )
            return
        contents = frames.content_batches(documents)
    else:
        contents = text_batches(documents)
    unlabelled = numbered(contents)
    if labels is None and purpose != "predict" and next(unlabelled, None) is not None:
        raise UsageError(f"to {purpose}, give files, or texts and their labels")
    yield from _with_labels(unlabelled, labels)


def text_batches(texts: Iterable[Any]) -> Iterator[Strings]:
    encoded: list[bytes] = []
    size = 0
    for number, text in enumerate(texts, 1):
        try:
            data = str.encode(text)
        except (TypeError, UnicodeEncodeError):
            data = _odd_text(text, number)
        encoded.append(data)
        # Each row counts for something, so that a batch of empty texts ends too.
        size += len(data) + BATCH_BYTES // BATCH_ROWS
        if size >= BATCH_BYTES:
            yield _joined(encoded)
            encoded, size = [], 0
    if encoded:
        yield _joined(encoded)


def lone_text(documents: Any) -> Strings | None:
    """The text of a list of one, if nothing about it needs `text_batches` and its checks."""
    if type(documents) is not list or len(documents) != 1 or type(documents[0]) is not str:
        return None
    try:
        data = documents[0].encode()
    except UnicodeEncodeError:
        return None
    if len(data) > MAX_DOCUMENT_BYTES:
        return None
    return Strings(np.frombuffer(data, np.uint8), np.array((0, len(data)), np.int64))


def _joined(encoded: list[bytes]) -> Strings:
    offsets = np.array([0, *itertools.accumulate(map(len, encoded))], np.int64)
    return Strings(np.frombuffer(b"".join(encoded), np.uint8), offsets)


def _odd_text(text: Any, number: int) -> bytes:
    if _is_missing(text):
        return b""
    if isinstance(text, str):
        raise DataError(f"document {number}: the text holds a lone surrogate, which is not valid Unicode")
    raise DataError(f"document {number}: expected a text, found {type(text).__name__}")


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def numbered(contents: Iterable[Strings | Features]) -> Iterator[Documents]:
    first_row = 1
    for content in contents:
        if isinstance(content, Strings) and len(content.data) > MAX_DOCUMENT_BYTES:
            _check_limit(content.offsets, MAX_DOCUMENT_BYTES, "bytes", first_row)
        yield Documents.unlabelled(content, first_row)
        first_row += len(content.offsets) - 1


def _check_limit(offsets: Any, limit: int, unit: str, first_row: int) -> None:
    over = np.flatnonzero(np.diff(offsets) > limit)
    if len(over):
        raise DataError(f"document {first_row + over[0]}: it has more than {limit:,} {unit}")


def _with_labels(unlabelled: Iterator[Documents], labels: Any) -> Iterator[Documents]:
    if labels is None:
        yield from unlabelled
        return
    supply = _label_supply(labels)
    done = 0
    for batch in unlabelled:
        offsets, strings = supply.take(len(batch))
        if len(offsets) - 1 < len(batch):
            raise DataError(f"there are more documents than the {done + len(offsets) - 1:,} rows of labels")
        _check_limit(offsets, MAX_DOCUMENT_LABELS, "labels", batch.first_row)
        labelled = Documents(batch.content, offsets, strings, batch.ids, batch.first_row)
        if done == 0:
            refuse_flag_lists(labelled)
        yield labelled
        done += len(batch)
    if len(supply.take(1)[0]) > 1:
        raise DataError(f"there are more rows of labels than the {done:,} documents")


def _label_supply(labels: Any) -> LabelSupply:
    if is_tabular(labels):
        from mlnb.formats.objects.frames import label_supply

        return label_supply(labels)
    if isinstance(labels, str | bytes | Mapping | set | frozenset) or not isinstance(labels, Iterable):
        raise UsageError(
            f"labels must be a collection with an entry per document, not {type(labels).__name__}"
        )
    if isinstance(labels, list | tuple) and labels and all(_is_flag_row(row, labels[0]) for row in labels):
        raise DataError(
            "the labels are equally long lists of 0 and 1: pass numpy.array(labels) if that is an indicator "
            "matrix, or strings if 0 and 1 are the labels"
        )
    return ListedLabels(labels)


def _is_flag_row(row: Any, first: Any) -> bool:
    return (
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == len(first) > 1
        and all(isinstance(value, Real | np.bool_) and value in (0, 1) for value in row)
    )


class ListedLabels:
    """A LabelSupply over a collection of labels, or a single label, for each document."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._rows = enumerate(rows, 1)
        self._warned = False

    def take(self, count: int) -> Labels:
        encoded: list[bytes] = []
        lengths = []
        known: dict[str, bytes] = {}
        for number, row in itertools.islice(self._rows, count):
            before = len(encoded)
            if isinstance(row, str) and row not in known and not self._warned:
                self._warned = warn_if_several(row, f"document {number}", "give a list for each document")
            for label in row if type(row) is list else _members(row, number):
                if type(label) is not str:
                    label = label_text(label, f"document {number}")
                if (data := known.get(label)) is None:
                    data = known[label] = clean_label(label_text(label, f"document {number}")).encode()
                if data:
                    encoded.append(data)
            lengths.append(len(encoded) - before)
        return offsets_of(lengths), _joined(encoded)


def _members(row: Any, number: int) -> Iterable[Any]:
    if isinstance(row, set | frozenset):
        # A set's order changes from run to run.
        return sorted(label_text(label, f"document {number}") for label in row)
    return [row] if isinstance(row, str | bytes | Mapping) or not isinstance(row, Iterable) else row


def label_text(label: Any, where: str) -> str:
    """A label given as a string or a number; a missing one is empty."""
    if isinstance(label, str):
        if any("\ud800" <= character <= "\udfff" for character in ("" if label.isascii() else label)):
            raise DataError(f"{where}: a label holds a lone surrogate, which is not valid Unicode")
        return str.__str__(label)
    if _is_missing(label):
        return ""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    if isinstance(label, Integral):
        return str(label)
    if isinstance(label, float | np.floating):
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        return str(label).removesuffix(".0")
    raise DataError(f"{where}: a label must be a string or a number, not {type(label).__name__}")
