"""The distinct label sets of the training documents, and how many documents have each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import (
    Doubles,
    Ids,
    Keys,
    Longs,
    join_offsets,
    row_numbers,
    sizes_of,
    sorted_distinct_rows,
    sum_rows,
    take_rows,
)
from mlnb.jit.numerics import mix_all


def member_keys(labels: Ids) -> Keys:
    """A hash per label. A set's key is their sum, so adding or removing a label is a single step."""
    return mix_all(labels.astype(np.uint64) + np.uint64(1))


def rename_labels(offsets: Longs, labels: Ids, new_ids: Ids) -> tuple[Longs, Ids]:
    """The rows, which ascend, under other ids. They ascend again, without repeats or negative ids."""
    if len(new_ids) and new_ids[0] >= 0 and (new_ids[1:] > new_ids[:-1]).all():
        return offsets.copy(), new_ids[labels]
    return sorted_distinct_rows(row_numbers(offsets), new_ids[labels], len(offsets) - 1)


class LabelSets(NamedTuple):
    offsets: Longs
    labels: Ids
    documents: Longs
    # The sum of each set's documents' effective weights. None if each counts 1.
    weights: Doubles | None = None

    @property
    def weighted_documents(self) -> Doubles:
        return self.documents.astype(np.float64) if self.weights is None else self.weights

    def scaled(self, factor: float) -> "LabelSets":
        return self if factor == 1 else self._replace(weights=self.weighted_documents * factor)

    def keys(self) -> Keys:
        return sum_rows(self.offsets, member_keys(self.labels))

    def renamed(self, new_ids: Ids) -> "LabelSets":
        return LabelSets(*rename_labels(self.offsets, self.labels, new_ids), self.documents, self.weights)

    def label_counts(self, label_count: int) -> Longs:
        weights = np.repeat(self.documents, sizes_of(self.offsets))
        return np.bincount(self.labels, weights, label_count).astype(np.int64)

    def label_weights(self, label_count: int) -> Doubles:
        """Each label's documents, counted by their weights."""
        weights = np.repeat(self.weighted_documents, sizes_of(self.offsets))
        return np.bincount(self.labels, weights, label_count).astype(np.float64)

    @staticmethod
    def total(parts: Sequence["LabelSets"]) -> "LabelSets":
        """Sum the documents of equal sets, and sort by key. A set whose sum is 0 or less is left out."""
        joined = LabelSets(
            join_offsets([part.offsets for part in parts]),
            np.concatenate([np.zeros(0, np.int32), *(part.labels for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.documents for part in parts)]),
        )
        keys = joined.keys()
        order = np.argsort(keys)
        keys = keys[order]
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        bounds = np.append(firsts, len(keys))
        documents, weights = sum_rows(bounds, joined.documents[order]), None
        kept = documents > 0
        if any(part.weights is not None for part in parts):
            each = np.concatenate([part.weighted_documents for part in parts])
            weights = np.maximum(sum_rows(bounds, each[order])[kept], 0)
        sets = take_rows(joined.offsets, order[firsts[kept]], joined.labels)
        return LabelSets(*sets, documents[kept], weights)


NO_LABEL_SETS = LabelSets(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64))
