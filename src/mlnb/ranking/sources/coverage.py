"""How little the model was trained on. From a few documents, any shared word looks like strong evidence."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mlnb.arrays import Floats
from mlnb.checked_arrays import CheckedArrays
from mlnb.ranking.source import Batch, Candidates, Dimensions, Parameters, Proposal, Source, TrainingData


class _Columns(NamedTuple):
    few_documents: int
    labels_without_documents: int


@dataclass(frozen=True)
class Coverage(Source):
    name = "coverage"
    Columns = _Columns

    values: Floats

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        counts = data.counts
        scarcity = max(1 - math.log(1 + counts.documents, 1000), 0)
        untrained = np.mean(counts.label_sets.label_counts(len(counts.labels)) == 0)
        # Rounded, so that a model's folds mostly agree with it.
        return cls(parameters, np.round([scarcity, scarcity * untrained], 1).astype(np.float32))

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _Columns) -> None:
        if self.values[0]:
            candidates.evidence[:, list(columns)] = self.values

    def to_arrays(self) -> dict[str, Any]:
        return {"values": self.values}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        return cls(parameters, arrays.floats("values", len(_Columns._fields)))
