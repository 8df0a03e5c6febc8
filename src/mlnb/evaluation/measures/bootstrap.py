"""Confidence intervals for the main measures, by resampling the documents."""

from collections.abc import Mapping

import numpy as np

from mlnb.arrays import Array, Doubles
from mlnb.evaluation.measures.label_rows import ratios

# The main measures that are means over documents, and all of them.
MAIN_MEANS = ("p@1", "f1@5", "ndcg@5")
MAIN_MEASURES = ("micro_f1", "micro_precision", "micro_recall", *MAIN_MEANS)
_TOTALS = ("documents", "true", "chosen", "hits", *MAIN_MEANS)
_GROUPS = 2000
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100
_PERCENTILES = (2.5, 97.5)


class Bootstrap:
    """Running totals for groups of documents, which are resampled whole so that memory stays fixed.

    The first documents have a group each, and later ones join a random one. All draws are seeded and depend
    only on a document's number, so two instances that saw the same documents give paired resamples.
    """

    def __init__(self) -> None:
        self._documents = 0
        self._totals = np.zeros((len(_TOTALS), _GROUPS))
        self._random = np.random.default_rng(0)

    def add(self, true: Array, chosen: Array, hits: Array, means: Mapping[str, Doubles]) -> None:
        """Each document's numbers of labels, and its own value of each of MAIN_MEANS."""
        numbers = np.arange(self._documents, self._documents + len(true))
        drawn = (self._random.random(len(true)) * _GROUPS).astype(np.int64)
        groups = np.where(numbers < _GROUPS, numbers, drawn)
        columns = np.ones(len(true)), true, chosen, hits, *(means[name] for name in MAIN_MEANS)
        for totals, column in zip(self._totals, columns, strict=True):
            np.add.at(totals, groups, column.astype(np.float64))
        self._documents += len(true)

    def resampled(self) -> dict[str, Doubles]:
        """Each main measure's value in every resample."""
        groups, random = min(self._documents, _GROUPS), np.random.default_rng(1)
        sums = []
        for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
            drawn = random.integers(groups, size=(_RESAMPLES_AT_ONCE, groups))
            sums.append([totals[drawn].sum(axis=1) for totals in self._totals])
        documents, true, chosen, hits, *means = np.concatenate(sums, axis=1)
        values = ratios(2 * hits, true + chosen), ratios(hits, chosen), ratios(hits, true)
        return dict(zip(MAIN_MEASURES, (*values, *(each / documents for each in means)), strict=True))


def intervals(resampled: Mapping[str, Doubles]) -> dict[str, float]:
    """The 95% percentile interval of each, as low_NAME and high_NAME."""
    return {
        f"{end}_{name}": value
        for name, values in resampled.items()
        for end, value in zip(("low", "high"), np.percentile(values, _PERCENTILES).tolist(), strict=True)
    }
