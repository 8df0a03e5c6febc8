"""Postings: for each word, the labels (or documents, or names) that have it, strongest first.

A posting is 32 bits. The low bits, as few as will do, are the column. The high bits are a value below 1,
as a float with 5 bits of exponent, so postings sort by value as whole numbers.
"""

import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import (
    Array,
    Doubles,
    Floats,
    Ids,
    Keys,
    Longs,
    Packed,
    int64,
    offsets_of,
    sizes_of,
    take_spans,
)
from mlnb.errors import DataError
from mlnb.jit.kernels import inlined, kernel, subkernel
from mlnb.jit.numerics import bits_of, float_of, mix, mix_all, unmix_all
from mlnb.naive_bayes.table import Table, amount_of, column_of
from mlnb.text.keys import SortedKeys, find_key
from mlnb.threads import ordered_map, row_ranges

_LOWEST_EXPONENT = 95 << 23
_PIECE_CELLS = 1 << 16
_GRADE_SHIFT = 22
# What is left of a value after a subtraction is rounding, if it is less than this share of it.
_RESIDUE = 0.05


# Patches share an array of entries, to which each only appends. This has how far each array is filled.
_filled: dict[int, int] = {}
_appending = threading.Lock()


class Patch(NamedTuple):
    """Rows that replace those of the same id, or follow the last. `patched` makes them."""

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

    def patch_rows(self) -> tuple[Ids, Longs, Packed]:
        """The patch's row ids in ascending order, with the offsets and entries of those rows alone."""
        rows = unmix_all(self.patch.rows.keys).astype(np.int32)
        order = np.argsort(rows)
        return rows[order], *take_spans(
            self.patch.starts[order], self.patch.lengths[order], self.patch.entries
        )

    def with_patch(self, rows: Ids, offsets: Longs, entries: Packed, columns: int) -> "Postings":
        """These postings with the patch that `patch_rows` gave, and the number of columns that it had."""
        patch = _with_rows(NO_PATCH, rows, sizes_of(offsets), entries, mask_for(columns))
        return self._replace(columns=columns, patch=patch)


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
    lengths = sizes_of(table.offsets) * (row_weights > 0)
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
    lengths = np.append(sizes_of(first.postings.offsets), 0)[first.rows] + sizes_of(second.offsets)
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


class Cells(NamedTuple):
    """Amounts to add to postings' values. A row and column may come several times."""

    rows: Array
    columns: Array
    amounts: Array


class _CellRows(NamedTuple):
    """Cells by row, each column once in a row."""

    rows: Ids
    offsets: Longs
    columns: Ids
    amounts: Floats


class _PatchRows(NamedTuple):
    """Where a patch has the entries of its rows, in the order of their keys."""

    keys: Keys
    starts: Longs
    lengths: Ids


def patched(postings: Postings, cells: Cells, columns: int, most: int) -> tuple[Postings, Cells]:
    """The postings with the cells added and each row cut to `most` (0: all), and the change in their squares.

    A posting that was cut from its row counts as 0, and none comes back into a row that gets shorter.
    """
    changes, mask = _summed(cells), mask_for(columns)
    room = _total_length(postings, changes.rows) + len(changes.columns)
    keys, squares = np.empty(room, np.uint64), np.empty(len(changes.columns), np.float32)
    keys = keys[: _add(postings, changes, mask, keys, squares)]
    keys.sort()
    starts = keys.searchsorted(np.arange(len(changes.rows) + 1, dtype=np.uint64) << np.uint64(32))
    lengths = np.minimum(sizes_of(starts), most or columns)
    _, entries = take_spans(starts[:-1], lengths, ~keys.astype(np.uint32))
    patch = _with_rows(postings.patch, changes.rows, lengths, entries, mask)
    rows = changes.rows.repeat(sizes_of(changes.offsets))
    return postings._replace(columns=columns, patch=patch), Cells(rows, changes.columns, squares)


def _summed(cells: Cells) -> _CellRows:
    pairs = cells.rows.astype(np.int64) << 32 | cells.columns
    order, size = pairs.argsort(kind="stable"), len(pairs)
    room = _CellRows(
        np.empty(size, np.int32),
        np.empty(size + 1, np.int64),
        np.empty(size, np.int32),
        np.empty(size, np.float32),
    )
    rows, count = _sum_cells(pairs[order], cells.amounts[order].astype(np.float64), room)
    return _CellRows(room.rows[:rows], room.offsets[: rows + 1], room.columns[:count], room.amounts[:count])


@kernel
def _sum_cells(pairs: Longs, amounts: Doubles, sums: _CellRows) -> tuple[int, int]:
    """Fill `sums` from sorted pairs of a row and a column. Returns how many rows and cells they have."""
    rows, count, total = 0, 0, 0.0
    for place, pair in enumerate(pairs):
        if not place or pair >> 32 != pairs[place - 1] >> 32:
            sums.rows[rows], sums.offsets[rows] = pair >> 32, count
            rows += 1
        if not place or pair != pairs[place - 1]:
            sums.columns[count], total = pair & 0xFFFFFFFF, 0.0
            count += 1
        total += amounts[place]
        sums.amounts[count - 1] = total
    sums.offsets[rows] = count
    return rows, count


