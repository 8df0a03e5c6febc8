"""Changing a few rows of postings without touching the others, and leaving the old postings as they were."""

import threading
import weakref
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Keys, Longs, Packed, int64, offsets_of, take_spans
from mlnb.jit.kernels import kernel, subkernel
from mlnb.jit.numerics import mix, mix_all
from mlnb.naive_bayes.postings import Patch, Postings, mask_for, posting_of, value_of, widened
from mlnb.text.keys import SortedKeys, find_key

# What is left of a value after a subtraction is rounding, if it is less than this share of it.
_RESIDUE = 0.05

# Patches share an array of entries, to which each only appends. This has how far each array is filled.
_filled: dict[int, int] = {}
_appending = threading.Lock()


class Cells(NamedTuple):
    """Amounts to add to postings' values. A row and column may come several times."""

    rows: Array
    columns: Array
    amounts: Array


class _Changes(NamedTuple):
    """Cells by row, each column once in a row."""

    rows: Ids
    offsets: Longs
    columns: Ids
    amounts: Floats


def patched(postings: Postings, cells: Cells, columns: int, most: int) -> tuple[Postings, Cells]:
    """The postings with the cells added and each row cut to `most` (0: all), and the change in their squares.

    A posting that was cut from its row counts as 0, and none comes back into a row that gets shorter.
    """
    changes, mask = _summed(cells), mask_for(columns)
    room = _total_length(postings, changes.rows) + len(changes.columns)
    keys, squares = np.empty(room, np.uint64), np.empty(len(changes.columns), np.float32)
    keys = keys[: _add(postings, changes, mask, keys, squares)]
    keys.sort()
    starts = np.searchsorted(keys, np.arange(len(changes.rows) + 1, dtype=np.uint64) << np.uint64(32))
    lengths = np.minimum(np.diff(starts), most or columns)
    _, entries = take_spans(starts[:-1], lengths, ~keys.astype(np.uint32))
    patch = _with_rows(postings.patch, changes.rows, lengths, entries, mask)
    rows = np.repeat(changes.rows, np.diff(changes.offsets))
    return postings._replace(columns=columns, patch=patch), Cells(rows, changes.columns, squares)


def _summed(cells: Cells) -> _Changes:
    pairs, which = np.unique(cells.rows.astype(np.int64) << 32 | cells.columns, return_inverse=True)
    firsts = np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
    return _Changes(
        (pairs[firsts] >> 32).astype(np.int32),
        np.append(firsts, len(pairs)),
        pairs.astype(np.int32),
        np.bincount(which, cells.amounts, len(pairs)).astype(np.float32),
    )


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
    order = np.argsort(keys)
    places = np.searchsorted(patch.rows.keys, keys[order])
    is_new = places == np.searchsorted(patch.rows.keys, keys[order], "right")
    before = places[is_new]
    places += np.cumsum(is_new) - is_new
    starts, all_lengths = np.insert(starts, before, 0), np.insert(patch.lengths, before, 0)
    starts[places], all_lengths[places] = start + offsets_of(lengths)[order], lengths[order]
    known = (
        SortedKeys.of(np.insert(patch.rows.keys, before, keys[order[is_new]])) if len(before) else patch.rows
    )
    return Patch(known, starts, all_lengths, shared, mask)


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
def _add(postings: Postings, changes: _Changes, mask: np.uint32, keys: Keys, squares: Floats) -> int:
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
