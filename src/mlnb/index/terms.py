"""Which of the counted terms get a place in the index.

Most word pairs occur in one document only. They would double a model's size and tell next to nothing, so they
wait in the counts until a second document has them.
"""

import dataclasses

import numpy as np

from mlnb.counting.counts import Counts, inverse_of
from mlnb.counting.examples import Examples
from mlnb.counting.table import Table
from mlnb.runtime.arrays import Bools, Floats, Ids, Longs, take_rows
from mlnb.runtime.kernels import kernel
from mlnb.runtime.threads import run_both
from mlnb.text.folding import SPACE

# Smaller collections can afford every pair.
_MANY_DOCUMENTS = 30_000


def lone_pairs(counts: Counts) -> Bools:
    pairs, spellings = np.zeros(len(counts.words), np.bool_), counts.spellings
    if counts.documents >= _MANY_DOCUMENTS:
        pairs[np.searchsorted(spellings.offsets, np.flatnonzero(spellings.data == SPACE), "right") - 1] = True
    return pairs & (counts.frequencies < 2)


def without_lone_pairs(counts: Counts, threads: int) -> Counts:
    """The other words get new ids."""
    kept = np.flatnonzero(~lone_pairs(counts))
    if len(kept) == len(counts.words):
        return counts
    new_ids = inverse_of(kept, len(counts.words))
    table, examples = run_both(
        lambda: Table(*take_rows(counts.table.offsets, kept, counts.table.cells)),
        lambda: None if counts.examples is None else _with_new_ids(counts.examples, new_ids),
        threads,
    )
    return dataclasses.replace(
        counts,
        words=counts.words[kept],
        spellings=counts.spellings.take(kept),
        frequencies=counts.frequencies[kept],
        table=table,
        examples=examples,
    )


def _with_new_ids(examples: Examples, new_ids: Ids) -> Examples:
    offsets, words, counts = map(np.empty_like, examples[:3])
    _keep_terms(*examples[:3], new_ids, offsets, words, counts)
    return examples._replace(offsets=offsets, words=words[: offsets[-1]], counts=counts[: offsets[-1]])


@kernel
def _keep_terms(
    old_offsets: Longs,
    old_words: Ids,
    old_counts: Floats,
    new_ids: Ids,
    offsets: Longs,
    words: Ids,
    counts: Floats,
) -> None:
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        for place in range(np.uint64(old_offsets[row]), np.uint64(old_offsets[row + 1])):
            word = new_ids[np.uint32(old_words[place])]
            words[np.uint64(size)], counts[np.uint64(size)] = word, old_counts[place]
            size += word >= 0
        offsets[row + 1] = size
