"""The sparse table of counts, and its pruning. A word's row has a cell per label (or per document).

A cell is 24 bits of column and 40 bits of fixed-point amount, never 0. Whole numbers add up the same in any
order, so threads, shards and updates cannot change a sum.
"""

from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Doubles, Floats, Ids, Keys, Longs, Packed, int64, offsets_of, sizes_of
from mlnb.jit.kernels import inlined, kernel
from mlnb.jit.numerics import bits_of, prefetch
from mlnb.threads import ordered_map, row_ranges

MAX_COLUMNS = 1 << 24
COLUMN_SHIFT = np.uint64(40)
MAX_AMOUNT = (1 << 40) - 1
_PIECE_LOAD = 1 << 19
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


def add_tables(first: Renamed, second: Spread, label_count: int, threads: int, sign: int = 1) -> Table:
    """first + sign * second, without cells of 0 or less."""
    lengths = np.append(sizes_of(first.table.offsets), 0)[first.rows]
    widest = int(sizes_of(second.label_offsets).max(initial=0))

    def most_cells(bounds: tuple[int, int]) -> int:
        return int(lengths[slice(*bounds)].sum()) + _most_spread(second, *bounds, label_count)

    def add_rows(bounds: tuple[int, int]) -> Table:
        start, end = bounds
        scratch = _Scratch(
            np.zeros(label_count, np.int64),
            np.empty(label_count + 1, np.uint32),
            np.empty(_LISTED_AT_ONCE + widest + 4, np.uint64),
        )
        sums = Table(np.zeros(end - start + 1, np.int64), np.empty(rooms[bounds], np.uint64))
        _add_rows(first, second, sign, start, scratch, sums)
        return Table(sums.offsets, sums.cells[: sums.offsets[-1]])

    loads = offsets_of(lengths + 2 * np.append(sizes_of(second.table.offsets), 0)[second.rows] + 1)
    pieces = 1 if threads == 1 else int(loads[-1]) // max(_PIECE_LOAD, 4 * label_count) + 1
    ranges = row_ranges(loads, pieces) or [(0, 0)]
    rooms = dict(zip(ranges, ordered_map(most_cells, ranges, threads), strict=True))
    if len(ranges) == 1:
        return add_rows(ranges[0])
    # Each piece is copied as it comes, so that the next can have its memory. Room left empty takes none.
    offsets, cells = np.zeros(len(loads), np.int64), np.empty(sum(rooms.values()), np.uint64)
    for (start, end), piece in zip(ranges, ordered_map(add_rows, ranges, threads), strict=True):
        offsets[start + 1 : end + 1] = offsets[start] + piece.offsets[1:]
        cells[offsets[start] : offsets[end]] = piece.cells
    return Table(offsets, cells[: offsets[-1]])


@kernel
def _most_spread(second: Spread, start: int, end: int, label_count: int) -> int:
    """An upper bound on the cells that these words' rows expand to."""
    total, ends = 0, second.label_offsets
    for row in second.rows[start:end]:
        size = 0
        for cell in second.table.cells[second.table.offsets[max(row, 0)] : second.table.offsets[row + 1]]:
            size += ends[column_of(cell) + np.uint64(1)] - ends[column_of(cell)]
            if size >= label_count:
                break
        total += size
    return total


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
def _add_rows(first: Renamed, second: Spread, sign: int, start: int, scratch: _Scratch, sums: Table) -> None:
    """Fill `sums` with the rows from word `start` on."""
    totals, touched, out = scratch.totals, scratch.touched, sums.cells
    size = np.uint64(0)
    for done in range(len(sums.offsets) - 1):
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


_CELLS_A_THREAD = 1 << 16


