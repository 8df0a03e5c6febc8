"""The metric that training maximises, quick to compute for any choice among fixed candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.decoding.search import Hits
from mlnb.ranking.source import Candidates
from mlnb.runtime.arrays import join_offsets, row_numbers
from mlnb.runtime.types import Array, Bools, Doubles, Floats, Ids, Longs
from mlnb.training.cross_fitting import Truth


class Metric(NamedTuple):
    """A mean of F1 over groups of candidates: one group for all, one per document, or one per label."""

    offsets: Longs
    labels: Ids
    y_true: Bools
    groups: Ids
    true_per_group: Longs
    # A document without labels scores 1 while it is given none.
    empty_is_right: bool = False

    @staticmethod
    def of(candidates: Sequence[Hits | Candidates], truths: Sequence[Truth], name: str) -> "Metric":
        offsets = join_offsets([hits.offsets for hits in candidates])
        labels = np.concatenate([labels for _, labels, *_ in candidates])
        y_true = np.concatenate(
            [truth.holds(*hits[:2]) for hits, truth in zip(candidates, truths, strict=True)]
        )
        true = np.concatenate([truth.labels for truth in truths])
        if name == "macro_f1":
            return Metric(
                offsets, labels, y_true, labels, np.bincount(true, minlength=labels.max(initial=0) + 1)
            )
        if name == "example_f1":
            return Metric(
                offsets,
                labels,
                y_true,
                row_numbers(offsets),
                np.concatenate([np.diff(truth.offsets) for truth in truths]),
                empty_is_right=True,
            )
        return Metric(offsets, labels, y_true, np.zeros_like(labels), np.array([len(true)]))

    def score(self, chosen: Bools) -> float:
        groups, true = self.groups[chosen], self.true_per_group
        true_positives = np.bincount(groups, self.y_true[chosen], len(true))
        given = np.bincount(groups, minlength=len(true))
        return float(np.sum(2 * true_positives / np.maximum(true + given, 1)) / np.count_nonzero(true))

    def precision_at_1(self, scores: Floats) -> float:
        sizes = np.diff(self.offsets)
        if not len(scores):
            return 0.0
        starts = self.offsets[:-1][sizes > 0]
        best = scores == np.repeat(np.maximum.reduceat(scores, starts), sizes[sizes > 0])
        return float(
            np.sum(np.add.reduceat(best & self.y_true, starts) / np.add.reduceat(best, starts)) / len(sizes)
        )

    def running_scores(self, order: Array) -> Doubles:
        """What choosing the first 1, 2, ... of these candidates adds to the score."""
        by_group = np.argsort(self.groups[order], kind="stable")
        groups, y_true = self.groups[order][by_group], self.y_true[order][by_group]
        starts = np.searchsorted(groups, groups)
        before: Longs = np.cumsum(y_true) - y_true
        true_positives_before, size_before = (
            before - before[starts],
            self.true_per_group[groups] + np.arange(len(groups)) - starts,
        )
        gains = np.empty(len(order))
        gains[by_group] = 2 * (true_positives_before + y_true) / (
            size_before + 1
        ) - 2 * true_positives_before / np.maximum(size_before, 1)
        if self.empty_is_right:
            gains[by_group] -= size_before == 0
        return np.cumsum(gains) / np.count_nonzero(self.true_per_group)


class TrainingBatch(NamedTuple):
    """Some documents' candidates, with their features, the documents' true labels, and their lengths."""

    candidates: Candidates
    truth: Truth
    term_offsets: Longs


def metric_of(batches: Sequence[TrainingBatch], name: str) -> Metric:
    return Metric.of([batch.candidates for batch in batches], [batch.truth for batch in batches], name)
