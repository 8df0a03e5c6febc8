"""Excel workbooks: the first visible sheet that has a header."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple
from xml.parsers import expat

import numpy as np

from mlnb.errors import DataError, MlnbError, import_extra, quoted
from mlnb.io.streams import InputStream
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
from mlnb.io.tables.text_check import check_text_columns
from mlnb.io.text_stream import in_groups
from mlnb.reporting import log

# Real sheets shrink about tenfold.
_MAX_COMPRESSION_RATIO = 200
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")

_LAST_ROW, _LAST_COLUMN = 1 << 20, 1 << 14
_STRICT = b"http://purl.oclc.org/ooxml/"
_TRANSITIONAL = {
    b"spreadsheetml/main": b"spreadsheetml/2006/main",
    b"officeDocument/relationships": b"officeDocument/2006/relationships",
}
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class Sheet:
    """A worksheet, with what openpyxl's streaming reader misses: merged cells, and formulas without results.

    They come from a pass over the sheet's XML, since merged ranges are listed after the last row.
    """

    def __init__(self, workbook: Any, sheet: Any) -> None:
        self.title: str = sheet.title
        self.top = _top_rows(sheet)
        self._sheet = sheet
        # By first row, the column and last row of each range.
        self._merged = defaultdict[int, list[tuple[int, int]]](list)
        # The cells with formulas, but for those that store a text, which may well be empty.
        self._numeric_formulas = set[str]()
        # Programs that cannot calculate store 0, and ask the spreadsheet to do it.
        settings = workbook.archive.read(workbook.parser.workbook_part_name)
        self._has_placeholders = bool(_TO_BE_CALCULATED.search(settings))
        self._cell: dict[str, str] = {}
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._note
        parts = {each.name: link.target for each, link in workbook.parser.find_sheets()}
        with workbook.archive.open(parts[sheet.title]) as source:
            parser.ParseFile(source)

    def _note(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell = attributes
        elif tag == "f" and self._cell.get("t") != "str":
            self._numeric_formulas.add(self._cell.get("r", ""))
        elif tag == "mergeCell":
            from openpyxl.utils import range_boundaries

            column, first, _, last = range_boundaries(attributes["ref"])
            if first and last > first and column and column <= _LAST_COLUMN:
                self._merged[first].append((column - 1, last))

    def fault_of(self, cell: Any) -> str:
        """Why the cell holds nothing to read, or ""."""
        if cell.data_type == "e" and cell.value:
            return f"the cell {cell.coordinate} holds the error {cell.value}; mend or clear it"
        is_unset = cell.value is None or (self._has_placeholders and cell.value == 0)
        if is_unset and getattr(cell, "coordinate", None) in self._numeric_formulas:
            return f"the formula in {cell.coordinate} has no stored result; save the file from a spreadsheet"
        return ""

    def rows(self, header_rows: int) -> Iterator[Sequence[Any]]:
        """Yields the rows, with a merged cell below the header in each filled row that it spans."""
        from openpyxl.cell.read_only import EMPTY_CELL

        spanning: dict[int, tuple[Any, int]] = {}
        for number, row in enumerate(_stored_rows(self._sheet), 1):
            if spanning and any(cell.value is not None for cell in row):
                spanning = {column: span for column, span in spanning.items() if span[1] >= number}
                row = [*row, *[EMPTY_CELL] * (max(spanning, default=0) + 1 - len(row))]
                for column, (cell, _) in spanning.items():
                    row[column] = cell
            for column, last in self._merged.get(number, ()) if number > header_rows else ():
                if column < len(row):
                    spanning[column] = row[column], last
            yield row


def read_xlsx(stream: InputStream, context: ReadContext) -> Iterator[ParsedRows]:
    context.unit = "row"
    try:
        yield from _read_sheet(open_sheet(stream, context), context)
    except (MlnbError, MemoryError):
        raise
    # openpyxl has no error class of its own: damage surfaces as almost anything.
    except Exception as error:
        raise DataError(f"{stream.name}: not an xlsx workbook, or truncated or damaged: {error}") from None


def open_sheet(stream: InputStream, context: ReadContext) -> Sheet:
    """The first visible sheet that has a header, or else the first that has anything."""
    workbook = _open_workbook(stream.seekable_file(), context)
    sheets = [sheet for sheet in workbook.wb.worksheets if sheet.sheet_state == "visible"]
    tops = {sheet: _top_rows(sheet) for sheet in sheets}
    headed = [sheet for sheet in sheets if find_header(tops[sheet], context.corpus) is not None]
    chosen = headed or [sheet for sheet in sheets if any(map(any, tops[sheet]))] or sheets
    if len(chosen) > 1:
        log.warning(
            "%s: only the sheet %s is read, of %d", context.name, quoted(chosen[0].title), len(chosen)
        )
    context.detected.append(f"sheet {quoted(chosen[0].title)}")
    return Sheet(workbook, chosen[0])


def _open_workbook(file: BinaryIO, context: ReadContext) -> Any:
    """openpyxl's ExcelReader. Unlike `load_workbook`, it tells where in the archive each sheet lies."""
    archive = zipfile.ZipFile(file)
    _refuse_zip_bomb(archive, context)
    excel = import_extra("openpyxl.reader.excel", "excel", f"reading {context.name}")
    if _STRICT in archive.read("_rels/.rels"):
        file = _transitional(archive)
    with warnings.catch_warnings(action="ignore"):
        workbook = excel.ExcelReader(file, read_only=True, data_only=True)
        workbook.read()
    return workbook


