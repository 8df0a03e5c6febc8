"""The sparse table of counts: a row per word, and in it a cell per label (or per document).

A cell is 24 bits of column and 40 bits of fixed-point amount, never 0. Whole numbers add up the same in any
order, so threads, shards and updates cannot change a sum.
"""

from typing import Any, NamedTuple

import numpy as np

from mlnb.runtime.arrays import Doubles, Floats, Ids, Keys, Longs, Packed, int64, offsets_of
from mlnb.runtime.kernels import inlined, kernel
from mlnb.runtime.numerics import prefetch
from mlnb.runtime.threads import map_row_ranges

MAX_COLUMNS = 1 << 24
COLUMN_SHIFT = np.uint64(40)
MAX_AMOUNT = (1 << 40) - 1
# Large enough that the allocator hands a piece back to the system when it is freed.
_PIECE_CELLS = 5 << 20
_LISTED_AT_ONCE = 128


class Table(NamedTuple):
    offsets: Longs
    cells: Keys

    @staticmethod
    def empty(rows: int = 0) -> "Table":
        return Table(np.zeros(rows + 1, np.int64), np.zeros(0, np.uint64))

    def columns(self) -> Ids:
        return (self.cells >> COLUMN_SHIFT).astype(np.int32)

    def amounts(self) -> Longs:
        return (self.cells & np.uint64(MAX_AMOUNT)).view(np.int64)


class Renamed(NamedTuple):
    """A table under other ids: word w is its row rows[w], and its column c is labels[c]. -1 is none."""

    table: Table
    rows: Ids
    labels: Ids


class Spread(NamedTuple):
    """Like Renamed, but column c goes to each of labels[label_offsets[c]:label_offsets[c + 1]]."""

    table: Table
    rows: Ids
    label_offsets: Longs
    labels: Ids

    @staticmethod
    def of(renamed: Renamed) -> "Spread":
        kept = renamed.labels >= 0
        return Spread(renamed.table, renamed.rows, offsets_of(kept), renamed.labels[kept])


class _Scratch(NamedTuple):
    totals: Longs
    touched: Packed
    listed: Keys


@inlined
def column_of(cell: np.uint64) -> Any:
    return cell >> COLUMN_SHIFT


@inlined
def amount_of(cell: np.uint64) -> Any:
    return int64(cell & np.uint64(MAX_AMOUNT))


@inlined
def cell_of(column: int, amount: float) -> np.uint64:
    return np.uint64(column) << COLUMN_SHIFT | np.uint64(min(amount, MAX_AMOUNT))


def add_tables(first: Renamed, second: Spread, label_count: int, threads: int, sign: int = 1) -> list[Table]:
    """first + sign * second, without cells of 0 or less, as pieces for `join_pieces`.

    Between the two calls a caller can free its inputs.
    """
    lengths = [np.append(np.diff(part.table.offsets), 0)[part.rows] for part in (first, second)]
    room = label_count + int(lengths[0].max(initial=0))

    widest = int(np.diff(second.label_offsets).max(initial=0))

    def add_range(word: int, last: int) -> list[Table]:
        scratch = _Scratch(
            np.zeros(label_count, np.int64),
            np.empty(label_count + 1, np.uint32),
            np.empty(_LISTED_AT_ONCE + widest + 4, np.uint64),
        )
        # Unless cells are spread, one piece is enough. Room that stays empty takes no memory.
        pieces, size = [], max(_PIECE_CELLS, sum(int(each[word:last].sum()) for each in lengths)) + room
        while word < last:
            offsets, cells = np.zeros(last - word + 1, np.int64), np.empty(size, np.uint64)
            done = _add_rows(first, second, sign, word, scratch, room, Table(offsets, cells))
            pieces.append(Table(offsets[: done + 1], cells[: offsets[done]]))
            word += done
        return pieces

    ranges = map_row_ranges(add_range, offsets_of(lengths[0] + 2 * lengths[1] + 1), threads)
    return [piece for pieces in ranges for piece in pieces]


