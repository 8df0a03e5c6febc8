"""One-vs-rest linear weights for the most frequent labels, whose words Naive Bayes blurs.

They minimise the squared hinge loss by dual coordinate descent, all labels side by side.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Array, Bools, Floats, Ids, Longs, int64, padded, take_rows
from mlnb.checked_arrays import CheckedArrays, require
from mlnb.jit.kernels import inlined, kernel, routine, subkernel
from mlnb.jit.numerics import LANES, ONE, ZERO, add_rows, prefetch
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.search import Hits, Queries, Workspace
from mlnb.naive_bayes.selection import item_of, key_of, score_of, select_best
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Source,
    TrainingData,
)
from mlnb.text.weighting import unit_vectors

_MOST_DOCUMENTS = 60_000
_MOST_WORDS = 30_000
_FEWEST_POSITIVES = 15
_SMALLEST_SHARE = 0.002
# The weights are slow to fit, and earn that only where the frequent labels are much of the answer.
_LEAST_COVERAGE = 0.3
_PASSES = 3
_COST = 0.35


class _Columns(NamedTuple):
    has_weights: int
    linear_score: int
    linear_gap: int


class LinearModel(NamedTuple):
    # Per word its row of weights, and per label its column; -1 for none. The last row is the bias.
    rows: Ids
    columns: Ids
    labels: Ids
    # Padded to a multiple of LANES columns; a column's weights are these times its scale.
    weights: Array
    scales: Floats
    # Every label's score starts from "no", so that most documents never move most labels' weights.
    start: np.float32
    bias_value: np.float32

    @staticmethod
    def of(
        words: Array, labels: Array, weights: Array, scales: Floats, sizes: Dimensions, parameters: Parameters
    ) -> "LinearModel":
        rows, columns = inverse_of(words, sizes.words), inverse_of(labels, sizes.all_labels)
        start, bias_value = np.float32(parameters["start"]), np.float32(parameters["bias_value"])
        return LinearModel(rows, columns, labels.astype(np.int32), weights, scales, start, bias_value)


@dataclass(frozen=True)
class Linear(Source):
    name = "linear"
    Columns = _Columns
    defaults: ClassVar = {"candidates": 10, "start": -1.0, "bias_value": 0.3}

    model: LinearModel

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        return cls(parameters, _fit(data, parameters))

    def finished(self, words: Longs) -> Self:
        return replace(self, model=self.model._replace(rows=self.model.rows[words]))

    def patched(self, delta: Delta) -> Self:
        columns = padded(self.model.columns, delta.label_count, -1)
        return replace(self, model=self.model._replace(columns=columns))

    def propose(self, batch: Batch) -> Proposal:
        model, wanted = self.model, self.parameters["candidates"]
        if not len(model.labels):
            return Proposal()
        scores, space = _scores_of(model, batch.vectors), batch.space
        return Proposal([_best_labels(model, scores, mask, wanted, space) for mask in batch.masks], scores)

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _Columns) -> None:
        if proposal.lists:
            _fill(self.model, proposal.state, proposal.lists[0], candidates, columns)

    def to_arrays(self) -> dict[str, Any]:
        model = self.model
        words = np.flatnonzero(model.rows >= 0).astype(np.int32)
        return {"words": words, "labels": model.labels, "weights": model.weights, "scales": model.scales}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        words = arrays.numbers("words", np.int32, None, 0, dimensions.words)
        labels = arrays.numbers("labels", np.int32, None, 0, dimensions.labels)
        require(np.all(np.diff(words) > 0) and np.all(np.diff(labels) > 0), cls.name, "is out of order")
        width = -(-len(labels) // LANES) * LANES
        weights, scales = (
            arrays.plain("weights", np.int8, len(words) + 1, width),
            arrays.floats("scales", width),
        )
        return cls(parameters, LinearModel.of(words, labels, weights, scales, dimensions, parameters))


def _fit(data: TrainingData, parameters: Parameters) -> LinearModel:
    """Fit on the visible documents, or on a sample of them."""
    examples, idf, settings, label_count = data.examples, data.idf, data.settings, len(data.counts.labels)
    is_worthwhile = _share_of_most_frequent(examples.labels, settings.head_labels) >= _LEAST_COVERAGE
    rows = np.flatnonzero(data.visible & is_worthwhile)
    draws = np.random.RandomState(settings.seed % 2**32).random_sample(len(rows))
    rows = rows[np.argsort(draws)[:_MOST_DOCUMENTS]]
    label_offsets, labels = take_rows(examples.label_offsets, rows, examples.labels)
    least = max(_FEWEST_POSITIVES, _SMALLEST_SHARE * len(rows))
    chosen = _most_frequent(labels, label_count, least, settings.head_labels)
    if not len(chosen):
        rows, label_offsets = rows[:0], label_offsets[:1]
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    known = _most_frequent(words, len(idf), 2, _MOST_WORDS)
    width = -(-len(chosen) // LANES) * LANES
    weights = np.zeros((len(known) + 1, width), np.float32)
    dimensions = Dimensions.unpatched(len(idf), label_count, len(rows))
    model = LinearModel.of(known, chosen, weights, np.ones(width, np.float32), dimensions, parameters)
    counts = take_rows(examples.offsets, rows, examples.counts)[1]
    documents = Queries(offsets, words, unit_vectors(offsets, words, counts, idf))
    duals, room = np.zeros((len(rows), width), np.float32), int(np.diff(offsets).max(initial=0)) + 1
    # Copies of a text say less than as many different texts.
    _, groups, copies = np.unique(examples.hashes[rows], return_inverse=True, return_counts=True)
    diagonal = (np.sqrt(copies[groups]) / (2 * _COST)).astype(np.float32)
    for _ in range(_PASSES if len(rows) else 0):
        scratch = np.empty(room, np.int32), np.empty(room, np.float32), np.empty((2, width), np.float32)
        _descend(model, documents, label_offsets, labels, diagonal, duals, *scratch)
    scales = np.maximum(np.abs(weights).max(axis=0), 1e-9) / np.float32(127)
    return model._replace(weights=np.rint(weights / scales).astype(np.int8), scales=scales)


@routine
def _scores_of(model: LinearModel, vectors: Queries) -> Floats:
    """A row per document, a column per label that has weights."""
    scores, room = np.zeros((len(vectors.offsets) - 1, len(model.scales)), np.float32), len(vectors.words) + 1
    _score(model, vectors, np.empty(room, np.int32), np.empty(room, np.float32), scores)
    return scores


@routine
def _best_labels(model: LinearModel, scores: Floats, allowed: Bools, wanted: int, space: Workspace) -> Hits:
    room = len(scores) * min(wanted, len(model.labels))
    hits = Hits(np.empty(len(scores) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    _best(scores, model, allowed, wanted, space, hits)
    return hits


def _share_of_most_frequent(labels: Ids, most: int) -> float:
    return float(np.sort(np.bincount(labels))[::-1][:most].sum() / max(len(labels), 1))


def _most_frequent(items: Ids, size: int, least: float, most: int) -> Longs:
    counts = np.bincount(items, minlength=size)
    frequent = np.flatnonzero(counts >= least)
    return np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[:most]])


@inlined
def _add_scores(
    model: LinearModel, vectors: Queries, document: int, rows: Ids, values: Floats, scores: Floats
) -> int:
    """Score one document. Returns how many weight rows it has, which are left in `rows` and `values`."""
    size = 0
    for term in range(vectors.offsets[document], vectors.offsets[document + 1]):
        word, values[size] = vectors.words[term], vectors.weights[term]
        rows[size] = model.rows[np.uint32(word)] if word < len(model.rows) else -1
        prefetch(model.weights, rows[size] * len(scores))
        size += rows[size] >= 0
    rows[size], values[size] = len(model.weights) - 1, model.bias_value
    for column in range(0, len(scores), LANES):
        add_rows(scores, values, model.weights, rows[: size + 1], column)
    for column in range(len(scores)):
        scores[column] = scores[column] * model.scales[column] + model.start
    return size + 1


@subkernel
def _score(model: LinearModel, vectors: Queries, rows: Ids, values: Floats, scores: Floats) -> None:
    for document in range(len(scores)):
        _add_scores(model, vectors, document, rows, values, scores[document])
        # The bias alone must not propose labels.
        if vectors.offsets[document] == vectors.offsets[document + 1]:
            for column in range(scores.shape[1]):
                scores[document, column] = model.start


@kernel
def _descend(
    model: LinearModel,
    vectors: Queries,
    label_offsets: Longs,
    labels: Ids,
    softnesses: Floats,
    duals: Floats,
    rows: Ids,
    values: Floats,
    scratch: Floats,
) -> None:
    steps, signs = scratch[0], scratch[1]
    for document, diagonal in enumerate(softnesses):
        for column in range(len(steps)):
            steps[column], signs[column] = 0, -1
        for label in labels[label_offsets[document] : label_offsets[document + 1]]:
            if model.columns[label] >= 0:
                signs[model.columns[label]] = 1
        size, curvature, own = (
            _add_scores(model, vectors, document, rows, values, steps),
            diagonal,
            duals[document],
        )
        for value in values[:size]:
            curvature += value * value
        for column in range(len(steps)):
            gradient = signs[column] * steps[column] - ONE + diagonal * own[column]
            dual = max(own[column] - gradient / curvature, ZERO)
            steps[column], own[column] = (dual - own[column]) * signs[column], dual
        for place in range(size):
            weights, value = model.weights[rows[place]], values[place]
            for column in range(len(steps)):
                weights[column] += value * steps[column]


@subkernel
def _best(
    scores: Floats, model: LinearModel, allowed: Bools, wanted: int, space: Workspace, hits: Hits
) -> None:
    labels = model.labels
    size = hits.offsets[0] = 0
    for row in range(len(scores)):
        count = int64(0)
        for column in range(len(labels)):
            space.keys[count] = key_of(scores[row, column], labels[column])
            count += scores[row, column] > model.start and (len(allowed) == 0 or allowed[labels[column]])
        for key in space.keys[: select_best(space.keys, count, wanted, space.spare)]:
            hits.columns[size], hits.scores[size] = item_of(key), score_of(key)
            size += 1
        hits.offsets[row + 1] = size


@kernel
def _fill(model: LinearModel, scores: Floats, best: Hits, candidates: Candidates, at: _Columns) -> None:
    for row in range(len(scores)):
        top = best.scores[best.offsets[row]] if best.offsets[row + 1] > best.offsets[row] else model.start
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            column, features = model.columns[candidates.labels[hit]], candidates.evidence[hit]
            if column >= 0:
                features[at.has_weights], features[at.linear_score] = 1, scores[row, column] - model.start
                features[at.linear_gap] = top - scores[row, column]
