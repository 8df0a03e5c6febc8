"""JSON Lines and JSON arrays.

Arrow reads a block whose lines all have the shape of its first. Any other block goes to Python's parser.
"""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mlnb.arrays import Longs
from mlnb.errors import quoted
from mlnb.io.arrow import TEXT, Column, list_column, strings_of
from mlnb.io.readers.json_records import Record, RecordStream, documents_in, parse_line, with_metadata
from mlnb.io.tables.columns import (
    ID_NAMES,
    LABEL_NAMES,
    SAMPLE_ROWS,
    TEXT_NAMES,
    choose_columns,
    column_key,
    label_names,
    listing,
)
from mlnb.io.tables.label_cells import CellSplitter, merged
from mlnb.io.tables.labels import (
    flattened_labels,
    is_flag_map,
    is_missing,
    labels_in,
    scalar_text,
    strings_in,
)
from mlnb.io.tables.nested import plain_key, text_in
from mlnb.io.tables.rows import ParsedRows, ReadContext, too_many_labels
from mlnb.io.tables.score_list import ScoreList
from mlnb.io.tables.table_reader import TableReader, as_array, as_text
from mlnb.io.tables.text_check import check_text_columns
from mlnb.io.tables.values import field_items
from mlnb.io.text_stream import BLOCK_BYTES, Item, LineBlock, TextStream, in_groups
from mlnb.records import Documents
from mlnb.strings import Strings

NOT_ONE_A_LINE = re.compile(rb"\s*(\[\s*[]{]|\[\s*\Z|\{[ \t]*\r?\n)")
_BATCH_RECORDS = 2048


def read_jsonl(text: TextStream, context: ReadContext) -> Iterator[ParsedRows]:
    reader = _JsonReader(context)
    if NOT_ONE_A_LINE.match(text.sample):
        context.splittable = False
        alone, stream = _is_alone(iter(RecordStream(text, context)))
        alone &= not text.sample.lstrip().startswith(b"[")
        documents = (each for record in stream for each in documents_in(record, context, alone))
        for records in in_groups(documents, lambda record: record.size):
            reader.detect_columns(records)
            yield reader.from_records(records)
        return
    alone, blocks = False, text.blocks()
    if not context.live and context.span is None and b"\n" not in text.sample.strip():
        alone, blocks = _is_alone(block for block in blocks if not block.blank().all())
    for block in blocks:
        block.faults.update(_lines_over_label_limit(block, context))
        alone = alone and np.count_nonzero(~block.blank()).item() == 1
        reader.detect_columns(reader.records(block, alone))
        yield reader.from_arrow(block) or reader.from_records(list(reader.records(block, alone)))


def read_records(dicts: Sequence[Any], context: ReadContext) -> Iterator[ParsedRows]:
    """Reads Python's dicts as the objects of a file would be read."""

    def record(row: int, given: Any) -> Record:
        if not isinstance(given, Mapping):
            return Record(row, 0, {}, f"expected a dict, found {type(given).__name__}")
        fields = {str(key): _plain(value) for key, value in given.items()}
        return Record(row, 0, with_metadata(fields, context.corpus))

    reader = _JsonReader(context)
    reader.detect_columns(itertools.starmap(record, enumerate(dicts, 1)))
    for first in range(0, len(dicts), _BATCH_RECORDS):
        rows = enumerate(dicts[first : first + _BATCH_RECORDS], first + 1)
        yield reader.from_records(list(itertools.starmap(record, rows)))


