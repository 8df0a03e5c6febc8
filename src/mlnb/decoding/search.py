"""Walking postings: the same two passes serve labels, neighbours, their votes and label names.

`search` sums a score per column and keeps the best. `match` then collects, for chosen columns, the postings
that made their scores. Both cost time in proportion to the postings read, never to the number of columns.
"""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.queries import Queries
from mlnb.decoding.selection import item_of, key_of, score_of, select_best
from mlnb.decoding.workspace import Workspace, workspace
from mlnb.index.postings import Postings, value_of
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs, Packed
from mlnb.runtime.kernels import inlined, quick_kernel
from mlnb.runtime.numerics import ONE, ZERO, bits_of, log32, prefetch

# What a posting adds: weight * value, weight * log(1 + scale * value), or the weight alone.
PRODUCT, LOG_RATIO, WEIGHT = range(3)

NO_FLOATS = np.zeros(0, np.float32)
ALL_ALLOWED = np.zeros(0, np.bool_)
# Keeps every total above 0, which is how a touched column is told from an untouched one.
_TRACE = np.float32(1e-30)
# A long text gets several budgets, or each of its words would read too few postings to matter.
_TERMS_A_BUDGET, _MOST_BUDGETS = 160, 8.0


class Walk(NamedTuple):
    """Queries, with the stretch of postings to read for each term."""

    offsets: Longs
    weights: Floats
    starts: Longs
    depths: Ids
    entries: Packed
    columns: int
    column_mask: np.uint32
    total: int


class Scoring(NamedTuple):
    """`scales` has a value per term, `bias` and `allowed` one per column; all but the first may be empty."""

    gain: int = PRODUCT
    scales: Floats = NO_FLOATS
    bias: Floats = NO_FLOATS
    allowed: Bools = ALL_ALLOWED
    every_column: bool = False


class Hits(NamedTuple):
    """A row of distinct columns per document."""

    offsets: Longs
    columns: Ids
    scores: Floats


class Matches(NamedTuple):
    """A row per hit: the terms for which its column has a posting, in order, and those postings' values."""

    offsets: Longs
    terms: Ids
    values: Floats


def plan_walk(postings: Postings, queries: Queries, budget: int) -> Walk:
    """Share `budget` postings (0: all) among each document's words, by the square of their weights."""
    starts, depths = np.empty(len(queries.words), np.int64), np.empty(len(queries.words), np.int32)
    total = _plan(postings.offsets, *queries, budget, starts, depths)
    return Walk(queries.offsets, queries.weights, starts, depths, *postings[1:], total)


@quick_kernel
def _plan(
    posting_offsets: Packed,
    offsets: Longs,
    words: Ids,
    weights: Floats,
    budget: int,
    starts: Longs,
    depths: Ids,
) -> int:
    total = 0
    for term in range(len(words)):
        starts[term] = posting_offsets[np.uint32(words[term])]
        depths[term] = posting_offsets[np.uint32(words[term]) + 1] - starts[term]
    for row in range(len(offsets) - 1):
        row_depths, row_weights = (
            depths[offsets[row] : offsets[row + 1]],
            weights[offsets[row] : offsets[row + 1]],
        )
        available = 0
        for depth in row_depths:
            available += depth
        allowance = budget * min(max(len(row_depths) / _TERMS_A_BUDGET, 1.0), _MOST_BUDGETS)
        if 0 < allowance < available:
            # Short lists do not use their share; what they leave goes to the others.
            level = 0.0
            for _ in range(4):
                left, squares = allowance, 1e-60
                for term in range(len(row_depths)):
                    square = np.float64(row_weights[term]) ** 2
                    whole = row_depths[term] <= level * square
                    left -= whole * row_depths[term]
                    squares += (not whole) * square
                level = left / squares
            available, owed = 0, 0.5
            for term in range(len(row_depths)):
                # Fractions are carried on, or a long text of even weights would read nothing.
                share = level * np.float64(row_weights[term]) ** 2 + owed
                if share < row_depths[term]:
                    row_depths[term], owed = max(share, allowance > len(row_depths)), share % 1
                available += row_depths[term]
        total += available
    return total


@inlined
def _prefetch_list(walk: Walk, term: int) -> None:
    if term < len(walk.starts):
        for line in range(0, min(walk.depths[term], 64), 16):
            prefetch(walk.entries, walk.starts[term] + line)


