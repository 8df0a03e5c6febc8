"""The lines and cells of the files that go with documents: names, hierarchies, lists and predictions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mlnb.errors import DataError
from mlnb.files import FilePath
from mlnb.io.corpus import Corpus
from mlnb.io.opening.streams import open_input
from mlnb.io.readers.csv_records import QuotingError, csv_records

if TYPE_CHECKING:
    from mlnb.io.opening.blocks import LineBlock, TextStream

# With their numbers. They can be gone through more than once.
Lines = Iterable[tuple[int, str]]

HEADER_LINES = 20
# RDF/XML may be all one line.
_LONGEST_LINE = 1 << 30


@contextlib.contextmanager
def opened_text(path: FilePath) -> Iterator[TextStream]:
    # Imported here, since it loads pyarrow.
    from mlnb.io.opening.blocks import TextStream

    with open_input(os.fspath(path)) as stream:
        yield TextStream(stream, Corpus((), max_document_bytes=_LONGEST_LINE))


def numbered_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """Every line of a text file in any encoding or compression, with its number."""
    with opened_text(path) as text:
        yield from lines_of(text)


def lines_of(text: TextStream) -> Iterator[tuple[int, str]]:
    for block in valid_blocks(text):
        yield from enumerate(block.lines(), block.first_line)


def valid_blocks(text: TextStream) -> Iterator[LineBlock]:
    for block in text.blocks():
        if block.faults:
            line = block.first_line + min(block.faults)
            raise DataError(f"{text.name}, line {line}: not valid UTF-8; save the file as UTF-8")
        yield block


def filled_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(path) if line.strip())


def table_rows(name: str, lines: Lines, delimiter: str) -> list[tuple[int, list[str]]]:
    return list(each_row(name, lines, delimiter))


def each_row(name: str, lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that has any, with its line's number. The quoting is checked first."""

    def rows() -> Iterator[tuple[int, list[str]]]:
        return (row for row in csv_records(lines, delimiter, skip_spaces=True) if "".join(row[1]).strip())

    try:
        has_quoting = any('"' in line or "\r" in line for _, line in lines)
        if has_quoting and (wrong := [at for at, cells in rows() if _swallows_rows(cells, delimiter)]):
            raise QuotingError(wrong[0], "a quoted cell holds whole rows; remove the stray quotes")
    except QuotingError as error:
        if delimiter == "\t":
            # Most tab-separated files know no quoting: their quotes are text.
            return ((number, line.split("\t")) for number, line in lines if line.strip())
        raise DataError(f"{name}, line {error.line}: {error}") from None
    return rows()


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a record of several lines would as well be a row for each."""
    first, *others = filter(str.strip, delimiter.join(cells).split("\n"))
    if delimiter == "\t":
        return any("\n" in cell and "\t" in cell for cell in cells)
    return bool(others) and all(line.count(delimiter) == len(cells) - 1 > 0 for line in (first, *others))
