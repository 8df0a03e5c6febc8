"""Postings: for each word, the labels (or documents, or names) that have it, strongest first.

A posting is 32 bits. The low bits, as few as will do, are the column. The high bits are a value below 1,
as a float with 5 bits of exponent, so postings sort by value as whole numbers.
"""

from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Keys, Longs, Packed, int64, offsets_of
from mlnb.errors import DataError
from mlnb.jit.kernels import inlined, kernel
from mlnb.jit.numerics import bits_of, float_of
from mlnb.naive_bayes.table import Table, amount_of, column_of
from mlnb.text.keys import SortedKeys
from mlnb.threads import ordered_map, row_ranges

_LOWEST_EXPONENT = 95 << 23
_PIECE_CELLS = 1 << 16
_GRADE_SHIFT = 22


class Patch(NamedTuple):
    """Rows that stand in for those of the same id, or follow the last. `patching.py` makes them."""

    # Of the mixed row ids. The next two go by a key's rank.
    rows: SortedKeys
    starts: Longs
    lengths: Ids
    entries: Packed
    # Wider than the other rows' if columns were added.
    column_mask: np.uint32


NO_PATCH = Patch(
    SortedKeys.of(np.zeros(0, np.uint64)),
    np.zeros(0, np.int64),
    np.zeros(0, np.int32),
    np.zeros(0, np.uint32),
    np.uint32(0),
)


def mask_for(columns: int) -> np.uint32:
    return np.uint32((1 << max(columns - 1, 1).bit_length()) - 1)


class Postings(NamedTuple):
    # 32 bits, since most words are rare and their offsets would outweigh their postings.
    offsets: Packed
    entries: Packed
    columns: int
    column_mask: np.uint32
    # Only `plan_walk` reads it.
    patch: Patch = NO_PATCH

    @staticmethod
    def of(offsets: Array, entries: Packed, columns: int) -> "Postings":
        if len(entries) >= 2**32:
            raise DataError(f"{len(entries):,} postings are more than a model can hold: lower max_postings")
        return Postings(offsets.astype(np.uint32, copy=False), entries, columns, mask_for(columns))

    @staticmethod
    def of_lists(offsets: Longs, items: Ids, columns: int) -> "Postings":
        """Postings for unweighted lists: each item has the largest value, which is nearly 1."""
        lists = Postings.of(offsets, items.view(np.uint32), columns)
        return lists._replace(entries=lists.entries | ~lists.column_mask)

    def with_rows(self, kept: Longs) -> "Postings":
        """Only these rows, renumbered. The others must be empty."""
        return self._replace(offsets=self.offsets[np.append(kept, -1)])


class Renumbered(NamedTuple):
    """Postings under other word ids: word w has their row rows[w], or none for -1."""

    postings: Postings
    rows: Ids


@inlined
def value_of(posting: np.uint32, column_mask: np.uint32) -> Any:
    return float_of(
        np.uint32(np.uint32(posting & ~column_mask) >> np.uint32(4)) + np.uint32(_LOWEST_EXPONENT)
    )


@inlined
def posting_of(column: int, value: np.float32, column_mask: int) -> Any:
    rounded = (int64(bits_of(value)) - _LOWEST_EXPONENT << 4) + (column_mask >> 1)
    return min(max(rounded, 0), 0xFFFFFFFF) & ~column_mask | column


@inlined
def widened(posting: np.uint32, column_mask: np.uint32, wider_mask: np.uint32) -> Any:
    return posting & ~wider_mask | posting & column_mask


def build_postings(
    table: Table, row_weights: Floats, column_scales: Floats, most: int, threads: int
) -> Postings:
    """Each word's `most` strongest cells (0: all) as postings, valued amount * row weight * column scale.

    A row whose weight is 0 keeps none.
    """
    lengths = np.diff(table.offsets) * (row_weights > 0)
    postings = _unfilled(lengths, len(column_scales), most)

    def fill(rows: tuple[int, int]) -> None:
        first, last = rows
        keys = np.empty(table.offsets[last] - table.offsets[first], np.uint64)
        histogram = np.empty(1 << 32 - _GRADE_SHIFT, np.int64)
        keys = keys[: _pack(table, first, last, row_weights, column_scales, postings, histogram, keys)]
        keys.sort()
        _copy_strongest(keys, first, last, postings)

    list(ordered_map(fill, row_ranges(table.offsets, len(table.cells) // _PIECE_CELLS), threads))
    return postings


def merge_postings(first: Renumbered, second: Postings, most: int) -> Postings:
    """Each word's strongest postings of both. They must have the same mask, and no column in common."""
    lengths = np.append(np.diff(first.postings.offsets), 0)[first.rows] + np.diff(second.offsets)
    merged = _unfilled(lengths, second.columns, most)
    _merge(first, second, merged)
    return merged


def _unfilled(lengths: Array, columns: int, most: int) -> Postings:
    offsets = offsets_of(np.minimum(lengths, min(most or columns, columns)))
    return Postings.of(offsets, np.empty(offsets[-1], np.uint32), columns)


@kernel
def _merge(first: Renumbered, second: Postings, merged: Postings) -> None:
    ones, others = first.postings.entries, second.entries
    for word, row in enumerate(first.rows):
        one, ones_end = int64(first.postings.offsets[max(row, 0)]), first.postings.offsets[row + 1]
        other, others_end = int64(second.offsets[word]), second.offsets[word + 1]
        for place in range(merged.offsets[word], merged.offsets[word + 1]):
            if other == others_end or (one < ones_end and ones[one] > others[other]):
                merged.entries[place] = ones[one]
                one += 1
            else:
                merged.entries[place] = others[other]
                other += 1


@kernel
def _pack(
    table: Table,
    first: int,
    last: int,
    row_weights: Floats,
    column_scales: Floats,
    postings: Postings,
    histogram: Longs,
    keys: Keys,
) -> int:
    """Write keys that sort by row, then strongest first. Those far below a long row's cut are left out."""
    mask, size = int64(postings.column_mask), 0
    for row in range(first, last):
        start, weight = size, row_weights[row]
        room = int64(postings.offsets[row + 1]) - postings.offsets[row]
        if room == 0:
            continue
        for cell in table.cells[table.offsets[row] : table.offsets[row + 1]]:
            value = np.float32(amount_of(cell)) * weight * column_scales[column_of(cell)]
            posting = posting_of(int64(column_of(cell)), value, mask)
            keys[np.uint64(size)] = (row - first) << 32 | 0xFFFFFFFF - posting
            size += 1
        if size - start > room:
            for grade in range(len(histogram)):
                histogram[grade] = 0
            for key in keys[start:size]:
                histogram[np.uint32(key) >> _GRADE_SHIFT] += 1
            cut = 0
            while room > histogram[cut]:
                room -= histogram[cut]
                cut += 1
            end, size = size, start
            for key in keys[start:end]:
                keys[np.uint64(size)] = key
                size += int(np.uint32(key) >> _GRADE_SHIFT <= cut)
    return size


@kernel
def _copy_strongest(keys: Keys, first: int, last: int, postings: Postings) -> None:
    place = 0
    for row in range(first, last):
        entries, own = postings.entries[postings.offsets[row] : postings.offsets[row + 1]], keys[place:]
        for rank in range(len(entries)):
            entries[rank] = ~np.uint32(own[rank])
        place += len(entries)
        while place < len(keys) and int64(keys[place] >> np.uint64(32)) == row - first:
            place += 1
