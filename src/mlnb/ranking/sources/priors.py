"""What is known before any word is compared: the label's frequency, the text's length, the model's size."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mlnb.arrays import Doubles, Floats, Longs
from mlnb.checked_arrays import CheckedArrays
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import ONE, log32
from mlnb.ranking.source import Batch, Candidates, Dimensions, Parameters, Proposal, Source, TrainingData


class _PriorColumns(NamedTuple):
    label_frequency: int
    label_rarity: int
    text_length: int


class Priors(Source):
    name = "priors"
    needs_documents = False
    Columns = _PriorColumns

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _PriorColumns) -> None:
        _fill(batch.decoder.index.label_weights, batch.vectors.offsets, candidates, columns)


@kernel
def _fill(label_weights: Doubles, term_offsets: Longs, candidates: Candidates, at: _PriorColumns) -> None:
    for row in range(len(term_offsets) - 1):
        length = log32(np.float32(1 + term_offsets[row + 1] - term_offsets[row]))
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            features, frequency = (
                candidates.evidence[hit],
                np.float32(1 + label_weights[candidates.labels[hit]]),
            )
            features[at.label_frequency], features[at.label_rarity] = log32(frequency), ONE / frequency
            features[at.text_length] = length


class _CoverageColumns(NamedTuple):
    few_documents: int
    labels_without_documents: int


@dataclass(frozen=True)
class Coverage(Source):
    """How little the model was trained on. From a few documents, any shared word looks like good evidence."""

    name = "coverage"
    needs_documents = False
    Columns = _CoverageColumns

    values: Floats

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters) -> Self:
        counts = data.counts
        scarcity = max(1 - math.log(1 + counts.documents, 1000), 0)
        untrained = np.mean(counts.label_sets.label_counts(len(counts.labels)) == 0)
        # Rounded, so that a model's folds mostly agree with it.
        return cls(parameters, np.round([scarcity, scarcity * untrained], 1).astype(np.float32))

    def fill(
        self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _CoverageColumns
    ) -> None:
        if self.values[0]:
            candidates.evidence[:, list(columns)] = self.values

    def to_arrays(self) -> dict[str, Any]:
        return {"values": self.values}

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        return cls(parameters, arrays.floats("values", len(_CoverageColumns._fields)))
