"""One-vs-rest support vector machines: their sparse weights, their solver, and mining their negatives.

They minimise the squared hinge loss by dual coordinate descent. A score should be at least 2 on a column's
documents and at most 0 on the others, so a document that shares nothing with a column needs no weights.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Floats, Ids, Longs, Packed, int64, offsets_of, row_numbers, sum_rows
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import ZERO, mix, prefetch
from mlnb.naive_bayes.sample_weights import NO_WEIGHTS, without_ones
from mlnb.naive_bayes.search import ALL_ALLOWED, Hits, Queries, Workspace, workspace
from mlnb.naive_bayes.selection import item_of, key_of, score_of, select_best
from mlnb.threads import ordered_map, row_ranges

# An entry is 32 bits: a column, and below it a weight in steps of WEIGHT_STEP, plus WEIGHT_ZERO.
WEIGHT_BITS = 12
WEIGHT_ZERO = 1 << (WEIGHT_BITS - 1)
WEIGHT_STEP = np.float32(1 / 128)
MOST_COLUMNS = 1 << (32 - WEIGHT_BITS)


_POSITIVE_MARGIN = 2.0
# The square of the constant feature whose weight is the bias.
_BIAS_SQUARE = 0.09
# A document that clears its margin by this much is left out of later passes.
_SHRINKING_MARGIN = 0.2
_TERMS_AT_ONCE = 1 << 22

# A column starts with so many random negatives, and more for each of its documents.
RANDOM_NEGATIVES, _RANDOM_PER_POSITIVE = 60, 3
_ROUNDS, _HARDEST_PER_ROUND = 2, 10
_SCORES_AT_ONCE = 1 << 18


class SparseWeights(NamedTuple):
    offsets: Longs
    entries: Packed
    biases: Floats


class SvmProblem(NamedTuple):
    """Vectors, and the pairs of each column with its documents."""

    vectors: Queries
    features: int
    columns: int
    positives: Longs
    # Each document's factor on the cost. Empty if all are 1.
    sample_weights: Floats = NO_WEIGHTS
    # Each vector's squared length. Empty if none is longer than 1.
    squares: Floats = NO_WEIGHTS


class Solver(NamedTuple):
    # The SVM's C: how much the loss counts against the size of the weights.
    cost: float
    passes: int
    # Smaller weights are pruned.
    least_weight: float


@routine
def scores_of(weights: SparseWeights, vectors: Queries) -> Floats:
    """A row per vector, a column per bias. An empty vector scores 0: a bias alone is no evidence."""
    scores = np.zeros((len(vectors.offsets) - 1, len(weights.biases)), np.float32)
    _score(weights, vectors, scores)
    return scores


@subkernel
def _score(weights: SparseWeights, vectors: Queries, scores: Floats) -> None:
    for row in range(len(scores)):
        own, start, end = scores[row], vectors.offsets[row], vectors.offsets[row + 1]
        is_empty = True
        for term in range(start, end):
            prefetch(weights.entries, weights.offsets[vectors.words[term]])
            is_empty &= vectors.weights[term] == 0
        for term in range(start, end):
            feature, value = vectors.words[term], vectors.weights[term] * WEIGHT_STEP
            for entry in weights.entries[weights.offsets[feature] : weights.offsets[feature + 1]]:
                steps = np.int32(entry & (2 * WEIGHT_ZERO - 1)) - WEIGHT_ZERO
                own[np.uint32(entry >> WEIGHT_BITS)] += value * np.float32(steps)
        for column in range(0 if is_empty else len(own)):
            own[column] += weights.biases[column]


@routine
def best_of(scores: Floats, labels: Ids, allowed: Bools, wanted: int, space: Workspace) -> Hits:
    """Each row's best allowed labels with a positive score. `labels` are those of the first columns."""
    room = len(scores) * min(wanted, len(labels))
    hits = Hits(np.empty(len(scores) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    size = _best(scores, labels, allowed, wanted, space, hits)
    return Hits(hits.offsets, hits.columns[:size], hits.scores[:size])


@subkernel
def _best(scores: Floats, labels: Ids, allowed: Bools, wanted: int, space: Workspace, hits: Hits) -> int:
    size = hits.offsets[0] = 0
    for row in range(len(scores)):
        count = int64(0)
        for column in range(len(labels)):
            space.keys[count] = key_of(scores[row, column], labels[column])
            count += scores[row, column] > 0 and (len(allowed) == 0 or allowed[labels[column]])
        for key in space.keys[: select_best(space.keys, count, wanted, space.spare)]:
            hits.columns[size], hits.scores[size] = item_of(key), score_of(key)
            size += 1
        hits.offsets[row + 1] = size
    return size


class _Members(NamedTuple):
    """Each column's members (twice a document's number, plus 1 for a negative), and what fitting gives."""

    offsets: Longs
    members: Ids
    duals: Floats
    biases: Floats
    slacks: Floats
    sample_weights: Floats
    squares: Floats


def pairs_of(columns: Array, documents: Array) -> Longs:
    """(column, document) pairs as numbers, which sort by column. A pair with a -1 in it is left out."""
    pairs: Longs = columns.astype(np.int64) << 32 | documents
    return pairs[pairs >= 0]


def split_pairs(pairs: Longs) -> tuple[Longs, Longs]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def fit_weights(
    problem: SvmProblem, negatives: Longs, solver: Solver, threads: int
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

    factors = without_ones(problem.sample_weights)

    def fit_range(bounds: tuple[int, int]) -> Longs:
        own = slice(*bounds)
        columns = _Members(
            offsets[own.start : own.stop + 1],
            members,
            duals,
            biases[own],
            slacks[own],
            factors,
            problem.squares,
        )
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
def _descend(
    vectors: Queries, solver: Solver, members: Ids, duals: Floats, columns: _Members, weights: Floats
) -> float:
    """Fit one column, and return its bias."""
    (offsets, features, values), sample_weights, squares = vectors, columns.sample_weights, columns.squares
    diagonal = unweighted = 0.5 / solver.cost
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
            if len(sample_weights):
                diagonal = unweighted / sample_weights[member >> 1]
            gradient = (-score if member & 1 else score - _POSITIVE_MARGIN) + diagonal * dual
            square = squares[member >> 1] if len(squares) else 1.0
            change = max(-gradient / (square + _BIAS_SQUARE + diagonal), -dual)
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
        columns.biases[place] = _descend(vectors, solver, members, duals, columns, weights)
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


_ROUGH = Solver(cost=0.5, passes=2, least_weight=0.08)


def mine_negatives(problem: SvmProblem, seed: int, threads: int) -> tuple[Longs, float]:
    """Pairs to fit on as negatives, and the cost to fit them with. The last column has no say in the cost.

    Each round fits rough weights, and gives every document to the columns that then score it highest.
    """
    sizes = np.bincount(split_pairs(problem.positives)[0], minlength=problem.columns)
    columns = np.repeat(np.arange(problem.columns), RANDOM_NEGATIVES + _RANDOM_PER_POSITIVE * sizes)
    documents = np.random.RandomState(seed % 2**32).randint(
        len(problem.vectors.offsets) - 1, size=len(columns)
    )
    negatives = pairs_of(columns, documents)
    for _ in range(_ROUNDS):
        weights, slacks = fit_weights(problem, negatives, _ROUGH, threads)
        negatives = np.sort(np.concatenate([negatives, *_highest_scoring(problem.vectors, weights, threads)]))
        negatives = negatives[np.diff(negatives, prepend=-1) != 0]
    if len(problem.sample_weights):
        columns, documents = split_pairs(problem.positives)
        sizes = np.bincount(columns, problem.sample_weights[documents], problem.columns)
    return negatives, _cost_for(float(slacks[:-1].sum(dtype=np.float64) / sizes[:-1].sum()))


def _cost_for(slack: float) -> float:
    """Positives that miss their margin by much tell of noisy labels, which call for more regularisation."""
    return min(max(0.12 / max(slack * slack * slack, 1e-6), 0.2), 2.0)


def _highest_scoring(vectors: Queries, weights: SparseWeights, threads: int) -> list[Longs]:
    columns = np.arange(len(weights.biases), dtype=np.int32)
    step = _SCORES_AT_ONCE // len(columns) + 1

    def pairs_from(first: int) -> Longs:
        scores = scores_of(weights, vectors._replace(offsets=vectors.offsets[first : first + step + 1]))
        hits = best_of(scores, columns, ALL_ALLOWED, _HARDEST_PER_ROUND, workspace(len(columns)))
        return pairs_of(hits.columns, first + row_numbers(hits.offsets))

    return list(ordered_map(pairs_from, range(0, len(vectors.offsets) - 1, step), threads))
