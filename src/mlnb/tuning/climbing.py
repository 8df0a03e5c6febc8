"""The loop of a search: propose a batch, run it, keep the best, until the budget is spent."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.parts import Parts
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

    def spent(self, trials: int) -> float:
        return max((time.monotonic() - self.started) / self.seconds, trials / self.trials)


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


RunBatch = Callable[[Sequence[Settings]], Iterable[Outcome]]
_NO_CAPS = Caps()
_LONG_STEP = 2.5


class Climb:
    """`best` is valid whenever a method ends, even by an exception."""

    def __init__(
        self,
        start: Settings,
        run_batch: RunBatch,
        budget: Budget,
        caps: Caps = _NO_CAPS,
        stage: str = "tuning",
    ) -> None:
        """Judges the start, which is not counted as a trial."""
        self._run_batch, self.budget, self._caps, self._stage = run_batch, budget, caps, stage
        (self.first,) = run_batch([start])
        self.best, self.trials = (start, self.first), 0

    def spent(self) -> float:
        """The share of the budget that has gone."""
        return self.budget.spent(self.trials)

    def probe(self, names: Sequence[str], parts: Parts) -> None:
        """Try a long step each way for each setting in turn. Short ones cannot leave a plateau."""
        for name in names:
            if self.spent() >= 1:
                return
            space = Space([name], dataclasses.replace(parts, settings=self.best[0]))
            self.attempt([space.settings_at(np.array([step])) for step in (-_LONG_STEP, _LONG_STEP)])

    def run(self, kind: type[Search], names: Sequence[str], parts: Parts, pairs: int) -> None:
        """Search from the best so far, in batches of twice `pairs` trials. `parts` give the data's sizes."""
        (start, outcome), began = self.best, self.spent()
        space = Space(names, dataclasses.replace(parts, settings=start))
        search = kind(space.low, space.high, self._caps.value(outcome), start.seed)
        for moving in itertools.cycle(space.turns()):
            if (spent := self.spent()) >= 1:
                return
            points = search.propose(pairs, (spent - began) / (1 - began), moving)
            batch = [space.settings_at(point) for point in points]
            if len(outcomes := self.attempt(batch)) == len(points):
                search.learn(points, np.array([self._caps.value(each) for each in outcomes]))

    def attempt(self, batch: Sequence[Settings]) -> list[Outcome]:
        """The trials' outcomes; fewer if the budget ends first."""
        batch, outcomes = batch[: int(min(len(batch), self.budget.trials - self.trials))], []
        for settings, outcome in zip(batch, self._run_batch(batch), strict=True):
            self.trials += 1
            outcomes.append(outcome)
            if self._caps.rank(outcome) > self._caps.rank(self.best[1]):
                self.best = settings, outcome
            spent = self.spent()
            stage = f"{self._stage}, best {settings.metric} {self.best[1].score:.4f}"
            progress(stage, min(int(100 * spent), 100), 100)
            if spent >= 1:
                break
        return outcomes
