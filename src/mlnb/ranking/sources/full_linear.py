"""Linear weights for every label, fitted against each document's likeliest wrong labels.

They have seen no unlikely label as a negative, so they judge candidates but cannot propose any.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mlnb.arrays import Floats, Longs, row_numbers, take_rows
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import kernel, subkernel
from mlnb.jit.numerics import ZERO, prefetch
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.decoder import Decoder, plan_search, propose
from mlnb.naive_bayes.index import build_index
from mlnb.naive_bayes.search import ALL_ALLOWED, Queries, workspace
from mlnb.ranking.features import (
    NO_NGRAMS,
    FeatureSpace,
    feature_count,
    stored_features,
    text_features,
)
from mlnb.ranking.source import Batch, Candidates, Dimensions, Parameters, Proposal, Source, TrainingData
from mlnb.ranking.svm import (
    MOST_COLUMNS,
    WEIGHT_BITS,
    WEIGHT_STEP,
    WEIGHT_ZERO,
    Solver,
    SparseWeights,
    SvmProblem,
    fit_weights,
    pairs_of,
)
from mlnb.reporting import progress
from mlnb.settings import Settings
from mlnb.text.terms import TermRows
from mlnb.threads import ordered_map

# So many of a document's likeliest labels have it as a negative, unless they are right.
_LIKELIEST = 40
# Prediction takes time in proportion to the weights that are left.
_SOLVER = Solver(cost=0.5, passes=4, least_weight=0.1)
_DOCUMENTS_AT_ONCE = 1024
# Fitting takes this much memory for each of a document's terms, and for its pairs with labels.
_BYTES_PER_TERM, _BYTES_PER_DOCUMENT = 40, 1600
# It may take so many times the room of the stored documents, which is half of the usable memory.
_SHARES = 3


class _FullLinearColumns(NamedTuple):
    full_score: int
    # How far that is below the score of the text's best candidate.
    full_shortfall: int
    # The part of the score that the label has for any text.
    full_bias: int


@dataclass(frozen=True)
class FullLinear(Source):
    """A fold finds its own negatives: those found with a held-out document count against its labels."""

    name = "full_linear"
    Columns = _FullLinearColumns

    space: FeatureSpace
    # A column for each label.
    weights: SparseWeights

    @classmethod
    def parameters_for(cls, settings: Settings) -> Parameters | None:
        return cls.defaults if settings.full_linear else None

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        rows = _affordable_rows(data)
        negatives = _likeliest_pairs(data, rows)
        progress("fitting weights for every label")
        label_offsets, given = take_rows(data.examples.label_offsets, rows, data.examples.labels)
        space, vectors = stored_features(data.counts, data.examples, data.idf, rows, None)
        columns = min(len(data.counts.labels), MOST_COLUMNS)
        problem = SvmProblem(
            vectors,
            feature_count(space),
            columns,
            pairs_of(given, row_numbers(label_offsets)),
            data.weights()[rows],
        )
        return cls(parameters, space, fit_weights(problem, negatives, _SOLVER, data.threads)[0])

    def finished(self, words: Longs) -> Self:
        return replace(self, space=self.space.with_words(words))

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _FullLinearColumns
    ) -> None:
        vectors = text_features(self.space, batch.vectors, None)
        _fill(self.weights, vectors, candidates, columns, batch.space.totals)

    def to_arrays(self) -> dict[str, Any]:
        return {
            "words": np.flatnonzero(self.space.word_numbers >= 0).astype(np.int32),
            "word_factors": self.space.word_factors,
            "entries": (self.weights.offsets, self.weights.entries),
            "biases": self.weights.biases,
        }

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        words = arrays.ids("words", dimensions.words)
        factors = arrays.floats("word_factors", len(words))
        columns = min(dimensions.labels, MOST_COLUMNS)
        entries = arrays.numbers("entries", np.uint32, None, 0, columns << WEIGHT_BITS)
        offsets = arrays.offsets("entries", len(words), len(entries))
        weights = SparseWeights(offsets, entries, arrays.floats("biases", columns, low=-np.inf))
        return cls(parameters, FeatureSpace(NO_NGRAMS, inverse_of(words, dimensions.words), factors), weights)


def _affordable_rows(data: TrainingData) -> Longs:
    """The visible documents, or a sample of them if fitting on all would take too much memory."""
    rows = np.random.RandomState(data.settings.seed % 2**32).permutation(np.flatnonzero(data.visible))
    needed = np.cumsum(_BYTES_PER_DOCUMENT + _BYTES_PER_TERM * np.diff(data.examples.offsets)[rows])
    return np.sort(rows[needed <= MemoryBudget.of(data.settings).example_bytes * _SHARES])


def _likeliest_pairs(data: TrainingData, rows: Longs) -> Longs:
    """Pairs of a place in `rows` with each label that Naive Bayes proposes for that stored document."""
    examples, settings = data.examples, replace(data.settings, shortlist=_LIKELIEST)
    decoder = Decoder(build_index(data.counts, settings, data.hierarchy, data.threads), settings)

    def pairs_from(first: int) -> Longs:
        some = rows[first : first + _DOCUMENTS_AT_ONCE]
        offsets, words = take_rows(examples.offsets, some, examples.words)
        terms = TermRows(
            offsets, data.counts.words[words], take_rows(examples.offsets, some, examples.counts)[1]
        )
        search, _ = plan_search(terms, decoder.index, decoder.scorer)
        hits = propose(search, decoder.scorer, ALL_ALLOWED, 0, workspace(search.walk.columns))
        return pairs_of(hits.columns, first + row_numbers(hits.offsets))

    parts = [np.zeros(0, np.int64)]
    for pairs in ordered_map(pairs_from, range(0, len(rows), _DOCUMENTS_AT_ONCE), data.threads):
        progress("finding likely wrong labels", min(len(parts) * _DOCUMENTS_AT_ONCE, len(rows)), len(rows))
        parts.append(pairs)
    return np.concatenate(parts)


@subkernel
def _add_up(weights: SparseWeights, vectors: Queries, row: int, totals: Floats) -> None:
    offsets, entries, _ = weights
    start, end = vectors.offsets[row], vectors.offsets[row + 1]
    for term in range(start, end):
        prefetch(entries, offsets[vectors.words[term]])
    for term in range(start, end):
        feature, value = vectors.words[term], vectors.weights[term] * WEIGHT_STEP
        for entry in entries[offsets[feature] : offsets[feature + 1]]:
            steps = np.int32(entry & (2 * WEIGHT_ZERO - 1)) - WEIGHT_ZERO
            totals[np.uint32(entry >> WEIGHT_BITS)] += value * np.float32(steps)


@kernel
def _fill(
    weights: SparseWeights, vectors: Queries, candidates: Candidates, at: _FullLinearColumns, totals: Floats
) -> None:
    """`totals` is scratch, all zero."""
    offsets, labels, evidence, _ = candidates
    for row in range(len(offsets) - 1):
        _add_up(weights, vectors, row, totals)
        best = ZERO
        for hit in range(offsets[row], offsets[row + 1]):
            if labels[hit] < len(weights.biases):
                bias = weights.biases[labels[hit]]
                evidence[hit, at.full_score], evidence[hit, at.full_bias] = totals[labels[hit]] + bias, bias
                best = max(best, evidence[hit, at.full_score])
        for hit in range(offsets[row], offsets[row + 1]):
            evidence[hit, at.full_shortfall] = best - evidence[hit, at.full_score]
        for label in range(len(weights.biases)):
            totals[label] = 0
