"""Meaning: how near a text's vector lies to stored documents, and to each label's names and documents."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Array, Bools, Floats, Ids, Keys, Longs, Vectors, offsets_of, row_numbers, select_rows
from mlnb.checked_arrays import CheckedArrays, require
from mlnb.labels import names_of, target_value
from mlnb.naive_bayes.postings import Postings
from mlnb.naive_bayes.sample_weights import without_ones
from mlnb.naive_bayes.search import (
    ALL_ALLOWED,
    NO_BIAS,
    Hits,
    Matches,
    Queries,
    Walk,
    match,
    plan_walk,
    search_products,
    unite,
    workspace,
)
from mlnb.ranking.dense import DenseWeights, centroids_of, fit_dense_weights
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
from mlnb.ranking.sources.neighbours import read_weights, with_labels_of, with_weights_of
from mlnb.ranking.vectors import Nearest, VectorIndex, unit
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.encoder import encoder_of, name_vectors, quantised
from mlnb.text.words import string_keys

_MOST_EXPLAINED = 5
# A code such as `B2` means something to an encoder too, but not what the label does.
_HAS_A_WORD = re.compile(r"[^\W\d_]{3}|[^\W\x00-\x7f]")
# The farthest of the voters counts e to the minus this times as much as the nearest, whatever the encoder.
_VOTE_DECAY = 4


class _EmbeddingColumns(NamedTuple):
    # A gap is the distance to the text's best. A lead is the share of the way from the last of the nearest
    # to a cosine of 1, and so means much the same with any encoder.
    centroid_cosine: int
    centroid_gap: int
    centroid_lead: int
    name_cosine: int
    name_gap: int
    name_lead: int
    nearest_name: int
    vector_votes: int
    vector_voters: int
    voter_cosine: int
    voter_gap: int
    voter_lead: int
    nearest_vector: int
    has_dense_weights: int
    dense_score: int
    dense_gap: int
    dense_no_label_score: int


class _NameVectors(NamedTuple):
    # Label i has the names from offsets[i] to offsets[i + 1].
    offsets: Longs
    # With those of the index's patch.
    keys: Keys
    vectors: VectorIndex


class _NearestOfEach(NamedTuple):
    documents: Nearest
    votes: Walk
    centroids: Nearest
    # With labels in the place of their names' numbers.
    names: Nearest


@dataclass(frozen=True)
class Embeddings(Source):
    name = "embeddings"
    Columns = _EmbeddingColumns
    fixed_weights: ClassVar = {
        "name_lead": 4,
        "nearest_name": 0.5,
        "name_gap": -6,
        "centroid_gap": -6,
        "vector_votes": 0.5,
        "dense_no_label_score": -1.5,
    }
    defaults: ClassVar = {"fingerprint": "", "voters": 30, "by_votes": 20, "by_centroid": 15, "by_name": 15}

    documents: VectorIndex
    # Per stored document, its labels.
    labels: Postings
    centroids: VectorIndex
    names: _NameVectors
    weights: DenseWeights
    # Per stored document, its effective weight. Empty if each is 1.
    sample_weights: Floats
    visible: Bools = field(default_factory=lambda: ALL_ALLOWED)

    @classmethod
    def parameters_for(cls, settings: Settings) -> Parameters | None:
        return {**cls.defaults, "fingerprint": encoder_of(settings).fingerprint} if settings.encoder else None

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters, earlier: Sequence[Self] = ()) -> Self:
        """Names that the `earlier` sources have are not encoded again."""
        examples, seed = data.examples, data.settings.seed
        vectors = examples.vectors
        if vectors is None:
            vectors = np.zeros((0, int(parameters["fingerprint"].partition(":")[0])), np.int8)
        vectors.flags.writeable = False
        centroids = centroids_of(data, vectors)
        return cls(
            parameters,
            VectorIndex.of(vectors, seed, earlier[0].documents.centres if earlier else None),
            Postings.of_lists(examples.label_offsets, examples.labels, len(centroids)),
            VectorIndex.of(centroids, seed),
            _encoded_names(data, parameters["fingerprint"], vectors[:0], [each.names for each in earlier]),
            fit_dense_weights(data, vectors, centroids),
            without_ones(data.weights()),
        )

    def without(self, fold: TrainingData) -> Self:
        vectors = self.documents.vectors
        centroids = VectorIndex.of(centroids_of(fold, vectors), fold.settings.seed, self.centroids.centres)
        weights = fit_dense_weights(fold, vectors, centroids.vectors)
        return replace(
            self,
            centroids=centroids,
            weights=weights,
            sample_weights=without_ones(fold.weights()),
            visible=fold.visible,
        )

    def rebuilt(self, data: TrainingData, old_words: Ids | None, others: Sequence[Self] = ()) -> Self:
        return self.fit(data, self.parameters, (self, *others))

    def patched(self, delta: Delta) -> Self:
        """The dense weights wait for `rebuilt`. A vector that is all 0 is near nothing."""
        added, removed = delta.added, delta.removed
        none = self.documents.vectors[:0]
        vectors = none if added.encoded is None else added.encoded
        blanks = np.zeros((len(removed.rows), none.shape[1]), np.int8)
        documents = self.documents.patched(added.rows, vectors)
        gone = documents.take(removed.rows)
        return replace(
            self,
            documents=documents.patched(removed.rows, blanks),
            labels=with_labels_of(self.labels, delta),
            sample_weights=with_weights_of(self.sample_weights, delta),
            centroids=_moved(self.centroids, self.labels.columns, delta, vectors, gone),
            names=_with_new_names(self.names, delta, self.parameters["fingerprint"]),
        )

    def propose(self, batch: Batch) -> Proposal:
        queries, wanted, owners = batch.terms.vectors, self.parameters, row_numbers(self.names.offsets)
        assert queries is not None
        documents = self.documents.nearest(queries, wanted["voters"], self.visible)
        votes = plan_walk(self.labels, _votes_of(documents, self.sample_weights), 0)
        space = workspace(self.labels.columns)
        voted = [search_products(votes, NO_BIAS, mask, wanted["by_votes"], space) for mask in batch.masks]
        centroids = [self.centroids.nearest(queries, wanted["by_centroid"], mask) for mask in batch.masks]

        def with_names(count: int) -> Proposal:
            names = []
            for mask in batch.masks:
                nearest = self.names.vectors.nearest(queries, count, mask[owners] if len(mask) else None)
                names.append(nearest._replace(numbers=np.append(owners, np.int32(-1))[nearest.numbers]))
            by_mask = zip(voted, map(_hits_of, centroids), map(_hits_of, names), strict=True)
            return Proposal(
                [unite(own, space) for own in by_mask],
                _NearestOfEach(documents, votes, centroids[0], names[0]),
            )

        longer = with_names(batch.at_least) if batch.at_least > wanted["by_name"] else None
        return with_names(wanted["by_name"])._replace(longer=longer)

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _EmbeddingColumns
    ) -> tuple[Hits, Matches]:
        at, (documents, votes, centroids, names), queries = columns, proposal.state, batch.terms.vectors
        assert queries is not None
        offsets, labels, evidence, _ = candidates
        rows = row_numbers(offsets)
        own = unit(queries)

        cosines = self.centroids.cosines(own, rows, labels)
        evidence[:, [at.centroid_cosine, at.centroid_gap, at.centroid_lead]] = _standings(
            cosines, centroids, rows
        )

        # Texts lie nearer to centroids than to names. One that is nearer to a name is on something else.
        nearer = np.maximum(names.cosines[:, 0] - centroids.cosines[:, 0], 0)
        evidence[:, at.centroid_gap] += nearer[rows] * (cosines != 0)

        name_offsets, numbers = select_rows(self.names.offsets, labels)
        each = self.names.vectors.cosines(own, rows[row_numbers(name_offsets)], numbers)
        evidence[:, [at.name_cosine, at.name_gap, at.name_lead]] = _standings(
            _largest(name_offsets, each), names, rows
        )
        evidence[:, at.nearest_name] = labels == names.numbers[rows, 0]

        nearest, voters = _hits_of(documents), match(votes, offsets, labels, batch.space)
        cosines = _largest(voters.offsets, nearest.scores[voters.terms])
        evidence[:, [at.voter_cosine, at.voter_gap, at.voter_lead]] = _standings(cosines, documents, rows)
        shares = np.bincount(row_numbers(voters.offsets), votes.weights[voters.terms], len(labels))
        evidence[:, at.vector_votes] = np.sqrt(shares)
        evidence[:, at.vector_voters] = np.log1p(np.diff(voters.offsets))
        evidence[:, at.nearest_vector] = documents.cosines[rows, 0]

        centred, is_fitted = self.weights.centred(queries), labels < len(self.weights.scales) - 1
        has_weights = (self.weights.scales[labels * is_fitted] > 0) & is_fitted
        scores = self.weights.scores(centred, rows, labels * is_fitted) * is_fitted
        evidence[:, at.has_dense_weights], evidence[:, at.dense_score] = has_weights, scores
        evidence[:, at.dense_gap] = (_largest(offsets, scores)[rows] - scores) * has_weights
        no_label = np.full(len(queries), len(self.weights.scales) - 1, np.int32)
        evidence[:, at.dense_no_label_score] = self.weights.scores(
            centred, np.arange(len(queries)), no_label
        )[rows]
        return nearest, voters

    def explain(self, trace: tuple[Hits, Matches], candidate: int, reasons: Reasons) -> None:
        nearest, voters = trace
        own = voters.terms[voters.offsets[candidate] : voters.offsets[candidate + 1]][:_MOST_EXPLAINED]
        by_meaning = zip(
            nearest.columns[own].tolist(), np.clip(nearest.scores[own], 0, 1).tolist(), strict=True
        )
        # A document that is near by its words and by its meaning is listed once, with the higher value.
        similarities = dict(sorted([*reasons.neighbours, *by_meaning], key=lambda pair: pair[1]))
        reasons.neighbours = sorted(similarities.items(), key=lambda pair: -pair[1])[:_MOST_EXPLAINED]

    def to_arrays(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "weights": self.sample_weights if len(self.sample_weights) else None,
            "names.offsets": self.names.offsets,
            "names.keys": self.names.keys,
            **self.documents.to_arrays("documents"),
            **self.centroids.to_arrays("centroids"),
            **self.names.vectors.to_arrays("names"),
            **{f"linear.{name}": array for name, array in self.weights._asdict().items()},
        }

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        _, labels, documents, _, all_labels, all_documents = dimensions
        mean, keys = arrays.floats("linear.mean", low=-np.inf), arrays.plain("names.keys", np.uint64)
        width, offsets = len(mean), arrays.offsets("names", all_labels, len(keys))
        require(parameters["fingerprint"].startswith(f"{width}:") and width, "the fingerprint")
        return cls(
            parameters,
            VectorIndex.from_arrays(arrays, "documents", documents, all_documents, width),
            arrays.postings("labels", documents, labels, all_documents, all_labels),
            VectorIndex.from_arrays(arrays, "centroids", labels, all_labels, width),
            _NameVectors(
                offsets, keys, VectorIndex.from_arrays(arrays, "names", offsets[labels], len(keys), width)
            ),
            DenseWeights(
                mean,
                arrays.plain("linear.weights", np.int8, labels + 1, width),
                arrays.floats("linear.scales", labels + 1),
                arrays.floats("linear.biases", labels + 1, low=-np.inf),
            ),
            read_weights(arrays, dimensions),
        )


def _encoded_names(
    data: TrainingData, fingerprint: str, none: Vectors, known: Sequence[_NameVectors]
) -> _NameVectors:
    """The vectors of all labels' names. Only those that are not known are encoded."""
    given = dict(data.label_names.items())
    by_label = [_spoken(label, given, data.targets) for label in data.counts.labels]
    names = Strings.of(name for own in by_label for name in own)
    keys = string_keys(names)
    have, vectors = (
        [keys[:0], *(each.keys[: len(each.vectors.vectors)] for each in known)],
        [none, *(each.vectors.vectors for each in known)],
    )
    distinct, firsts = np.unique(keys, return_index=True)
    if len(new := firsts[~np.isin(distinct, np.concatenate(have))]):
        encoder = encoder_of(data.settings, fingerprint)
        have.append(keys[new])
        vectors.append(name_vectors(encoder, names.take(new), data.threads))
    distinct, firsts = np.unique(np.concatenate(have), return_index=True)
    found = np.concatenate(vectors)[firsts[np.searchsorted(distinct, keys)]]
    return _NameVectors(offsets_of(list(map(len, by_label))), keys, VectorIndex.of(found, data.settings.seed))


