"""Naive Bayes: its likeliest labels, and what the words that a candidate shares with the text say.

It keeps nothing of its own: its postings are the index that every preset has.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids, uint32
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, log32, prefetch
from mlnb.naive_bayes.decoder import Scorer, SearchPlan, Shortlist, propose, shortlist_of
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.search import Hits, Matches, Queries, Workspace
from mlnb.ranking.source import Batch, Candidates, Proposal, Reasons, Source
from mlnb.text.weighting import of_word

_TINY = np.float32(1e-20)


class _NaiveBayesColumns(NamedTuple):
    # Per unit of the text's weight. A relative value is divided by that of the text's best candidate.
    likelihood: int
    relative_likelihood: int
    likelihood_rank: int
    best_likelihood: int
    # With the label's centroid.
    cosine: int
    relative_cosine: int
    centroid_covered: int
    # From P(label | word).
    best_word: int
    second_word: int
    any_word: int
    word_votes: int
    best_weighted_word: int
    # The word with the highest P(word | label).
    typical_word: int
    typical_word_weight: int
    matched_weight: int
    matched_words: int


class NaiveBayes(Source):
    name = "naive_bayes"
    needs_documents = False
    Columns = _NaiveBayesColumns
    fixed_weights: ClassVar = {"cosine": 2, "relative_cosine": 1.5}

    def propose(self, batch: Batch) -> Proposal:
        scorer, space = batch.decoder.scorer, batch.space
        lists = [propose(batch.search, scorer, mask, batch.at_least, space) for mask in batch.masks]
        if batch.at_least <= scorer.shortlist:
            return Proposal(lists)
        return Proposal([hits.first(scorer.shortlist) for hits in lists], longer=Proposal(lists))

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _NaiveBayesColumns
    ) -> tuple[Queries, Matches]:
        search, decoder, space = batch.search, batch.decoder, batch.space
        ranked, weights = proposal.lists[0], batch.vectors.weights
        ratios = _fill(search, decoder.index, decoder.scorer, weights, ranked, candidates, columns, space)
        return search.queries, ratios

    def explain(self, trace: tuple[Queries, Matches], candidate: int, reasons: Reasons) -> None:
        queries, ratios = trace
        own = slice(ratios.offsets[candidate], ratios.offsets[candidate + 1])
        terms = ratios.terms[own]
        weights = queries.weights[terms] * np.log1p(ratios.values[own])
        reasons.words += zip(queries.words[terms].tolist(), weights.tolist(), strict=True)


@routine
def _fill(
    search: SearchPlan,
    index: Index,
    scorer: Scorer,
    unit_weights: Floats,
    ranked: Hits,
    candidates: Candidates,
    at: _NaiveBayesColumns,
    space: Workspace,
) -> Matches:
    """Fill the features. Returns each candidate's ratios, r_m(n)."""
    shortlist = shortlist_of(search, candidates.offsets, candidates.labels, scorer, space)
    _fill_word_features(index, scorer.label_bias, shortlist, unit_weights, candidates.evidence, at)
    _fill_ranks(ranked, candidates, at.likelihood_rank, space.slots)
    return shortlist.ratios


@subkernel
def _fill_word_features(
    index: Index,
    label_bias: Floats,
    shortlist: Shortlist,
    unit_weights: Floats,
    evidence: Floats,
    at: _NaiveBayesColumns,
) -> None:
    listed, matches, queries = shortlist.listed, shortlist.matches, shortlist.queries
    for row in range(len(listed.offsets) - 1):
        first, last = listed.offsets[row], listed.offsets[row + 1]
        total = _TINY
        for term in range(queries.offsets[row], queries.offsets[row + 1]):
            total += queries.weights[term]
            prefetch(index.word_mass, queries.words[term])
        best_likelihood = best_cosine = _TINY
        for hit in range(first, last):
            label, features = listed.columns[hit], evidence[hit]
            mass, norm = index.label_mass[label], index.label_norms[label] + _TINY
            product = squares = matched = votes = ZERO
            best = second = best_weighted = typical = typical_weight = ZERO
            none = ONE
            for place in range(np.uint64(matches.offsets[hit]), np.uint64(matches.offsets[hit + 1])):
                term, value = uint32(matches.terms[place]), matches.values[place]
                weight = unit_weights[term]
                word_mass = of_word(index.word_mass, index.new_words.word_mass, queries.words[term])
                given_word = min(value * mass / (word_mass + np.float32(0.02)), ONE)
                product += weight * value
                squares += value * value
                matched += weight * weight
                votes += weight * weight * given_word
                second, best = max(second, min(best, given_word)), max(best, given_word)
                best_weighted = max(best_weighted, weight * given_word)
                none *= ONE - given_word
                typical_weight, typical = weight if value > typical else typical_weight, max(typical, value)
            likelihood = max(listed.scores[hit] - label_bias[label], ZERO) / total
            best_likelihood, best_cosine = max(best_likelihood, likelihood), max(best_cosine, product / norm)
            features[at.likelihood], features[at.cosine] = likelihood, product / norm
            features[at.centroid_covered] = np.sqrt(squares) / norm
            features[at.best_word], features[at.second_word] = np.sqrt(best), np.sqrt(second)
            features[at.any_word] = np.sqrt(ONE - none)
            features[at.word_votes] = log32(ONE + np.float32(1000) * votes)
            features[at.best_weighted_word], features[at.matched_weight] = np.sqrt(best_weighted), matched
            features[at.typical_word], features[at.typical_word_weight] = typical / norm, typical_weight
            features[at.matched_words] = log32(
                np.float32(1 + matches.offsets[hit + 1] - matches.offsets[hit])
            )
        for hit in range(first, last):
            features = evidence[hit]
            features[at.best_likelihood] = best_likelihood
            features[at.relative_likelihood] = features[at.likelihood] / best_likelihood
            features[at.relative_cosine] = features[at.cosine] / best_cosine


@subkernel
def _fill_ranks(ranked: Hits, candidates: Candidates, column: int, ranks: Ids) -> None:
    """`ranks` is scratch, all zero. The ranked labels are among the candidates, so it is left so."""
    for row in range(len(ranked.offsets) - 1):
        for hit in range(ranked.offsets[row], ranked.offsets[row + 1]):
            ranks[ranked.columns[hit]] = 1 + hit - ranked.offsets[row]
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            label = candidates.labels[hit]
            if ranks[label]:
                candidates.evidence[hit, column], ranks[label] = ONE / np.sqrt(np.float32(ranks[label])), 0
