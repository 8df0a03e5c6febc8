"""Which of a text's candidates form its set, given their probabilities."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import log32


class Rule(NamedTuple):
    """Choose a label if p >= exp(cut) * (the text's best p)^best_power * (its frequency)^frequency_power."""

    cut: float = -1.0
    best_power: float = 0.0
    frequency_power: float = 0.0


@routine
def margins_of(
    rule: Rule, offsets: Longs, labels: Ids, probabilities: Floats, log_frequencies: Floats
) -> Floats:
    """Each candidate's log probability less the rule's two terms. It is chosen if that reaches `cut`."""
    margins = np.empty(len(labels), np.float32)
    _fill_margins(rule, offsets, labels, probabilities, log_frequencies, margins)
    return margins


@subkernel
def _fill_margins(
    rule: Rule, offsets: Longs, labels: Ids, probabilities: Floats, log_frequencies: Floats, margins: Floats
) -> None:
    for hit in range(len(margins)):
        margins[hit] = log32(probabilities[hit])
    for row in range(len(offsets) - 1):
        best = np.float32(-100)
        for margin in margins[offsets[row] : offsets[row + 1]]:
            best = max(best, margin)
        for hit in range(offsets[row], offsets[row + 1]):
            margins[hit] -= rule.best_power * best + rule.frequency_power * log_frequencies[labels[hit]]
