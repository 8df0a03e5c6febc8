"""Arrow columns to ParsedRows, for every format that has named columns."""

import functools
import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlnb.arrays import Bools, Longs, offsets_of
from mlnb.errors import DataError, quoted
from mlnb.io.arrow import Column, bools_of, column_of, longs_of, strings_of, take, text_scalar
from mlnb.io.tables.columns import PLURAL_LABEL_NAMES, Columns, column_key
from mlnb.io.tables.fields import FieldReader
from mlnb.io.tables.label_cells import CellSplitter, merged
from mlnb.io.tables.labels import Labels, cleaned, no_labels
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.scalars import scalar_texts
from mlnb.records import Documents
from mlnb.strings import Strings

_YES = Strings.of(["1", "1.0", "1,0", "1.00", "true", "yes", "x"]).to_arrow()
_NO = Strings.of(["0", "0.0", "0,0", "0.00", "false", "no", ""]).to_arrow()


def is_list(column: Column) -> bool:
    return pa.types.is_nested(column.type) and column.type.num_fields == 1 and hasattr(column, "values")


def as_array(column: Column) -> Column:
    """The column as one array, neither chunked nor dictionary-encoded."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices)
    return column


def as_text(column: Column) -> Column:
    """Any column as valid large_string, with "" for what is missing. Raises ArrowException."""
    column = as_array(column)
    if pa.types.is_nested(column.type):
        serialised = (json.dumps(value, ensure_ascii=False, default=str) for value in column.to_pylist())
        return Strings.of("" if text == "null" else text for text in serialised).to_arrow()
    text = scalar_texts(column)
    text.validate(full=True)
    return pc.coalesce(text, text_scalar("")) if text.null_count else text


def list_items(column: Column) -> Labels:
    """Flattens a column of lists. An item such as Annif's {uri: ...} becomes its URI."""
    lengths = np.zeros(len(column), np.int64)
    lengths[bools_of(column.is_valid())] = longs_of(pc.list_value_length(column).drop_null())
    items = pc.list_flatten(column)
    if pa.types.is_struct(items.type) and items.type.get_field_index("uri") >= 0:
        items = pc.struct_field(items, "uri")
    if pa.types.is_nested(items.type):
        raise pa.ArrowInvalid(f"expected strings or numbers, found {items.type}")
    return offsets_of(lengths), strings_of(as_text(items))


def as_labels(column: Column) -> Labels:
    """The labels of a column that has a list, or a single label, in each row."""
    column = as_array(column)
    if is_list(column):
        return cleaned(*list_items(column))
    if pa.types.is_nested(column.type):
        raise pa.ArrowInvalid(f"expected labels, found {column.type}")
    return cleaned(np.arange(len(column) + 1), strings_of(as_text(column)))


