"""What is known before any word is compared: how common the label is, and how long the text."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs
from mlnb.jit.kernels import kernel
from mlnb.jit.numerics import ONE, log32
from mlnb.ranking.source import Batch, Candidates, Proposal, Source


class _Columns(NamedTuple):
    label_frequency: int
    label_rarity: int
    text_length: int


class Priors(Source):
    name = "priors"
    Columns = _Columns

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: _Columns) -> None:
        _fill(batch.decoder.index.label_counts, batch.vectors.offsets, candidates, columns)


@kernel
def _fill(label_counts: Longs, term_offsets: Longs, candidates: Candidates, at: _Columns) -> None:
    for row in range(len(term_offsets) - 1):
        length = log32(np.float32(1 + term_offsets[row + 1] - term_offsets[row]))
        for hit in range(candidates.offsets[row], candidates.offsets[row + 1]):
            features, frequency = (
                candidates.evidence[hit],
                np.float32(1 + label_counts[candidates.labels[hit]]),
            )
            features[at.label_frequency], features[at.label_rarity] = log32(frequency), ONE / frequency
            features[at.text_length] = length
