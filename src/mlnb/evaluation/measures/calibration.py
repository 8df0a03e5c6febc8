"""Whether scores can be read as probabilities."""

import numpy as np

from mlnb.arrays import Array, Ragged
from mlnb.evaluation.measures.label_rows import ratio


class ScoreBins:
    """The first `depth` labels of each ranking, by score, in bins of equal width over (0, 1]."""

    def __init__(self, bins: int = 10, depth: int = 5) -> None:
        self._depth = depth
        self.labels = np.zeros(bins)
        self.true_positives = np.zeros(bins)
        self.score_sums = np.zeros(bins)

    def add(self, truth: Ragged, ranking: Ragged, scores: Array) -> None:
        top = ranking.ranks() < self._depth
        count = len(self.labels)
        # In single precision, as models give them, so that a score of 0.1 lies on its bin's edge.
        edges = (np.arange(1, count) / count).astype(np.float32)
        bins = np.searchsorted(edges, scores[top].astype(np.float32))
        self.labels += np.bincount(bins, minlength=count)
        self.true_positives += np.bincount(bins, ranking.found_in(truth)[top], count)
        self.score_sums += np.bincount(bins, scores[top], count)

    def scores(self) -> dict[str, float]:
        return {
            "calibration_error": ratio(np.abs(self.true_positives - self.score_sums).sum(), self.labels.sum())
        }
