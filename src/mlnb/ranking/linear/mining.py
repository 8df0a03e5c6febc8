"""Finding the few negatives that shape each column's weights, and how hard to fit them."""

import numpy as np

from mlnb.arrays import Longs, row_numbers
from mlnb.naive_bayes.queries import Queries
from mlnb.naive_bayes.search import ALL_ALLOWED
from mlnb.naive_bayes.workspace import workspace
from mlnb.ranking.linear.svm import Problem, Solver, fit_weights, pairs_of, split_pairs
from mlnb.ranking.linear.weights import SparseWeights, best_of, scores_of
from mlnb.threads import ordered_map

# A column starts with so many random negatives, and more for each of its documents.
RANDOM_NEGATIVES, _RANDOM_PER_POSITIVE = 60, 3
_ROUNDS, _HARDEST_PER_ROUND = 2, 10
_ROUGH = Solver(cost=0.5, passes=2, least_weight=0.08)
_SCORES_AT_ONCE = 1 << 18


def mine_negatives(problem: Problem, seed: int, threads: int) -> tuple[Longs, float]:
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
