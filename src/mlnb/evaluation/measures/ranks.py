"""Measures of a ranking: precision, recall, F1, nDCG and propensity-scored precision at k."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlnb.arrays import Array, Doubles, Ragged, row_numbers
from mlnb.evaluation.measures.label_rows import ratio, ratios

CUTOFFS = (1, 3, 5, 10)
PROPENSITY = (0.55, 1.5)
# The measures that are means over documents. One without a true label scores 0 in each.
_MEANS = ("p", "r", "f1", "ndcg")


def inverse_propensities(
    label_counts: Array, documents: int, a: float = PROPENSITY[0], b: float = PROPENSITY[1]
) -> Doubles:
    """1 + C (N_l + B)^-A with C = (ln N - 1)(B + 1)^A, from the counts in N training documents."""
    # Below three documents the formula's C is negative, and would reward frequent labels.
    scale = max(math.log(max(documents, 1)) - 1, 0) * (b + 1) ** a
    weights: Doubles = 1 + scale * (label_counts.astype(np.float64) + b) ** -a
    return weights


class RankMeasures:
    """Running totals over batches of true sets and rankings.

    `weights` are inverse propensities by label id, and the last one serves every id past the end.
    Without them there is no psp@k.
    """

    def __init__(self, weights: Doubles | None = None, cutoffs: Sequence[int] = CUTOFFS) -> None:
        self._weights = weights
        self._cutoffs = cutoffs
        self._documents = self._labelled = 0
        self._sums = {name: dict.fromkeys(cutoffs, 0.0) for name in (*_MEANS, "psp")}
        self._best_psp = dict.fromkeys(cutoffs, 0.0)
        self._discounts = 1 / np.log2(np.arange(max(cutoffs)) + 2)

    def add(self, truth: Ragged, ranking: Ragged) -> dict[str, Doubles]:
        """Returns each document's own p@k, r@k, f1@k and ndcg@k."""
        self._documents += truth.documents
        self._labelled += int(np.count_nonzero(truth.sizes))
        hits, ranks = ranking.found_in(truth), ranking.ranks()
        rows, ranks, labels = row_numbers(ranking.offsets)[hits], ranks[hits], ranking.ids[hits]
        sizes, lengths, best_gains = truth.sizes[rows], ranking.sizes[rows], np.cumsum(self._discounts)
        own: dict[str, Any] = {}
        for k in self._cutoffs:
            top = ranks < k
            gains = {
                "r": 1 / sizes[top],
                # As in Annif, a ranking shorter than k is judged at its own length.
                "f1": 2 / (sizes[top] + np.minimum(lengths[top], k)),
                "ndcg": ratios(self._discounts[ranks[top]], best_gains[np.minimum(sizes[top], k) - 1]),
            }
            self._sums["p"][k] += top.sum() / k
            own[f"p@{k}"] = np.bincount(rows[top], minlength=truth.documents) / k
            for name, values in gains.items():
                self._sums[name][k] += values.sum()
                own[f"{name}@{k}"] = np.bincount(rows[top], values, truth.documents)
        if self._weights is None:
            return own
        hit_weights, true_weights = (self._weights.take(ids, mode="clip") for ids in (labels, truth.ids))
        true_weights, places = (
            true_weights[np.lexsort((-true_weights, row_numbers(truth.offsets)))],
            truth.ranks(),
        )
        for k in self._cutoffs:
            self._sums["psp"][k] += hit_weights[ranks < k].sum()
            self._best_psp[k] += true_weights[places < k].sum()
        return own

    def scores(self) -> dict[str, float]:
        scores = self._means("", self._documents)
        if self._weights is not None:
            scores |= {f"psp@{k}": ratio(self._sums["psp"][k], self._best_psp[k]) for k in self._cutoffs}
        return scores

    def labelled_scores(self) -> dict[str, float]:
        """The means over only the documents that have a true label. psp@k never counts the others."""
        return self._means("labelled_", self._labelled)

    def _means(self, prefix: str, documents: int) -> dict[str, float]:
        return {
            f"{prefix}{name}@{k}": ratio(self._sums[name][k], documents)
            for name in _MEANS
            for k in self._cutoffs
        }
