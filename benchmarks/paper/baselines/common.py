"""The baselines that are only other settings of the decoder, and what the rest have in common."""

from mlnb.errors import UsageError
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.examples import Examples

# Eq. 1: the one label that is best by its own frequency and its words.
MULTINOMIAL_NB = {"max_labels": 1, "prior_exponent": 0.0, "frequency_weight": 1.0, "iteration_pruning": False}
# Greedy Iterative Addition: every label is tried in every round, and each trial scores the whole set anew.
GIA = {
    "reverse_index": False,
    "order": "none",
    "iteration_pruning": False,
    "rejection": False,
    "removal": False,
    "caching": False,
    "shortlist": 0,
    "posting_budget": 0,
}


def examples_of(counts: Counts) -> Examples:
    if counts.examples is None or len(counts.examples.hashes) < counts.documents:
        raise UsageError("this system needs every training document: set ranker, and a larger max_memory")
    return counts.examples
