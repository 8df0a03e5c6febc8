"""Fitting the two numbers, a slope and a shift, that make the ranker's log odds into true probabilities."""

from collections.abc import Callable

import numpy as np

from mlnb.ranking.network import probabilities_of
from mlnb.runtime.arrays import row_numbers
from mlnb.runtime.types import Bools, Doubles, Floats, Longs

# How strongly both are drawn towards no change, so that a few documents do no harm.
_PULL = 20.0


def platt_scaling(log_odds: Floats, y_true: Bools) -> tuple[float, float]:
    """For labels that are right or wrong each on its own."""
    inputs = np.stack([log_odds, np.ones(len(y_true))])

    def derivatives(line: Doubles) -> tuple[Doubles, Doubles]:
        probabilities = probabilities_of((line[0] * log_odds + line[1]).astype(np.float32))
        variances = probabilities * (1 - probabilities)
        gradient = (inputs * (probabilities - y_true)).sum(axis=1)
        return gradient, (inputs[:, None] * inputs * variances).sum(axis=2)

    return _minimise(derivatives, _PULL)


def softmax_scaling(offsets: Longs, log_odds: Floats, y_true: Bools) -> tuple[float, float]:
    """For a softmax over each row's candidates and the case, which scores 0, that none is right."""
    rows, inputs = row_numbers(offsets), np.stack([np.clip(log_odds, -50, 50), np.ones(len(y_true))])

    def derivatives(line: Doubles) -> tuple[Doubles, Doubles]:
        odds = np.exp(line[0] * inputs[0] + line[1])
        probabilities = odds / (1 + np.bincount(rows, odds))[rows]
        weighted = inputs * probabilities
        means = np.stack([np.bincount(rows, each) for each in weighted])
        curvature = (inputs[:, None] * weighted).sum(axis=2) - (means[:, None] * means).sum(axis=2)
        return (inputs * (probabilities - y_true)).sum(axis=1), curvature

    # A row is one observation here, and not one for each candidate.
    return _minimise(derivatives, _PULL / 4)


def _minimise(derivatives: Callable[[Doubles], tuple[Doubles, Doubles]], pull: float) -> tuple[float, float]:
    """Damped Newton steps on the log loss, given its gradient and curvature."""
    line = start = np.array([1.0, 0.0])
    for _ in range(12):
        gradient, curvature = derivatives(line)
        step = np.linalg.solve(curvature + pull * np.eye(2), gradient + pull * (line - start))
        line = line - step / max(1.0, 3 * np.abs(step).max())
    return max(round(float(line[0]), 4), 0.1), round(float(line[1]), 4)
