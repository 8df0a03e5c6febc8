"""A study: the search space, two optimizers, and the loop that runs their batches of trials."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mlnb.arrays import Bools, Doubles
from mlnb.errors import UsageError
from mlnb.reporting import progress
from mlnb.settings import DESCRIPTIONS, Settings, changed
from mlnb.state import ModelState, TrainingConfiguration
from mlnb.training.fit_decoder import moved
from mlnb.training.tuning import RANKING_METRICS
from mlnb.training.tuning.trials import TrialResult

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
# These leave the order of the labels alone, so a search for a good one would move them at random.
_NOT_OF_RANKINGS = {"label_bonus", "iteration_threshold"}
# On a log scale 0 is infinitely far away. These stand next to it, where it means "none".
_JUST_ABOVE_ZERO = {"prune_threshold": 1e-3, "rejection_margin": 0.03, "prior_exponent": 0.01}
_FARTHEST = 12
_LONG_STEP = 2.5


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
    """The default search space: the settings of the mechanisms that are in use.

    Those that buy accuracy with size or time are in it only under a cap.
    """
    settings = configuration.settings
    divides_weights, chooses_sets = settings.weighting in ("log", "bm25"), not settings.ranker
    # The prior of the paper's Eq. 6, with nothing added.
    is_plain_prior = (settings.prior_exponent, settings.frequency_weight, settings.label_bonus) == (1, 0, 0)
    groups = [
        (settings.prune_period, ("prune_period", "prune_threshold", "max_counts")),
        (settings.weighting == "online_tfidf", ("idf_smoothing",)),
        (divides_weights, ("length_power",)),
        (settings.mass_smoothing, ("mass_smoothing",)),
        (True, ("label_weight", "background_share")),
        (divides_weights, ("query_power",)),
        (chooses_sets, ("size_prior",)),
        (chooses_sets and is_plain_prior, ("uniform_prior",)),
        (chooses_sets and not is_plain_prior, ("prior_exponent", "frequency_weight", "label_bonus")),
        (settings.keeps_documents, ("neighbours",)),
        (settings.iteration_pruning, ("iteration_threshold",)),
        (settings.weighting == "bm25", ("bm25_k1", "bm25_b")),
        (len(configuration.hierarchy.parents) or configuration.schema.label_path, ("parent_smoothing",)),
        (caps_size, ("max_counts",)),
        (caps_size and settings.max_postings, ("max_postings",)),
        (caps_size and settings.keeps_documents, ("max_neighbour_postings",)),
        (caps_latency and settings.posting_budget, ("posting_budget",)),
        (caps_latency and settings.shortlist, ("shortlist",)),
        (caps_latency and settings.keeps_documents, ("neighbour_budget",)),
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


def _axis(name: str, state: ModelState) -> _Axis:
    start, labels, documents = getattr(state.settings, name), len(state.labels), state.sizes.documents
    # A limit does nothing until it falls below what there is, so its steps start there.
    reach = {
        "prune_period": documents,
        "max_counts": state.sizes.counts,
        "max_postings": labels,
        "shortlist": labels,
        "max_neighbour_postings": documents,
        "posting_budget": len(state.index.postings.entries),
        "neighbour_budget": state.sizes.counts,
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


class Optimizer(Protocol):
    """A derivative-free way to maximise a function. It starts at 0, and takes 1 for a sizeable step.

    It is asked for a batch of points and is told their values, so that its caller decides where they are
    computed and when to stop. `spent` is the share of the budget that has gone; `moving` marks the
    coordinates that this batch may change.
    """

    def __init__(self, low: Doubles, high: Doubles, start_value: float, seed: int) -> None: ...
    def ask(self, pairs: int, spent: float, moving: Bools) -> Doubles: ...
    def tell(self, points: Doubles, values: Doubles) -> None: ...


def _mirrored(centre: Doubles, steps: Doubles, low: Doubles, high: Doubles) -> Doubles:
    """Rows 2i and 2i + 1 lie on opposite sides of the centre."""
    points: Doubles = centre + np.stack([steps, -steps], axis=1).reshape(-1, len(centre))
    return points.clip(low, high)


class RandomOptimization:
    """Normal samples around the best point so far, with a variance that falls linearly to 0.

    Samples come in opposite pairs: on a slope, one of the two leads up.
    """

    def __init__(self, low: Doubles, high: Doubles, start_value: float, seed: int) -> None:
        self._low, self._high, self._random = low, high, np.random.default_rng(seed)
        self._best, self._best_value = np.zeros(len(low)), start_value

    def ask(self, pairs: int, spent: float, moving: Bools) -> Doubles:
        # A step's length must not grow with the number of coordinates.
        deviation = math.sqrt((1 - spent) * min(4 / np.count_nonzero(moving), 1))
        steps = self._random.normal(0, deviation, (pairs, len(moving))) * moving
        return _mirrored(self._best, steps, self._low, self._high)

    def tell(self, points: Doubles, values: Doubles) -> None:
        # Equal values count, so that the search can wander off a plateau.
        if values.max() >= self._best_value:
            self._best, self._best_value = points[values.argmax()], values.max()


class Spsa:
    """Simultaneous Perturbation Stochastic Approximation: two values estimate the whole gradient.

    The budget is known, so the gains fall with it instead of with a power of the step's number. Gradients are
    divided by their running size, so that the measure's scale does not matter.
    """

    _PERTURBATION, _GAIN, _MEMORY = 0.6, 0.7, 0.7

    def __init__(self, low: Doubles, high: Doubles, start_value: float, seed: int) -> None:
        self._low, self._high, self._random = low, high, np.random.default_rng(seed)
        self._centre, self._signs = np.zeros(len(low)), np.zeros((0, len(low)))
        self._left, self._mean_square = 1.0, 0.0

    def ask(self, pairs: int, spent: float, moving: Bools) -> Doubles:
        self._left = 1 - spent
        self._signs = self._random.choice([-1.0, 1.0], (pairs, len(moving))) * moving
        steps = self._PERTURBATION * math.sqrt(self._left) * self._signs
        return _mirrored(self._centre, steps, self._low, self._high)

    def tell(self, points: Doubles, values: Doubles) -> None:
        differences = (values[0::2] - values[1::2]) / math.sqrt(self._left)
        square = float(np.mean(differences**2))
        self._mean_square = self._MEMORY * (self._mean_square or square) + (1 - self._MEMORY) * square
        if square:
            gradient = differences @ self._signs / len(differences) / math.sqrt(self._mean_square)
            self._centre = np.clip(self._centre + self._GAIN * self._left * gradient, self._low, self._high)


OPTIMIZERS: dict[str, type[Optimizer]] = {"random": RandomOptimization, "spsa": Spsa}


class SearchBudget(NamedTuple):
    """Limits on time and trials; either may be infinite. `started` is on the monotonic clock."""

    seconds: float
    trials: float
    started: float

    def spent(self, trials: int) -> float:
        return max((time.monotonic() - self.started) / self.seconds, trials / self.trials)


class Constraints(NamedTuple):
    """Caps on a model's size and latency."""

    bytes: float = math.inf
    latency: float = math.inf

    def excess(self, result: TrialResult) -> float:
        return math.log(max(result.bytes / self.bytes, 1) * max(result.latency / self.latency, 1))

    def objective(self, result: TrialResult) -> float:
        """The score less a penalty that grows past the caps, so as to lead back to them."""
        return result.score - self.excess(result)

    def rank(self, result: TrialResult) -> tuple[float, float]:
        """A sort key by which any result within the caps beats any beyond them."""
        return -self.excess(result), result.score


