"""The rows of a table of names that need no parser: most rows of most files, and maybe millions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Longs
from mlnb.io.arrow import cut, replaced, take
from mlnb.io.opening.blocks import LineBlock
from mlnb.io.readers.csv_records import QuotingError, csv_records
from mlnb.io.readers.name_tables import Layout
from mlnb.io.readers.small_tables import Lines
from mlnb.io.tables.labels import clean_label, composed
from mlnb.strings import Strings


class NamedLines(NamedTuple):
    """Labels with one name each, and the numbers of their lines."""

    numbers: Longs
    labels: Strings
    names: Strings


@dataclass(frozen=True)
class _SomeLines:
    """Lines with their numbers, which are decoded as they are needed."""

    parts: Sequence[tuple[Longs, Strings]]

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for numbers, lines in self.parts:
            yield from zip(numbers.tolist(), lines, strict=True)


def split_plain(blocks: Sequence[LineBlock], layout: Layout) -> tuple[list[NamedLines], Lines]:
    """What the plain lines say, and the other lines, to which `named_rows` gives their usual meaning."""
    if len(layout.name_columns) <= 1:
        plain, parts, follows_other = [], [], False
        for block in blocks:
            own, follows_other = _plain_lines(block, layout, follows_other)
            plain.append(own)
            rows = np.delete(np.arange(len(block)), own.numbers - block.first_line)
            parts.append(_numbered(block, rows, layout))
        # Between tabs, a quote that swallows a row is taken for text. Elsewhere it may be a long cell.
        if layout.delimiter == "\t" or _are_whole_records(_SomeLines(parts), layout.delimiter):
            return plain, _SomeLines(parts)
    return [], _SomeLines([_numbered(block, np.arange(len(block)), layout) for block in blocks])


def _numbered(block: LineBlock, rows: Longs, layout: Layout) -> tuple[Longs, Strings]:
    rows = rows[rows + block.first_line > layout.skipped_lines]
    return rows + block.first_line, cut(block.array, block.starts[rows], block.ends[rows])


def _are_whole_records(lines: Lines, delimiter: str) -> bool:
    try:
        return sum(1 for _ in csv_records(lines, delimiter, skip_spaces=True)) == sum(1 for _ in lines)
    except QuotingError:
        return False


def _plain_lines(block: LineBlock, layout: Layout, follows_other: bool) -> tuple[NamedLines, bool]:
    """Also whether the next block's first line follows one that is not plain."""
    width, marks = len(layout.header) or 2, block.find(layout.delimiter)
    firsts = np.searchsorted(marks, block.starts)
    is_plain = (np.diff(firsts, append=len(marks)) == width - 1) & (
        block.line_numbers() > layout.skipped_lines
    )
    returns = block.find("\r")
    special = np.append(block.find('"'), returns[block.array[returns + 1] != ord("\n")])
    is_plain[np.searchsorted(block.newlines, special)] = False
    rows = np.flatnonzero(is_plain)

    def cells(column: int, clean: Callable[[str], str]) -> Strings:
        starts = marks[firsts[rows] + column - 1] + 1 if column else block.starts[rows]
        ends = marks[firsts[rows] + column] if column < width - 1 else block.ends[rows]
        return _cleaned(cut(block.array, starts, ends), clean)

    labels = cells(layout.key_column, clean_label)
    names = cells(layout.name_columns[0][0] if layout.header else 1, lambda name: composed(name).strip())
    is_plain[rows] = (np.diff(labels.offsets) > 0) & (np.diff(names.offsets) > 0)
    # An open quote shows in the next line, so that goes to the parser too.
    follows = np.append(follows_other, ~is_plain)
    kept = np.flatnonzero(is_plain[rows] & ~follows[rows])
    return NamedLines(rows[kept] + block.first_line, take(labels, kept), take(names, kept)), follows[-1]


def _cleaned(cells: Strings, clean: Callable[[str], str]) -> Strings:
    """`clean` sees only the cells that it might change."""
    filled = np.flatnonzero(np.diff(cells.offsets))
    first, last = cells.data[cells.offsets[filled]], cells.data[cells.offsets[filled + 1] - 1]
    is_doubtful: Bools = np.zeros(len(cells), np.bool_)
    is_doubtful[filled] = (np.minimum(first, last) <= ord(" ")) | (first == ord("<"))
    # Letters from U+00C0 to U+02FF are composed, and none is a space.
    unusual = np.flatnonzero((cells.data == 0xC2) | (cells.data >= 0xCC))
    is_doubtful[np.searchsorted(cells.offsets, unusual, "right") - 1] = True
    rows = np.flatnonzero(is_doubtful)
    return replaced(cells, rows, Strings.of(map(clean, take(cells, rows)))) if len(rows) else cells
