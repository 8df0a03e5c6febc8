"""Fitting the slopes and shifts that make the ranker's log odds into true probabilities."""

from collections.abc import Callable, Sequence

import numpy as np

from mlnb.ranking.network import probabilities_of
from mlnb.runtime.arrays import row_numbers
from mlnb.runtime.types import Bools, Doubles, Floats, Ids, Longs

# How strongly they are drawn towards no change, so that a few documents do no harm.
_PULL = 20.0
_LEAST_SLOPE = 0.1


def platt_scaling(log_odds: Floats, y_true: Bools) -> tuple[float, float]:
    """For labels that are right or wrong each on its own."""
    slope, shift = stacking([log_odds], y_true, [1.0])
    return max(slope, _LEAST_SLOPE), shift


def stacking(log_odds: Sequence[Floats], y_true: Bools, weights: Sequence[float]) -> list[float]:
    """A weight for each of several log odds, drawn towards the given ones, and at last a shift."""
    inputs = np.stack([*log_odds, np.ones(len(y_true))])

    def derivatives(coefficients: Doubles) -> tuple[Doubles, Doubles]:
        probabilities = probabilities_of((coefficients[:, None] * inputs).sum(axis=0).astype(np.float32))
        variances = probabilities * (1 - probabilities)
        gradient = (inputs * (probabilities - y_true)).sum(axis=1)
        return gradient, (inputs[:, None] * inputs * variances).sum(axis=2)

    return _minimise(derivatives, [*weights, 0.0], _PULL)


def softmax_scaling(offsets: Longs, log_odds: Floats, y_true: Bools) -> tuple[float, float]:
    """For a softmax over each row's candidates and the case, which scores 0, that none is right."""
    rows, inputs = row_numbers(offsets), np.stack([np.clip(log_odds, -50, 50), np.ones(len(y_true))])

    def derivatives(coefficients: Doubles) -> tuple[Doubles, Doubles]:
        odds = np.exp(coefficients[0] * inputs[0] + coefficients[1])
        probabilities = odds / (1 + np.bincount(rows, odds))[rows]
        weighted = inputs * probabilities
        means = np.stack([np.bincount(rows, each) for each in weighted])
        curvature = (inputs[:, None] * weighted).sum(axis=2) - (means[:, None] * means).sum(axis=2)
        return (inputs * (probabilities - y_true)).sum(axis=1), curvature

    # A row is one observation here, and not one for each candidate.
    slope, shift = _minimise(derivatives, [1.0, 0.0], _PULL / 4)
    return max(slope, _LEAST_SLOPE), shift


def _minimise(
    derivatives: Callable[[Doubles], tuple[Doubles, Doubles]], start: list[float], pull: float
) -> list[float]:
    """Damped Newton steps on the log loss, given its gradient and curvature."""
    coefficients = np.array(start)
    for _ in range(12):
        gradient, curvature = derivatives(coefficients)
        step = np.linalg.solve(
            curvature + pull * np.eye(len(coefficients)), gradient + pull * (coefficients - start)
        )
        coefficients = coefficients - step / max(1.0, 3 * np.abs(step).max())
    return [round(float(each), 4) for each in coefficients]


def label_biases(log_odds: Floats, y_true: Bools, labels: Ids, label_count: int) -> Floats:
    """What to add to each label's log odds, by Newton's steps, under a normal prior of variance 2."""
    biases, pull = np.zeros(label_count), 0.5
    for _ in range(12):
        probabilities = probabilities_of((log_odds + biases[labels]).astype(np.float32))
        gradients = np.bincount(labels, probabilities - y_true, label_count) + pull * biases
        curvatures = np.bincount(labels, probabilities * (1 - probabilities), label_count) + pull
        biases -= np.clip(gradients / curvatures, -1, 1)
    return biases.round(3).astype(np.float32)
