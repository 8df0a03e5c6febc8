"""Supervised term weighting: each target's linear weights are fitted on features scaled by their relevance.

Most of a record's features speak of its other targets. The scales are multiplied into the fitted weights, so
prediction needs none.
"""

import numpy as np

from mlnb.arrays import Bools, Doubles, Floats, Longs, offsets_of, row_numbers
from mlnb.jit.kernels import kernel
from mlnb.naive_bayes.search import Queries
from mlnb.ranking.svm import (
    WEIGHT_BITS,
    WEIGHT_STEP,
    WEIGHT_ZERO,
    Solver,
    SparseWeights,
    SvmProblem,
    fit_weights,
    split_pairs,
)

# A feature's documents are judged as if it had so many more, of no particular label.
_SHRINKAGE = 20.0
# The relevance of a feature that tells nothing, where a sure sign of a label that half of all have gets 1.
_LEAST_RELEVANCE = 0.01
# The scale is this power of the relevance.
_POWER = 0.35
# Added to a label's variance, as so many documents, so that a very rare label makes no feature stand out.
_LEAST_DOCUMENTS = 10.0
# Scaled features separate the labels with smaller weights, and so need more regularisation.
_COST_FACTOR = 0.15
# The more labels a target has beyond these, the more of a text bears on it, and the less scaling helps.
_FEW_LABELS = 5


def fit_by_target(
    problem: SvmProblem,
    negatives: Longs,
    solver: Solver,
    targets: list[Bools],
    documents: list[Bools],
    threads: int,
) -> SparseWeights:
    """`fit_weights`, where each of these masks has one target's columns. Other columns scale nothing.

    Each target, and at last the other columns, learns from its own `documents`.
    """
    others = ~np.any(targets, axis=0)
    entries, biases = [], np.zeros(problem.columns, np.float32)
    for columns, is_used in zip((*targets, others), documents, strict=True):
        own_positives, own_negatives = (
            pairs[columns[pairs >> 32]] for pairs in (problem.positives, negatives)
        )
        own_negatives = own_negatives[is_used[split_pairs(own_negatives)[1]]]
        own = problem._replace(positives=np.sort(own_positives))
        scales, own_solver = np.ones(problem.features, np.float32), solver
        if columns is not others:
            strength = min(_FEW_LABELS / _perplexity(own.positives >> 32), 1.0)
            own, scales = _scaled(own, _POWER * strength, is_used)
            own_solver = Solver(solver.cost * _COST_FACTOR**strength, solver.passes, float(WEIGHT_STEP))
        weights, _ = fit_weights(own, own_negatives, own_solver, threads)
        entries.append(_unscaled_entries(weights, scales, solver.least_weight))
        biases[columns] = weights.biases[columns]
    joined = np.sort(np.concatenate(entries))
    starts = np.searchsorted(joined, np.arange(problem.features + 1) << 32)
    return SparseWeights(starts, joined.astype(np.uint32), biases)


def _perplexity(labels: Longs) -> float:
    """As how many equally common labels these count."""
    shares = np.unique(labels, return_counts=True)[1] / max(len(labels), 1)
    return float(np.exp(-np.sum(shares * np.log(shares))))


def _scaled(problem: SvmProblem, power: float, is_used: Bools) -> tuple[SvmProblem, Floats]:
    """The problem with its features scaled, so that the vectors' mean square is 1, and the scales."""
    offsets, features, values = problem.vectors
    rows, documents = row_numbers(offsets), len(offsets) - 1
    weights = problem.sample_weights if len(problem.sample_weights) else np.ones(documents, np.float32)
    weights = weights * is_used
    columns, members = split_pairs(problem.positives)
    relevance, scratch = np.zeros((2, problem.features))
    frequencies = np.bincount(features, weights[rows], problem.features).astype(np.float64)
    by_column = offsets_of(np.bincount(columns))
    _fill_relevance(problem.vectors, weights, by_column, members, frequencies, scratch, relevance)
    scales = ((relevance + _LEAST_RELEVANCE) ** power).astype(np.float32)
    squares = np.bincount(rows, (values * scales[features]) ** 2, documents)
    mean = max(float(squares.mean()), 1e-12)
    scales /= np.float32(np.sqrt(mean))
    vectors = Queries(offsets, features, values * scales[features])
    return problem._replace(vectors=vectors, squares=(squares / mean).astype(np.float32)), scales


def _unscaled_entries(weights: SparseWeights, scales: Floats, least_weight: float) -> Longs:
    """The weights for features that are not scaled, as entries each below its feature."""
    features, entries = row_numbers(weights.offsets).astype(np.int64), weights.entries.astype(np.int64)
    steps = np.rint((entries % (1 << WEIGHT_BITS) - WEIGHT_ZERO) * scales[features]).astype(np.int64)
    packed = entries >> WEIGHT_BITS << WEIGHT_BITS | np.clip(steps + WEIGHT_ZERO, 0, 2 * WEIGHT_ZERO - 1)
    kept: Longs = (features << 32 | packed)[np.abs(steps) * WEIGHT_STEP >= least_weight]
    return kept


@kernel
def _fill_relevance(
    vectors: Queries,
    weights: Floats,
    by_column: Longs,
    members: Longs,
    frequencies: Doubles,
    counts: Doubles,
    relevance: Doubles,
) -> None:
    """For each feature, the most that it moves any column's probability, in squared standard deviations.

    `counts` is scratch, all zero.
    """
    offsets, features, _ = vectors
    total = 0.0
    for weight in weights:
        total += weight
    for column in range(len(by_column) - 1):
        own, size = members[by_column[column] : by_column[column + 1]], 0.0
        for document in own:
            size += weights[document]
            for feature in features[offsets[document] : offsets[document + 1]]:
                counts[feature] += weights[document]
        share = size / total
        variance = share * (1 - share) + _LEAST_DOCUMENTS / total
        for document in own:
            for feature in features[offsets[document] : offsets[document + 1]]:
                if counts[feature] > 0:
                    support = frequencies[feature] + _SHRINKAGE
                    shift = (counts[feature] - frequencies[feature] * share) / support
                    found = shift * shift / variance * frequencies[feature] / support
                    relevance[feature], counts[feature] = max(relevance[feature], found), 0