def join_pieces(pieces: list[Table]) -> Table:
    """Empties `pieces` as it goes, so that memory holds the cells only once."""
    if len(pieces) == 1:
        return pieces.pop()
    offsets = offsets_of(
        np.concatenate([np.zeros(0, np.int64), *(np.diff(piece.offsets) for piece in pieces)])
    )
    cells, end = np.empty(offsets[-1], np.uint64), int(offsets[-1])
    while pieces:
        piece = pieces.pop().cells
        cells[end - len(piece) : end] = piece
        end -= len(piece)
    return Table(offsets, cells)


@inlined
def _spread_row(second: Spread, row: int, sign: int, scratch: _Scratch) -> Any:
    """Add a row to the totals; returns how many labels that touched.

    Cells are first listed a label at a time, so that the adding is one plain loop whose misses overlap.
    """
    cells, ends, labels = second.table.cells, second.label_offsets, second.labels
    totals, touched, listed = scratch
    place, end = second.table.offsets[row], second.table.offsets[row + 1]
    count = np.uint64(0)
    while place < end:
        size = 0
        while place < end and size < _LISTED_AT_ONCE:
            if place + 16 < len(cells):
                prefetch(ends, column_of(cells[np.uint64(place + 16)]))
                prefetch(labels, ends[column_of(cells[np.uint64(place + 8)])])
            cell = cells[np.uint64(place)]
            first, last = ends[column_of(cell)], ends[column_of(cell) + np.uint64(1)]
            amount = np.uint64(amount_of(cell))
            # Four at a time, needed or not: a loop as long as the list would be mispredicted for most cells.
            for start in range(first, last, 4):
                for each in range(start, start + 4):
                    label = np.uint64(labels[np.uint64(min(each, last - 1))])
                    listed[np.uint64(size + each - first)] = label << COLUMN_SHIFT | amount
            size += last - first
            place += 1
        for cell in listed[:size]:
            prefetch(totals, column_of(cell))
        for cell in listed[:size]:
            label = column_of(cell)
            touched[count] = label
            count += np.uint64(totals[label] == 0)
            totals[label] += sign * amount_of(cell)
    return count


@kernel
def _add_rows(
    first: Renamed, second: Spread, sign: int, start: int, scratch: _Scratch, room: int, sums: Table
) -> int:
    """Fill `sums` with the rows from word `start` on, while a row is sure to fit. Returns how many."""
    totals, touched, out = scratch.totals, scratch.touched, sums.cells
    size = np.uint64(0)
    for done in range(len(sums.offsets) - 1):
        if int64(size) + room > len(out):
            return done
        if start + done + 8 < len(first.rows):
            prefetch(first.table.offsets, first.rows[start + done + 8])
            prefetch(first.table.cells, first.table.offsets[max(first.rows[start + done + 4], 0)])
        own, other = first.rows[start + done], second.rows[start + done]
        count = _spread_row(second, other, sign, scratch) if other >= 0 else np.uint64(0)
        cells = first.table.cells[first.table.offsets[max(own, 0)] : first.table.offsets[own + 1]]
        # Cells are kept by branches, not sums: they nearly always are, and then no store waits for a load.
        for cell in cells:
            label, amount = first.labels[column_of(cell)], amount_of(cell)
            if label >= 0:
                if count:
                    amount += totals[np.uint32(label)]
                    totals[np.uint32(label)] = 0
                if amount > 0:
                    out[size] = cell_of(label, amount)
                    size += np.uint64(1)
        for label in touched[:count]:
            if totals[label] > 0:
                out[size] = cell_of(label, totals[label])
                size += np.uint64(1)
            totals[label] = 0
        sums.offsets[done + 1] = size
    return len(sums.offsets) - 1


def column_sums(table: Table, row_weights: Floats, column_count: int) -> Doubles:
    sums = np.zeros(column_count)
    _sum_columns(table, row_weights, sums)
    return sums


@kernel
def _sum_columns(table: Table, row_weights: Floats, sums: Doubles) -> None:
    for row in range(len(row_weights)):
        weight = np.float64(row_weights[row])
        for cell in table.cells[table.offsets[row] : table.offsets[row + 1]]:
            sums[column_of(cell)] += amount_of(cell) * weight
