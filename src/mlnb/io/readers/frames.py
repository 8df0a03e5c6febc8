"""Data frames, columns and matrices of NumPy, SciPy, pandas, Polars, Arrow and Hugging Face.

They are told apart by their interfaces. A table is read as a file with the same columns would be.
"""

import datetime
import json
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from mlnb.arrays import Array, Bools, Longs
from mlnb.errors import DataError, UsageError, quoted
from mlnb.io.arrow import Column, list_column, strings_of
from mlnb.io.corpus import (
    MAX_DOCUMENT_BYTES,
    TABLE_NAME,
    Corpus,
    Purpose,
    collected,
    is_dataset,
    is_records,
    is_table,
)
from mlnb.io.lists import (
    BATCH_BYTES,
    ROW_BYTES,
    ListedLabels,
    check_limit,
    text_batches,
)
from mlnb.io.readers.jsonl import read_records
from mlnb.io.tables.columns import ID_NAMES, SAMPLE_ROWS, column_key
from mlnb.io.tables.labels import Labels, is_missing, label_text
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.io.tables.table_reader import (
    TypedReader,
    as_array,
    as_flags,
    as_labels,
    as_text,
    decoded,
    features_of,
    filled_rows,
    flag_labels,
)
from mlnb.io.tables.times import with_times
from mlnb.io.tables.values import decimal_text
from mlnb.records import Documents, Features
from mlnb.strings import Strings

_BATCH_ROWS = 2048

_ROWS_CONVERTED_AT_ONCE = 1 << 18
_FEATURE_BYTES = 8


def table_batches(corpus: Corpus, purpose: Purpose, has_labels: bool) -> Iterator[Documents]:
    context = ReadContext(TABLE_NAME, corpus, purpose, has_labels=has_labels)
    return filter(len, validate_rows(context, with_times(read_table(context), context), 1))


def read_table(context: ReadContext) -> Iterator[ParsedRows]:
    table, context.unit = context.corpus.table, "row"
    if is_records(table):
        yield from read_records(table, context)
        return
    if is_dataset(table):
        yield from _read_dataset(table, context)
        return
    if hasattr(table, "iloc"):
        table = _with_index_columns(table, context.corpus.schema.columns)
    schema, column_at, count = _columns_of(table)
    has_head = hasattr(table, "iloc") or hasattr(table, "to_series")
    reader = TypedReader(schema, context, _columns_of(table.head(SAMPLE_ROWS))[1] if has_head else column_at)
    cells = {place: column_at(place) for place in reader.needed}
    for first in range(0, count, _BATCH_ROWS):
        batch = {place: column.slice(first, _BATCH_ROWS) for place, column in cells.items()}
        yield reader.rows(batch.__getitem__, first + 1, min(_BATCH_ROWS, count - first))


def _read_dataset(dataset: Any, context: ReadContext) -> Iterator[ParsedRows]:
    reader, first_row = None, 1
    # Not `dataset.data`, which still has the rows that a filter removed, in their order before a shuffle.
    for batch in dataset.with_format("arrow").iter(_BATCH_ROWS):
        reader = reader or TypedReader(_with_features(batch, dataset).schema, context, batch.column)
        yield reader.rows(batch.column, first_row, len(batch))
        first_row += len(batch)


def _with_features(table: pa.Table, dataset: Any) -> pa.Table:
    return table.replace_schema_metadata(dataset.features and dataset.features.arrow_schema.metadata)


def _with_index_columns(frame: Any, named: list[str]) -> Any:
    """The pandas frame, with the levels of its index that were named, or are called `id`, as columns too."""
    present = {column_key(str(name)) for name in frame.columns}
    wanted = {*map(column_key, named), *(ID_NAMES if present.isdisjoint(ID_NAMES) else ())} - present
    for level, name in enumerate(frame.index.names):
        if column_key(shown := "index" if name is None else str(name)) in wanted:
            frame = frame.assign(**{shown: frame.index.get_level_values(level)})
    return frame


def _columns_of(table: Any) -> tuple[pa.Schema, Callable[[int], Column], int]:
    """The columns' names and notes, a function that converts one of them, and the number of rows.

    Column by column: one that Arrow cannot hold does no harm unless it is used.
    """
    if hasattr(table, "iloc"):
        return _untyped(table.columns), lambda place: _any_column(table.iloc[:, place]), len(table)
    if hasattr(table, "to_series"):
        return _untyped(table.columns), lambda place: _any_column(table.to_series(place)), len(table)
    converted = as_arrow(table)
    return converted.schema, converted.column, len(converted)


def as_arrow(table: Any) -> pa.Table:
    try:
        if is_dataset(table):
            batches = list(table.with_format("arrow").iter(_BATCH_ROWS))
            return _with_features(pa.concat_tables(batches), table)
        return pa.Table.from_pandas(table, preserve_index=True) if hasattr(table, "iloc") else pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(f"a {type(table).__name__} cannot be read as a table: {error}") from None


def _untyped(names: Any) -> pa.Schema:
    return pa.schema([(str(name), pa.null()) for name in names])


def _arrow_column(values: Any) -> Column | None:
    """The values as an Arrow column, or None if Arrow cannot hold them, as with mixed types."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and str(getattr(values, "dtype", "")).lower() != "object":
        try:
            return pa.chunked_array(values)
        except (pa.ArrowException, TypeError, ValueError):
            return None
    return pa.array(values) if hasattr(values, "__arrow_c_array__") else None


def _any_column(values: Any) -> Column:
    if (column := _arrow_column(values)) is not None:
        return column
    items = list(values)
    if any(map(_holds_objects, items)):
        return _nested_column(items)
    if any(isinstance(item, list | tuple | set | frozenset | np.ndarray) for item in items):
        offsets, labels = ListedLabels(items).take(len(items))
        return list_column(offsets, labels.to_arrow())
    return Strings.of(_cell_text(item, row) for row, item in enumerate(items, 1)).to_arrow()


def _holds_objects(item: Any) -> bool:
    first = item[0] if isinstance(item, list | tuple | np.ndarray) and len(item) else item
    return isinstance(first, dict)


def _nested_column(items: list[Any]) -> Column:
    try:
        return pa.array(items, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Arrow needs one type for each key. As JSON, the cells are read like those of a CSV file.
        return Strings.of(
            "" if is_missing(item) else json.dumps(item, default=_jsonable) for item in items
        ).to_arrow()


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _cell_text(item: Any, row: int) -> str:
    if isinstance(item, Decimal):
        return "" if item.is_nan() else decimal_text(item)
    if isinstance(item, uuid.UUID | datetime.date | datetime.time | datetime.timedelta):
        # pandas' missing time is a date that differs from itself.
        return str(item) if item == item else ""
    return label_text(item, f"{TABLE_NAME}, row {row}")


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
    column = _arrow_column(documents)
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
        column = _arrow_column(labels)
        return None if column is None else as_labels(column)
    except pa.ArrowException as error:
        raise DataError(f"the labels cannot be used: {error}") from None


def flagged_rows(labels: Any) -> Bools | None:
    """Which rows of an indicator matrix or a table of flags have a flag, set or not. None for others."""
    if not is_table(labels):
        return np.ones(labels.shape[0], np.bool_) if _is_matrix(labels) else None
    schema, stored, count = _columns_of(collected(labels))
    return filled_rows(map(stored, range(len(schema))), count) if len(schema) > 1 else None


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
    schema, stored, _ = _columns_of(collected(table))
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
