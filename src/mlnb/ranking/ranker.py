"""What was fitted for `accurate`: the network, and the rule that turns its probabilities into a set."""

from typing import NamedTuple

from mlnb.decoding.answers import Decision
from mlnb.ranking.evidence import Candidates
from mlnb.ranking.network import Network, probabilities_of
from mlnb.ranking.rule import Rule
from mlnb.runtime.arrays import Floats


class Ranker(NamedTuple):
    network: Network
    rule: Rule
    # The documents that it was fitted on; 0 for the fixed fallback.
    documents: int

    def decide(self, candidates: Candidates, log_frequencies: Floats) -> Decision:
        offsets, labels, _ = candidates.shortlist.listed
        log_odds = self.network.log_odds(candidates.evidence)
        probabilities = probabilities_of(log_odds)
        chosen = self.rule.choose(offsets, labels, probabilities, log_frequencies)
        return Decision(offsets, labels, log_odds, probabilities, chosen)
