"""CSV, and TSV with a header.

Arrow reads a block whose quoting is regular and whose rows are all as wide as the header. Any other
block goes to Python's reader, which can say which row is bad.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mlnb.arrays import Longs
from mlnb.errors import DataError
from mlnb.io.arrow import TEXT, Column, blanked, bools_of, strings_of, text_scalar
from mlnb.io.corpus import Corpus
from mlnb.io.readers.small_tables import QuotingError, csv_records, loose_cells, loose_records
from mlnb.io.streams import HEAD_BYTES
from mlnb.io.tables.columns import (
    HEADER_ROWS,
    SAMPLE_ROWS,
    by_number,
    choose_columns,
    find_header,
    header_despite_numbers,
    known_names,
    named_columns,
)
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.table_reader import TableReader, as_array
from mlnb.io.tables.text_check import check_text_columns
from mlnb.io.text_stream import LineBlock, TextStream, too_long

DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
# Annif's scripts write a tab between a text's subjects.
TABBED_URIS = re.compile(r"(?:\s*+<[^<>\s:]++:[^<>\s]*+>)++\s*+")
_UNCLOSED = "a quote opens here and is not closed properly"
# An unfinished record below this size is tried again with every block: a live pipe may send no more.
_SHORT_RECORD_BYTES = 1 << 16
_SAMPLE_LINES = 200


def find_layout(
    lines: list[str], delimiters: str, corpus: Corpus, min_names: int = 1
) -> tuple[str, int | None]:
    """The delimiter, and the index of the header's line if there is one."""

    def score(delimiter: str) -> tuple[int, int, int | None]:
        rows = [loose_cells(line, delimiter) for line in lines[:HEADER_ROWS]]
        header = None if by_number(corpus) else find_header(rows, corpus, min_names)
        if header is not None:
            return known_names(rows[header], corpus), len(rows[header]), header
        widths = [len(cells) for cells in rows if len(cells) > 1]
        return 0, max(map(widths.count, widths), default=0), None

    scores = {delimiter: score(delimiter) for delimiter in delimiters}
    best = max(scores, key=lambda delimiter: scores[delimiter][:2])
    return best, scores[best][2]


def sample_lines(sample: bytes) -> list[str]:
    """The first lines. A very long one is cut short, at a space if there is one."""
    lines = sample.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    short = (line if len(line) < HEAD_BYTES else line[:HEAD_BYTES].rsplit(b" ", 1)[0] for line in lines)
    return [line.decode(errors="replace").removesuffix("\r") for line in short]


def has_header(lines: list[str], corpus: Corpus) -> bool:
    """Whether tab-separated lines have a header. Naming a column implies one."""
    return bool(named_columns(corpus)) or find_layout(lines, "\t", corpus)[1] is not None


def read_delimited(text: TextStream, context: ReadContext, delimiters: str = ",;\t|") -> Iterator[ParsedRows]:
    blocks = text.blocks()
    first = next(blocks, None)
    if first is None or first.blank().all():
        return
    lines = [first.line(row) for row in range(min(len(first), HEADER_ROWS))]
    delimiter, header = find_layout(lines, delimiters, context.corpus)
    top = int(first.blank().argmin()) if header is None else header
    names = [name.strip() for name in loose_cells(first.line(top), delimiter)]
    if by_number(context.corpus) and first.line(top).count('"') % 2:
        # The first row may go on after a quoted line break.
        names = max(names, next(loose_records(lines[top:], delimiter)), key=len)
    if by_number(context.corpus):
        above = [loose_cells(line, delimiter) for line in lines]
        header = header_despite_numbers(above, context.corpus)
        if header is not None:
            names, top = above[header], header + 1
        names = [str(number + 1) for number in range(len(names))]
        context.detected.append("no header" if header is None else f"header on line {top}")
    else:
        if top in first.faults:
            raise context.error(top + 1, first.faults[top])
        if top:
            context.detected.append(f"header on line {top + 1}")
        top += 1
    try:
        columns = choose_columns(names, context)
    except DataError as error:
        hint = "" if by_number(context.corpus) else " (without a header: --text-column 1 --label-column 2)"
        raise DataError(f"{error}{hint}") from None
    cells_of = None
    if len(columns.used) < len(names):
        sample = [first.line(row) for row in range(top, min(len(first), top + SAMPLE_ROWS))]
        below = [cells for cells in loose_records(sample, delimiter) if len(cells) == len(names)]
        cells_of = [[cells[at] for cells in below] for at in range(len(names))].__getitem__
        check_text_columns(columns, context, cells_of)
    context.detected += [f"columns separated by {DELIMITERS[delimiter]}", columns.describe()]
    parser = _DelimitedParser(
        context, TableReader(columns, context, cells_of), delimiter, prefer_lines=delimiters == "\t"
    )
    yield from parser.parse(itertools.chain([first.part(top)], blocks))


