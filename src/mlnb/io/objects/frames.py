"""Columns and matrices of NumPy, SciPy, pandas, Polars and Arrow, told apart by their interfaces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mlnb.arrays import Array, Longs
from mlnb.errors import DataError, UsageError, quoted
from mlnb.io.arrow import Column, strings_of
from mlnb.io.corpus import MAX_DOCUMENT_BYTES
from mlnb.io.kinds import collected, is_table
from mlnb.io.objects.lists import (
    BATCH_BYTES,
    ROW_BYTES,
    check_limit,
    text_batches,
)
from mlnb.io.objects.tables import arrow_column, columns_of
from mlnb.io.tables.labels import Labels
from mlnb.io.tables.scalars import decoded, features_of
from mlnb.io.tables.table_reader import (
    as_array,
    as_flags,
    as_labels,
    as_text,
    flag_labels,
)
from mlnb.records import Features
from mlnb.strings import Strings

_ROWS_CONVERTED_AT_ONCE = 1 << 18
_FEATURE_BYTES = 8


def _batch_ranges(sizes: Longs) -> Iterator[tuple[int, int]]:
    """The ranges of rows that `text_batches` would make, given each row's size in bytes."""
    totals = np.concatenate(([0], np.cumsum(sizes + ROW_BYTES)))
    first = 0
    while first < len(sizes):
        last = min(int(np.searchsorted(totals, totals[first] + BATCH_BYTES)), len(sizes))
        yield first, last
        first = last


def _is_matrix(value: Any) -> bool:
    two_dimensional = len(getattr(value, "shape", ())) == 2
    return hasattr(value, "tocsr") or (two_dimensional and np.asarray(value).dtype.kind in "biuf")


def content_batches(documents: Any) -> Iterator[Strings | Features]:
    if _is_matrix(documents):
        return _feature_batches(documents)
    if hasattr(documents, "shape") and len(documents.shape) != 1:
        raise UsageError(f"expected one text for each document, not an array of shape {documents.shape}")
    column = arrow_column(documents)
    return text_batches(documents) if column is None else _arrow_texts(column)


def _arrow_texts(column: Column) -> Iterator[Strings]:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if "string" not in str(kind).partition("<")[0] and column.null_count < len(column):
        raise DataError(f"expected a column of texts, found {kind}")
    for start in range(0, len(column), _ROWS_CONVERTED_AT_ONCE):
        try:
            texts = strings_of(as_text(column.slice(start, _ROWS_CONVERTED_AT_ONCE)))
        except pa.ArrowException as error:
            raise DataError(f"the column of texts cannot be used: {error}") from None
        for first, last in _batch_ranges(np.diff(texts.offsets)):
            batch = texts.slice(first, last)
            check_limit(batch.offsets, MAX_DOCUMENT_BYTES, "bytes", start + first + 1)
            yield batch


def _as_csr(matrix: Any) -> tuple[Longs, Array, Array]:
    """Offsets, columns and values of the entries that are not zero."""
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise UsageError(f"expected a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}")
    if not hasattr(matrix, "tocsr"):
        rows, columns = np.nonzero(matrix := np.asarray(matrix))
        return np.searchsorted(rows, np.arange(len(matrix) + 1)), columns, matrix[rows, columns]
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format or not matrix.data.all():
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix.indptr.astype(np.int64), matrix.indices, matrix.data


def _feature_batches(matrix: Any) -> Iterator[Features]:
    offsets, keys, values = _as_csr(matrix)
    for first, last in _batch_ranges(np.diff(offsets) * _FEATURE_BYTES):
        start, end = offsets[first], offsets[last]
        with np.errstate(over="ignore"):
            counts = values[start:end].astype(np.float32)
        for place in start + np.flatnonzero(~np.isfinite(counts) | (counts < 0))[:1]:
            raise DataError(
                f"document {np.searchsorted(offsets, place, 'right')}: the value {values[place]} in column "
                f"{keys[place]} is negative or not finite, so it is not a count"
            )
        yield Features(offsets[first : last + 1] - start, keys[start:end].astype(np.uint64), counts)


def frame_labels(labels: Any) -> Labels | None:
    """All rows' labels, or None if Arrow cannot hold them.

    An indicator matrix names its labels by column number, and a table of flags by column name.
    """
    try:
        if is_table(labels):
            return _table_labels(labels)
        if _is_matrix(labels):
            return _indicator_labels(labels)
        if getattr(labels, "shape", None) == ():
            raise UsageError("labels must be a collection with an entry per document")
        column = arrow_column(labels)
        return None if column is None else as_labels(column)
    except pa.ArrowException as error:
        raise DataError(f"the labels cannot be used: {error}") from None


def _indicator_labels(matrix: Any) -> Labels:
    offsets, columns, values = _as_csr(matrix)
    if matrix.shape[1] == 1 and not hasattr(matrix, "tocsr"):
        raise UsageError(
            "labels of shape (n, 1) are ambiguous: flatten them, or give a list for each document"
        )
    for place in np.flatnonzero(values != 1)[:1]:
        row = np.searchsorted(offsets, place, "right")
        raise DataError(f"document {row}: an indicator matrix holds only 0 and 1, not {values[place]}")
    return offsets, Strings.of_numbers(columns)


def _table_labels(table: Any) -> Labels:
    schema, stored, _ = columns_of(collected(table))
    names, features = schema.names, features_of(schema)

    def column(place: int) -> Column:
        return decoded(as_array(stored(place)), schema.field(place), features.get(names[place]))

    if not names:
        raise DataError("the table of labels has no columns")
    if len(names) == 1:
        return as_labels(column(0))
    flags = []
    for position, name in enumerate(names):
        yes, odd = as_flags(column(position))
        if odd.any():
            raise DataError(f"document {odd.argmax() + 1}: the label column {quoted(name)} is not 0 or 1")
        flags.append(yes)
    return flag_labels(flags, Strings.of(names))
