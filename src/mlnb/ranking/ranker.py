"""What was fitted for `accurate`: the network, and the rule that turns its probabilities into a set."""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.answers import Decision
from mlnb.ranking import columns as at
from mlnb.ranking.evidence import Candidates
from mlnb.ranking.network import Network, probabilities_of
from mlnb.ranking.rule import Rule
from mlnb.runtime.arrays import Floats
from mlnb.runtime.kernels import quick_kernel
from mlnb.runtime.numerics import ONE, log32

_COPY_TRUST = np.float32(0.35)


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on; 0 for the fixed fallback.
    documents: int

    def decide(self, candidates: Candidates, log_frequencies: Floats) -> Decision:
        offsets, labels, _ = candidates.shortlist.listed
        log_odds = self.network.log_odds(candidates.evidence)
        _trust_copies(candidates.evidence, _COPY_TRUST, log_odds)
        probabilities = probabilities_of(log_odds)
        chosen = self.rule.choose(offsets, labels, probabilities, log_frequencies)
        return Decision(offsets, labels, log_odds, probabilities, chosen)


@quick_kernel
def _trust_copies(evidence: Floats, trust: np.float32, log_odds: Floats) -> None:
    """Give the labels of a text's near-copy a least probability.

    Duplicates are held out together, so the network has seen few texts with so close a neighbour.
    """
    for hit in range(len(log_odds)):
        similarity = min(evidence[hit, at.NEAREST_VOTER], ONE)
        if similarity > 0.5:
            least = trust * (2 * similarity - 1) * evidence[hit, at.SHARP_VOTES] ** 2 + np.float32(1e-9)
            log_odds[hit] = max(log_odds[hit], log32(np.float32(least / (1 - least))))
