"""Transposing documents' words from CSR to CSC, by a counting sort whose rows are divided among threads."""

import numpy as np

from mlnb.counting.table import Table, cell_of
from mlnb.runtime.kernels import kernel
from mlnb.runtime.numerics import prefetch
from mlnb.runtime.threads import ordered_map, row_ranges
from mlnb.runtime.types import Floats, Ids, Keys, Longs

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
