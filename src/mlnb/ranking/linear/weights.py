"""Linear weights as a sparse matrix with a row per feature, and the scores that they give."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, Packed, int64
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import prefetch
from mlnb.naive_bayes.queries import Queries
from mlnb.naive_bayes.search import Hits
from mlnb.naive_bayes.selection import item_of, key_of, score_of, select_best
from mlnb.naive_bayes.workspace import Workspace

# An entry is 32 bits: a column, and below it a weight in steps of WEIGHT_STEP, plus WEIGHT_ZERO.
WEIGHT_BITS = 12
WEIGHT_ZERO = 1 << (WEIGHT_BITS - 1)
WEIGHT_STEP = np.float32(1 / 128)
MOST_COLUMNS = 1 << (32 - WEIGHT_BITS)


class SparseWeights(NamedTuple):
    offsets: Longs
    entries: Packed
    biases: Floats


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
