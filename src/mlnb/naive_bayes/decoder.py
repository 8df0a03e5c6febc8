"""The decoder: an index and one choice of settings, from a text's terms to its scored labels."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import ONE, log32
from mlnb.naive_bayes.answers import Decision
from mlnb.naive_bayes.egia import PruningOptions, choose_sets
from mlnb.naive_bayes.index import Index
from mlnb.naive_bayes.prior import Prior
from mlnb.naive_bayes.queries import Queries, queries_of
from mlnb.naive_bayes.search import (
    LOG_RATIO,
    NOTHING,
    WEIGHT,
    Hits,
    Matches,
    Scoring,
    Walk,
    match,
    plan_walk,
    search,
)
from mlnb.naive_bayes.workspace import Workspace, workspace
from mlnb.settings import Settings
from mlnb.text.terms import TermRows, Terms
from mlnb.text.weighting import Weighting, of_word


class Shortlist(NamedTuple):
    """Candidate labels with their single-label scores, and their postings both as p_m(n) and as r_m(n)."""

    queries: Queries
    listed: Hits
    matches: Matches
    ratios: Matches


class LabelSearch(NamedTuple):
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
def _ratio_scales(words: Ids, index: Index, scorer: Scorer) -> Floats:
    """a4 / b(n), which turns p_m(n) into r_m(n)."""
    scales = np.empty(len(words), np.float32)
    for term in range(len(words)):
        background = of_word(index.background, index.new_words.background, words[term])
        scales[term] = ONE / (scorer.background_weight * background + scorer.uniform)
    return scales


@routine
def plan_search(terms: TermRows, index: Index, scorer: Scorer) -> tuple[LabelSearch, Floats]:
    """The search for these texts' labels, and the count of each of its terms."""
    queries, counts = queries_of(terms, index, scorer.weighting)
    walk = plan_walk(index.postings, queries, scorer.posting_budget)
    return LabelSearch(queries, walk, _ratio_scales(queries.words, index, scorer)), counts


@routine
def propose(planned: LabelSearch, scorer: Scorer, allowed: Bools, at_least: int, space: Workspace) -> Hits:
    """The ordered list (Tab. 1, lines 2-4)."""
    bias = scorer.label_bias if scorer.gain == LOG_RATIO else scorer.label_bias[:0]
    scoring = Scoring(scorer.gain, planned.scales, bias, allowed, scorer.every_label)
    return search(planned.walk, scoring, max(scorer.shortlist, at_least), space)


@routine
def shortlist_of(
    planned: LabelSearch, offsets: Longs, labels: Ids, scorer: Scorer, space: Workspace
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
