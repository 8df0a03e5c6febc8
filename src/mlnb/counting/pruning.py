"""The paper's online pruning: a threshold, a largest table, and a discount for what stays."""

import numpy as np

from mlnb.counting.table import Table, amount_of, cell_of, column_of
from mlnb.runtime.kernels import inlined, kernel
from mlnb.runtime.numerics import bits_of
from mlnb.runtime.types import Floats, Longs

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
