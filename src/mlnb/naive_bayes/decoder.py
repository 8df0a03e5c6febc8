"""The decoder: an index and one choice of settings, from a text's terms to its scored labels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import ONE, log32, prefetch
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.egia import PruningOptions, choose_sets
from mlnb.naive_bayes.index import Index, NewWords
from mlnb.naive_bayes.prior import Prior
from mlnb.naive_bayes.search import (
    LOG_RATIO,
    NOTHING,
    WEIGHT,
    Hits,
    Matches,
    Queries,
    Scoring,
    Walk,
    Workspace,
    match,
    plan_walk,
    search,
    workspace,
)
from mlnb.settings import Settings
from mlnb.text.keys import SortedKeys, find_key
from mlnb.text.terms import TermRows, Terms
from mlnb.text.weighting import LOG, NONE, Weighting, damp, of_word


class Shortlist(NamedTuple):
    """Candidate labels with their single-label scores, and their postings both as p_m(n) and as r_m(n)."""

    queries: Queries
    listed: Hits
    matches: Matches
    ratios: Matches


class SearchPlan(NamedTuple):
    """Texts' weighted words, the label postings to read for them, and each term's a4 / b(n)."""

    queries: Queries
    walk: Walk
    scales: Floats


class Scorer(NamedTuple):
    """The settings by which single labels are listed and scored, as routines take them."""

    weighting: Weighting
    posting_budget: int
    gain: int
    every_label: bool
    shortlist: int
    # Each label's log prior as a set of its own.
    label_bias: Floats
    # b(n) / a4 is background_weight * background(n) + uniform.
    background_weight: np.float32
    uniform: np.float32


class Decoder:
    """Scores texts under fixed settings. Only making one takes time in proportion to the labels."""

    def __init__(self, index: Index, settings: Settings) -> None:
        self.index, self.settings = index, settings
        self.pruning, self.prior = PruningOptions.of(settings), Prior.of(index, settings)
        odds = (1 - settings.label_weight) / settings.label_weight
        self.scorer = Scorer(
            Weighting.of(settings),
            settings.posting_budget,
            {"score": LOG_RATIO, "none": NOTHING}.get(settings.order, WEIGHT),
            not settings.reverse_index,
            settings.shortlist or index.postings.columns,
            self.prior.of_single_labels(),
            np.float32(odds * settings.background_share),
            np.float32(odds * (1 - settings.background_share) / index.known_words),
        )

    @property
    def ignores_unknown_terms(self) -> bool:
        """Otherwise they count in a text's length, and so change the other terms' weights."""
        return self.scorer.weighting.scheme in (LOG, NONE)

    @functools.cached_property
    def total_mass(self) -> float:
        """That of all words, in average documents."""
        return max(float(self.index.word_mass.sum(dtype=np.float64)), 1.0)

    def shortlist(self, terms: Terms, allowed: Bools, at_least: int = 0) -> Shortlist:
        at_least, space = max(at_least, self.settings.min_labels), workspace(self.index.postings.columns)
        return _shortlist(terms.bare(), self.index, self.scorer, allowed, at_least, space)

    def decode(
        self, terms: Terms, allowed: Bools, at_least: int, with_sets: bool
    ) -> tuple[Decision, tuple[Queries, Matches]]:
        """`shortlist` and `decide` in one call. Of the shortlist, only queries and ratios come back."""
        at_least, space = max(at_least, self.settings.min_labels), workspace(self.index.postings.columns)
        return _decode(
            terms.bare(),
            self.index,
            self.scorer,
            self.prior,
            self.pruning,
            allowed,
            at_least,
            with_sets,
            space,
        )

    def rescored(self, shortlist: Shortlist, label_factors: Floats | None = None) -> Shortlist:
        """Another decoder's shortlist under this one's weights, with each label's p_m(n) times its factor."""
        if label_factors is None:
            label_factors = self.scorer.label_bias[:0]
        return _rescored(shortlist, self.index, self.scorer, label_factors)

    def decide(self, shortlist: Shortlist, with_sets: bool) -> Decision:
        return _decide(shortlist, self.prior, self.pruning, with_sets)


