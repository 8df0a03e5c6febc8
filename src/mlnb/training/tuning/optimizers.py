"""Two derivative-free ways to maximise a function. Both start at 0, and take 1 for a sizeable step.

An optimizer is asked for a batch of points and is told their values, so that its caller decides where they
are computed and when to stop. `spent` is the share of the budget that has gone; `moving` marks the
coordinates that this batch may change.
"""

import math
from typing import Protocol

import numpy as np

from mlnb.arrays import Bools, Doubles


class Optimizer(Protocol):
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
