"""The nearest training documents, and their votes for labels."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.counting.examples import Examples
from mlnb.counting.transposing import transpose
from mlnb.decoding.queries import Queries
from mlnb.decoding.search import Hits, Matches, Walk, plan_walk, search_products
from mlnb.decoding.workspace import Workspace
from mlnb.index.postings import Postings, Renumbered, build_postings, merge_postings
from mlnb.ranking import columns as at
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import routine, subkernel
from mlnb.runtime.numerics import ONE, ZERO, log32
from mlnb.settings import Settings
from mlnb.text.weighting import unit_vectors

_UNIT = 2.0**30
_GROWTH = 1.1


class Neighbours(NamedTuple):
    # Per word, the documents that have it; per document, its labels.
    by_word: Postings
    labels: Postings

    @staticmethod
    def of(
        examples: Examples,
        idf: Floats,
        label_count: int,
        settings: Settings,
        threads: int,
        earlier: Renumbered | None = None,
    ) -> "Neighbours":
        """`earlier` has the postings of the first examples. They are kept while their weights are recent."""
        count, most = len(examples.lots), settings.max_neighbour_postings
        if earlier is not None and _age(earlier.postings.columns) != _age(count):
            earlier = None
        first = 0 if earlier is None else earlier.postings.columns
        start = examples.offsets[first]
        offsets, words = np.maximum(examples.offsets - start, 0), examples.words[start:]
        vectors = unit_vectors(offsets, words, examples.counts[start:], idf, threads)
        table = transpose(offsets, words, vectors, _UNIT, len(idf), threads)
        del vectors
        is_indexed, scales = idf > 0, np.full(count, 1 / _UNIT, np.float32)
        by_word = build_postings(table, is_indexed.astype(np.float32), scales, most, threads)
        if earlier is not None:
            by_word = merge_postings(
                earlier._replace(rows=np.where(is_indexed, earlier.rows, -1)), by_word, most
            )
        return Neighbours(by_word, Postings.of_lists(examples.label_offsets, examples.labels, label_count))


def _age(documents: int) -> tuple[int, int]:
    """Changes whenever the documents have grown by about a tenth, or their numbers need another bit."""
    return int(math.log(max(documents, 1), _GROWTH)), max(documents - 1, 1).bit_length()


@routine
def nearest_of(
    neighbours: Neighbours, vectors: Queries, visible: Bools, count: int, budget: int, space: Workspace
) -> Hits:
    """By cosine, as far as the postings within the budget show it."""
    walk = plan_walk(neighbours.by_word, vectors, budget)
    return search_products(walk, vectors.weights[:0], visible, count, space)


@routine
def ballot_of(neighbours: Neighbours, nearest: Hits) -> Walk:
    """A walk over the neighbours' labels, in which each neighbour's vote is its similarity cubed."""
    votes = np.empty(len(nearest.scores), np.float32)
    for voter, similarity in enumerate(nearest.scores):
        votes[voter] = similarity * similarity * similarity
    return plan_walk(neighbours.labels, Queries(nearest.offsets, nearest.columns, votes), 0)


@subkernel
def fill_vote_evidence(
    offsets: Longs, ballot: Walk, similarities: Floats, voters: Matches, company: Floats, evidence: Floats
) -> None:
    """`company` is scratch, a place per neighbour."""
    for row in range(len(offsets) - 1):
        first, last = ballot.offsets[row], ballot.offsets[row + 1]
        if first == last:
            continue
        nearest, total, sharp_total, sizes = similarities[first], np.float32(1e-20), np.float32(1e-20), ZERO
        for voter in range(first, last):
            total += ballot.weights[voter]
            sharp_total += (ballot.weights[voter] / (ballot.weights[first] + np.float32(1e-20))) ** 3
            sizes += ballot.weights[voter] * np.float32(ballot.depths[voter])
            company[voter] = 0
        most_votes = np.float32(1e-20)
        for hit in range(offsets[row], offsets[row + 1]):
            own, facts = voters.terms[voters.offsets[hit] : voters.offsets[hit + 1]], evidence[hit]
            facts[at.NEAREST], facts[at.NEIGHBOUR_LABELS] = nearest, log32(ONE + sizes / total)
            if len(own) == 0:
                continue
            votes = sharp = own_sizes = ZERO
            for voter in own:
                votes += ballot.weights[voter]
                sharp += (ballot.weights[voter] / (ballot.weights[first] + np.float32(1e-20))) ** 3
                own_sizes += ballot.weights[voter] / np.float32(ballot.depths[voter])
            for voter in own:
                company[voter] += facts[at.RELATIVE_COSINE] ** 3
            most_votes = max(most_votes, votes)
            facts[at.VOTES] = log32(ONE + votes * np.float32(1000))
            facts[at.VOTE_SHARE], facts[at.RELATIVE_VOTES] = np.sqrt(votes / total), votes
            facts[at.SHARP_VOTES] = np.sqrt(sharp / sharp_total)
            facts[at.VOTERS] = log32(np.float32(1 + len(own)))
            facts[at.VOTER_LABELS] = own_sizes / (votes + np.float32(1e-20))
            facts[at.NEAREST_VOTER] = similarities[own[0]]
            facts[at.RELATIVE_NEAREST_VOTER] = similarities[own[0]] / nearest
        for hit in range(offsets[row], offsets[row + 1]):
            facts = evidence[hit]
            facts[at.RELATIVE_VOTES] /= most_votes
            # Whether the voters' other labels fit the text too.
            best = ZERO
            for voter in voters.terms[voters.offsets[hit] : voters.offsets[hit + 1]]:
                others = company[voter] - facts[at.RELATIVE_COSINE] ** 3
                best = max(best, others * similarities[voter] / nearest)
            facts[at.COMPANY] = log32(ONE + best)


@subkernel
def fill_sibling_evidence(
    offsets: Longs, labels: Ids, parents: Ids, totals: Floats, evidence: Floats
) -> None:
    """The share of votes that went to other children of a candidate's parent. `totals` is all zero."""
    for row in range(len(offsets) - 1):
        for step in range(3):
            for hit in range(offsets[row], offsets[row + 1]):
                parent, share = parents[labels[hit]], evidence[hit, at.VOTE_SHARE] ** 2
                if parent < 0:
                    continue
                if step == 0:
                    totals[parent] += share
                elif step == 1:
                    evidence[hit, at.SIBLING_VOTES] = np.sqrt(max(totals[parent] - share, ZERO))
                else:
                    totals[parent] = 0
