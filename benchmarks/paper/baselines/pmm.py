"""The Parametric Mixture Model (Eq. 4): raw counts, add-one smoothing, batch EM and no prior.

Add-one smoothing gives each label a floor of its own, which the EGIA kernel does not allow. So the index
lists the best single labels, and a plain GIA chooses among them.
"""

import numpy as np

from benchmarks.paper.baselines.common import examples_of
from benchmarks.paper.baselines.em import Mixture, fit_mixture
from benchmarks.paper.baselines.mixtures import table_of
from benchmarks.paper.system import System
from mlnb.arrays import Doubles, Floats, Ids, Ragged, offsets_of, row_numbers
from mlnb.naive_bayes.counts import Counts, count_unit
from mlnb.naive_bayes.decoder import queries_of
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import build_index
from mlnb.naive_bayes.postings import build_postings
from mlnb.naive_bayes.search import (
    ALL_ALLOWED,
    LOG_RATIO,
    Queries,
    Scoring,
    match,
    plan_walk,
    search,
    workspace,
)
from mlnb.naive_bayes.table import column_sums
from mlnb.records import Documents
from mlnb.settings import Settings, changed
from mlnb.text.terms import terms_of
from mlnb.text.weighting import Weighting

_CANDIDATES = 100


def pmm_system(counts: Counts, settings: Settings, passes: int = 5) -> System:
    """`counts` must hold the documents; `settings` say how they were tokenised."""
    raw, examples = changed(settings, {"weighting": "none", "max_postings": 1}), examples_of(counts)
    word_count, label_count, unit = len(counts.words), len(counts.labels), count_unit(raw)
    mixture = Mixture(compete=True, passes=passes)
    fitted = fit_mixture(examples, examples.counts, (word_count, label_count), mixture, 1.0)
    ones, largest = np.ones(word_count, np.float32), float(fitted.counts.max(initial=0)) + 1
    table = table_of(fitted, label_count, ones, unit)
    postings = build_postings(table, ones, np.full(label_count, 1 / (largest * unit), np.float32), 0, 1)
    floors = 1 / (column_sums(table, ones, label_count) / unit + max(word_count, 1))
    log_floors, index = np.log(floors).astype(np.float32), build_index(counts, raw, Hierarchy.of(()), 1)

    def choose_one(words: Ids, weights: Floats) -> Ids:
        walk = plan_walk(postings, Queries(np.array([0, len(words)]), words, weights), 0)
        scales = np.full(len(words), largest, np.float32)
        scoring = Scoring(LOG_RATIO, scales, weights.sum() * log_floors, ALL_ALLOWED, every_column=True)
        space = workspace(label_count)
        listed = search(walk, scoring, _CANDIDATES, space)
        matches, smoothed = match(walk, *listed[:2], space), np.ones((len(listed.columns), len(words)))
        smoothed[row_numbers(matches.offsets), matches.terms] += largest * matches.values
        return listed.columns[_add_greedily(smoothed * floors[listed.columns, None], weights)]

    def choose(batch: Documents) -> Ragged:
        queries, _ = queries_of(terms_of(batch.content, raw)[0].bare(), index, Weighting.of(raw))
        cuts = queries.offsets[1:-1]
        sets = list(map(choose_one, np.split(queries.words, cuts), np.split(queries.weights, cuts)))
        return Ragged(offsets_of(list(map(len, sets))), np.concatenate(sets))

    return System(counts.labels, choose)


def _add_greedily(probabilities: Doubles, weights: Floats) -> list[int]:
    """The rows whose mean makes the words likeliest, by GIA."""
    chosen: list[int] = []
    sums, current = np.zeros(len(weights)), -np.inf
    while len(chosen) < len(probabilities):
        scores = np.log((sums + probabilities) / (len(chosen) + 1)) @ weights
        scores[chosen] = -np.inf
        if scores.max() <= current:
            break
        chosen.append(int(scores.argmax()))
        sums, current = sums + probabilities[chosen[-1]], scores.max()
    return chosen