def _plain(value: Any) -> Any:
    """A collection as a list, and None for any kind of missing value."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, tuple | np.ndarray):
        return list(value)
    return None if is_missing(value) or type(value).__name__ == "NaTType" else value


def _is_alone(items: Iterator[Item]) -> tuple[bool, Iterator[Item]]:
    """Whether there is just one item, and all the items."""
    first = list(itertools.islice(items, 2))
    return len(first) == 1, itertools.chain(first, items)


def _lines_over_label_limit(block: LineBlock, context: ReadContext) -> dict[int, str]:
    """The error for each long line with too many labels, found without parsing the line."""
    long = np.flatnonzero(block.ends - block.starts > BLOCK_BYTES).tolist()
    if not long or not context.wants_labels:
        return {}
    limit = context.corpus.max_document_labels
    keys = "|".join(map(re.escape, label_names(context.corpus)))
    item = r'\s*+(?:"[^"\\]++"|\d++|\{[^{}]*+\})\s*+,'
    over_limit = re.compile(rf'\s*\{{[^[{{]*?"(?i:{keys})"\s*:\s*\[(?:{item}){{{limit}}}+')
    return {row: too_many_labels(limit) for row in long if over_limit.match(block.line(row))}


class _JsonReader:
    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._table: TableReader | None = None
        # Columns that are passed on as they were parsed, for `NestedReader`.
        self._sources: set[int] = set()
        self._keys: dict[int, str] = {}
        # The text columns that no record has had so far.
        self._unseen: list[int] = []
        self._has_text = True
        self._scores: ScoreList | None = None

    @functools.cached_property
    def _strings(self) -> CellSplitter:
        """Made once the columns are chosen, which may settle the separator."""
        return CellSplitter(self._context)

    def records(self, block: LineBlock, alone: bool) -> Iterator[Record]:
        for row in np.flatnonzero(~block.blank()).tolist():
            if row in block.faults:
                yield Record(block.first_line + row, 0, {}, block.faults[row])
            else:
                depth = self._context.corpus.max_json_depth
                record = parse_line(block.first_line + row, block.line(row), depth)
                yield from documents_in(record, self._context, alone)

    def detect_columns(self, records: Iterable[Record]) -> None:
        """Choose the columns from the first records' keys. Default text and id keys may first occur later."""
        if self._table is not None:
            return
        corpus = self._context.corpus
        keys: dict[str, str] = {}
        sample: list[dict[str, Any]] = []
        wants_labels = self._context.wants_labels
        label_keys = _first_keys(label_names(corpus))
        # An empty value is often left out, so a column may first occur in a later record.
        named = corpus.schema if wants_labels else replace(corpus.schema, labels=(), targets=())
        fields = (*named.fields, *(corpus.model_schema or named).fields)
        awaited = [_first_keys([name]) for name in (*named.texts, *fields, *named.labels, *named.targets)]
        for count, record in enumerate(records):
            if record.fault and not corpus.skip_bad_rows:
                raise self._context.error(record.line, record.fault)
            sample += [record.fields] * (count < SAMPLE_ROWS)
            for key in record.fields:
                keys.setdefault(plain_key(key), key)
            if count >= SAMPLE_ROWS and not any(
                own.isdisjoint(keys) for own in [*awaited, *[label_keys] * wants_labels]
            ):
                break
        if not keys:
            return
        self._context.note_choice()
        found = choose_columns(list(keys.values()), self._context)
        check_text_columns(
            found, self._context, lambda at: strings_in(row.get(found.names[at]) for row in sample)
        )
        self._context.detected.append(found.describe())
        self._scores = ScoreList.beside_labels(sample, found)
        # Where the schema leaves it open, more texts may first occur later still.
        is_open = not corpus.text_column and not named.is_strict and {*found.schema.texts} <= {*named.texts}
        later = [*(named.texts if is_open else () if named.texts else TEXT_NAMES), "answer"]
        later += ID_NAMES[:1] if keys.keys().isdisjoint(ID_NAMES) else ()
        names = [*keys.values(), *(name for name in later if _first_keys([name]).isdisjoint(keys))]
        columns = replace(choose_columns(names, self._context), schema=found.schema)
        self._table, self._has_text = TableReader(columns, self._context), bool(found.text)
        self._unseen = [column for column in columns.text if len(keys) <= column < len(names)]
        self._keys = {column: column_key(columns.names[column]) for column in columns.needed}
        self._sources = {*map(columns.source, columns.dotted), *columns.verdicts} - {*columns.kept.values()}
        self._sources |= {*columns.statuses, *columns.statuses.values()}

    def _rows(self, table: dict[int, Column], places: Longs, faults: dict[int, str]) -> ParsedRows:
        """The batch's rows, under a schema with the texts that have occurred so far."""
        assert self._table is not None
        columns = self._table.columns
        unseen = [column for column in self._unseen if not len(strings_of(as_text(table[column])).data)]
        if unseen != self._unseen:
            texts = tuple(columns.names[column] for column in columns.text if column not in unseen)
            schema = replace(columns.schema, texts=texts, is_strict=False)
            self._unseen, self._table.columns = unseen, replace(columns, schema=schema)
        return self._table.rows(table, places, faults)

    def from_arrow(self, block: LineBlock) -> ParsedRows | None:
        """Parse with Arrow. None if the block has a fault, or if Python's parser might read it otherwise."""
        filled = np.flatnonzero(block.starts < block.ends)
        if self._table is None or block.faults or len(filled) == 0 or not self._is_shallow(block):
            return None
        if (block.array[block.starts[filled]] != ord("{")).any():
            return None
        if (block.array[block.ends[filled] - 1] != ord("}")).any():
            return None
        columns = self._table.columns
        has_metadata = not self._context.corpus.text_column and b'"metadata"' in block.data
        if columns.dotted or columns.statuses or self._scores or has_metadata or self._context.regrouped:
            return None
        try:
            first = json.loads(block.line(filled[0]))
            names = {column: columns.names[column] for column in columns.needed}
            types = {name: _arrow_type(first.get(name)) for name in names.values()}
            types |= {names[c]: pa.list_(TEXT) for c in columns.labels if first.get(names[c]) is None}
            # A field's number has one spelling anyway.
            numbers = (names[c] for c in columns.fields if isinstance(first.get(names[c]), float))
            types |= dict.fromkeys(numbers, pa.float64())
            table = pyarrow.json.read_json(
                pa.BufferReader(block.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
                pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except (ValueError, pa.ArrowException):
            return None
        cells = {column: as_array(table[name]) for column, name in names.items()}
        # A missing value may be a key spelled another way, which only the slow path can see.
        valued = {*columns.fields, *columns.targets}
        usual = [column for column in cells if names[column] in first or column in {*columns.labels, *valued}]
        if len(table) != len(filled) or not set(usual) & set(
            columns.text if self._has_text else columns.fields
        ):
            return None
        nested = any(pa.types.is_nested(cells[c].type) for c in cells.keys() - {*columns.labels, *valued})
        if nested or any(_has_nulls(cells[column]) for column in usual):
            return None
        for column in columns.labels:
            if cells[column].type == TEXT and not self._strings_are_cells():
                cells[column] = _lists(*self._strings.unsplit(strings_of(cells[column])))
        return self._rows(cells, block.first_line + filled, {})

    def _is_shallow(self, block: LineBlock) -> bool:
        # "[" and "{" differ in one bit.
        openers = np.flatnonzero((block.array | 0x20) == ord("{"))
        most = np.diff(np.searchsorted(openers, block.newlines), prepend=0).max()
        return bool(most <= self._context.corpus.max_json_depth)

    def _strings_are_cells(self) -> bool:
        """Whether a string in place of the list is a cell to split, or a 0/1 flag, and not one label."""
        assert self._table is not None
        return self._has_separator() or len(self._table.columns.labels) > 1

    def _has_separator(self) -> bool:
        return bool(self._context.corpus.label_separator) or self._context.known_separator not in (
            None,
            "none",
        )

    def from_records(self, records: list[Record]) -> ParsedRows:
        places = np.array([record.line for record in records], np.int64)
        faults = {row: record.fault for row, record in enumerate(records) if record.fault}
        if self._table is None:
            causes = dict.fromkeys(range(len(records)), "the object is empty") | faults
            return ParsedRows(Documents.unlabelled(Strings.blank(len(records))), places, causes)
        columns = self._table.columns
        values: dict[int, list[Any]] = {column: [] for column in columns.needed}
        if overlap := self._sources & {*columns.used} - {*columns.statuses}:
            name = quoted(columns.names[min(overlap)])
            raise self._context.file_error(f"{name} cannot be used both whole and by its fields")
        for row, record in enumerate(records):
            try:
                cells = {} if record.fault else self._cells(record)
            except ValueError as error:
                faults[row], cells = str(error), {}
            for column, found in values.items():
                found.append(cells.get(column, ""))
        table = {column: self._column(column, found, places, faults) for column, found in values.items()}
        rows, keys = self._rows(table, places, faults), {self._keys.get(column) for column in columns.labels}
        if (is_explicit := rows.documents.is_explicit) is not None:
            for row in np.flatnonzero(~rows.documents.has_labels()).tolist():
                fields = records[row].fields.items()
                is_explicit[row] |= any(is_flag_map(value) for key, value in fields if plain_key(key) in keys)
        return rows

    def _cells(self, record: Record) -> dict[int, Any]:
        assert self._table is not None
        columns = self._table.columns
        fields = {plain_key(key): value for key, value in record.fields.items()}
        cells = {column: fields[key] for column, key in self._keys.items() if key in fields}
        if (self._has_text or not columns.fields) and cells.keys().isdisjoint(
            map(columns.source, columns.text)
        ):
            raise ValueError(f"the object has no text; its keys are {listing(list(record.fields))}")
        if (
            columns.labels
            and cells.keys().isdisjoint(columns.labels)
            and not self._context.corpus.schema.labels
        ):
            for key in fields.keys() & set(LABEL_NAMES):
                raise ValueError(f"the labels are under {quoted(key)}, unlike those of earlier rows")
        if self._scores and (source := columns.source(columns.labels[0])) in cells:
            cells[source] = self._scores.paired(cells[source], record.fields)
        for column, value in cells.items():
            if column in self._sources:
                continue
            if not isinstance(value, list | dict):
                cells[column] = scalar_text(value, "text")
            elif column in columns.labels:
                cells[column] = labels_in(value)
            elif column in columns.text:
                cells[column] = text_in(value)
            else:
                is_field = column in columns.fields and column not in columns.kept.values()
                spelt = json.dumps(field_items(value) if is_field else value, ensure_ascii=False, default=str)
                cells[column] = scalar_text(spelt, "text")
        return cells

    def _column(self, column: int, values: list[Any], places: Longs, faults: dict[int, str]) -> Column:
        assert self._table is not None
        if column in self._sources:
            return values
        has_lists = any(isinstance(value, list) for value in values)
        if column not in self._table.columns.labels or (self._strings_are_cells() and not has_lists):
            return Strings.of(values).to_arrow()
        strings = Strings.of(strings_in(values))
        listed = flattened_labels([[] if isinstance(value, str) else value for value in values])
        if not self._has_separator():
            return _lists(*merged([listed, self._strings.unsplit(strings)]))
        return _lists(*merged([listed, self._strings(strings, places, faults)]))


def _first_keys(names: Iterable[str]) -> set[str]:
    """The keys under which a record may have these columns: a dotted name may lead into its first part."""
    return {key for name in map(column_key, names) for key in (name, name.partition(".")[0])}


def _lists(offsets: Longs, items: Strings) -> Column:
    return list_column(offsets, items.to_arrow())


def _arrow_type(value: Any) -> pa.DataType:
    """The type to parse `value` as. A float fails as TEXT, so that Python's parser keeps its spelling."""
    if isinstance(value, list):
        return pa.list_(_arrow_type(value[0]) if value and not isinstance(value[0], list) else TEXT)
    # A number in the object may be a score, which Python's parser heeds.
    if isinstance(value, dict) and not any(isinstance(each, int | float) for each in value.values()):
        return pa.struct({"uri": TEXT})
    return pa.bool_() if isinstance(value, bool) else pa.int64() if isinstance(value, int) else TEXT


def _has_nulls(column: Column) -> bool:
    if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        return bool(column.null_count or pc.struct_field(column.values, "uri").null_count)
    return bool(column.null_count) or pa.types.is_struct(column.type)
