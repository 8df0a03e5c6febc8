"""How far linear weights still hold, in a model that keeps no documents and so cannot fit them again.

Updates may add documents that only Naive Bayes learns from. The weights would speak against whatever those
teach, so their evidence fades where a candidate or a rival owes more than its share to such documents.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Doubles, padded
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import inlined, kernel
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.search import Queries
from mlnb.ranking.source import Candidates, Delta, Dimensions, Renumbering

# A rival has a say by Naive Bayes' evidence for it, relative to the best, to this power.
_SHARPNESS = 4
# Once all labels have outgrown the weights by more than this, they fade everywhere.
_MOST_GROWTH = 4.0


class Seen(NamedTuple):
    """What the weights were fitted on, or on a sample of."""

    # The summed weights of each label's documents, and last of all documents.
    documents: Doubles
    # By word id. Later words are beyond the end.
    words: Bools
    # How many labels its documents had in all, and how many the model's now have.
    assigned: int
    assigned_now: int

    @staticmethod
    def of(counts: Counts) -> "Seen":
        sets = counts.label_sets
        documents = np.append(sets.label_weights(len(counts.labels)), sets.weighted_documents.sum())
        assigned = _assigned(counts)
        return Seen(documents.astype(np.float64), np.ones(len(counts.words), np.bool_), assigned, assigned)

    @staticmethod
    def total(parts: Sequence["Seen"]) -> "Seen":
        """They must be renumbered for the same counts."""
        documents, words, assigned, now = zip(*parts, strict=True)
        return Seen(np.sum(documents, axis=0), np.logical_or.reduce(words), sum(assigned), now[0])

    def renumbered(self, renumbering: Renumbering, counts: Counts) -> "Seen":
        labels, words = (
            np.append(renumbering.labels, len(counts.labels)),
            np.zeros(len(counts.words), np.bool_),
        )
        ids = renumbering.words[np.flatnonzero(self.words)]
        words[ids[ids >= 0]] = True
        documents = np.bincount(labels[labels >= 0], self.documents[labels >= 0] * renumbering.factor)
        return Seen(documents.astype(np.float64), words, self.assigned, _assigned(counts))

    def patched(self, delta: Delta) -> "Seen":
        documents = np.append(padded(self.documents[:-1], delta.label_count, 0), self.documents[-1])
        return self._replace(documents=documents, assigned_now=int(delta.label_counts.sum()))

    def to_arrays(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "later_words": np.flatnonzero(~self.words).astype(np.int32),
            "assigned": np.array([self.assigned, self.assigned_now], np.int64),
        }

    @staticmethod
    def from_arrays(arrays: CheckedArrays, dimensions: Dimensions) -> "Seen":
        words = np.ones(dimensions.words, np.bool_)
        words[arrays.ids("later_words", dimensions.words)] = False
        documents = arrays.numbers("documents", np.float64, dimensions.all_labels + 1, 0, 2**50)
        return Seen(documents, words, *arrays.numbers("assigned", np.int64, 2, 0, 2**62).tolist())


def _assigned(counts: Counts) -> int:
    return int(counts.label_sets.documents @ np.diff(counts.label_sets.offsets))


@inlined
def _trust(seen: Seen, label_weights: Doubles, label: int) -> float:
    """The share of the label's documents that the weights have seen, relative to that of all labels."""
    growth = min(max(seen.assigned_now / max(seen.assigned, 1), 1.0), _MOST_GROWTH)
    return min(growth * (seen.documents[label] + 1e-9) / (label_weights[label] + 1e-9), 1.0)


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
        unseen, doubt = 0.0, 0.0
        for term in range(vectors.offsets[row], vectors.offsets[row + 1]):
            if vectors.words[term] >= len(seen.words) or not seen.words[vectors.words[term]]:
                unseen += vectors.weights[term] * vectors.weights[term]
        for hit in range(offsets[row], offsets[row + 1]):
            say = np.float64(max(evidence[hit, support[0]], evidence[hit, support[1]])) ** _SHARPNESS
            doubt = max(doubt, say * (1 - _trust(seen, label_weights, labels[hit])))
        # Squared, since any text has a few rare words, and those are the likeliest to be new.
        of_text = max(1 - unseen * unseen, 0.0) * (1 - doubt)
        for hit in range(offsets[row], offsets[row + 1]):
            trust = min(of_text, _trust(seen, label_weights, labels[hit]))
            for column in range(faded[0], faded[1]):
                evidence[hit, column] *= trust
