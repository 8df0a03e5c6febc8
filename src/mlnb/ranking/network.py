"""The ranker: a network with one hidden layer, from a candidate's evidence to its log odds."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import LANES, ZERO, add_rows, larger
from mlnb.ranking.candidates import Sources

HIDDEN = 32


class Network(NamedTuple):
    """Evidence is held between `lowest` and `highest`, the range seen in training, so odd texts stay sane."""

    hidden_weights: Floats
    output_weights: Floats
    output_bias: float
    lowest: Floats
    highest: Floats

    def rescaled(self, slope: float, shift: float) -> "Network":
        return self._replace(
            output_weights=self.output_weights * np.float32(slope),
            output_bias=self.output_bias * slope + shift,
        )

    def widened(self, width: int) -> "Network":
        """The same function of so many features, the last of which it ignores."""
        added = 0, width - len(self.lowest)
        return self._replace(
            hidden_weights=np.pad(self.hidden_weights, (added, (0, 0))),
            lowest=np.pad(self.lowest, added),
            highest=np.pad(self.highest, added),
        )


def fixed_network(sources: Sources, ignored: Container[str]) -> Network:
    """The sum of the other features, each times the fixed weight that its source gives it."""
    width = len(sources.features)
    hidden, output = np.zeros((width, HIDDEN), np.float32), np.zeros(HIDDEN, np.float32)
    output[0] = 1
    for source in sources.members:
        for feature, weight in source.fixed_weights.items():
            hidden[sources.features.index(feature), 0] = 0 if feature in ignored else weight
    limits = np.where(hidden[:, 0] != 0, np.float32(1e6), np.float32(0))
    return Network(hidden, output, 0.0, -limits, limits)


def side_by_side(first: Network, second: Network) -> Network:
    """The sum of two networks that use no feature in common. Each holds those of the other at 0."""
    return Network(
        np.hstack([first.hidden_weights, second.hidden_weights]),
        np.append(first.output_weights, second.output_weights),
        first.output_bias + second.output_bias,
        first.lowest + second.lowest,
        first.highest + second.highest,
    )


def empty_network(width: int) -> Network:
    return Network(
        np.zeros((width, 0), np.float32), np.zeros(0, np.float32), 0.0, *np.zeros((2, width), np.float32)
    )


@inlined
def activate(
    features: Floats, weights: Floats, every_column: Ids, output_weights: Floats, hidden: Floats
) -> float:
    """Returns the output without its bias, and leaves the hidden units' values in `hidden`."""
    for unit in range(len(hidden)):
        hidden[unit] = 0
    for unit in range(0, len(hidden), LANES):
        add_rows(hidden, features, weights, every_column, unit)
    for unit in range(len(hidden)):
        hidden[unit] = larger(hidden[unit], ZERO)
    first = second = third = fourth = ZERO
    for unit in range(0, len(hidden), 4):
        place = np.uint64(unit)
        first += hidden[place] * output_weights[place]
        second += hidden[place + np.uint64(1)] * output_weights[place + np.uint64(1)]
        third += hidden[place + np.uint64(2)] * output_weights[place + np.uint64(2)]
        fourth += hidden[place + np.uint64(3)] * output_weights[place + np.uint64(3)]
    return float((first + second) + (third + fourth))


@routine
def log_odds_of(network: Network, evidence: Floats) -> Floats:
    width = len(network.hidden_weights)
    assert evidence.shape[1] == width
    scores, every_column = np.empty(len(evidence), np.float32), np.empty(width, np.int32)
    for column in range(width):
        every_column[column] = column
    scratch = np.empty(width + len(network.output_weights), np.float32)
    _forward(network, evidence, every_column, scratch, scores)
    return scores


@subkernel
def _forward(network: Network, evidence: Floats, every_column: Ids, scratch: Floats, scores: Floats) -> None:
    features, hidden = scratch[: len(every_column)], scratch[len(every_column) :]
    for row in range(len(scores)):
        raw = evidence[row]
        for column in range(len(features)):
            features[column] = min(max(raw[column], network.lowest[column]), network.highest[column])
        scores[row] = network.output_bias + activate(
            features, network.hidden_weights, every_column, network.output_weights, hidden
        )


@routine
def probabilities_of(log_odds: Floats) -> Floats:
    probabilities = np.empty(len(log_odds), np.float32)
    for row in range(len(log_odds)):
        probabilities[row] = 1 / (1 + math.exp(-np.float64(log_odds[row]) if log_odds[row] > -60 else 60.0))
    return probabilities
