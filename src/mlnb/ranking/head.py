"""One-against-the-rest linear weights for the most frequent labels, whose words Naive Bayes blurs.

They minimise the squared hinge loss by dual coordinate descent, all labels side by side.
"""

from typing import NamedTuple

import numpy as np

from mlnb.counting.counts import inverse_of
from mlnb.counting.examples import Examples
from mlnb.decoding.queries import Queries
from mlnb.decoding.search import Hits
from mlnb.decoding.selection import item_of, key_of, score_of, select_best
from mlnb.decoding.workspace import Workspace
from mlnb.ranking import columns as at
from mlnb.runtime.arrays import Array, Bools, Floats, Ids, Longs, int64, take_rows
from mlnb.runtime.kernels import inlined, kernel, routine, subkernel
from mlnb.runtime.numerics import LANES, ONE, ZERO, add_rows, prefetch
from mlnb.settings import Settings
from mlnb.text.weighting import unit_vectors

_MOST_DOCUMENTS = 60_000
_MOST_WORDS = 30_000
_FEWEST_POSITIVES = 15
_SMALLEST_SHARE = 0.002
# The weights are slow to fit, and earn that only where the frequent labels are much of the answer.
_LEAST_COVERAGE = 0.3
_PASSES = 3
_COST = 0.35
# Every label starts from "no", so that most documents never move most labels' weights.
_START = np.float32(-1)
_BIAS_VALUE = np.float32(0.3)


class Head(NamedTuple):
    # Per word its row of weights, and per label its column; -1 for none. The last row is the bias.
    rows: Ids
    columns: Ids
    labels: Ids
    # Padded to a multiple of LANES columns; a column's weights are these times its scale.
    weights: Array
    scales: Floats

    @staticmethod
    def of(
        words: Array, labels: Array, weights: Array, scales: Floats, word_count: int, label_count: int
    ) -> "Head":
        return Head(
            inverse_of(words, word_count),
            inverse_of(labels, label_count),
            labels.astype(np.int32),
            weights,
            scales,
        )


@routine
def linear_scores(head: Head, vectors: Queries) -> Floats:
    """A row per document, a column per head label."""
    scores, room = np.zeros((len(vectors.offsets) - 1, len(head.scales)), np.float32), len(vectors.words) + 1
    if len(head.labels):
        _score(head, vectors, np.empty(room, np.int32), np.empty(room, np.float32), scores)
    return scores