def _with_new_names(names: _NameVectors, delta: Delta, fingerprint: str) -> _NameVectors:
    by_label = [_spoken(label, delta.new_labels, delta.targets) for label in delta.new_labels]
    if not by_label:
        return names
    offsets = np.append(names.offsets, names.offsets[-1] + offsets_of(list(map(len, by_label)))[1:])
    new = Strings.of(name for own in by_label for name in own)
    if not len(new):
        return names._replace(offsets=offsets)
    vectors = name_vectors(encoder_of(delta.settings, fingerprint), new, 1)
    index = names.vectors.patched(np.arange(len(names.keys), offsets[-1]), vectors)
    return _NameVectors(offsets, np.append(names.keys, string_keys(new)), index)


def _moved(centroids: VectorIndex, known: int, delta: Delta, new: Vectors, gone: Vectors) -> VectorIndex:
    """The centroids, of which there are `known`, after documents with these vectors came and went.

    A centroid keeps only its direction, so it weighs as if all its documents lay there.
    """
    added, removed = delta.added, delta.removed
    given = np.concatenate([added.labels, removed.labels])
    labels = np.union1d(given, np.arange(known, delta.label_count))
    places = np.searchsorted(labels, given)
    signs = np.repeat([1, -1], [len(added.labels), len(removed.labels)])
    vectors = np.concatenate(
        [new[row_numbers(added.label_offsets)], gone[row_numbers(removed.label_offsets)]]
    )
    after = delta.label_counts[labels]
    before, is_old = after - np.bincount(places, signs, len(labels)), labels < known
    sums = np.zeros((len(labels), new.shape[1]), np.float32)
    sums[is_old] = unit(centroids.take(labels[is_old])) * before[is_old, None]
    np.add.at(sums, places, unit(vectors) * signs[:, None])
    return centroids.patched(labels, quantised(sums * (after > 0)[:, None]))


