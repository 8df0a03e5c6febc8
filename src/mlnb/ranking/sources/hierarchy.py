"""The label hierarchy: the share of the neighbours' votes that went to a candidate's siblings."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mlnb.arrays import Floats, Ids, padded
from mlnb.checked_arrays import CheckedArrays, require
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import ZERO
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Source,
    TrainingData,
)


class _SiblingColumns(NamedTuple):
    sibling_votes: int
    vote_share: int


@dataclass(frozen=True)
class Siblings(Source):
    name = "hierarchy"
    Columns = _SiblingColumns
    needs = ("vote_share",)

    # Each label's first parent, or -1; empty without a hierarchy.
    parents: Ids

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        if not len(data.hierarchy.parents):
            return cls(parameters, np.zeros(0, np.int32))
        return cls(parameters, data.hierarchy.of_labels(data.counts.labels).first_parents())

    def without(self, fold: TrainingData) -> Self:
        return self

    def patched(self, delta: Delta) -> Self:
        return (
            replace(self, parents=padded(self.parents, delta.label_count, -1)) if len(self.parents) else self
        )

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _SiblingColumns
    ) -> None:
        if len(self.parents):
            _fill(self.parents, candidates, columns, batch.space.totals)

    def to_arrays(self) -> dict[str, Any]:
        return {"parents": self.parents}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        parents = arrays.numbers("parents", np.int32, None, -1, dimensions.labels)
        require(len(parents) in (0, dimensions.all_labels), "the number of parents")
        return cls(parameters, parents)


@kernel
def _fill(parents: Ids, candidates: Candidates, at: _SiblingColumns, totals: Floats) -> None:
    """Three passes over a text's candidates: add to each parent's total, read it, and clear it."""
    offsets, labels, evidence, _ = candidates
    for row in range(len(offsets) - 1):
        for step in range(3):
            for hit in range(offsets[row], offsets[row + 1]):
                parent, share = parents[labels[hit]], evidence[hit, at.vote_share] ** 2
                if parent < 0:
                    continue
                if step == 0:
                    totals[parent] += share
                elif step == 1:
                    evidence[hit, at.sibling_votes] = np.sqrt(max(totals[parent] - share, ZERO))
                else:
                    totals[parent] = 0