def _with_rows(patch: Patch, rows: Ids, lengths: Longs, entries: Packed, mask: np.uint32) -> Patch:
    """The patch with these rows as well, or in the place of its own."""
    shared, start = patch.entries, _reserved(patch.entries, len(entries)) if mask == patch.column_mask else -1
    starts = patch.starts
    if start < 0:
        # Rows that were replaced are left behind, and there is room for as many entries again.
        offsets, live = take_spans(patch.starts, patch.lengths, patch.entries)
        starts, start = offsets[:-1], len(live)
        shared = np.empty(2 * (len(live) + len(entries)), np.uint32)
        shared[:start] = live & ~mask | live & patch.column_mask
        _filled[id(shared)] = start + len(entries)
        weakref.finalize(shared, _filled.pop, id(shared))
    shared[start : start + len(entries)] = entries
    keys = mix_all(rows.astype(np.uint64))
    order, room = keys.argsort(), len(starts) + len(keys)
    new = _PatchRows(keys[order], start + offsets_of(lengths)[order], lengths[order].astype(np.int32))
    both = _PatchRows(np.empty(room, np.uint64), np.empty(room, np.int64), np.empty(room, np.int32))
    count = _merge_rows(_PatchRows(patch.rows.keys, starts, patch.lengths), new, both)
    known = SortedKeys.of(both.keys[:count]) if count > len(starts) else patch.rows
    return Patch(known, both.starts[:count], both.lengths[:count], shared, mask)


@kernel
def _merge_rows(old: _PatchRows, new: _PatchRows, both: _PatchRows) -> int:
    """Merge rows by their keys. A new one takes the place of an old one. Returns how many there are."""
    one = count = 0
    for other in range(len(new.keys) + 1):
        is_last = other == len(new.keys)
        while one < len(old.keys) and (is_last or old.keys[one] < new.keys[other]):
            _copy_row(old, one, both, count)
            one, count = one + 1, count + 1
        if not is_last:
            _copy_row(new, other, both, count)
            one, count = one + int(one < len(old.keys) and old.keys[one] == new.keys[other]), count + 1
    return count


@inlined
def _copy_row(source: _PatchRows, row: int, target: _PatchRows, place: int) -> None:
    target.keys[place] = source.keys[row]
    target.starts[place] = source.starts[row]
    target.lengths[place] = source.lengths[row]


def _reserved(entries: Packed, count: int) -> int:
    """The place for so many more entries, which no other patch will use; or -1 if there is no room."""
    with _appending:
        start = _filled.get(id(entries), len(entries))
        if id(entries) not in _filled or start + count > len(entries):
            return -1
        _filled[id(entries)] = start + count
        return start


@kernel
def _total_length(postings: Postings, rows: Ids) -> int:
    total = 0
    for row in rows:
        total += len(_row_of(postings, row)[0])
    return total


@subkernel
def _row_of(postings: Postings, row: int) -> tuple[Packed, np.uint32]:
    """A row's entries, and their mask."""
    offsets, patch = postings.offsets, postings.patch
    found = find_key(patch.rows, mix(np.uint64(row)))
    if found >= 0:
        return patch.entries[
            patch.starts[found] : patch.starts[found] + patch.lengths[found]
        ], patch.column_mask
    last = len(offsets) - 1
    return postings.entries[offsets[min(row, last)] : offsets[min(row + 1, last)]], postings.column_mask


@kernel
def _add(postings: Postings, changes: _CellRows, mask: np.uint32, keys: Keys, squares: Floats) -> int:
    """Write the changed rows as keys that sort by row, then strongest first. Returns how many."""
    size = 0
    for number, row in enumerate(changes.rows):
        own = slice(changes.offsets[number], changes.offsets[number + 1])
        columns, amounts, before = changes.columns[own], changes.amounts[own], squares[own]
        for place in range(len(before)):
            before[place] = 0
        entries, own_mask = _row_of(postings, row)
        for entry in entries:
            column, low, high = int64(entry & own_mask), 0, len(columns)
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if columns[middle] < column else (low, middle)
            if low < len(columns) and columns[low] == column:
                before[low] = value_of(entry, own_mask)
            else:
                keys[size] = number << 32 | 0xFFFFFFFF - int64(widened(entry, own_mask, mask))
                size += 1
        for place in range(len(columns)):
            value = min(before[place] + amounts[place], np.float32(1))
            stays = value > _RESIDUE * before[place]
            if stays:
                keys[size] = number << 32 | 0xFFFFFFFF - posting_of(int64(columns[place]), value, int64(mask))
                size += 1
            before[place] = stays * value * value - before[place] * before[place]
    return size
