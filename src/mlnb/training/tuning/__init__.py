"""The search for good settings.

The measures that it can aim at are here, for the command's help, which must not load the rest.
"""

from mlnb.errors import UsageError
from mlnb.settings import DESCRIPTIONS

# These judge the labels' order. No set is chosen for them, so the setting `metric` does not take them.
RANKING_METRICS = ("ndcg@5", "f1@5")
METRICS = (*DESCRIPTIONS["metric"].choices, *RANKING_METRICS)


def parse_metric(metric: object) -> str:
    name = str(metric).strip().lower().replace("-", "_")
    if name not in METRICS:
        raise UsageError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}")
    return name
