"""A coarse sweep of the pruning, with the decoder fitted again at each level.

Heavy pruning can win by far, but only with other smoothing and another prior. Neither change gains alone, so
a local search does not find the pair.
"""

from collections.abc import Sequence

from mlnb.parts import Parts
from mlnb.settings import changed
from mlnb.tuning.climbing import Climb
from mlnb.tuning.rehearsal import rehearsable, rehearse
from mlnb.tuning.searches import Search
from mlnb.tuning.trials import Workbench, muted

# Each level keeps a quarter of the counts of the one before.
_DIVISOR = 4
# The sweep ends at a level that scores less than this share of the best level's score.
_LEAST_SHARE = 0.9


def sweep_pruning(
    climb: Climb, bench: Workbench, parts: Parts, kind: type[Search], names: Sequence[str], threads: int
) -> None:
    """Give `climb` one trial for each level, from that of `parts` down to about one count a label."""
    rehearsed, best_score = rehearsable(parts, names), 0.0
    while rehearsed and climb.spent() < 1:
        fitted = rehearse(parts, bench.material.dev, kind, rehearsed, climb.budget, threads)
        (outcome,) = climb.attempt([fitted])
        best_score, kept = max(best_score, outcome.score), parts.sizes.counts // _DIVISOR
        if "max_counts" not in names or kept < len(parts.labels) or climb.spent() >= 1:
            return
        if outcome.score < _LEAST_SHARE * best_score:
            return
        with muted():
            parts = bench.parts(changed(fitted, {"max_counts": kept}), threads)