def transpose(
    offsets: Longs, words: Ids, values: Floats, unit: float, word_count: int, threads: int = 1
) -> Table:
    """Rows of words to a table whose columns are those rows. A value of 1 becomes the amount `unit`."""
    # A share of the rows needs a place per word, which should weigh less than its cells.
    shares = row_ranges(offsets, min(threads, len(words) // (2 * word_count + _CELLS_A_THREAD)))
    free = np.zeros((len(shares), word_count), np.int64)
    table = Table(np.zeros(word_count + 1, np.int64), np.empty(len(words), np.uint64))

    def count(share: int) -> None:
        first, last = shares[share]
        _count_words(words[offsets[first] : offsets[last]], free[share])

    def fill(share: int) -> None:
        _fill_columns(offsets, *shares[share], words, values, float(unit), free[share], table.cells)

    list(ordered_map(count, range(len(shares)), threads))
    _share_out(free, table.offsets)
    list(ordered_map(fill, range(len(shares)), threads))
    return table


@kernel
def _count_words(words: Ids, counts: Longs) -> None:
    for place in range(len(words)):
        prefetch(counts, words[min(place + 24, len(words) - 1)])
        counts[np.uint32(words[place])] += 1


@kernel
def _share_out(free: Longs, offsets: Longs) -> None:
    """Turn each share's count of a word into the place of its first cell."""
    total = 0
    for word in range(free.shape[1]):
        for share in range(len(free)):
            free[share, word], total = total, total + free[share, word]
        offsets[word + 1] = total


@kernel
def _fill_columns(
    offsets: Longs, first: int, last: int, words: Ids, values: Floats, unit: float, free: Longs, cells: Keys
) -> None:
    for row in range(first, last):
        for place in range(offsets[row], offsets[row + 1]):
            if place + 24 < len(words):
                prefetch(free, words[place + 24])
                prefetch(cells, free[np.uint32(words[place + 12])])
            word = np.uint32(words[place])
            cells[free[word]] = cell_of(row, max(values[place] * unit + 0.5, 1))
            free[word] += 1


_GRADES = 1 << 15


def prune(table: Table, row_weights: Floats, threshold: float, most: int, discount: float) -> Table:
    """Drop amounts below `threshold`, then the smallest by amount * row weight beyond `most`. In place.

    Sizes within 1% of the cut count as equal, and an even sample of those stays.
    """
    if threshold <= 1 and len(table.cells) <= most and discount == 1:
        return table
    histogram = np.zeros(_GRADES, np.int64)
    _count_grades(table, row_weights, threshold, histogram)
    at_least = np.cumsum(histogram[::-1])[::-1]
    cut = max(int(np.count_nonzero(at_least > most)) - 1, 0)
    on_cut = int(histogram[cut])
    quota = min(most - int(at_least[cut]) + on_cut, on_cut)
    _keep(table, row_weights, threshold, cut, quota, on_cut, discount)
    return Table(table.offsets, table.cells[: table.offsets[-1]])


def scaled(table: Table, factor: float) -> Table:
    """The table with every amount multiplied by `factor`."""
    if factor == 1:
        return table
    copy = Table(table.offsets.copy(), table.cells.copy())
    return prune(copy, np.ones(len(table.offsets) - 1, np.float32), 0.0, len(table.cells), factor)


@inlined
def _grade(cell: np.uint64, weight: np.float32) -> int:
    return bits_of(np.float32(amount_of(cell)) * weight) >> 16 & _GRADES - 1  # type: ignore[no-any-return]


@kernel
def _count_grades(table: Table, row_weights: Floats, threshold: float, histogram: Longs) -> None:
    for row in range(len(row_weights)):
        for cell in table.cells[table.offsets[row] : table.offsets[row + 1]]:
            histogram[_grade(cell, row_weights[row])] += amount_of(cell) >= threshold


@kernel
def _keep(
    table: Table, row_weights: Floats, threshold: float, cut: int, quota: int, on_cut: int, discount: float
) -> None:
    size = start = credit = 0
    for row in range(len(row_weights)):
        end = table.offsets[row + 1]
        for cell in table.cells[start:end]:
            grade, large = _grade(cell, row_weights[row]), amount_of(cell) >= threshold
            stays = large & (grade > cut)
            if large & (grade == cut):
                credit += quota
                stays = credit >= on_cut
                credit -= stays * on_cut
            table.cells[size] = cell_of(column_of(cell), max(amount_of(cell) * discount + 0.5, 1))
            size += stays
        start, table.offsets[row + 1] = end, size
