"""Gathering a text's candidates from every source, and the evidence about each."""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.decoder import Decoder, Scorer, Shortlist, propose, ratio_scales, scored
from mlnb.decoding.queries import Queries, queries_of
from mlnb.decoding.search import ALL_ALLOWED, Hits, Matches, match, plan_walk, search_products
from mlnb.decoding.workspace import Workspace, workspace
from mlnb.documents import Strings
from mlnb.index.labels import Index
from mlnb.ranking.columns import COLUMN_COUNT
from mlnb.ranking.head import Head, best_linear, fill_head_evidence, linear_scores
from mlnb.ranking.name_matching import fill_name_evidence, find_names
from mlnb.ranking.names import NameIndex, Texts
from mlnb.ranking.neighbours import (
    Neighbours,
    ballot_of,
    fill_sibling_evidence,
    fill_vote_evidence,
    nearest_of,
)
from mlnb.ranking.word_evidence import fill_word_evidence
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import routine, subkernel
from mlnb.text.terms import TermRows, Terms
from mlnb.text.weighting import fill_unit_vectors

_FROM_VOTES, _FROM_NAMES, _FROM_HEAD = 20, 10, 10


class Sources(NamedTuple):
    """What `accurate` consults besides the Naive Bayes index."""

    neighbours: Neighbours
    names: NameIndex
    head: Head
    # Each label's first parent; empty without a hierarchy.
    parents: Ids


class Candidates(NamedTuple):
    shortlist: Shortlist
    evidence: Floats
    # For explanations: each document's neighbours, and per candidate those that have it and its best name.
    nearest: Hits
    voters: Matches
    names: Ids


class _Reach(NamedTuple):
    """Which labels, names and stored documents may be proposed (an empty array allows all), and how many."""

    labels: Bools
    names: Bools
    documents: Bools
    at_least: int
    neighbours: int
    neighbour_budget: int


def gather_candidates(
    decoder: Decoder,
    sources: Sources,
    terms: Terms,
    allowed: Bools,
    at_least: int = 0,
    visible: Bools = ALL_ALLOWED,
) -> Candidates:
    """`allowed` adds each source's best allowed labels to the usual ones, beside which they are judged.

    `visible` says which stored documents may be neighbours.
    """
    settings, names = decoder.settings, sources.names
    allowed_names = allowed[names.owners] if len(allowed) else ALL_ALLOWED
    reach = _Reach(allowed, allowed_names, visible, at_least, settings.neighbours, settings.neighbour_budget)
    texts = Texts.of(Strings.blank(terms.rows) if terms.folded is None else terms.folded)
    by_word, labels = sources.neighbours
    space = workspace(max(by_word.columns, labels.columns, len(names.owners), len(names.stems.keys)))
    return _gather(terms.bare(), texts, decoder.index, decoder.scorer, sources, reach, space)


@routine
def _gather(
    terms: TermRows,
    texts: Texts,
    index: Index,
    scorer: Scorer,
    sources: Sources,
    reach: _Reach,
    space: Workspace,
) -> Candidates:
    neighbours, names, head, parents = sources
    queries, counts = queries_of(terms, index, scorer.weighting)
    vectors = Queries(queries.offsets, queries.words, np.empty(len(counts), np.float32))
    fill_unit_vectors(queries.offsets, queries.words, counts, index.idf, vectors.weights)
    walk = plan_walk(index.postings, queries, scorer.posting_budget)
    scales = ratio_scales(queries.words, index.background, scorer)
    nearest = nearest_of(
        neighbours, vectors, reach.documents, reach.neighbours, reach.neighbour_budget, space
    )
    ballot, linear = ballot_of(neighbours, nearest), linear_scores(head, vectors)

    everything = reach.labels[:0]
    proposed = propose(walk, scales, scorer, everything, reach.at_least, space)
    by_votes = search_products(ballot, scales[:0], everything, _FROM_VOTES, space)
    found_names = find_names(names, texts, everything, _FROM_NAMES, space)
    by_head = best_linear(head, linear, everything, _FROM_HEAD, space)
    united = _unite(proposed, by_votes, _owners_of(found_names, names.owners), by_head, space)
    if len(reach.labels):
        more_names = find_names(names, texts, reach.names, _FROM_NAMES, space)
        more = _unite(
            propose(walk, scales, scorer, reach.labels, reach.at_least, space),
            search_products(ballot, scales[:0], reach.labels, _FROM_VOTES, space),
            _owners_of(more_names, names.owners),
            best_linear(head, linear, reach.labels, _FROM_HEAD, space),
            space,
        )
        united = _unite(united, more, more, more, space)
        found_names = _unite(found_names, more_names, more_names, more_names, space)
    offsets, labels, _ = united

    shortlist = scored(
        queries, offsets, labels, match(walk, offsets, labels, space), scales, scorer.label_bias
    )
    voters, evidence = (
        match(ballot, offsets, labels, space),
        np.zeros((len(labels), COLUMN_COUNT), np.float32),
    )
    fill_word_evidence(index, scorer.label_bias, shortlist, vectors.weights, proposed, evidence)
    fill_vote_evidence(
        offsets, ballot, nearest.scores, voters, np.empty(len(nearest.scores), np.float32), evidence
    )
    judged = fill_name_evidence(names, texts, found_names, united, evidence, space)
    fill_head_evidence(offsets, labels, head.columns, linear, by_head, evidence)
    if len(parents):
        fill_sibling_evidence(offsets, labels, parents, space.totals, evidence)
    return Candidates(shortlist, evidence, nearest, voters, judged)


@routine
def _owners_of(names: Hits, owners: Ids) -> Hits:
    labels = np.empty(len(names.columns), np.int32)
    for hit, name in enumerate(names.columns):
        labels[hit] = owners[name]
    return Hits(names.offsets, labels, names.scores)


@routine
def _unite(first: Hits, second: Hits, third: Hits, fourth: Hits, space: Workspace) -> Hits:
    """Each row's distinct columns, in order of first mention. Always four lists, so as to compile once."""
    room = len(first.columns) + len(second.columns) + len(third.columns) + len(fourth.columns)
    offsets = np.empty(len(first.offsets), np.int64)
    columns, scores = np.empty(room, np.int32), np.empty(room, np.float32)
    size = _fill_union((first, second, third, fourth), space.slots, offsets, columns, scores)
    return Hits(offsets, columns[:size], scores[:size])


@subkernel
def _fill_union(lists: tuple[Hits, ...], slots: Ids, offsets: Longs, columns: Ids, scores: Floats) -> int:
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        for hits in lists:
            for hit in range(hits.offsets[row], hits.offsets[row + 1]):
                column = hits.columns[hit]
                columns[size], scores[size] = column, hits.scores[hit]
                size += slots[column] == 0
                slots[column] = 1
        for column in columns[offsets[row] : size]:
            slots[column] = 0
        offsets[row + 1] = size
    return size
