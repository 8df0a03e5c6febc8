"""Gathering a text's candidates from every source, and the evidence about each."""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.decoder import Decoder, Shortlist
from mlnb.decoding.queries import queries_of
from mlnb.decoding.search import ALL_ALLOWED, Hits, Matches, Scoring, match, plan_walk, search
from mlnb.decoding.workspace import workspace
from mlnb.documents import Strings
from mlnb.ranking.columns import COLUMN_COUNT
from mlnb.ranking.head import Head, fill_head_evidence
from mlnb.ranking.name_matching import fill_name_evidence, find_names
from mlnb.ranking.names import NameIndex
from mlnb.ranking.neighbours import Neighbours, fill_sibling_evidence, fill_vote_evidence
from mlnb.ranking.word_evidence import fill_word_evidence
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import quick_kernel
from mlnb.text.terms import Terms
from mlnb.text.weighting import unit_vectors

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
    settings, index, names = decoder.settings, decoder.index, sources.names
    queries, counts = queries_of(terms, index, decoder.weighting)
    vectors = queries._replace(weights=unit_vectors(queries.offsets, queries.words, counts, index.idf))
    walk, scales = (
        plan_walk(index.postings, queries, settings.posting_budget),
        decoder.ratio_scales(queries.words),
    )
    nearest = sources.neighbours.nearest(vectors, visible, settings)
    ballot, linear = sources.neighbours.ballot(nearest), sources.head.score(vectors)
    folded = terms.folded if terms.folded is not None else Strings.blank(terms.rows)

    def propose(among: Bools) -> tuple[Hits, Hits, Hits, Hits]:
        return (
            decoder.propose(walk, scales, among, at_least),
            search(ballot, Scoring(allowed=among), _FROM_VOTES),
            find_names(names, folded, among, _FROM_NAMES),
            sources.head.best(linear, among, _FROM_HEAD),
        )

    rounds = [propose(ALL_ALLOWED), *([propose(allowed)] if len(allowed) else [])]
    proposed, _, found_names, best_linear = rounds[0]
    united = None
    for by_words, by_votes, by_names, by_head in rounds:
        first = by_words if united is None else _unite((united, by_words, united, united), walk.columns)
        named = by_names._replace(columns=names.owners[by_names.columns])
        united = _unite((first, by_votes, named, by_head), walk.columns)
        if by_names is not found_names:
            found_names = _unite((found_names, by_names, by_names, by_names), len(names.owners))
    assert united is not None
    offsets, labels, _ = united

    shortlist = decoder.score(queries, offsets, labels, match(walk, offsets, labels), scales)
    voters, evidence = match(ballot, offsets, labels), np.zeros((len(labels), COLUMN_COUNT), np.float32)
    fill_word_evidence(index, decoder.label_bias, shortlist, vectors.weights, proposed, evidence)
    fill_vote_evidence(offsets, ballot, nearest.scores, voters, np.empty_like(nearest.scores), evidence)
    judged = fill_name_evidence(names, folded, found_names, offsets, labels, evidence)
    if len(sources.head.labels):
        fill_head_evidence(offsets, labels, sources.head.columns, linear, best_linear, evidence)
    if len(sources.parents):
        fill_sibling_evidence(
            offsets, labels, sources.parents, workspace(len(sources.parents)).totals, evidence
        )
    return Candidates(shortlist, evidence, nearest, voters, judged)


def _unite(lists: tuple[Hits, Hits, Hits, Hits], column_count: int) -> Hits:
    """Each row's distinct columns, in order of first mention. Always four lists, so as to compile once."""
    room = sum(len(hits.columns) for hits in lists)
    offsets, columns, scores = (
        np.empty_like(lists[0].offsets),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
    )
    size = _fill_union(lists, workspace(column_count).slots, offsets, columns, scores)
    return Hits(offsets, columns[:size], scores[:size])


@quick_kernel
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