def as_flags(column: Column) -> tuple[Bools, Bools]:
    """Which cells say yes, and which say neither yes nor no."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(as_text(column)))
    yes = bools_of(pc.is_in(text, _YES))
    return yes, ~yes & ~bools_of(pc.is_in(text, _NO))


def flag_labels(flags: list[Bools], names: Strings) -> Labels:
    """The labels of a 0/1 column for each of `names`."""
    rows, columns = np.nonzero(np.stack(flags, axis=1))
    return cleaned(np.searchsorted(rows, np.arange(len(flags[0]) + 1)), take(names, columns))


def as_document_text(column: Column) -> Column:
    column = as_array(column)
    if is_list(column):
        offsets, words = list_items(column)
        lists = pa.LargeListArray.from_arrays(column_of(offsets), words.to_arrow())
        return pc.binary_join(lists, text_scalar(" "))
    if pa.types.is_nested(column.type):
        raise pa.ArrowInvalid(f"expected text, found {column.type}")
    return as_text(column)


def _join_with_newline(first: Strings, second: Strings) -> Strings:
    if len(first.data) == 0 or len(second.data) == 0:
        return first if len(first.data) else second
    both = (np.diff(first.offsets) > 0) & (np.diff(second.offsets) > 0)
    breaks = Strings(np.full(both.sum(), ord("\n"), np.uint8), offsets_of(both))
    return strings_of(pc.binary_join_element_wise(first.to_arrow(), second.to_arrow(), breaks.to_arrow()))


class TableReader:
    """Turns batches of columns into ParsedRows. The first batch decides which columns are 0/1 flags."""

    def __init__(self, columns: Columns, context: ReadContext) -> None:
        self.columns = columns
        self._context = context
        context.origin = context.origin._replace(has_columns=True)
        self._splitters = {
            column: CellSplitter(context, column_key(columns.names[column]) in PLURAL_LABEL_NAMES)
            for column in columns.labels
        }
        self._fields = FieldReader(columns, context)
        # Columns that repeat a name, as Jira's do, each hold a label.
        detects = context.corpus.label_separator is None
        self._whole = columns.repeated if detects else set()
        may_be_flags = len(columns.labels) > 1 and detects
        self._is_flag: dict[int, bool] = {} if may_be_flags else dict.fromkeys(columns.labels, False)

    def table_of(self, records: list[list[str]]) -> dict[int, Column]:
        """The needed columns of rows of cells."""
        return {at: Strings.of(cells[at] for cells in records).to_arrow() for at in self.columns.needed}

    def rows(
        self, table: Mapping[int, Column], places: Longs, faults: dict[int, str], blank: Bools | None = None
    ) -> ParsedRows:
        columns = self.columns
        try:
            table, rejected = self._fields.read(table, faults, len(places))
            texts = [strings_of(as_document_text(table[column])) for column in columns.text]
            ids = None if columns.id is None else pc.utf8_trim_whitespace(as_text(table[columns.id]))
            documents = Documents(
                functools.reduce(_join_with_newline, texts),
                *self._labels(table, places, faults),
                None if ids is None else strings_of(ids),
                kept_columns={
                    name: strings_of(as_text(table[place])) for name, place in columns.kept.items()
                },
            )
        except pa.ArrowException as error:
            where = f"{self._context.unit}s {places[0]} to {places[-1]}"
            raise DataError(f"{self._context.name}, {where}: a column cannot be used: {error}") from None
        return ParsedRows(documents, places, faults, blank, rejected)

    def _labels(self, table: Mapping[int, Column], places: Longs, faults: dict[int, str]) -> Labels:
        parts, flags, flag_names = [], [], []
        for position in self.columns.labels:
            column, name = as_array(table[position]), self.columns.names[position]
            if pa.types.is_nested(column.type):
                parts.append(as_labels(column))
                continue
            if position in self._whole:
                parts.append(self._splitters[position].unsplit(strings_of(as_text(column))))
                continue
            if self._is_flag.get(position, True):
                yes, odd = as_flags(column)
                if position not in self._is_flag and (filled := _count_filled(column)):
                    self._is_flag[position] = 2 * odd.sum() <= filled
                    self._context.note_choice()
                if self._is_flag.get(position, True):
                    flags.append(yes)
                    flag_names.append(name)
                    for row in np.flatnonzero(odd).tolist():
                        faults.setdefault(row, _not_a_flag(name, column[row].as_py()))
                    continue
            parts.append(self._splitters[position](strings_of(as_text(column)), places, faults))
        if flags:
            parts.append(flag_labels(flags, Strings.of(flag_names)))
        return merged(parts) if parts else no_labels(len(places))


def _count_filled(column: Column) -> int:
    return int(np.count_nonzero(np.diff(strings_of(as_text(column)).offsets)))


def _not_a_flag(name: str, value: object) -> str:
    return (
        f"the 0/1 column {quoted(name)} holds {quoted(value)}; if its cells are labels themselves, "
        "give --label-separator none"
    )
