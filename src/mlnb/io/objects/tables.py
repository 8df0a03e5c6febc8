"""Data frames, Arrow tables and Hugging Face datasets, read as a file with the same columns would be."""

import datetime
import json
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from mlnb.errors import UsageError
from mlnb.io.arrow import Column, column_of
from mlnb.io.corpus import TABLE_NAME, Corpus, Purpose
from mlnb.io.kinds import is_dataset
from mlnb.io.objects.lists import ListedLabels
from mlnb.io.tables.columns import ID_NAMES, column_key, named_columns
from mlnb.io.tables.labels import is_missing, label_text
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.io.tables.scalars import decimal_text
from mlnb.io.tables.typed import TypedReader
from mlnb.records import Documents
from mlnb.strings import Strings

_BATCH_ROWS = 2048


def table_batches(corpus: Corpus, purpose: Purpose) -> Iterator[Documents]:
    context = ReadContext(TABLE_NAME, corpus, purpose)
    return filter(len, validate_rows(context, read_table(context), 1))


def read_table(context: ReadContext) -> Iterator[ParsedRows]:
    table, context.unit = context.corpus.table, "row"
    if is_dataset(table):
        yield from _read_dataset(table, context)
        return
    if hasattr(table, "iloc"):
        table = _with_index_columns(table, named_columns(context.corpus))
    schema, column_at, count = columns_of(table)
    reader = TypedReader(schema, context)
    cells = {place: column_at(place) for place in reader.needed}
    for first in range(0, count, _BATCH_ROWS):
        batch = {place: column.slice(first, _BATCH_ROWS) for place, column in cells.items()}
        yield reader.rows(batch.__getitem__, first + 1, min(_BATCH_ROWS, count - first))


def _read_dataset(dataset: Any, context: ReadContext) -> Iterator[ParsedRows]:
    reader, first_row = None, 1
    # Not `dataset.data`, which still has the rows that a filter removed, in their order before a shuffle.
    for batch in dataset.with_format("arrow").iter(_BATCH_ROWS):
        reader = reader or TypedReader(_with_features(batch, dataset).schema, context)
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


def columns_of(table: Any) -> tuple[pa.Schema, Callable[[int], Column], int]:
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


def arrow_column(values: Any) -> Column | None:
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
    if (column := arrow_column(values)) is not None:
        return column
    items = list(values)
    if any(map(_holds_objects, items)):
        return _nested_column(items)
    if any(isinstance(item, list | tuple | set | frozenset | np.ndarray) for item in items):
        offsets, labels = ListedLabels(items).take(len(items))
        return pa.LargeListArray.from_arrays(column_of(offsets), labels.to_arrow())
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
    if isinstance(item, uuid.UUID | datetime.date):
        # pandas' missing time is a date that differs from itself.
        return str(item) if item == item else ""
    return label_text(item, f"{TABLE_NAME}, row {row}")
