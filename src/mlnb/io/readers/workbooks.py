"""What openpyxl's streaming reader misses: Strict workbooks, merged cells, and formulas without results."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO
from xml.parsers import expat

from mlnb.errors import import_extra

_LAST_ROW, _LAST_COLUMN = 1 << 20, 1 << 14
_STRICT = b"http://purl.oclc.org/ooxml/"
_TRANSITIONAL = {
    b"spreadsheetml/main": b"spreadsheetml/2006/main",
    b"officeDocument/relationships": b"officeDocument/2006/relationships",
}
_WORKBOOK = "xl/workbook.xml"
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


def open_workbook(file: BinaryIO, name: str) -> Any:
    openpyxl = import_extra("openpyxl", "excel", f"reading {name}")
    if _STRICT in (archive := zipfile.ZipFile(file)).read("_rels/.rels"):
        file = _transitional(archive)
    with warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(file, read_only=True, data_only=True)


def _transitional(strict: zipfile.ZipFile) -> BinaryIO:
    """The same workbook under the usual namespaces. Its cells need no change."""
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


def rows_of(sheet: Any) -> Iterator[Sequence[Any]]:
    # Some programs record a wrong size for the sheet, and rows beyond it would be lost.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows()):
        if number > _LAST_ROW:
            raise ValueError("it has more rows than Excel allows")
        yield row


class SheetLayout:
    """From a pass over the sheet's XML, since merged ranges are listed after the last row."""

    def __init__(self, sheet: Any) -> None:
        # By first row, the column and last row of each range.
        self._merged = defaultdict[int, list[tuple[int, int]]](list)
        # The cells with formulas, but for those that store a text, which may well be empty.
        self._numeric_formulas = set[str]()
        archive = sheet.parent._archive
        # Programs that cannot calculate store 0, and ask the spreadsheet to do it.
        self._has_placeholders = _WORKBOOK in archive.namelist() and bool(
            _TO_BE_CALCULATED.search(archive.read(_WORKBOOK))
        )
        self._cell: dict[str, str] = {}
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._note
        with sheet._get_source() as source:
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

    def with_merged_cells(self, rows: Iterable[Sequence[Any]], header_rows: int) -> Iterator[Sequence[Any]]:
        """Repeats each merged cell below the header in the rows that it spans, unless they are empty."""
        from openpyxl.cell.read_only import EMPTY_CELL

        spanning: dict[int, tuple[Any, int]] = {}
        for number, row in enumerate(rows, 1):
            if spanning and any(cell.value is not None for cell in row):
                spanning = {column: span for column, span in spanning.items() if span[1] >= number}
                row = [*row, *[EMPTY_CELL] * (max(spanning, default=0) + 1 - len(row))]
                for column, (cell, _) in spanning.items():
                    row[column] = cell
            for column, last in self._merged.get(number, ()) if number > header_rows else ():
                if column < len(row):
                    spanning[column] = row[column], last
            yield row
