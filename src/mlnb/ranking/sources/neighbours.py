"""The nearest training documents, and their votes for labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, padded, row_numbers
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, log32
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.postings import Cells, Postings, Renumbered, build_postings, merge_postings, patched
from mlnb.naive_bayes.sample_weights import NO_WEIGHTS, without_ones
from mlnb.naive_bayes.search import (
    ALL_ALLOWED,
    Hits,
    Matches,
    Queries,
    Walk,
    Workspace,
    match,
    plan_walk,
    search_products,
    workspace,
)
from mlnb.naive_bayes.table import transpose
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Reasons,
    Source,
    TrainingData,
)
from mlnb.settings import Settings
from mlnb.text.weighting import unit_vectors

_UNIT = 2.0**30
_GROWTH = 1.1
_MOST_EXPLAINED = 5
_TINY = np.float32(1e-20)


class _NeighbourColumns(NamedTuple):
    # A voter is a neighbour that has the label. Sharp votes favour the very nearest.
    votes: int
    vote_share: int
    relative_votes: int
    voters: int
    sharp_votes: int
    nearest_voter: int
    relative_nearest_voter: int
    nearest_neighbour: int
    labels_per_neighbour: int
    voter_specificity: int
    # How well the voters' other labels fit the text.
    co_occurrence: int
    relative_cosine: int


@dataclass(frozen=True)
class Neighbours(Source):
    name = "neighbours"
    Columns = _NeighbourColumns
    needs = ("relative_cosine",)
    fixed_weights: ClassVar = {"vote_share": 2.5}
    defaults: ClassVar = {"candidates": 20, "copy_trust": 0.35}

    # Per word, the documents that have it; per document, its labels.
    by_word: Postings
    labels: Postings
    # Per document, its effective weight. Empty if each is 1.
    weights: Floats
    visible: Bools = field(default_factory=lambda: ALL_ALLOWED)

    @classmethod
    def parameters_for(cls, settings: Settings) -> Parameters:
        return {**cls.defaults, "candidates": settings.neighbour_candidates}

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters, earlier: Renumbered | None = None) -> Self:
        examples, most = data.examples, data.settings.max_neighbour_postings
        labels = Postings.of_lists(examples.label_offsets, examples.labels, len(data.counts.labels))
        by_word = index_documents(examples, data.idf, most, data.threads, earlier)
        return cls(parameters, by_word, labels, without_ones(data.weights()))

    def without(self, fold: TrainingData) -> Self:
        return replace(self, weights=without_ones(fold.weights()), visible=fold.visible)

    def finished(self, words: Longs) -> Self:
        return replace(self, by_word=self.by_word.with_rows(words))

    def rebuilt(self, data: TrainingData, old_words: Ids | None, others: Sequence[Self] = ()) -> Self:
        """The old documents' postings are kept while their weights are recent."""
        documents = len(self.labels.offsets) - 1
        if old_words is None or _age(documents) != _age(len(data.visible)):
            return self.fit(data, self.parameters)
        unpatched = Postings.of(self.by_word.offsets, self.by_word.entries, documents)
        has_row = (data.idf > 0) & (old_words < len(unpatched.offsets) - 1)
        return self.fit(data, self.parameters, Renumbered(unpatched, np.where(has_row, old_words, -1)))

    def patched(self, delta: Delta) -> Self:
        added, removed = delta.added, delta.removed
        owners = [each.rows[row_numbers(each.vectors.offsets)] for each in (added, removed)]
        cells = Cells(
            np.concatenate([added.vectors.words, removed.vectors.words]),
            np.concatenate(owners),
            # More than any value, so that the posting goes whatever weights it was made with.
            np.concatenate([added.vectors.weights, np.full(len(owners[1]), -2)]),
        )
        most = delta.settings.max_neighbour_postings
        by_word, _ = patched(self.by_word, cells, delta.document_count, most)
        labels, weights = with_labels_of(self.labels, delta), with_weights_of(self.weights, delta)
        return replace(self, by_word=by_word, labels=labels, weights=weights)

    def propose(self, batch: Batch) -> Proposal:
        settings, space = batch.decoder.settings, workspace(max(self.by_word.columns, self.labels.columns))
        limits = settings.neighbour_budget, settings.neighbours, self.parameters["candidates"]
        found = [
            _search(self.by_word, self.labels, self.weights, batch.vectors, self.visible, mask, limits, space)
            for mask in batch.masks
        ]
        return Proposal([labels for labels, _ in found], found[0][1])

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _NeighbourColumns
    ) -> tuple[Hits, Matches]:
        (nearest, votes), trust = proposal.state, self.parameters["copy_trust"]
        return nearest, _fill(votes, nearest.scores, trust, candidates, columns, batch.space)

    def explain(self, trace: tuple[Hits, Matches], candidate: int, reasons: Reasons) -> None:
        nearest, voters = trace
        own = voters.terms[voters.offsets[candidate] : voters.offsets[candidate + 1]][:_MOST_EXPLAINED]
        similarities = np.minimum(nearest.scores[own], 1)
        reasons.neighbours += zip(nearest.columns[own].tolist(), similarities.tolist(), strict=True)

    def to_arrays(self) -> dict[str, Any]:
        weights = self.weights if len(self.weights) else None
        return {"postings": self.by_word, "labels": self.labels, "weights": weights}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        words, labels, documents, all_words, all_labels, all_documents = dimensions
        by_word = arrays.postings("postings", words, documents, all_words, all_documents)
        own_labels = arrays.postings("labels", documents, labels, all_documents, all_labels)
        return cls(parameters, by_word, own_labels, read_weights(arrays, dimensions))


