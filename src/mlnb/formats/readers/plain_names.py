"""The rows of a table of names that need no parser: most rows of most files, and maybe millions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.documents import Strings
from mlnb.formats.arrow import cut, replaced, take
from mlnb.formats.opening.blocks import LineBlock
from mlnb.formats.readers.csv_records import QuotingError, csv_records
from mlnb.formats.readers.name_tables import Layout
from mlnb.formats.tables.labels import clean_label, composed
from mlnb.runtime.types import Bools, Longs

Lines = list[tuple[int, str]]


class NamedLines(NamedTuple):
    """Labels with one name each, and the numbers of their lines."""

    numbers: Longs
    labels: Strings
    names: Strings


def split_plain(blocks: Sequence[LineBlock], layout: Layout) -> tuple[list[NamedLines], Lines]:
    """What the plain lines say, and the other lines, to which `named_rows` gives their usual meaning."""
    if len(layout.name_columns) <= 1:
        plain, others = list[NamedLines](), Lines()
        for block in blocks:
            # An open quote shows in the next line too, so that goes to the parser as well.
            follows_other = bool(others) and others[-1][0] == block.first_line - 1
            plain.append(_plain_lines(block, layout, follows_other))
            rows = np.delete(np.arange(len(block)), plain[-1].numbers - block.first_line)
            others += _numbered(block, rows, layout)
        # Between tabs, a quote that swallows a row is taken for text. Elsewhere it may be a long cell.
        if layout.delimiter == "\t" or _are_whole_records(others, layout.delimiter):
            return plain, others
    return [], [line for block in blocks for line in _numbered(block, np.arange(len(block)), layout)]


def _numbered(block: LineBlock, rows: Longs, layout: Layout) -> Lines:
    rows = rows[rows + block.first_line > layout.skipped_lines]
    lines = cut(block.array, block.starts[rows], block.ends[rows])
    return list(zip((rows + block.first_line).tolist(), lines, strict=True))


def _are_whole_records(lines: Lines, delimiter: str) -> bool:
    try:
        return sum(1 for _ in csv_records(lines, delimiter, skip_spaces=True)) == len(lines)
    except QuotingError:
        return False


def _plain_lines(block: LineBlock, layout: Layout, follows_other: bool) -> NamedLines:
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
    is_plain &= np.append(not follows_other, is_plain[:-1])
    kept = np.flatnonzero(is_plain[rows])
    return NamedLines(rows[kept] + block.first_line, take(labels, kept), take(names, kept))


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
