"""A coarse sweep of the pruning, with the decoder fitted again at each level.

Heavy pruning can win by far, but only with other smoothing and another prior. Neither change gains alone, so
a local search does not find the pair.
"""

from collections.abc import Sequence

from mlnb.reporting import captured
from mlnb.settings import changed
from mlnb.state import ModelState
from mlnb.training.tuning.proxy import proxy_settings, search_by_proxy
from mlnb.training.tuning.study import Study
from mlnb.training.tuning.trials import ModelBuilder

# Each level keeps a quarter of the counts of the one before.
_DIVISOR = 4
# The sweep ends at a level that scores less than this share of the best level's score.
_LEAST_SHARE = 0.9


def sweep_pruning(
    study: Study, builder: ModelBuilder, parts: ModelState, names: Sequence[str], threads: int
) -> None:
    """Give `study` one trial for each level, from that of `parts` down to about one count a label."""
    by_proxy, best_score = proxy_settings(parts, names), 0.0
    while by_proxy and study.spent() < 1:
        fitted = search_by_proxy(study, parts, builder.data.dev, by_proxy, threads)
        (result,) = study.run_trials([fitted])
        best_score, kept = max(best_score, result.score), parts.sizes.counts // _DIVISOR
        if "max_counts" not in names or kept < len(parts.labels) or study.spent() >= 1:
            return
        if result.score < _LEAST_SHARE * best_score:
            return
        with captured():
            parts = builder.parts(changed(fitted, {"max_counts": kept}), threads)
