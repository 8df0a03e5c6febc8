"""Which of the counted terms get a place in the index.

Most word pairs occur in one document only. They would double a model's size and tell next to nothing, so they
wait in the counts until a second document has them.
"""

import dataclasses

import numpy as np

from mlnb.counting.counts import Counts, inverse_of
from mlnb.counting.table import Table
from mlnb.runtime.arrays import Bools, take_rows
from mlnb.text.folding import SPACE

# Smaller collections can afford every pair.
_MANY_DOCUMENTS = 30_000


def lone_pairs(counts: Counts) -> Bools:
    pairs, spellings = np.zeros(len(counts.words), np.bool_), counts.spellings
    if counts.documents >= _MANY_DOCUMENTS:
        pairs[np.searchsorted(spellings.offsets, np.flatnonzero(spellings.data == SPACE), "right") - 1] = True
    return pairs & (counts.frequencies < 2)


def without_lone_pairs(counts: Counts) -> Counts:
    """The other words get new ids."""
    kept = np.flatnonzero(~lone_pairs(counts))
    if len(kept) == len(counts.words):
        return counts
    examples = counts.examples
    if examples is not None:
        words = inverse_of(kept, len(counts.words))[examples.words]
        dropped = np.flatnonzero(words < 0)
        stays, offsets = words >= 0, examples.offsets - np.searchsorted(dropped, examples.offsets)
        examples = examples._replace(offsets=offsets, words=words[stays], counts=examples.counts[stays])
    return dataclasses.replace(
        counts,
        words=counts.words[kept],
        spellings=counts.spellings.take(kept),
        frequencies=counts.frequencies[kept],
        table=Table(*take_rows(counts.table.offsets, kept, counts.table.cells)),
        examples=examples,
    )
