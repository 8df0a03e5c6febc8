"""The loop of a search: propose a batch, run it, keep the best, until the budget is spent."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.reporting import progress
from mlnb.settings import Settings
from mlnb.state import ModelState
from mlnb.training.tuning.optimizers import Optimizer
from mlnb.training.tuning.space import Space
from mlnb.training.tuning.trials import TrialResult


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
_LONG_STEP = 2.5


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

    def probe(self, names: Sequence[str], parts: ModelState) -> None:
        """Try a long step each way for each setting in turn. Short ones cannot leave a plateau."""
        for name in names:
            if self.spent() >= 1:
                return
            space = Space([name], dataclasses.replace(parts, settings=self.best[0]))
            self.run_trials([space.settings_at(np.array([step])) for step in (-_LONG_STEP, _LONG_STEP)])

    def run(self, names: Sequence[str], parts: ModelState, pairs: int) -> None:
        """Search from the best so far, in batches of twice `pairs` trials. `parts` give the data's sizes."""
        (start, result), began = self.best, self.spent()
        space = Space(names, dataclasses.replace(parts, settings=start))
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
