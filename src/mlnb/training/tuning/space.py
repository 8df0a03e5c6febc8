"""Which settings are searched, and how a search's point becomes their values."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Doubles
from mlnb.errors import UsageError
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import ModelState, TrainingConfiguration
from mlnb.training.fit_decoder import moved
from mlnb.training.tuning.metrics import RANKING_METRICS

# Every setting that can be searched, with a sizeable step on its own scale.
STEPS = {
    "length_power": 0.15,
    "idf_smoothing": 1.5,
    "bm25_k1": 0.7,
    "bm25_b": 0.2,
    "prune_period": 0.7,
    "prune_threshold": 1.5,
    "max_counts": 0.7,
    "mass_smoothing": 0.8,
    "parent_smoothing": 1.2,
    "max_postings": 0.7,
    "max_neighbour_postings": 0.7,
    "label_weight": 1.6,
    "background_share": 1.5,
    "query_power": 0.1,
    "size_prior": 2.5,
    "uniform_prior": 3.0,
    "prior_exponent": 0.6,
    "frequency_weight": 0.1,
    "label_bonus": 0.3,
    "posting_budget": 0.7,
    "neighbour_budget": 0.7,
    "shortlist": 0.5,
    "neighbours": 0.5,
    "min_matched_weight": 0.1,
    "iteration_threshold": 0.8,
    "rejection_margin": 1.2,
}
_OF_THE_PAPER = (
    *("prune_period", "prune_threshold", "max_counts", "idf_smoothing"),
    *("label_weight", "background_share", "size_prior", "uniform_prior"),
)
_OF_EVERY_OTHER = ("length_power", "mass_smoothing", "label_weight", "background_share", "query_power")
_OF_SETS = ("size_prior", "prior_exponent", "frequency_weight", "label_bonus")
# These leave the order of the labels alone, so a search for a good one would move them at random.
_NOT_OF_RANKINGS = {"label_bonus", "iteration_threshold"}
# On a log scale 0 is infinitely far away. These stand next to it, where it means "none".
_JUST_ABOVE_ZERO = {"prune_threshold": 1e-3, "rejection_margin": 0.03, "prior_exponent": 0.01}
_FARTHEST = 12


def names_to_search(
    configuration: TrainingConfiguration,
    wanted: Collection[str] | None,
    metric: str,
    caps_size: bool,
    caps_latency: bool,
) -> list[str]:
    """The settings wanted, or else the usual ones for this kind of model that the user has not set."""
    if wanted is not None:
        names = [name.replace("-", "_") for name in ([wanted] if isinstance(wanted, str) else wanted)]
        if unknown := [name for name in names if name not in STEPS]:
            raise UsageError(f"{unknown[0]!r} cannot be searched; these can: {', '.join(STEPS)}")
    else:
        fixed = configuration.pinned | (_NOT_OF_RANKINGS if metric in RANKING_METRICS else set())
        names = [name for name in _usual(configuration, caps_size, caps_latency) if name not in fixed]
    if not names:
        raise UsageError("there is no setting to search: those given a value stay as they are, unless named")
    return list(dict.fromkeys(names))


def _usual(configuration: TrainingConfiguration, caps_size: bool, caps_latency: bool) -> list[str]:
    """The default search space. Settings that buy accuracy with size or time are in it only under a cap."""
    settings = configuration.settings
    groups = [
        (settings.preset == "paper", _OF_THE_PAPER),
        (settings.preset != "paper", _OF_EVERY_OTHER),
        (settings.preset != "paper" and not settings.ranker, _OF_SETS),
        (settings.ranker, ("neighbours",)),
        (settings.iteration_pruning, ("iteration_threshold",)),
        (settings.weighting == "bm25", ("bm25_k1", "bm25_b")),
        (len(configuration.hierarchy.parents) > 0, ("parent_smoothing",)),
        (caps_size, ("max_counts",)),
        (caps_size and settings.preset != "paper", ("max_postings",)),
        (caps_size and settings.ranker, ("max_neighbour_postings",)),
        (caps_latency and settings.preset != "paper", ("posting_budget", "shortlist")),
        (caps_latency and settings.ranker, ("neighbour_budget",)),
    ]
    return [name for applies, names in groups if applies for name in names]


class _Axis(NamedTuple):
    """One setting. Steps count from `origin`; in the direction `idle` (1 or -1) the value stays `start`."""

    name: str
    start: float
    origin: float
    idle: int

    def value(self, place: float) -> float:
        if place == 0 or place * self.idle > 0:
            return self.start
        value = moved(self.name, self.origin, place * STEPS[self.name])
        return max(round(value), 1) if isinstance(self.start, int) else value

    def end(self, direction: int) -> float:
        """The nearest place beyond which the value no longer changes."""
        places = direction * np.arange(0, _FARTHEST + 0.1, 0.25)
        values = [self.value(place) for place in places.tolist()]
        return float(places[values.index(values[-1])])


def _axis(name: str, parts: ModelState) -> _Axis:
    start, labels, documents = getattr(parts.settings, name), len(parts.labels), parts.sizes.documents
    # A limit does nothing until it falls below what there is, so its steps start there.
    reach = {
        "prune_period": documents,
        "max_counts": parts.sizes.counts,
        "max_postings": labels,
        "shortlist": labels,
        "max_neighbour_postings": documents,
        "posting_budget": len(parts.index.postings.entries),
        "neighbour_budget": parts.sizes.counts,
    }.get(name)
    if reach is not None and (start == 0 or start > 1.01 * reach):
        return _Axis(name, start, reach, 1)
    if start == 0 and DESCRIPTIONS[name].scale == "log":
        return _Axis(name, start, _JUST_ABOVE_ZERO.get(name, 1.0), -1)
    return _Axis(name, start, start, 0)


class Space:
    """The search space, whose point 0 stands for the settings of `start`."""

    def __init__(self, names: Sequence[str], start: ModelState) -> None:
        self._start, self._axes = start.settings, [_axis(name, start) for name in names]
        # A little room beyond the ends lets a search rest there, instead of being pushed off by every step.
        self.low, self.high = (np.array([axis.end(way) + way / 2 for axis in self._axes]) for way in (-1, 1))

    def settings_at(self, point: Doubles) -> Settings:
        places = zip(self._axes, point.tolist(), strict=True)
        return changed(self._start, {axis.name: axis.value(place) for axis, place in places})

    def coordinate_blocks(self) -> list[Bools]:
        """Which settings move in successive batches. Those that cost a recount move least often."""
        stages = np.array([DESCRIPTIONS[axis.name].stage for axis in self._axes])
        decoding = stages == "decode"
        return [turn for turn in (~decoding, decoding, stages != "count") if turn.any()]
