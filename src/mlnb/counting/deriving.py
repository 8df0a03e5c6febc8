"""The table of counts from the stored documents, for a model whose file leaves it out."""

import functools
from dataclasses import dataclass

import numpy as np

from mlnb.counting.examples import Examples
from mlnb.counting.table import Renamed, Spread, Table, add_tables
from mlnb.counting.transposing import transpose
from mlnb.text.weighting import Weighting, weigh_documents


@dataclass(frozen=True)
class DerivedTable:
    """It is made on first use, which prediction and small updates never come to."""

    examples: Examples
    weighting: Weighting
    unit: float
    word_count: int
    label_count: int

    @functools.cached_property
    def table(self) -> Table:
        offsets, words, counts, label_offsets, labels = self.examples[:5]
        shares, frequencies = np.empty(len(words), np.float32), np.zeros(self.word_count, np.int64)
        weigh_documents(offsets, words, counts, label_offsets, self.weighting, 0, frequencies, shares)
        by_word = transpose(offsets, words, shares, self.unit, self.word_count)
        del shares
        rows, columns = (np.arange(size, dtype=np.int32) for size in (self.word_count, self.label_count))
        nothing = Renamed(Table.empty(len(rows)), rows, columns)
        return add_tables(nothing, Spread(by_word, rows, label_offsets, labels), len(columns), 1)
