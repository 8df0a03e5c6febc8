"""Excel workbooks: the first visible sheet that has a header."""

import datetime
import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mlnb.errors import DataError, MlnbError, quoted
from mlnb.io.opening.blocks import in_groups
from mlnb.io.opening.streams import InputStream
from mlnb.io.readers.workbooks import SheetLayout, open_workbook, rows_of
from mlnb.io.tables.columns import (
    HEADER_ROWS,
    Columns,
    by_number,
    choose_columns,
    find_header,
    header_despite_numbers,
)
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.table_reader import TableReader
from mlnb.reporting import log

# Real sheets shrink about tenfold.
_MAX_COMPRESSION_RATIO = 200
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


def read_xlsx(stream: InputStream, context: ReadContext) -> Iterator[ParsedRows]:
    context.unit = "row"
    file = stream.seekable_file()
    try:
        _refuse_zip_bomb(file, context)
        yield from _read_sheet(choose_sheet(open_workbook(file, stream.name), context), context)
    except (MlnbError, MemoryError):
        raise
    # openpyxl has no error class of its own: damage surfaces as almost anything.
    except Exception as error:
        raise DataError(f"{stream.name}: not an xlsx workbook, or truncated or damaged: {error}") from None


def _refuse_zip_bomb(file: BinaryIO, context: ReadContext) -> None:
    """Raises for a part that unpacks far beyond its size: openpyxl holds all strings in memory."""
    for part in zipfile.ZipFile(file).infolist():
        if part.file_size > max(
            context.corpus.max_document_bytes, _MAX_COMPRESSION_RATIO * part.compress_size
        ):
            raise DataError(
                f"{context.name}: a part of the workbook unpacks to {part.file_size:,} bytes, far more than "
                "text would; --max-document-bytes raises the limit"
            )


def choose_sheet(book: Any, context: ReadContext) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = {sheet: list(itertools.islice(_cells(sheet), HEADER_ROWS)) for sheet in sheets}
    headed = [sheet for sheet in sheets if find_header(tops[sheet], context.corpus) is not None]
    chosen = headed or [sheet for sheet in sheets if any(map(any, tops[sheet]))] or sheets
    if len(chosen) > 1:
        log.warning(
            "%s: only the sheet %s is read, of %d", context.name, quoted(chosen[0].title), len(chosen)
        )
    context.detected.append(f"sheet {quoted(chosen[0].title)}")
    return chosen[0]


def _cells(sheet: Any) -> Iterator[list[str]]:
    return (list(map(_displayed_text, row)) for row in rows_of(sheet))


def _displayed_text(cell: Any) -> str:
    """What the user sees in a cell."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and (
        digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or "")
    ):
        padded = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
        if float(padded) == value:
            return padded
    return str(value).removesuffix(".0")


def _read_sheet(sheet: Any, context: ReadContext) -> Iterator[ParsedRows]:
    top = list(itertools.islice(_cells(sheet), HEADER_ROWS))
    filled = [index for index, cells in enumerate(top) if any(cells)]
    if by_number(context.corpus):
        header = header_despite_numbers(top, context.corpus)
        start = 0 if header is None else header + 1
        names = [str(number + 1) for number in range(max(map(len, top), default=0))]
        context.detected.append(f"header on row {start}" if start else "no header")
    elif filled:
        header = find_header(top, context.corpus)
        start = 1 + (filled[0] if header is None else header)
        names = [name.strip() for name in top[start - 1]]
    else:
        start, names = len(top), []
    reader = TableReader(choose_columns(names, context), context)
    context.detected.append(reader.columns.describe())
    records = _records(sheet, start, reader.columns)
    for group in in_groups(records, lambda record: sum(map(len, record.cells)) + len(record.cells)):
        faults = {row: record.fault for row, record in enumerate(group) if record.fault}
        table = reader.table_of([record.cells for record in group])
        yield reader.rows(table, np.array([record.number for record in group], np.int64), faults)


class _Record(NamedTuple):
    number: int
    cells: list[str]
    fault: str


def _records(sheet: Any, header_rows: int, columns: Columns) -> Iterator[_Record]:
    layout = SheetLayout(sheet)
    # A kept column is only copied, whatever it shows.
    used = replace(columns, kept={}).needed
    rows = layout.with_merged_cells(rows_of(sheet), header_rows)
    for number, row in itertools.islice(enumerate(rows, 1), header_rows, None):
        cells = list(map(_displayed_text, row)) + [""] * len(columns.names)
        faults = {
            place: fault for place in used if place < len(row) and (fault := layout.fault_of(row[place]))
        }
        for place in faults:
            cells[place] = ""
        if faults or "".join(cells).strip():
            yield _Record(number, cells, next(iter(faults.values()), ""))
