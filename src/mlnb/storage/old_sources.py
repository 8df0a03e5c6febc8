"""The sources of format 1 that newer versions have replaced. They score as they did, and are never fitted.

A model that has them takes patches, so that its journal can be replayed. To be rebuilt it gets new sources.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Array, Floats, Ids, padded
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import kernel, routine, subkernel
from mlnb.jit.numerics import LANES, ZERO, add_rows, prefetch
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.search import Hits, Queries
from mlnb.ranking.source import Batch, Candidates, Delta, Dimensions, Parameters, Proposal, Source
from mlnb.ranking.sources import current_sources
from mlnb.ranking.svm import best_of
from mlnb.storage.old_names import LeadStems, WholePhrases, WholeTextStems


class _DenseLinearColumns(NamedTuple):
    has_weights: int
    linear_score: int
    linear_gap: int


class _WeightMatrix(NamedTuple):
    # Each word's row, or -1. The last row is the bias, whose feature has the value `bias_value`.
    rows: Ids
    # Padded to a multiple of LANES columns; a column's weights are these times its scale.
    weights: Array
    scales: Floats
    bias_value: np.float32


@dataclass(frozen=True)
class DenseLinear(Source):
    """One-vs-rest linear weights for the most frequent labels and words."""

    name = "linear"
    is_read_only = True
    Columns = _DenseLinearColumns
    # The solver added `start` to every score, and the features leave it out.
    defaults: ClassVar = {"candidates": 10, "start": -1.0, "bias_value": 0.3}

    matrix: _WeightMatrix
    # Each column's label, and each label's column or -1.
    labels: Ids
    columns: Ids

    def patched(self, delta: Delta) -> Self:
        return replace(self, columns=padded(self.columns, delta.label_count, -1))

    def propose(self, batch: Batch) -> Proposal:
        if not len(self.labels):
            return Proposal()
        scores, wanted = _scores_of(self.matrix, batch.vectors), self.parameters["candidates"]
        return Proposal(
            [best_of(scores, self.labels, mask, wanted, batch.space) for mask in batch.masks], scores
        )

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _DenseLinearColumns
    ) -> None:
        if proposal.lists:
            _fill(self.columns, proposal.state, proposal.lists[0], candidates, columns)

    def to_arrays(self) -> dict[str, Any]:
        rows, weights, scales, _ = self.matrix
        words = np.flatnonzero(rows >= 0).astype(np.int32)
        return {"words": words, "labels": self.labels, "weights": weights, "scales": scales}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        words, labels = arrays.ids("words", dimensions.words), arrays.ids("labels", dimensions.labels)
        width = -(-len(labels) // LANES) * LANES
        matrix = _WeightMatrix(
            inverse_of(words, dimensions.words),
            arrays.plain("weights", np.int8, len(words) + 1, width),
            arrays.floats("scales", width),
            np.float32(parameters["bias_value"]),
        )
        return cls(parameters, matrix, labels, inverse_of(labels, dimensions.all_labels))


def find_source(name: str, version: int) -> type[Source] | None:
    """The current or old source that a file names."""
    kinds: list[type[Source]] = [*current_sources(), LeadStems, WholeTextStems, WholePhrases, DenseLinear]
    return next((kind for kind in kinds if (kind.name, kind.version) == (name, version)), None)


@routine
def _scores_of(matrix: _WeightMatrix, vectors: Queries) -> Floats:
    """A row per vector, a column per label that has weights. An empty vector scores 0."""
    scores, room = (
        np.zeros((len(vectors.offsets) - 1, len(matrix.scales)), np.float32),
        len(vectors.words) + 1,
    )
    _score(matrix, vectors, np.empty(room, np.int32), np.empty(room, np.float32), scores)
    return scores


@subkernel
def _score(matrix: _WeightMatrix, vectors: Queries, rows: Ids, values: Floats, scores: Floats) -> None:
    for text in range(len(scores)):
        own, start, end, size = scores[text], vectors.offsets[text], vectors.offsets[text + 1], 0
        if start == end:
            continue
        for term in range(start, end):
            word, values[size] = vectors.words[term], vectors.weights[term]
            rows[size] = matrix.rows[np.uint32(word)] if word < len(matrix.rows) else -1
            prefetch(matrix.weights, rows[size] * len(own))
            size += rows[size] >= 0
        rows[size], values[size] = len(matrix.weights) - 1, matrix.bias_value
        for column in range(0, len(own), LANES):
            add_rows(own, values, matrix.weights, rows[: size + 1], column)
        for column in range(len(own)):
            own[column] *= matrix.scales[column]


@kernel
def _fill(columns: Ids, scores: Floats, best: Hits, candidates: Candidates, at: _DenseLinearColumns) -> None:
    for row in range(len(scores)):
        top = best.scores[best.offsets[row]] if best.offsets[row + 1] > best.offsets[row] else ZERO
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            column, features = columns[candidates.labels[hit]], candidates.evidence[hit]
            if column >= 0:
                features[at.has_weights], features[at.linear_score] = 1, scores[row, column]
                features[at.linear_gap] = top - scores[row, column]