def index_documents(
    examples: Examples, idf: Floats, most: int, threads: int, earlier: Renumbered | None = None
) -> Postings:
    """Each word's `most` strongest documents. `earlier` has the postings of the first ones."""
    start = examples.offsets[0 if earlier is None else earlier.postings.columns]
    offsets, words = np.maximum(examples.offsets - start, 0), examples.words[start:]
    vectors = unit_vectors(offsets, words, examples.counts[start:], idf, threads)
    table = transpose(offsets, words, vectors, _UNIT, len(idf), threads)
    del vectors
    scales = np.full(len(offsets) - 1, 1 / _UNIT, np.float32)
    postings = build_postings(table, (idf > 0).astype(np.float32), scales, most, threads)
    return postings if earlier is None else merge_postings(earlier, postings, most)


def with_labels_of(labels: Postings, delta: Delta) -> Postings:
    """Postings of each document's labels, with those of the added documents."""
    added = delta.added
    cells = Cells(added.rows[row_numbers(added.label_offsets)], added.labels, np.ones(len(added.labels)))
    return patched(labels, cells, delta.label_count, 0)[0]


def with_weights_of(weights: Floats, delta: Delta) -> Floats:
    """Each document's effective weight, with those of the added documents. Empty while each is 1."""
    added = delta.added.weights
    if not len(weights) and (added == 1).all():
        return weights
    return np.append(padded(weights, delta.document_count - len(added), 1), added)


def read_weights(arrays: CheckedArrays, dimensions: Dimensions) -> Floats:
    return arrays.floats("weights", dimensions.all_documents) if "weights" in arrays else NO_WEIGHTS


def _age(documents: int) -> tuple[int, int]:
    """A value that changes when the documents have grown by about a tenth, or their ids need another bit."""
    return int(math.log(max(documents, 1), _GROWTH)), max(documents - 1, 1).bit_length()


@routine
def _search(
    by_word: Postings,
    labels: Postings,
    weights: Floats,
    vectors: Queries,
    visible: Bools,
    allowed: Bools,
    limits: tuple[int, int, int],
    space: Workspace,
) -> tuple[Hits, tuple[Hits, Walk]]:
    """The allowed labels with the most votes, and the nearest visible documents with their votes."""
    budget, neighbours, wanted = limits
    no_bias = vectors.weights[:0]
    nearest = search_products(plan_walk(by_word, vectors, budget), no_bias, visible, neighbours, space)
    votes = plan_votes(labels, weights, nearest)
    return search_products(votes, no_bias, allowed, wanted, space), (nearest, votes)