@routine
def queries_of(terms: TermRows, index: Index, weighting: Weighting) -> tuple[Queries, Floats]:
    """The weighted words that the index knows, and the count of each in its document."""
    room = len(terms.keys)
    offsets, words = np.empty(len(terms.offsets), np.int64), np.empty(room, np.int32)
    weights, counts = np.empty(room, np.float32), np.empty(room, np.float32)
    size = _weigh(
        terms, index.vocabulary, index.idf, index.new_words, weighting, offsets, words, weights, counts
    )
    return Queries(offsets, words[:size], weights[:size]), counts[:size]


@subkernel
def _weigh(
    terms: TermRows,
    vocabulary: SortedKeys,
    idf: Floats,
    new: NewWords,
    weighting: Weighting,
    offsets: Longs,
    words: Ids,
    weights: Floats,
    counts: Floats,
) -> int:
    term_offsets, keys, term_counts = terms
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        start, end = term_offsets[row], term_offsets[row + 1]
        # A look-up is three dependent cache misses; each loop overlaps one of them for all the words.
        length = 0.0
        for term in range(start, end):
            prefetch(vocabulary.starts, keys[term] >> vocabulary.shift)
            length += term_counts[term]
        for key in keys[start:end]:
            near = vocabulary.starts[key >> vocabulary.shift]
            prefetch(vocabulary.keys, near)
            prefetch(idf, near)
        total = 0.0
        for term in range(start, end):
            word = find_key(vocabulary, keys[term])
            if word < 0 and len(new.ids):
                rank = find_key(new.vocabulary, keys[term])
                word = new.ids[rank] if rank >= 0 else -1
            rarity = of_word(idf, new.idf, word) if word >= 0 else 0.0
            if rarity > 0:
                weight = damp(term_counts[term], length, weighting) * (
                    1 if weighting.scheme == NONE else rarity
                )
                words[size], weights[size], counts[size] = word, weight, term_counts[term]
                total += weight
                size += 1
        scale = np.float32(max(total, 1e-20) ** -weighting.query_power)
        for term in range(offsets[row], size):
            weights[term] *= scale
        offsets[row + 1] = size
    return size


@routine
def _ratio_scales(words: Ids, index: Index, scorer: Scorer) -> Floats:
    """a4 / b(n), which turns p_m(n) into r_m(n)."""
    scales = np.empty(len(words), np.float32)
    for term in range(len(words)):
        background = of_word(index.background, index.new_words.background, words[term])
        scales[term] = ONE / (scorer.background_weight * background + scorer.uniform)
    return scales


@routine
def plan_search(terms: TermRows, index: Index, scorer: Scorer) -> tuple[SearchPlan, Floats]:
    """The search for these texts' labels, and the count of each of its terms."""
    queries, counts = queries_of(terms, index, scorer.weighting)
    walk = plan_walk(index.postings, queries, scorer.posting_budget)
    return SearchPlan(queries, walk, _ratio_scales(queries.words, index, scorer)), counts


@routine
def propose(planned: SearchPlan, scorer: Scorer, allowed: Bools, at_least: int, space: Workspace) -> Hits:
    """The ordered list (Tab. 1, lines 2-4)."""
    bias = scorer.label_bias if scorer.gain == LOG_RATIO else scorer.label_bias[:0]
    scoring = Scoring(scorer.gain, planned.scales, bias, allowed, scorer.every_label)
    return search(planned.walk, scoring, max(scorer.shortlist, at_least), space)


@routine
def shortlist_of(
    planned: SearchPlan, offsets: Longs, labels: Ids, scorer: Scorer, space: Workspace
) -> Shortlist:
    """These labels, a row per text, with their scores and postings."""
    matches = match(planned.walk, offsets, labels, space)
    return _scored(planned.queries, offsets, labels, matches, planned.scales, scorer.label_bias)


