"""An index made ready for one choice of settings."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.decoding.answers import Decision
from mlnb.decoding.egia import Devices, choose_sets
from mlnb.decoding.prior import Prior
from mlnb.decoding.queries import Queries, queries_of
from mlnb.decoding.search import (
    LOG_RATIO,
    NO_FLOATS,
    WEIGHT,
    Hits,
    Matches,
    Scoring,
    Walk,
    match,
    plan_walk,
    search,
)
from mlnb.index.labels import Index
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import quick_kernel
from mlnb.runtime.numerics import ONE, log32
from mlnb.settings import Settings
from mlnb.text.terms import Terms
from mlnb.text.weighting import Weighting


class Shortlist(NamedTuple):
    """Labels with their single-label scores, and the postings behind those: p_m(n), and as r_m(n)."""

    queries: Queries
    listed: Hits
    matches: Matches
    ratios: Matches


class Decoder:
    """Making one takes time in proportion to the labels. Using it does not, and changes nothing in it."""

    def __init__(self, index: Index, settings: Settings) -> None:
        self.index, self.settings = index, settings
        self.weighting, self.devices = Weighting.of(settings), Devices.of(settings)
        self.prior = Prior.of(index, settings)
        self.label_bias = self.prior.of_single_labels()
        odds = (1 - settings.label_weight) / settings.label_weight
        self._background = np.float32(odds * settings.background_share)
        self._uniform = np.float32(odds * (1 - settings.background_share) / index.known_words)

    def ratio_scales(self, words: Ids) -> Floats:
        """a4 / b(n), which turns p_m(n) into r_m(n)."""
        return np.reciprocal(self._background * self.index.background[words] + self._uniform)

    def propose(self, walk: Walk, scales: Floats, allowed: Bools, at_least: int) -> Hits:
        """The ordered list (Tab. 1, lines 2-4)."""
        settings = self.settings
        wanted = max(settings.shortlist, at_least) if settings.shortlist else walk.columns
        if settings.order == "score":
            return search(
                walk, Scoring(LOG_RATIO, scales, self.label_bias, allowed, not settings.reverse_index), wanted
            )
        if settings.order == "none":
            walk = walk._replace(weights=np.zeros_like(walk.weights))
        return search(
            walk, Scoring(WEIGHT, NO_FLOATS, NO_FLOATS, allowed, not settings.reverse_index), wanted
        )

    def score(
        self, queries: Queries, offsets: Longs, labels: Ids, matches: Matches, scales: Floats
    ) -> Shortlist:
        ratios, scores = np.empty((2, len(matches.values)), np.float32), np.empty(len(labels), np.float32)
        _score(queries.weights, scales, labels, self.label_bias, matches, ratios, scores)
        return Shortlist(queries, Hits(offsets, labels, scores), matches, Matches(*matches[:2], ratios[0]))

    def shortlist(self, terms: Terms, allowed: Bools, at_least: int = 0) -> Shortlist:
        queries, _ = queries_of(terms, self.index, self.weighting)
        walk, scales = (
            plan_walk(self.index.postings, queries, self.settings.posting_budget),
            self.ratio_scales(queries.words),
        )
        offsets, labels, _ = self.propose(walk, scales, allowed, max(at_least, self.settings.min_labels))
        return self.score(queries, offsets, labels, match(walk, offsets, labels), scales)

    def choose(self, shortlist: Shortlist) -> Bools:
        return choose_sets(shortlist.queries, shortlist.listed, shortlist.ratios, self.prior, self.devices)

    def decide(self, shortlist: Shortlist, with_sets: bool) -> Decision:
        listed = shortlist.listed
        probabilities = np.empty(len(listed.scores), np.float32)
        _softmax(listed.offsets, listed.scores, probabilities)
        chosen = self.choose(shortlist) if with_sets else np.zeros(len(probabilities), np.bool_)
        return Decision(*listed, probabilities, chosen)


@quick_kernel
def _score(
    weights: Floats,
    scales: Floats,
    labels: Ids,
    label_bias: Floats,
    matches: Matches,
    ratios: Floats,
    scores: Floats,
) -> None:
    """Fills ratios[0] with r_m(n); ratios[1] is scratch."""
    terms, values, logs = matches.terms, ratios[0], ratios[1]
    for place in range(len(values)):
        values[place] = scales[np.uint32(terms[place])] * matches.values[place]
    for place in range(len(values)):
        logs[place] = log32(ONE + values[place])
    for hit in range(len(labels)):
        score = np.float64(label_bias[labels[hit]])
        for place in range(np.uint64(matches.offsets[hit]), np.uint64(matches.offsets[hit + 1])):
            score += weights[np.uint32(terms[place])] * logs[place]
        scores[hit] = score


@quick_kernel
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