@routine
def plan_votes(labels: Postings, weights: Floats, nearest: Hits) -> Walk:
    """A walk over the neighbours' labels, in which a vote is the similarity cubed, times any weight."""
    votes = np.empty(len(nearest.scores), np.float32)
    for voter, similarity in enumerate(nearest.scores):
        votes[voter] = similarity * similarity * similarity
        if len(weights):
            votes[voter] *= weights[nearest.columns[voter]]
    return plan_walk(labels, Queries(nearest.offsets, nearest.columns, votes), 0)


@routine
def _fill(
    votes: Walk,
    similarities: Floats,
    trust: float,
    candidates: Candidates,
    at: _NeighbourColumns,
    space: Workspace,
) -> Matches:
    """Fill the features and the floors. Returns each candidate's voters."""
    voters = match(votes, candidates.offsets, candidates.labels, space)
    _fill_votes(votes, similarities, voters, candidates, at, np.zeros(len(similarities), np.float32))
    _trust_copies(np.float32(trust), candidates, at)
    return voters


@subkernel
def _fill_votes(
    votes: Walk,
    similarities: Floats,
    voters: Matches,
    candidates: Candidates,
    at: _NeighbourColumns,
    fits: Floats,
) -> None:
    """`fits` is all zero, and sums for each neighbour how well its labels fit the text."""
    offsets, _, evidence, _ = candidates
    for row in range(len(offsets) - 1):
        first, last = votes.offsets[row], votes.offsets[row + 1]
        if first == last:
            continue
        nearest, strongest = similarities[first], _TINY
        for voter in range(first, last):
            strongest = max(strongest, votes.weights[voter] + _TINY)
        total, sharp_total, sizes = _TINY, _TINY, ZERO
        for voter in range(first, last):
            total += votes.weights[voter]
            sharp_total += (votes.weights[voter] / strongest) ** 3
            sizes += votes.weights[voter] * np.float32(votes.starts[voter + 1] - votes.starts[voter])
        most_votes = _TINY
        for hit in range(offsets[row], offsets[row + 1]):
            own, features = voters.terms[voters.offsets[hit] : voters.offsets[hit + 1]], evidence[hit]
            features[at.nearest_neighbour] = nearest
            features[at.labels_per_neighbour] = log32(ONE + sizes / total)
            if len(own) == 0:
                continue
            own_votes = sharp = specificity = ZERO
            for voter in own:
                own_votes += votes.weights[voter]
                sharp += (votes.weights[voter] / strongest) ** 3
                specificity += votes.weights[voter] / np.float32(
                    votes.starts[voter + 1] - votes.starts[voter]
                )
            for voter in own:
                fits[voter] += features[at.relative_cosine] ** 3
            most_votes = max(most_votes, own_votes)
            features[at.votes] = log32(ONE + own_votes * np.float32(1000))
            features[at.vote_share], features[at.relative_votes] = np.sqrt(own_votes / total), own_votes
            features[at.sharp_votes] = np.sqrt(sharp / sharp_total)
            features[at.voters] = log32(np.float32(1 + len(own)))
            features[at.voter_specificity] = specificity / (own_votes + _TINY)
            features[at.nearest_voter] = similarities[own[0]]
            features[at.relative_nearest_voter] = similarities[own[0]] / nearest
        for hit in range(offsets[row], offsets[row + 1]):
            features, best = evidence[hit], ZERO
            features[at.relative_votes] /= most_votes
            for voter in voters.terms[voters.offsets[hit] : voters.offsets[hit + 1]]:
                others = fits[voter] - features[at.relative_cosine] ** 3
                best = max(best, others * similarities[voter] / nearest)
            features[at.co_occurrence] = log32(ONE + best)


@subkernel
def _trust_copies(trust: np.float32, candidates: Candidates, at: _NeighbourColumns) -> None:
    """Put a floor under the probability of the labels of a text's near-duplicate.

    Duplicates are held out together, so the ranker has seen few texts with so close a neighbour.
    """
    _, _, evidence, floors = candidates
    for hit in range(len(floors)):
        similarity = min(evidence[hit, at.nearest_voter], ONE)
        if similarity > 0.5:
            least = trust * (2 * similarity - 1) * evidence[hit, at.sharp_votes] ** 2 + np.float32(1e-9)
            floors[hit] = max(floors[hit], log32(np.float32(least / (1 - least))))
