"""What was fitted for `accurate`: the network, and the rule that turns its probabilities into a set."""

from typing import NamedTuple

import numpy as np

from mlnb.decoding.answers import Decision
from mlnb.ranking.network import Network, log_odds_of, probabilities_of
from mlnb.ranking.source import Candidates
from mlnb.ranking.thresholds import Rule, margins_of
from mlnb.runtime.kernels import routine
from mlnb.runtime.types import Floats


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on; 0 for the fixed fallback.
    documents: int


@routine
def rank(ranker: Ranker, candidates: Candidates, log_frequencies: Floats) -> Decision:
    offsets, labels, evidence, floors = candidates
    log_odds = log_odds_of(ranker.network, evidence)
    for hit in range(len(log_odds)):
        log_odds[hit] = max(log_odds[hit], floors[hit])
    probabilities, chosen = probabilities_of(log_odds), np.empty(len(labels), np.bool_)
    for hit, margin in enumerate(margins_of(ranker.rule, offsets, labels, probabilities, log_frequencies)):
        chosen[hit] = margin >= np.float32(ranker.rule.cut)
    return Decision(offsets, labels, log_odds, probabilities, chosen)