@routine
def best_linear(head: Head, scores: Floats, allowed: Bools, wanted: int, space: Workspace) -> Hits:
    room = len(scores) * min(wanted, len(head.labels))
    hits = Hits(np.empty(len(scores) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    _best(scores, head.labels, allowed, wanted, space, hits)
    return hits


def fit_head(examples: Examples, idf: Floats, usable: Bools, label_count: int, settings: Settings) -> Head:
    """Fit on the usable examples, or on a sample of them."""
    is_worthwhile = _share_of_most_frequent(examples.labels, settings.head_labels) >= _LEAST_COVERAGE
    rows = np.flatnonzero(usable & is_worthwhile)
    lots = np.random.RandomState(settings.seed % 2**32).random_sample(len(rows))
    rows = rows[np.argsort(lots)[:_MOST_DOCUMENTS]]
    label_offsets, labels = take_rows(examples.label_offsets, rows, examples.labels)
    least = max(_FEWEST_POSITIVES, _SMALLEST_SHARE * len(rows))
    head_labels = _most_frequent(labels, label_count, least, settings.head_labels)
    if not len(head_labels):
        rows, label_offsets = rows[:0], label_offsets[:1]
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    head_words = _most_frequent(words, len(idf), 2, _MOST_WORDS)
    width = -(-len(head_labels) // LANES) * LANES
    weights = np.zeros((len(head_words) + 1, width), np.float32)
    head = Head.of(head_words, head_labels, weights, np.ones(width, np.float32), len(idf), label_count)
    counts = take_rows(examples.offsets, rows, examples.counts)[1]
    documents = Queries(offsets, words, unit_vectors(offsets, words, counts, idf))
    duals, room = np.zeros((len(rows), width), np.float32), int(np.diff(offsets).max(initial=0)) + 1
    # Copies of a text say less than as many different texts.
    _, groups, copies = np.unique(examples.lots[rows], return_inverse=True, return_counts=True)
    softness = (np.sqrt(copies[groups]) / (2 * _COST)).astype(np.float32)
    for _ in range(_PASSES if len(rows) else 0):
        scratch = np.empty(room, np.int32), np.empty(room, np.float32), np.empty((2, width), np.float32)
        _descend(head, documents, label_offsets, labels, softness, duals, *scratch)
    scales = np.maximum(np.abs(weights).max(axis=0), 1e-9) / np.float32(127)
    return head._replace(weights=np.rint(weights / scales).astype(np.int8), scales=scales)


def _share_of_most_frequent(labels: Ids, most: int) -> float:
    return float(np.sort(np.bincount(labels))[::-1][:most].sum() / max(len(labels), 1))


def _most_frequent(items: Ids, size: int, least: float, most: int) -> Longs:
    counts = np.bincount(items, minlength=size)
    frequent = np.flatnonzero(counts >= least)
    return np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[:most]])


@inlined
def _add_scores(
    head: Head, vectors: Queries, document: int, rows: Ids, values: Floats, scores: Floats
) -> int:
    """Returns how many weight rows the document has; they are left in `rows` and `values`."""
    size = 0
    for term in range(vectors.offsets[document], vectors.offsets[document + 1]):
        rows[size], values[size] = head.rows[np.uint32(vectors.words[term])], vectors.weights[term]
        prefetch(head.weights, rows[size] * len(scores))
        size += rows[size] >= 0
    rows[size], values[size] = len(head.weights) - 1, _BIAS_VALUE
    for column in range(0, len(scores), LANES):
        add_rows(scores, values, head.weights, rows[: size + 1], column)
    for column in range(len(scores)):
        scores[column] = scores[column] * head.scales[column] + _START
    return size + 1


@subkernel
def _score(head: Head, vectors: Queries, rows: Ids, values: Floats, scores: Floats) -> None:
    for document in range(len(scores)):
        _add_scores(head, vectors, document, rows, values, scores[document])
        # The bias alone must not propose labels.
        if vectors.offsets[document] == vectors.offsets[document + 1]:
            for column in range(scores.shape[1]):
                scores[document, column] = _START


@kernel
def _descend(
    head: Head,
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
    for document, softness in enumerate(softnesses):
        for column in range(len(steps)):
            steps[column], signs[column] = 0, -1
        for label in labels[label_offsets[document] : label_offsets[document + 1]]:
            if head.columns[label] >= 0:
                signs[head.columns[label]] = 1
        size, curvature, own = (
            _add_scores(head, vectors, document, rows, values, steps),
            softness,
            duals[document],
        )
        for value in values[:size]:
            curvature += value * value
        for column in range(len(steps)):
            slope = signs[column] * steps[column] - ONE + softness * own[column]
            dual = max(own[column] - slope / curvature, ZERO)
            steps[column], own[column] = (dual - own[column]) * signs[column], dual
        for place in range(size):
            weights, value = head.weights[rows[place]], values[place]
            for column in range(len(steps)):
                weights[column] += value * steps[column]


@subkernel
def _best(scores: Floats, labels: Ids, allowed: Bools, wanted: int, space: Workspace, hits: Hits) -> None:
    size = hits.offsets[0] = 0
    for row in range(len(scores)):
        count = int64(0)
        for column in range(len(labels)):
            space.keys[count] = key_of(scores[row, column], labels[column])
            count += scores[row, column] > _START and (len(allowed) == 0 or allowed[labels[column]])
        for key in space.keys[: select_best(space.keys, count, wanted, space.spare)]:
            hits.columns[size], hits.scores[size] = item_of(key), score_of(key)
            size += 1
        hits.offsets[row + 1] = size


@subkernel
def fill_head_evidence(
    offsets: Longs, labels: Ids, columns: Ids, scores: Floats, best: Hits, evidence: Floats
) -> None:
    for row in range(len(scores)):
        top = best.scores[best.offsets[row]] if best.offsets[row + 1] > best.offsets[row] else _START
        for hit in range(offsets[row], offsets[row + 1]):
            column, facts = columns[labels[hit]], evidence[hit]
            if column >= 0:
                facts[at.HAS_WEIGHTS], facts[at.LINEAR_SCORE] = 1, scores[row, column] - _START
                facts[at.LINEAR_GAP] = top - scores[row, column]
