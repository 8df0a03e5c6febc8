"""How far linear weights still hold, in a model that keeps no documents and so cannot fit them again.

Updates add documents that only Naive Bayes learns from. The weights would speak against whatever those
teach, so their evidence fades by the part that such documents have in a candidate and in its rivals.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Doubles, padded
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import inlined, kernel
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.search import Queries
from mlnb.ranking.source import Candidates, Dimensions, Renumbering

# A rival has a say by Naive Bayes' evidence for it, relative to the best, to this power.
_SHARPNESS = 8


class Seen(NamedTuple):
    """What the weights were fitted on, or on a sample of."""

    # The summed weights of each label's documents, and last of all documents.
    documents: Doubles
    # By word id. Later words are beyond the end.
    words: Bools

    @staticmethod
    def of(counts: Counts) -> "Seen":
        sets = counts.label_sets
        documents = np.append(sets.label_weights(len(counts.labels)), sets.weighted_documents.sum())
        return Seen(documents.astype(np.float64), np.ones(len(counts.words), np.bool_))

    @staticmethod
    def total(parts: Sequence["Seen"]) -> "Seen":
        documents, words = zip(*parts, strict=True)
        return Seen(np.sum(documents, axis=0), np.logical_or.reduce(words))

    def renumbered(self, renumbering: Renumbering, counts: Counts) -> "Seen":
        labels, words = (
            np.append(renumbering.labels, len(counts.labels)),
            np.zeros(len(counts.words), np.bool_),
        )
        ids = renumbering.words[np.flatnonzero(self.words)]
        words[ids[ids >= 0]] = True
        documents = np.bincount(labels[labels >= 0], self.documents[labels >= 0] * renumbering.factor)
        return Seen(documents.astype(np.float64), words)

    def with_labels(self, count: int) -> "Seen":
        return self._replace(documents=np.append(padded(self.documents[:-1], count, 0), self.documents[-1]))

    def to_arrays(self) -> dict[str, Any]:
        return {"documents": self.documents, "later_words": np.flatnonzero(~self.words).astype(np.int32)}

    @staticmethod
    def from_arrays(arrays: CheckedArrays, dimensions: Dimensions) -> "Seen":
        words = np.ones(dimensions.words, np.bool_)
        words[arrays.ids("later_words", dimensions.words)] = False
        return Seen(
            arrays.numbers("documents", np.float64, dimensions.all_labels + 1, 0, 2**50).copy(), words
        )


@inlined
def _share(seen: Seen, label_weights: Doubles, label: int) -> float:
    return min((seen.documents[label] + 1e-9) / (label_weights[label] + 1e-9), 1.0)


@kernel
def fade(
    seen: Seen,
    label_weights: Doubles,
    vectors: Queries,
    candidates: Candidates,
    support: tuple[int, int],
    faded: tuple[int, int],
) -> None:
    """Scale down the `faded` range of columns. `support` are those of Naive Bayes' relative evidence."""
    offsets, labels, evidence, _ = candidates
    for row in range(len(offsets) - 1):
        unseen, rivals, total = 0.0, 1e-30, 1e-30
        for term in range(vectors.offsets[row], vectors.offsets[row + 1]):
            if vectors.words[term] >= len(seen.words) or not seen.words[vectors.words[term]]:
                unseen += vectors.weights[term] * vectors.weights[term]
        for hit in range(offsets[row], offsets[row + 1]):
            say = np.float64(max(evidence[hit, support[0]], evidence[hit, support[1]])) ** _SHARPNESS
            rivals += say * _share(seen, label_weights, labels[hit])
            total += say
        of_text = max(1 - unseen, 0.0) * rivals / total
        for hit in range(offsets[row], offsets[row + 1]):
            trust = min(of_text, _share(seen, label_weights, labels[hit]))
            for column in range(faded[0], faded[1]):
                evidence[hit, column] *= trust