@dataclass(frozen=True)
class _Records:
    """The complete records at the start of a block. `starts` are their lines, from 0; `used` counts lines."""

    table: dict[int, Column]
    starts: Longs
    used: int
    faults: dict[int, str]


class _DelimitedParser:
    """With `prefer_lines`, a stray quote never joins two whole rows: most TSV has no quoting."""

    def __init__(self, context: ReadContext, reader: TableReader, delimiter: str, prefer_lines: bool) -> None:
        self._prefer_lines = prefer_lines
        self._context = context
        self._reader = reader
        self._delimiter = delimiter
        self._names = list(reader.columns.header)
        # Spreadsheets pad the header too.
        self._width = max([*reader.columns.needed, *(i for i, name in enumerate(self._names) if name)]) + 1
        self._padding = b" \t\r" + delimiter.encode() + (b'"' if self._width > 1 else b"")

    def parse(self, blocks: Iterator[LineBlock]) -> Iterator[ParsedRows]:
        pending = None
        # Waiting until an unfinished record has doubled keeps the time linear.
        wanted = 0
        for block in itertools.chain(blocks, [None]):
            if block is not None:
                pending = block if pending is None else pending.followed_by(block)
            if pending is None or not pending.data or (block is not None and len(pending.data) < wanted):
                continue
            records = self._parse_with_arrow(pending, block is None) or self._parse_with_python(
                pending, block is None
            )
            if len(records.starts):
                yield self._rows(pending, records)
            pending = pending.part(records.used) if records.used < len(pending) else None
            self._context.splittable &= pending is None
            limit = self._context.corpus.max_document_bytes
            held = 0 if pending is None else len(pending.data)
            wanted = 0 if held < _SHORT_RECORD_BYTES else min(2 * held, limit + 1)

    def _rows(self, block: LineBlock, records: _Records) -> ParsedRows:
        starts, faults = records.starts, records.faults
        for index, cause in block.faults.items():
            if index < records.used:
                faults[int(np.searchsorted(starts, index, "right")) - 1] = cause
        # Empty rows, and the header again where files were joined, are told by their first text or field.
        columns = self._reader.columns
        position = columns.source([*columns.text, *columns.fields][0])
        cells = records.table[position]
        blank = np.zeros(len(starts), np.bool_)
        suspects = pc.or_(pc.equal(cells, text_scalar(self._names[position])), pc.ascii_is_space(cells))
        for row in np.flatnonzero(bools_of(suspects) | (np.diff(strings_of(cells).offsets) == 0)):
            line = block.line(starts[row])
            names = [name.strip() for name in loose_cells(line, self._delimiter)]
            repeated = self._width > 1 and names == self._names and not by_number(self._context.corpus)
            alone = (starts[row + 1] if row + 1 < len(starts) else records.used) == starts[row] + 1
            blank[row] = repeated or (not line.encode().strip(self._padding) and (alone or '"' not in line))
        table = records.table
        if blank.any():
            rows = np.flatnonzero(blank)
            table = {key: blanked(strings_of(column), rows).to_arrow() for key, column in table.items()}
        return self._reader.rows(table, starts + block.first_line, faults, blank)

    def _parse_with_arrow(self, block: LineBlock, final: bool) -> _Records | None:
        quotes = block.find('"')
        beside = np.concatenate((block.array[quotes[0::2] - 1], block.array[quotes[1::2] + 1]))
        if not np.isin(beside, list(b'"\r\n' + self._delimiter.encode())).all() or block.faults:
            return None
        last_lines = np.flatnonzero(np.searchsorted(quotes, block.newlines) % 2 == 0)
        if self._prefer_lines and len(last_lines) < len(block):
            return None
        if len(last_lines) == 0 and not final:
            limit = self._context.corpus.max_document_bytes
            if len(block.data) <= limit:
                return _Records({}, last_lines, 0, {})
            if not self._context.corpus.skip_bad_rows:
                raise self._context.error(block.first_line, f"{_UNCLOSED}, or {too_long(limit)}")
        if len(last_lines) == 0 or (final and len(quotes) % 2):
            return None
        starts = np.concatenate(([0], last_lines[:-1] + 1))
        starts = starts[block.starts[starts] < block.ends[starts]]
        end = int(block.newlines[last_lines[-1]]) + 1
        names = [str(column) for column in range(len(self._names))]
        wanted = [*self._reader.columns.needed, *range(self._width, len(names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(block.data).slice(0, end)),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=min(end + 1, 2**31 - 1), column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, TEXT),
                    include_columns=[names[column] for column in wanted],
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = {column: as_array(table[names[column]]) for column in wanted}
        overflow = any(len(strings_of(columns.pop(column)).data) for column in range(self._width, len(names)))
        if overflow or len(table) != len(starts):
            return None
        return _Records(columns, starts, int(last_lines[-1]) + 1, {})

    def _parse_with_python(self, block: LineBlock, final: bool) -> _Records:
        corpus = self._context.corpus
        lines = block.data.decode().split("\n")[:-1]
        spaced = f'{self._delimiter} "'.encode() in block.data
        records: list[list[str]] = []
        starts: list[int] = []
        faults: dict[int, str] = {}
        used = reread = 0
        cells: list[str] | None
        # Starts anew after each line that is taken literally.
        parser = None
        while used < len(lines) and (corpus.skip_bad_rows or not faults):
            if parser is None:
                following = ((row, lines[row]) for row in range(used, len(lines)))
                parser = csv_records(following, self._delimiter, spaced)
            try:
                if self._has_stray_quote(lines[used : used + 2]):
                    last, cells, parser = used, self._literal_cells(lines[used]), None
                else:
                    last, cells = next(parser)
            except QuotingError as error:
                size = len(block.data) - block.starts[used]
                if error.needs_more_lines and not final and size <= corpus.max_document_bytes:
                    break
                last, cells, parser = used, self._literal_cells(lines[used]), None
                reread += error.line - used
                if reread > 20 * len(lines):
                    raise self._context.error(block.first_line + used, _UNCLOSED) from None
            if cells is None or self._width_fault(cells):
                faults[len(records)] = _UNCLOSED if cells is None else self._width_fault(cells)
                cells = []
            records.append(cells + [""] * (self._width - len(cells)))
            starts.append(used)
            used = last + 1
        return _Records(self._reader.table_of(records), np.array(starts, np.int64), used, faults)

    def _has_stray_quote(self, two_lines: list[str]) -> bool:
        if not self._prefer_lines or two_lines[0].count('"') % 2 == 0 or len(two_lines) < 2:
            return False
        return all("\t" in line and self._literal_cells(line) for line in two_lines)

    def _literal_cells(self, line: str) -> list[str] | None:
        """Splits a line such as `"Hamlet" reviewed,drama` with quotes as text. None if it does not fit."""
        cells = line.rstrip("\r\n").split(self._delimiter)
        balanced = self._delimiter == "\t" or not any(cell.count('"') % 2 for cell in cells)
        if not balanced or self._width_fault(cells):
            return None
        return [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells]

    def _width_fault(self, cells: list[str]) -> str:
        overflow = "".join(cells[self._width :]).strip()
        if not overflow and (len(cells) >= self._width or not "".join(cells).strip()):
            return ""
        hint = f"; a cell with {DELIMITERS[self._delimiter]} in it needs quotes" if overflow else ""
        return f"expected {self._width} columns, found {len(cells)}{hint}"