def _spoken(label: str, given: Mapping[str, Sequence[str]], targets: Sequence[str]) -> list[str]:
    """A label's names. One that is its own name is read as words: `food-safety` as "food safety"."""
    if given.get(label):
        return [name.replace("\t", " ") for name in given[label]]
    names = names_of(target_value(label, targets), {})
    return [name.replace("_", " ").replace("-", " ") for name in names if _HAS_A_WORD.search(name)]


def _hits_of(nearest: Nearest) -> Hits:
    found = nearest.numbers >= 0
    return Hits(offsets_of(found.sum(axis=1)), nearest.numbers[found], nearest.cosines[found])


def _votes_of(documents: Nearest, weights: Floats) -> Queries:
    """Each text's voters, with shares of a vote."""
    found, cosines = documents.numbers >= 0, documents.cosines
    span = cosines[:, :1] - np.where(found, cosines, cosines[:, :1]).min(axis=1, keepdims=True)
    votes = np.exp(_VOTE_DECAY * np.minimum(cosines - cosines[:, :1], 0) / (span + 0.01)) * found
    if len(weights):
        votes *= weights[documents.numbers]
    votes /= np.maximum(votes.sum(axis=1, keepdims=True), 1e-20)
    return Queries(offsets_of(found.sum(axis=1)), documents.numbers[found], votes[found].astype(np.float32))


def _standings(cosines: Floats, nearest: Nearest, rows: Ids) -> Array:
    """Each candidate's cosine, gap and lead. All are 0 for one that has nothing to compare."""
    best = nearest.cosines[:, 0]
    last = np.where(nearest.numbers >= 0, nearest.cosines, best[:, None]).min(axis=1)[rows]
    lead = np.maximum(cosines - last, 0) / np.maximum(1 - last, 1e-3)
    standings: Array = np.stack([cosines, best[rows] - cosines, lead], axis=1) * (cosines != 0)[:, None]
    return standings


def _largest(offsets: Longs, values: Floats) -> Floats:
    """Each row's largest value; 0 for an empty row."""
    largest, filled = np.zeros(len(offsets) - 1, np.float32), np.diff(offsets) > 0
    largest[filled] = np.maximum.reduceat(values, offsets[:-1][filled])
    return largest
