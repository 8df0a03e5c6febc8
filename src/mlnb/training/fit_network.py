"""Fitting the ranker's network by Adam on the log loss, and the scaling that calibrates its log odds.

Sums are taken in one fixed order, so that every machine fits alike.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Doubles, Floats, Ids, Longs, row_numbers
from mlnb.jit.kernels import kernel, subkernel
from mlnb.jit.numerics import LANES, ZERO, add_rows, prefetch
from mlnb.ranking.candidates import CONSTANT
from mlnb.ranking.network import HIDDEN, Network, activate, log_odds_of, probabilities_of
from mlnb.threads import ordered_map, run_both

_BATCH = 128
_RATE = 0.01
# Weight decay per epoch: the less data, the more it weighs against each step.
_DECAY = 1.0
# More would cost accuracy where the columns are there.
_DROPOUT_WEIGHT = np.float32(0.1)
# The last two rows of the state.
_OUTPUT, _BIAS = -2, -1


class _AdamState(NamedTuple):
    """Weights, gradients and Adam's moments: rows of hidden weights, one of output weights, one of bias."""

    values: Floats
    gradients: Floats
    momenta: Floats
    squares: Floats


class _Minibatch(NamedTuple):
    features: Floats
    hidden_gradients: Floats
    rows: Ids
    every_column: Ids


def fit_network(
    evidence: Floats, y_true: Bools, weights: Floats, seed: int, threads: int, dropout: Sequence[int] = ()
) -> Network:
    """Fit by importance sampling: a rough first fit finds the plainly wrong candidates, and few stay.

    Each candidate is also shown with the `dropout` columns as 0, so that the network can do without those.
    """
    if dropout:
        evidence, y_true = np.tile(evidence, (2, 1)), np.tile(y_true, 2)
        evidence[len(weights) :, dropout] = 0
        weights = np.append(weights, _DROPOUT_WEIGHT * weights)
    width, random = evidence.shape[1], np.random.RandomState(seed % 2**32)
    lowest, highest = run_both(lambda: evidence.min(axis=0), lambda: evidence.max(axis=0), threads)
    some = evidence[:: max(len(evidence) // 20_000, 1)].astype(np.float64)
    centre, spread = some.mean(axis=0), np.maximum(some.std(axis=0), (highest - lowest) / 10)
    scale = np.divide(1, spread, out=np.zeros(width), where=highest > lowest)
    centre[CONSTANT], scale[CONSTANT] = 0, 1

    state = _AdamState(*np.zeros((4, width + 2, HIDDEN), np.float32))
    state.values[:_BIAS] = random.uniform(-0.2, 0.2, (width + 1, HIDDEN))
    state.values[_BIAS, 0] = -3
    batch = _Minibatch(
        np.empty((_BATCH, width), np.float32),
        np.empty((_BATCH, HIDDEN), np.float32),
        np.arange(_BATCH, dtype=np.int32),
        np.arange(width, dtype=np.int32),
    )

    def network() -> Network:
        hidden = state.values[:_OUTPUT] * scale[:, None]
        hidden[CONSTANT] -= (hidden * centre[:, None]).sum(axis=0)
        return Network(
            hidden.astype(np.float32),
            state.values[_OUTPUT].copy(),
            float(state.values[_BIAS, 0]),
            lowest,
            highest,
        )

    def train(probabilities: Floats, epochs: int) -> None:
        probabilities = np.where(y_true, np.float32(1), probabilities)
        importance = weights / probabilities

        def draw(_epoch: int) -> Longs:
            order = np.flatnonzero(random.random_sample(len(probabilities)) < probabilities)
            random.shuffle(order)
            return order

        standard = centre.astype(np.float32), scale.astype(np.float32)
        for epoch, order in enumerate(ordered_map(draw, range(epochs), threads, workers=1)):
            rates = _RATE * (1 - epoch / epochs), _RATE * (1 - (epoch + 1) / epochs)
            _run_epoch(evidence, *standard, y_true, importance, order, *rates, state, batch)

    train(np.full(len(y_true), 0.1, np.float32), 2)
    rough = ordered_map(partial(log_odds_of, network()), np.array_split(evidence, threads), threads)
    train(np.clip(10 * probabilities_of(np.concatenate(list(rough))), 0.03, 1), 10)
    return network()


@subkernel
def _step(state: _AdamState, rate: float, decay: float) -> None:
    for row in range(len(state.values)):
        values, gradients, momenta, squares = (
            state.values[row],
            state.gradients[row],
            state.momenta[row],
            state.squares[row],
        )
        keep = np.float32(1 - rate * decay if row < len(state.values) - 1 else 1)
        for unit in range(len(values)):
            gradient = gradients[unit]
            # The small constants keep both averages out of the slow subnormal range.
            momenta[unit] = np.float32(0.9) * momenta[unit] + np.float32(0.1) * gradient + np.float32(1e-20)
            squares[unit] = (
                np.float32(0.99) * squares[unit] + np.float32(0.01) * gradient * gradient + np.float32(1e-6)
            )
            values[unit] = keep * values[unit] - np.float32(rate) * momenta[unit] / np.sqrt(squares[unit])
            gradients[unit] = 0


@kernel
def _run_epoch(
    evidence: Floats,
    centre: Floats,
    scale: Floats,
    y_true: Bools,
    importance: Floats,
    order: Longs,
    first_rate: float,
    last_rate: float,
    state: _AdamState,
    batch: _Minibatch,
) -> None:
    output, output_gradients = state.values[_OUTPUT], state.gradients[_OUTPUT]
    for start in range(0, len(order), _BATCH):
        size = min(_BATCH, len(order) - start)
        for place in range(size):
            row, features, hidden = order[start + place], batch.features[place], batch.hidden_gradients[place]
            coming = order[min(start + place + 4, len(order) - 1)]
            prefetch(y_true, coming)
            prefetch(importance, coming)
            for column in range(0, len(features) + 15, 16):
                prefetch(evidence, coming * len(features) + column)
            raw = evidence[row]
            for column in range(len(features)):
                features[column] = (raw[column] - centre[column]) * scale[column]
            log_odds = state.values[_BIAS, 0] + activate(
                features, state.values, batch.every_column, output, hidden
            )
            error = np.float32((1 / (1 + math.exp(min(-log_odds, 30.0))) - y_true[row]) * importance[row])
            state.gradients[_BIAS, 0] += error
            for unit in range(len(hidden)):
                output_gradients[unit] += error * hidden[unit]
                hidden[unit] = error * output[unit] if hidden[unit] > 0 else ZERO
        for column in range(len(batch.every_column)):
            for unit in range(0, len(output), LANES):
                add_rows(
                    state.gradients[column],
                    batch.features[:, column],
                    batch.hidden_gradients,
                    batch.rows[:size],
                    unit,
                )
        rate = first_rate + (last_rate - first_rate) * start / len(order)
        _step(state, rate, min(_DECAY * 30 * _BATCH / len(order), 1.0))


# How strongly a scaling is drawn towards no change, so that a few documents do no harm.
_PULL = 20.0
_LEAST_SLOPE = 0.1


def platt_scaling(log_odds: Floats, y_true: Bools) -> tuple[float, float]:
    """The slope and shift that calibrate the log odds of labels that are right or wrong each on its own."""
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
    """The slope and shift for a softmax over a row's candidates and "none is right", which scores 0."""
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
