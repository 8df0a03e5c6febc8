"""Fitting the ranker's network by Adam on the log loss, in one fixed order of sums."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnb.ranking import columns as at
from mlnb.ranking.network import HIDDEN, Network, activate, log_odds_of, probabilities_of
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs
from mlnb.runtime.kernels import kernel, subkernel
from mlnb.runtime.numerics import LANES, ZERO, add_rows, prefetch
from mlnb.runtime.threads import ordered_map, run_both

_BATCH = 128
_RATE = 0.01
# Weight decay per epoch: the less data, the more it weighs against each step.
_DECAY = 1.0
_OUTPUT, _BIAS = at.COLUMN_COUNT, at.COLUMN_COUNT + 1


class _State(NamedTuple):
    """Each has the hidden weights, then a row of output weights, then a row that starts with the bias."""

    values: Floats
    slopes: Floats
    momenta: Floats
    squares: Floats


class _Batch(NamedTuple):
    facts: Floats
    hidden_slopes: Floats
    rows: Ids
    every_column: Ids


def fit_network(evidence: Floats, right: Bools, weights: Floats, seed: int, threads: int) -> Network:
    """Most candidates are plainly wrong: a rough first fit finds those, and then a few stand for all."""
    random = np.random.RandomState(seed % 2**32)
    lowest, highest = run_both(lambda: evidence.min(axis=0), lambda: evidence.max(axis=0), threads)
    some = evidence[:: max(len(evidence) // 20_000, 1)].astype(np.float64)
    centre, spread = some.mean(axis=0), np.maximum(some.std(axis=0), (highest - lowest) / 10)
    scale = np.divide(1, spread, out=np.zeros(at.COLUMN_COUNT), where=highest > lowest)
    centre[at.CONSTANT], scale[at.CONSTANT] = 0, 1

    state = _State(*np.zeros((4, _BIAS + 1, HIDDEN), np.float32))
    state.values[:_BIAS] = random.uniform(-0.2, 0.2, (_BIAS, HIDDEN))
    state.values[_BIAS, 0] = -3
    batch = _Batch(
        np.empty((_BATCH, at.COLUMN_COUNT), np.float32),
        np.empty((_BATCH, HIDDEN), np.float32),
        np.arange(_BATCH, dtype=np.int32),
        np.arange(at.COLUMN_COUNT, dtype=np.int32),
    )

    def network() -> Network:
        hidden = state.values[:_OUTPUT] * scale[:, None]
        hidden[at.CONSTANT] -= (hidden * centre[:, None]).sum(axis=0)
        return Network(
            hidden.astype(np.float32),
            state.values[_OUTPUT].copy(),
            float(state.values[_BIAS, 0]),
            lowest,
            highest,
        )

    def train(chances: Floats, epochs: int) -> None:
        chances = np.where(right, np.float32(1), chances)
        importance = weights / chances

        def draw(_epoch: int) -> Longs:
            order = np.flatnonzero(random.random_sample(len(chances)) < chances)
            random.shuffle(order)
            return order

        standard = centre.astype(np.float32), scale.astype(np.float32)
        for epoch, order in enumerate(ordered_map(draw, range(epochs), threads, workers=1)):
            rates = _RATE * (1 - epoch / epochs), _RATE * (1 - (epoch + 1) / epochs)
            _run_epoch(evidence, *standard, right, importance, order, *rates, state, batch)

    train(np.full(len(right), 0.1, np.float32), 2)
    rough = ordered_map(partial(log_odds_of, network()), np.array_split(evidence, threads), threads)
    train(np.clip(10 * probabilities_of(np.concatenate(list(rough))), 0.03, 1), 10)
    return network()


@subkernel
def _step(state: _State, rate: float, decay: float) -> None:
    for row in range(len(state.values)):
        values, slopes, momenta, squares = (
            state.values[row],
            state.slopes[row],
            state.momenta[row],
            state.squares[row],
        )
        keep = np.float32(1 - rate * decay if row < _BIAS else 1)
        for unit in range(len(values)):
            slope = slopes[unit]
            # The small constants keep both averages out of the slow subnormal range.
            momenta[unit] = np.float32(0.9) * momenta[unit] + np.float32(0.1) * slope + np.float32(1e-20)
            squares[unit] = (
                np.float32(0.99) * squares[unit] + np.float32(0.01) * slope * slope + np.float32(1e-6)
            )
            values[unit] = keep * values[unit] - np.float32(rate) * momenta[unit] / np.sqrt(squares[unit])
            slopes[unit] = 0


@kernel
def _run_epoch(
    evidence: Floats,
    centre: Floats,
    scale: Floats,
    right: Bools,
    importance: Floats,
    order: Longs,
    first_rate: float,
    last_rate: float,
    state: _State,
    batch: _Batch,
) -> None:
    output, output_slopes = state.values[_OUTPUT], state.slopes[_OUTPUT]
    for start in range(0, len(order), _BATCH):
        size = min(_BATCH, len(order) - start)
        for place in range(size):
            row, facts, hidden = order[start + place], batch.facts[place], batch.hidden_slopes[place]
            coming = order[min(start + place + 4, len(order) - 1)]
            prefetch(right, coming)
            prefetch(importance, coming)
            for column in range(0, len(facts) + 15, 16):
                prefetch(evidence, coming * len(facts) + column)
            raw = evidence[row]
            for column in range(len(facts)):
                facts[column] = (raw[column] - centre[column]) * scale[column]
            log_odds = state.values[_BIAS, 0] + activate(
                facts, state.values, batch.every_column, output, hidden
            )
            error = np.float32((1 / (1 + math.exp(min(-log_odds, 30.0))) - right[row]) * importance[row])
            state.slopes[_BIAS, 0] += error
            for unit in range(len(hidden)):
                output_slopes[unit] += error * hidden[unit]
                hidden[unit] = error * output[unit] if hidden[unit] > 0 else ZERO
        for column in range(_OUTPUT):
            for unit in range(0, len(output), LANES):
                add_rows(
                    state.slopes[column], batch.facts[:, column], batch.hidden_slopes, batch.rows[:size], unit
                )
        rate = first_rate + (last_rate - first_rate) * start / len(order)
        _step(state, rate, min(_DECAY * 30 * _BATCH / len(order), 1.0))
