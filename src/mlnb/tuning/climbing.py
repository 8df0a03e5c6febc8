"""The loop of a search: propose a batch, run it, keep the best, until the budget is spent."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.runtime.reporting import progress
from mlnb.settings import Settings
from mlnb.tuning.searches import Search
from mlnb.tuning.space import Space
from mlnb.tuning.trials import Outcome


class Budget(NamedTuple):
    """Either may be infinite. Seconds count from `started`, on the monotonic clock."""

    seconds: float
    trials: float
    started: float


class Caps(NamedTuple):
    bytes: float = math.inf
    latency: float = math.inf

    def excess(self, outcome: Outcome) -> float:
        return math.log(max(outcome.bytes / self.bytes, 1) * max(outcome.latency / self.latency, 1))

    def value(self, outcome: Outcome) -> float:
        """What a search climbs. It slopes towards the caps, where a cliff would give no direction."""
        return outcome.score - self.excess(outcome)

    def rank(self, outcome: Outcome) -> tuple[float, float]:
        """Any outcome within the caps beats any beyond them."""
        return -self.excess(outcome), outcome.score


class Climb:
    """`best` is valid whenever `run` ends, even by an exception."""

    def __init__(self, start: Settings, outcome: Outcome, caps: Caps, budget: Budget) -> None:
        self.best, self.trials = (start, outcome), 0
        self._caps, self._budget, self._began = caps, budget, time.monotonic()

    def run(
        self,
        search: Search,
        space: Space,
        run_batch: Callable[[Sequence[Settings]], Iterable[Outcome]],
        pairs: int,
    ) -> None:
        for moving in itertools.cycle(space.turns()):
            if (spent := self._spent()) >= 1:
                return
            points = search.propose(pairs, spent, moving)
            batch = [space.settings_at(point) for point in points]
            batch = batch[: int(min(len(batch), self._budget.trials - self.trials))]
            values = []
            for settings, outcome in zip(batch, run_batch(batch), strict=True):
                self._note(settings, outcome)
                values.append(self._caps.value(outcome))
                if self._spent() >= 1:
                    return
            search.learn(points, np.array(values))

    def _spent(self) -> float:
        """The share of what was left of the budget when the search began."""
        seconds = self._budget.seconds - (self._began - self._budget.started)
        if seconds <= 0:
            return 1.0
        return max((time.monotonic() - self._began) / seconds, self.trials / self._budget.trials)

    def _note(self, settings: Settings, outcome: Outcome) -> None:
        self.trials += 1
        if self._caps.rank(outcome) > self._caps.rank(self.best[1]):
            self.best = settings, outcome
        stage = f"tuning, best {settings.metric} {self.best[1].score:.4f}"
        progress(stage, min(int(100 * self._spent()), 100), 100)
