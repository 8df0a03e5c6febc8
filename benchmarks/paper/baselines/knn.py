"""k nearest neighbours by exact TF-IDF cosine. Each votes for its labels with its similarity cubed."""

import itertools
from collections.abc import Sequence

import numpy as np

from benchmarks.paper.baselines.common import examples_of
from mlnb.counting.counts import Counts
from mlnb.decoding.queries import queries_of
from mlnb.decoding.search import ALL_ALLOWED, Hits, search_products
from mlnb.decoding.workspace import workspace
from mlnb.documents import Documents
from mlnb.evaluation.system import System
from mlnb.index.hierarchy import Hierarchy
from mlnb.index.labels import build_index
from mlnb.measures.label_rows import LabelRows
from mlnb.ranking.neighbours import Neighbours, ballot_of, nearest_of
from mlnb.runtime.arrays import offsets_of, row_numbers
from mlnb.settings import Settings, changed
from mlnb.text.terms import terms_of
from mlnb.text.weighting import Weighting, unit_vectors

_NEIGHBOURS = (1, 3, 5, 10, 20, 50)
_SHARES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_MOST_LABELS = 100


def knn_system(counts: Counts, settings: Settings, dev: Sequence[Documents]) -> System:
    """A set is the labels with at least a share of the best one's votes. That and k are fitted on `dev`."""
    examples = examples_of(counts)
    settings = changed(settings, {"max_neighbour_postings": 0, "max_postings": 1})
    widest, no_bias = max(counts.documents, len(counts.labels)), np.zeros(0, np.float32)
    index = build_index(counts, settings, Hierarchy.of(()), 1)
    neighbours = Neighbours.of(examples, index.idf, len(counts.labels), settings, 1)

    def nearest_to(batch: Documents) -> Hits:
        terms, _ = terms_of(batch.content, settings)
        queries, frequencies = queries_of(terms.bare(), index, Weighting.of(settings))
        weights = unit_vectors(queries.offsets, queries.words, frequencies, index.idf)
        return nearest_of(
            neighbours, queries._replace(weights=weights), ALL_ALLOWED, max(_NEIGHBOURS), 0, workspace(widest)
        )

    def vote(nearest: Hits, k: int, share: float) -> LabelRows:
        near = np.arange(len(nearest.columns)) - nearest.offsets[row_numbers(nearest.offsets)] < k
        voters = Hits(
            offsets_of(np.minimum(np.diff(nearest.offsets), k)), nearest.columns[near], nearest.scores[near]
        )
        ballot = ballot_of(neighbours, voters)
        offsets, labels, votes = search_products(
            ballot, no_bias, ALL_ALLOWED, _MOST_LABELS, workspace(widest)
        )
        rows = row_numbers(offsets)
        chosen = votes >= share * votes[offsets[rows]]
        return LabelRows(offsets_of(np.bincount(rows[chosen], minlength=len(offsets) - 1)), labels[chosen])

    found, labels = {id(batch): nearest_to(batch) for batch in dev}, list(counts.labels)

    def score(choice: tuple[int, float]) -> float:
        return System(labels, lambda batch: vote(found[id(batch)], *choice)).evaluate(dev)[0]["micro_f1"]

    k, share = max(itertools.product(_NEIGHBOURS, _SHARES), key=score)
    return System(labels, lambda batch: vote(nearest_to(batch), k, share))
