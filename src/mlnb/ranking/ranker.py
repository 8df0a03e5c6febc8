"""What was fitted for `accurate`: from candidates' evidence to their probabilities and the chosen set."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.naive_bayes.answers import Decision
from mlnb.ranking.network import Network, log_odds_of, probabilities_of
from mlnb.ranking.source import Candidates
from mlnb.ranking.thresholds import Rule, margins_of

NO_BIASES = np.zeros(0, np.float32)


class Ensemble(NamedTuple):
    """The starting ranker's part in a text's log odds. A model from before there was one has no units."""

    network: Network
    # Its share for texts like those that the model's own network was fitted on.
    share: float = 0.0
    # The most terms that those had. The share grows beyond, and is whole at three times as many.
    longest: int = 0


class Softmax(NamedTuple):
    """For exclusive classes: a softmax over a text's candidates, and over the case that none is right."""

    is_on: bool = False
    slope: float = 1.0
    none_score: float = 0.0


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on.
    documents: int
    blend: Ensemble
    competition: Softmax = Softmax()
    # Added to each label's log odds, where development documents were unlike the training ones. Else empty.
    label_biases: Floats = NO_BIASES

    @property
    def is_legacy(self) -> bool:
        """Whether it predates the starting ranker. It then answers, and is refitted, as it was at first."""
        return not len(self.blend.network.output_weights)

    @property
    def lacks_documents(self) -> bool:
        """Whether more training documents would improve it. Label biases tie it to development ones."""
        return not self.documents or (self.blend.share > 0 and not len(self.label_biases))

    def rescaled(self, slope: float, shift: float) -> "Ranker":
        blend = self.blend._replace(network=self.blend.network.rescaled(slope, shift))
        return self._replace(network=self.network.rescaled(slope, shift), blend=blend)


@routine
def ensemble_log_odds(ranker: Ranker, candidates: Candidates, term_offsets: Longs) -> Floats:
    offsets, evidence, blend = candidates.offsets, candidates.evidence, ranker.blend
    log_odds = log_odds_of(ranker.network, evidence)
    if len(blend.network.output_weights) == 0:
        return log_odds
    for row in range(len(offsets) - 1):
        excess = (term_offsets[row + 1] - term_offsets[row]) / max(blend.longest, 1) - 1
        share, first = min(max(blend.share, excess / 2), 1.0), offsets[row]
        if share > 0:
            starting = log_odds_of(blend.network, evidence[first : offsets[row + 1]])
            for hit in range(len(starting)):
                log_odds[first + hit] += share * (starting[hit] - log_odds[first + hit])
    return log_odds


@routine
def rank(ranker: Ranker, candidates: Candidates, term_offsets: Longs, log_frequencies: Floats) -> Decision:
    """`term_offsets` are those of the texts' `Terms`, and tell their lengths."""
    offsets, labels, _, floors = candidates
    log_odds = ensemble_log_odds(ranker, candidates, term_offsets)
    for hit in range(len(log_odds)):
        if len(ranker.label_biases):
            log_odds[hit] += ranker.label_biases[labels[hit]]
        log_odds[hit] = max(log_odds[hit], floors[hit])
    probabilities, chosen = probabilities_of(log_odds), np.empty(len(labels), np.bool_)
    if ranker.competition.is_on:
        _compete(ranker.competition, offsets, log_odds, probabilities)
    for hit, margin in enumerate(margins_of(ranker.rule, offsets, labels, probabilities, log_frequencies)):
        chosen[hit] = margin >= np.float32(ranker.rule.cut)
    decision = Decision(offsets, labels, log_odds, probabilities, chosen)
    if ranker.competition.is_on:
        _keep_the_best(decision)
    return decision


@subkernel
def _compete(competition: Softmax, offsets: Longs, log_odds: Floats, probabilities: Floats) -> None:
    _, slope, none_score = competition
    for row in range(len(offsets) - 1):
        best = none_score
        for score in log_odds[offsets[row] : offsets[row + 1]]:
            best = max(best, slope * score)
        total = math.exp(none_score - best)
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] = math.exp(max(slope * log_odds[hit] - best, -60.0))
            total += probabilities[hit]
        for hit in range(offsets[row], offsets[row + 1]):
            probabilities[hit] /= total


@subkernel
def _keep_the_best(decision: Decision) -> None:
    offsets, _, scores, _, chosen = decision
    for row in range(len(offsets) - 1):
        best = offsets[row]
        for hit in range(offsets[row] + 1, offsets[row + 1]):
            if scores[hit] > scores[best]:
                chosen[best], best = False, hit
            else:
                chosen[hit] = False
