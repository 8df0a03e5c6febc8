"""One-vs-rest support vector machines, each fitted on its own documents and a few others.

They minimise the squared hinge loss by dual coordinate descent. A score should be at least 2 on a column's
documents and at most 0 on the others, so a document that shares nothing with a column needs no weights.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Longs, int64, offsets_of, sum_rows
from mlnb.jit.kernels import inlined, kernel, subkernel
from mlnb.jit.numerics import ZERO, mix, prefetch
from mlnb.naive_bayes.queries import Queries
from mlnb.ranking.linear.weights import WEIGHT_BITS, WEIGHT_STEP, WEIGHT_ZERO, SparseWeights
from mlnb.threads import ordered_map, row_ranges

_POSITIVE_MARGIN = 2.0
# The square of the constant feature whose weight is the bias.
_BIAS_SQUARE = 0.09
# A document that clears its margin by this much is left out of later passes.
_SHRINKING_MARGIN = 0.2
_TERMS_AT_ONCE = 1 << 22


class Problem(NamedTuple):
    """Vectors of length 1 at most, and the pairs of each column with its documents."""

    vectors: Queries
    features: int
    columns: int
    positives: Longs


class Solver(NamedTuple):
    # The SVM's C: how much the loss counts against the size of the weights.
    cost: float
    passes: int
    # Smaller weights are pruned.
    least_weight: float


class _Members(NamedTuple):
    """Each column's members (twice a document's number, plus 1 for a negative), and what fitting gives."""

    offsets: Longs
    members: Ids
    duals: Floats
    biases: Floats
    slacks: Floats


def pairs_of(columns: Array, documents: Array) -> Longs:
    """(column, document) pairs as numbers, which sort by column. A pair with a -1 in it is left out."""
    pairs: Longs = columns.astype(np.int64) << 32 | documents
    return pairs[pairs >= 0]


def split_pairs(pairs: Longs) -> tuple[Longs, Longs]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def fit_weights(
    problem: Problem, negatives: Longs, solver: Solver, threads: int
) -> tuple[SparseWeights, Floats]:
    """The weights, and by how much in all each column's documents miss their margin.

    `negatives` are pairs. They may repeat, and those that are among the positives are ignored.
    """
    pairs = np.sort(np.concatenate([problem.positives << 1, negatives << 1 | 1]))
    pairs = pairs[np.diff(pairs >> 1, prepend=-1) != 0]
    offsets = np.searchsorted(pairs, np.arange(problem.columns + 1) << 33)
    members, duals = (pairs & 0xFFFFFFFF).astype(np.int32), np.zeros(len(pairs), np.float32)
    del pairs
    biases, slacks = np.zeros((2, problem.columns), np.float32)
    terms = sum_rows(offsets, np.diff(problem.vectors.offsets)[members >> 1])

    def fit_range(bounds: tuple[int, int]) -> Longs:
        own = slice(*bounds)
        columns = _Members(offsets[own.start : own.stop + 1], members, duals, biases[own], slacks[own])
        entries = np.empty(np.minimum(terms[own], problem.features).sum(), np.int64)
        scratch = np.zeros(problem.features, np.float32)
        return entries[: _fit_columns(problem.vectors, solver, columns, own.start, scratch, entries)].copy()

    ranges = row_ranges(offsets_of(terms), int(terms.sum()) // _TERMS_AT_ONCE + 1)
    entries = np.concatenate(list(ordered_map(fit_range, ranges, threads)))
    entries.sort()
    starts = np.searchsorted(entries, np.arange(problem.features + 1) << 32)
    return SparseWeights(starts, entries.astype(np.uint32), biases), slacks


@inlined
def _dot(features: Ids, values: Floats, weights: Floats) -> np.float32:
    # Two sums, so that an addition need not wait for the one before.
    even = odd = ZERO
    for half in range(len(features) // 2):
        place = np.uint64(2 * half)
        after = place + np.uint64(1)
        even += values[place] * weights[np.uint32(features[place])]
        odd += values[after] * weights[np.uint32(features[after])]
    if len(features) % 2:
        even += values[-1] * weights[features[-1]]
    return even + odd


@inlined
def _add(features: Ids, values: Floats, factor: np.float32, weights: Floats) -> None:
    for place in range(len(features)):
        weights[np.uint32(features[place])] += factor * values[place]


@inlined
def _swap(members: Ids, duals: Floats, first: int, second: int) -> None:
    members[first], members[second] = members[second], members[first]
    duals[first], duals[second] = duals[second], duals[first]


@subkernel
def _descend(vectors: Queries, solver: Solver, members: Ids, duals: Floats, weights: Floats) -> float:
    """Fit one column, and return its bias."""
    offsets, features, values = vectors
    softness = 0.5 / solver.cost
    bias, active, state = 0.0, len(members), np.uint64(len(members))
    for done in range(solver.passes):
        for place in range(active):
            state += np.uint64(1)
            other = (mix(state) >> np.uint64(32)) * np.uint64(place + 1) >> np.uint64(32)
            _swap(members, duals, place, int64(other))
        kept = int64(0)
        for place in range(active):
            ahead = offsets[members[min(place + 2, active - 1)] >> 1]
            for line in range(0, 64, 16):
                prefetch(features, ahead + line)
                prefetch(values, ahead + line)
            member, dual = members[place], duals[place]
            own = slice(offsets[member >> 1], offsets[(member >> 1) + 1])
            score = _dot(features[own], values[own], weights) + bias
            gradient = (-score if member & 1 else score - _POSITIVE_MARGIN) + softness * dual
            change = max(-gradient / (1 + _BIAS_SQUARE + softness), -dual)
            if change != 0:
                step = np.float32(-change if member & 1 else change)
                _add(features[own], values[own], step, weights)
                bias += float(step) * _BIAS_SQUARE
            duals[place] = dual + change
            if done == 0 or dual > 0 or gradient < _SHRINKING_MARGIN:
                _swap(members, duals, place, kept)
                kept += 1
        active = kept
    return bias


@inlined
def _take_weight(weights: Floats, feature: int, least: float, column: int, entries: Longs, size: int) -> int:
    weight, weights[feature] = weights[feature], 0
    if abs(weight) < least:
        return size
    steps = min(max(int64(weight / WEIGHT_STEP + (WEIGHT_ZERO + 0.5)), 0), 2 * WEIGHT_ZERO - 1)
    entries[size] = int64(feature) << 32 | column << WEIGHT_BITS | steps
    return size + 1


@kernel
def _fit_columns(
    vectors: Queries, solver: Solver, columns: _Members, first: int, weights: Floats, entries: Longs
) -> int:
    """Fit columns numbered from `first`. Their entries, each below its feature, go into `entries`."""
    offsets = vectors.offsets
    size: int = int64(0)
    for place in range(len(columns.biases)):
        own, column = slice(columns.offsets[place], columns.offsets[place + 1]), first + place
        members, duals = columns.members[own], columns.duals[own]
        columns.biases[place] = _descend(vectors, solver, members, duals, weights)
        terms, dual_sum = 0, 0.0
        for number, member in enumerate(members):
            terms += offsets[(member >> 1) + 1] - offsets[member >> 1]
            dual_sum += 0 if member & 1 else duals[number]
        columns.slacks[place] = dual_sum / (2 * solver.cost)
        # Clear the weights by the shorter way: all of them, or those of the members' features.
        if 2 * terms > len(weights):
            for feature in range(len(weights)):
                size = _take_weight(weights, feature, solver.least_weight, column, entries, size)
        else:
            for member in members:
                for feature in vectors.words[offsets[member >> 1] : offsets[(member >> 1) + 1]]:
                    size = _take_weight(weights, feature, solver.least_weight, column, entries, size)
    return size
