"""A respelling is a guess, so by itself it never makes a label sure.

A text that rests on respellings is scored again as it was typed. A label that this does not find likely is
still chosen, but stays below one half and below the model's threshold. Any other may have up to twice the log
odds that the typed words give it, and no more than those if they are the lesser part of the text.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mlnb.arrays import Longs, Ragged, select_rows
from mlnb.naive_bayes.answers import Decision
from mlnb.ranking.source import Trace
from mlnb.ranking.sources.spelling import Respelt

# Substitutes with less of a text's squared TF-IDF are not worth a second scoring.
_LEAST_SHARE = 0.15
_JUST_BELOW = 0.98


def with_doubt(
    decision: Decision, traces: Sequence[Trace], threshold: float, as_typed: Callable[[Longs], Decision]
) -> Decision:
    """Lower such labels' probabilities. `as_typed` scores some rows without their respellings."""
    shares = next((each.state.shares for each in traces if isinstance(each.state, Respelt)), None)
    if shares is None or not len(rows := (shares >= _LEAST_SHARE).nonzero()[0]):
        return decision
    unsure = _JUST_BELOW * min(threshold or 1, 0.5)
    high = np.flatnonzero(decision.probabilities > unsure)
    if not len(rows := np.intersect1d(rows, np.searchsorted(decision.offsets, high, "right") - 1)):
        return decision
    (offsets, places), typed = select_rows(decision.offsets, rows), as_typed(rows)
    pairs = Ragged(offsets, decision.labels[places]).pairs()
    typed_pairs = Ragged(typed.offsets, typed.labels).pairs()
    _, at, typed_at = np.intersect1d(pairs, typed_pairs, assume_unique=True, return_indices=True)
    likely = np.zeros(len(places), np.float32)
    likely[at] = typed.probabilities[typed_at]
    gains = np.repeat(np.maximum(2 * (1 - shares[rows]), 1), np.diff(offsets))
    ceilings = likely**gains / (likely**gains + np.maximum(1 - likely, 0) ** gains)
    ceilings = np.maximum(np.maximum(likely, ceilings), unsure)
    probabilities, scores = decision.probabilities.copy(), decision.scores.copy()
    own, probabilities[places] = scores[places], np.minimum(probabilities[places], ceilings)
    # Scores order a row's labels, and so must follow the probabilities.
    order = np.lexsort((-own, -probabilities[places], pairs >> 32))
    scores[places[order]] = own[np.lexsort((-own, pairs >> 32))]
    return decision._replace(scores=scores, probabilities=probabilities)