@routine
def _scored(
    queries: Queries, offsets: Longs, labels: Ids, matches: Matches, scales: Floats, label_bias: Floats
) -> Shortlist:
    ratios, logs = np.empty(len(matches.values), np.float32), np.empty(len(matches.values), np.float32)
    scores = np.empty(len(labels), np.float32)
    _score(queries.weights, scales, labels, label_bias, matches, ratios, logs, scores)
    return Shortlist(
        queries, Hits(offsets, labels, scores), matches, Matches(matches.offsets, matches.terms, ratios)
    )


@routine
def _shortlist(
    terms: TermRows, index: Index, scorer: Scorer, allowed: Bools, at_least: int, space: Workspace
) -> Shortlist:
    planned, _ = plan_search(terms, index, scorer)
    offsets, labels, _ = propose(planned, scorer, allowed, at_least, space)
    return shortlist_of(planned, offsets, labels, scorer, space)


@routine
def _rescored(shortlist: Shortlist, index: Index, scorer: Scorer, label_factors: Floats) -> Shortlist:
    queries, (offsets, labels, _), matches = shortlist.queries, shortlist.listed, shortlist.matches
    if len(label_factors):
        values = np.empty(len(matches.values), np.float32)
        for hit in range(len(labels)):
            for place in range(matches.offsets[hit], matches.offsets[hit + 1]):
                values[place] = matches.values[place] * label_factors[labels[hit]]
        matches = Matches(matches.offsets, matches.terms, values)
    scales = _ratio_scales(queries.words, index, scorer)
    return _scored(queries, offsets, labels, matches, scales, scorer.label_bias)


@routine
def _decide(shortlist: Shortlist, prior: Prior, pruning: PruningOptions, with_sets: bool) -> Decision:
    offsets, labels, scores = shortlist.listed
    probabilities = np.empty(len(scores), np.float32)
    _softmax(offsets, scores, probabilities)
    if with_sets:
        chosen = choose_sets(shortlist.queries, shortlist.listed, shortlist.ratios, prior, pruning)
    else:
        chosen = np.zeros(len(scores), np.bool_)
    return Decision(offsets, labels, scores, probabilities, chosen)


@routine
def _decode(
    terms: TermRows,
    index: Index,
    scorer: Scorer,
    prior: Prior,
    pruning: PruningOptions,
    allowed: Bools,
    at_least: int,
    with_sets: bool,
    space: Workspace,
) -> tuple[Decision, tuple[Queries, Matches]]:
    shortlist = _shortlist(terms, index, scorer, allowed, at_least, space)
    return _decide(shortlist, prior, pruning, with_sets), (shortlist.queries, shortlist.ratios)


@subkernel
def _score(
    weights: Floats,
    scales: Floats,
    labels: Ids,
    label_bias: Floats,
    matches: Matches,
    ratios: Floats,
    logs: Floats,
    scores: Floats,
) -> None:
    terms = matches.terms
    for place in range(len(ratios)):
        ratios[place] = scales[np.uint32(terms[place])] * matches.values[place]
    for place in range(len(ratios)):
        logs[place] = log32(ONE + ratios[place])
    for hit in range(len(labels)):
        score = np.float64(label_bias[labels[hit]])
        for place in range(np.uint64(matches.offsets[hit]), np.uint64(matches.offsets[hit + 1])):
            score += weights[np.uint32(terms[place])] * logs[place]
        scores[hit] = score


@subkernel
def _softmax(offsets: Longs, scores: Floats, probabilities: Floats) -> None:
    for row in range(len(offsets) - 1):
        best, total = -np.inf, 0.0
        for score in scores[offsets[row] : offsets[row + 1]]:
            best = max(best, score)
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] = math.exp(max(scores[hit] - best, -60.0))
            total += probabilities[hit]
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] /= total