def _refuse_zip_bomb(archive: zipfile.ZipFile, context: ReadContext) -> None:
    """Raises for a part that unpacks far beyond its size: openpyxl holds all strings in memory."""
    for part in archive.infolist():
        if part.file_size > max(
            context.corpus.max_document_bytes, _MAX_COMPRESSION_RATIO * part.compress_size
        ):
            raise DataError(
                f"{context.name}: a part of the workbook unpacks to {part.file_size:,} bytes, far more than "
                "text would; --max-document-bytes raises the limit"
            )


def _transitional(strict: zipfile.ZipFile) -> BinaryIO:
    """A Strict workbook under the usual namespaces. Its cells need no change."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in (name for name in strict.namelist() if name.endswith((".xml", ".rels"))):
            content = strict.read(name)
            for old, new in _TRANSITIONAL.items():
                content = content.replace(
                    b'="' + _STRICT + old, b'="http://schemas.openxmlformats.org/' + new
                )
            archive.writestr(name, content)
    return file


def _stored_rows(sheet: Any) -> Iterator[Sequence[Any]]:
    # Some programs record a wrong size for the sheet, and rows beyond it would be lost.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows()):
        if number > _LAST_ROW:
            raise ValueError("it has more rows than Excel allows")
        yield row


def _top_rows(sheet: Any) -> list[list[str]]:
    return [list(map(_displayed_text, row)) for row in itertools.islice(_stored_rows(sheet), HEADER_ROWS)]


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


def _read_sheet(sheet: Sheet, context: ReadContext) -> Iterator[ParsedRows]:
    top = sheet.top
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

    def cells_of(at: int) -> list[str]:
        return ["".join(cells[at : at + 1]) for cells in top[start:]]

    reader = TableReader(choose_columns(names, context), context, cells_of)
    check_text_columns(reader.columns, context, cells_of)
    context.detected.append(reader.columns.describe())
    records = _records(sheet, start, reader.columns)
    for group in in_groups(records, lambda record: sum(map(len, record.cells)) + len(record.cells)):
        faults = {row: record.fault for row, record in enumerate(group) if record.fault}
        table = reader.table_of([record.cells for record in group])
        yield reader.rows(table, np.array([record.number for record in group], np.int64), faults)


class _SheetRow(NamedTuple):
    number: int
    cells: list[str]
    fault: str


def _records(sheet: Sheet, header_rows: int, columns: Columns) -> Iterator[_SheetRow]:
    # A kept column is only copied, whatever it shows.
    used = replace(columns, kept={}).needed
    rows = sheet.rows(header_rows)
    for number, row in itertools.islice(enumerate(rows, 1), header_rows, None):
        cells = list(map(_displayed_text, row)) + [""] * len(columns.names)
        faults = {
            place: fault for place in used if place < len(row) and (fault := sheet.fault_of(row[place]))
        }
        for place in faults:
            cells[place] = ""
        if faults or "".join(cells).strip():
            yield _SheetRow(number, cells, next(iter(faults.values()), ""))
