"""Texts and labels held in Python's own collections. Arrow is not imported for them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mlnb.arrays import offsets_of
from mlnb.errors import DataError, UsageError
from mlnb.io.corpus import MAX_DOCUMENT_BYTES
from mlnb.io.tables.labels import (
    Labels,
    clean_label,
    is_missing,
    label_text,
)
from mlnb.strings import Strings

BATCH_BYTES = 1 << 20
# What each row adds to a batch's size, so that a batch of empty texts ends too.
ROW_BYTES = 32


def text_batches(texts: Iterable[Any]) -> Iterator[Strings]:
    """Encodes and checks texts, in batches of about BATCH_BYTES. A missing value is an empty text."""
    encoded: list[bytes] = []
    offsets, done = [0], 0
    size, room = 0, BATCH_BYTES
    for text in texts:
        try:
            data = str.encode(text)
        except (TypeError, UnicodeEncodeError):
            data = _missing_text(text, done + len(offsets))
        if (length := len(data)) > MAX_DOCUMENT_BYTES:
            raise DataError(f"document {done + len(offsets)}: it has more than {MAX_DOCUMENT_BYTES:,} bytes")
        encoded.append(data)
        size += length
        offsets.append(size)
        room -= ROW_BYTES
        if size >= room:
            yield _strings(encoded, offsets)
            done += len(encoded)
            encoded, offsets = [], [0]
            size, room = 0, BATCH_BYTES
    if encoded:
        yield _strings(encoded, offsets)


def lone_text(text: str) -> Strings:
    (batch,) = text_batches((text,))
    return batch


def _strings(encoded: list[bytes], offsets: list[int]) -> Strings:
    return Strings(np.frombuffer(b"".join(encoded), np.uint8), np.array(offsets, np.int64))


def _missing_text(text: Any, number: int) -> bytes:
    if is_missing(text):
        return b""
    if isinstance(text, str):
        raise DataError(f"document {number}: the text holds a lone surrogate, which is not valid Unicode")
    raise DataError(f"document {number}: expected a text, found {type(text).__name__}")


def check_limit(offsets: Any, limit: int, unit: str, first_row: int) -> None:
    over = np.flatnonzero(np.diff(offsets) > limit)
    if len(over):
        raise DataError(f"document {first_row + over[0]}: it has more than {limit:,} {unit}")


class ListedLabels:
    """Encodes labels a batch at a time. Each document has a collection of labels, or a single one."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._rows = enumerate(rows, 1)

    def take(self, count: int) -> Labels:
        encoded: list[bytes] = []
        lengths = []
        known: dict[str, bytes] = {}
        for number, row in itertools.islice(self._rows, count):
            before = len(encoded)
            for label in row if type(row) is list else _members(row, number):
                if type(label) is not str:
                    label = label_text(label, f"document {number}")
                if (data := known.get(label)) is None:
                    data = known[label] = clean_label(label_text(label, f"document {number}")).encode()
                if data:
                    encoded.append(data)
            lengths.append(len(encoded) - before)
        return offsets_of(lengths), _strings(encoded, [0, *itertools.accumulate(map(len, encoded))])


def _members(row: Any, number: int) -> Iterable[Any]:
    if isinstance(row, set | frozenset):
        # A set's order changes from run to run.
        return sorted(label_text(label, f"document {number}") for label in row)
    return [row] if isinstance(row, str | bytes | Mapping) or not isinstance(row, Iterable) else row


def label_collection(option: str, labels: Any) -> list[str]:
    """Labels as the readers spell them, from a collection or a file."""
    from mlnb.io.readers.label_files import read_label_list
    from mlnb.io.tables.labels import clean_label, label_text

    if isinstance(labels, os.PathLike):
        return read_label_list(labels)
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise UsageError(f"{option} takes a collection of labels or a Path, not {labels!r}")
    return [clean_label(label_text(label, option)) for label in labels]