# Runs a batch of trials, and gives their results in order.
RunBatch = Callable[[Sequence[Settings]], Iterable[TrialResult]]
_UNCONSTRAINED = Constraints()


class Study:
    """A search's trials so far. `best` is valid whenever a method ends, even by an exception."""

    def __init__(
        self,
        start: Settings,
        metric: str,
        run_batch: RunBatch,
        optimizer_type: type[Optimizer],
        budget: SearchBudget,
        constraints: Constraints = _UNCONSTRAINED,
        stage: str = "tuning",
    ) -> None:
        """Evaluates the start, which is not counted as a trial."""
        self.metric, self.optimizer_type, self.budget = metric, optimizer_type, budget
        self._run_batch, self._constraints, self._stage = run_batch, constraints, stage
        (self.first,) = run_batch([start])
        self.best, self.trials = (start, self.first), 0

    def spent(self) -> float:
        """The share of the budget that has gone."""
        return self.budget.spent(self.trials)

    def probe(self, names: Sequence[str], state: ModelState) -> None:
        """Try a long step each way for each setting in turn. Short ones cannot leave a plateau."""
        for name in names:
            if self.spent() >= 1:
                return
            space = Space([name], dataclasses.replace(state, settings=self.best[0]))
            self.run_trials([space.settings_at(np.array([step])) for step in (-_LONG_STEP, _LONG_STEP)])

    def run(self, names: Sequence[str], state: ModelState, pairs: int) -> None:
        """Search from the best so far, in batches of twice `pairs` trials. `state` gives the data's sizes."""
        (start, result), began = self.best, self.spent()
        space = Space(names, dataclasses.replace(state, settings=start))
        objective = self._constraints.objective
        optimizer = self.optimizer_type(space.low, space.high, objective(result), start.seed)
        for moving in itertools.cycle(space.coordinate_blocks()):
            if (spent := self.spent()) >= 1:
                return
            points = optimizer.ask(pairs, (spent - began) / (1 - began), moving)
            batch = [space.settings_at(point) for point in points]
            if len(results := self.run_trials(batch)) == len(points):
                optimizer.tell(points, np.array([objective(each) for each in results]))

    def run_trials(self, batch: Sequence[Settings]) -> list[TrialResult]:
        """Run the trials and return their results; fewer if the budget ends first."""
        batch, results = batch[: int(min(len(batch), self.budget.trials - self.trials))], []
        for settings, result in zip(batch, self._run_batch(batch), strict=True):
            self.trials += 1
            results.append(result)
            if self._constraints.rank(result) > self._constraints.rank(self.best[1]):
                self.best = settings, result
            spent = self.spent()
            stage = f"{self._stage}, best {self.metric} {self.best[1].score:.4f}"
            progress(stage, min(int(100 * spent), 100), 100)
            if spent >= 1:
                break
        return results