def search(walk: Walk, scoring: Scoring, wanted: int) -> Hits:
    """Each document's `wanted` best columns, best first. Equal scores go to the lower column."""
    wanted = min(wanted, walk.columns)
    room = (len(walk.offsets) - 1) * wanted
    if not scoring.every_column:
        room = min(room, walk.total)
    offsets, columns, scores = (
        np.empty(len(walk.offsets), np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
    )
    size = _search(walk, scoring, wanted, workspace(walk.columns), offsets, columns, scores)
    return Hits(offsets, columns[:size], scores[:size])


@quick_kernel
def _search(
    walk: Walk, scoring: Scoring, wanted: int, space: Workspace, offsets: Longs, columns: Ids, scores: Floats
) -> int:
    totals, touched, gains, keys, mask = (
        space.totals,
        space.touched,
        space.gains,
        space.keys,
        walk.column_mask,
    )
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        count = np.uint64(0)
        for term in range(walk.offsets[row], walk.offsets[row + 1]):
            _prefetch_list(walk, term + 4)
            entries, weight = (
                walk.entries[walk.starts[term] : walk.starts[term] + walk.depths[term]],
                walk.weights[term],
            )
            if scoring.gain == LOG_RATIO:
                scale = scoring.scales[term]
                for place in range(len(entries)):
                    gains[place] = weight * log32(ONE + scale * value_of(entries[place], mask)) + _TRACE
            else:
                slope, level = (weight, _TRACE) if scoring.gain == PRODUCT else (ZERO, weight + _TRACE)
                for place in range(len(entries)):
                    gains[place] = slope * value_of(entries[place], mask) + level
            for place in range(len(entries)):
                column = entries[place] & mask
                before = totals[column]
                touched[count] = column
                count += np.uint64(bits_of(before) == 0)
                totals[column] = before + gains[place]
        if scoring.every_column and walk.offsets[row + 1] > walk.offsets[row]:
            count = np.uint64(walk.columns)
            for column in range(walk.columns):
                touched[column] = column
        listed = 0
        for column in touched[:count]:
            score = totals[column] + (scoring.bias[column] if len(scoring.bias) else ZERO)
            totals[column] = 0
            keys[np.uint64(listed)] = key_of(score, column)
            listed += scoring.allowed[column] if len(scoring.allowed) else True
        for key in keys[: select_best(keys, listed, wanted, space.spare)]:
            columns[size], scores[size] = item_of(key), score_of(key)
            size += 1
        offsets[row + 1] = size
    return size


def match(walk: Walk, offsets: Longs, columns: Ids) -> Matches:
    found = (
        np.empty(len(columns) + 1, np.int64),
        np.empty(walk.total, np.int32),
        np.empty(walk.total, np.float32),
    )
    size = _match(
        walk, offsets, columns, workspace(walk.columns).slots, np.empty(walk.total + 1, np.int64), *found
    )
    return Matches(found[0], found[1][:size], found[2][:size])


@quick_kernel
def _match(
    walk: Walk,
    offsets: Longs,
    columns: Ids,
    slots: Ids,
    found: Longs,
    ends: Longs,
    terms: Ids,
    values: Floats,
) -> int:
    mask = walk.column_mask
    size = ends[0] = 0
    for row in range(len(offsets) - 1):
        row_columns, free = columns[offsets[row] : offsets[row + 1]], ends[offsets[row] :]
        for slot in range(len(row_columns)):
            slots[row_columns[slot]], free[slot + 1] = slot + 1, 0
        count = np.uint64(0)
        for term in range(walk.offsets[row], walk.offsets[row + 1]):
            _prefetch_list(walk, term + 4)
            for posting in walk.entries[walk.starts[term] : walk.starts[term] + walk.depths[term]]:
                found[count] = term << 32 | posting
                count += np.uint64(slots[posting & mask] != 0)
        # A counting sort by hit. While filling, a hit's next free place is kept where its end will be.
        for each in found[:count]:
            free[np.uint32(slots[each & mask])] += 1
        for slot in range(1, len(row_columns) + 1):
            free[slot], size = size, size + free[slot]
        for each in found[:count]:
            hit = np.uint32(slots[each & mask])
            terms[np.uint64(free[hit])], values[np.uint64(free[hit])] = (
                each >> 32,
                value_of(np.uint32(each), mask),
            )
            free[hit] += 1
        for column in row_columns:
            slots[column] = 0
    return size
