"""k nearest neighbours by exact TF-IDF cosine. Each votes for its labels with its similarity cubed."""

import itertools
from collections.abc import Sequence

import numpy as np

from benchmarks.paper.baselines.common import examples_of
from benchmarks.paper.system import System
from mlnb.arrays import Ragged, offsets_of, row_numbers
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.decoder import queries_of
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import build_index
from mlnb.naive_bayes.postings import Postings
from mlnb.naive_bayes.sample_weights import NO_WEIGHTS
from mlnb.naive_bayes.search import ALL_ALLOWED, NO_BIAS, Hits, plan_walk, search_products, workspace
from mlnb.ranking.sources.neighbours import index_documents, plan_votes
from mlnb.records import Documents
from mlnb.settings import Settings, changed
from mlnb.text.terms import terms_of
from mlnb.text.weighting import Weighting, unit_vectors

_NEIGHBOURS = (1, 3, 5, 10, 20, 50)
_SHARES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_MOST_LABELS = 100


def knn_system(counts: Counts, settings: Settings, dev: Sequence[Documents]) -> System:
    """A set is the labels with at least a share of the best one's votes. That and k are fitted on `dev`."""
    examples = examples_of(counts)
    settings = changed(settings, {"max_postings": 1})
    widest = max(counts.documents, len(counts.labels))
    index = build_index(counts, settings, Hierarchy.of(()), 1)
    by_word = index_documents(examples, index.idf, 0, 1)
    label_lists = Postings.of_lists(examples.label_offsets, examples.labels, len(counts.labels))

    def nearest_to(batch: Documents) -> Hits:
        terms, _ = terms_of(batch.content, settings)
        queries, frequencies = queries_of(terms.bare(), index, Weighting.of(settings))
        weights = unit_vectors(queries.offsets, queries.words, frequencies, index.idf)
        walk = plan_walk(by_word, queries._replace(weights=weights), 0)
        return search_products(walk, NO_BIAS, ALL_ALLOWED, max(_NEIGHBOURS), workspace(widest))

    def vote(nearest: Hits, k: int, share: float) -> Ragged:
        near = np.arange(len(nearest.columns)) - nearest.offsets[row_numbers(nearest.offsets)] < k
        voters = Hits(
            offsets_of(np.minimum(np.diff(nearest.offsets), k)), nearest.columns[near], nearest.scores[near]
        )
        walk = plan_votes(label_lists, NO_WEIGHTS, voters)
        offsets, labels, votes = search_products(walk, NO_BIAS, ALL_ALLOWED, _MOST_LABELS, workspace(widest))
        rows = row_numbers(offsets)
        chosen = votes >= share * votes[offsets[rows]]
        return Ragged(offsets_of(np.bincount(rows[chosen], minlength=len(offsets) - 1)), labels[chosen])

    found, labels = {id(batch): nearest_to(batch) for batch in dev}, list(counts.labels)

    def score(choice: tuple[int, float]) -> float:
        return System(labels, lambda batch: vote(found[id(batch)], *choice)).evaluate(dev)[0]["micro_f1"]

    k, share = max(itertools.product(_NEIGHBOURS, _SHARES), key=score)
    return System(labels, lambda batch: vote(nearest_to(batch), k, share))
