"""Rankings longer than the usual list of candidates.

Features are relative to the other candidates, so more candidates would change the first labels' order.
"""

import numpy as np

from mlnb.arrays import row_numbers
from mlnb.naive_bayes.answers import Decision

# Keeps the added candidates' scores strictly below the others'.
_GAP = np.float32(0.01)


def extended(usual: Decision, wider: Decision) -> Decision:
    """`wider`, in which the usual candidates keep their scores, and the others follow them in their order."""
    rows, usual_rows, count = row_numbers(wider.offsets), row_numbers(usual.offsets), len(usual.offsets) - 1
    keys = rows.astype(np.int64) << 32 | wider.labels
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], usual_rows.astype(np.int64) << 32 | usual.labels)]
    is_added = np.ones(len(keys), np.bool_)
    is_added[places] = False

    lowest, least, highest = np.full((3, count), [[np.inf], [1], [-np.inf]], np.float32)
    np.minimum.at(lowest, usual_rows, usual.scores)
    np.minimum.at(least, usual_rows, usual.probabilities)
    np.maximum.at(highest, rows[is_added], wider.scores[is_added])
    scores = wider.scores - np.maximum(highest - lowest + _GAP, 0)[rows]
    probabilities = least[rows] * np.exp(np.minimum(scores - lowest[rows], 0))
    chosen = np.zeros(len(keys), np.bool_)
    scores[places], probabilities[places], chosen[places] = usual.scores, usual.probabilities, usual.chosen
    return Decision(wider.offsets, wider.labels, scores, probabilities, chosen)
