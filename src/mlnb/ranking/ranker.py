"""What was fitted for `accurate`: the network, and the rule that turns its probabilities into a set."""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.answers import Decision
from mlnb.decoding.search import Hits
from mlnb.ranking import columns as at
from mlnb.ranking.network import Network, log_odds_of, probabilities_of
from mlnb.ranking.rule import Rule, margins_of
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import routine, subkernel
from mlnb.runtime.numerics import ONE, log32

_COPY_TRUST = np.float32(0.35)


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on; 0 for the fixed fallback.
    documents: int

    def decide(self, candidates: Hits, evidence: Floats, log_frequencies: Floats) -> Decision:
        offsets, labels, _ = candidates
        return Decision(offsets, labels, *_decide(self, offsets, labels, evidence, log_frequencies))


@routine
def _decide(
    ranker: Ranker, offsets: Longs, labels: Ids, evidence: Floats, log_frequencies: Floats
) -> tuple[Floats, Floats, Bools]:
    log_odds = log_odds_of(ranker.network, evidence)
    _trust_copies(evidence, _COPY_TRUST, log_odds)
    probabilities, chosen = probabilities_of(log_odds), np.empty(len(labels), np.bool_)
    for hit, margin in enumerate(margins_of(ranker.rule, offsets, labels, probabilities, log_frequencies)):
        chosen[hit] = margin >= np.float32(ranker.rule.cut)
    return log_odds, probabilities, chosen


@subkernel
def _trust_copies(evidence: Floats, trust: np.float32, log_odds: Floats) -> None:
    """Give the labels of a text's near-copy a least probability.

    Duplicates are held out together, so the network has seen few texts with so close a neighbour.
    """
    for hit in range(len(log_odds)):
        similarity = min(evidence[hit, at.NEAREST_VOTER], ONE)
        if similarity > 0.5:
            least = trust * (2 * similarity - 1) * evidence[hit, at.SHARP_VOTES] ** 2 + np.float32(1e-9)
            log_odds[hit] = max(log_odds[hit], log32(np.float32(least / (1 - least))))
