"""Word pairs that occur in one document only.

They are most pairs, would double a model's size and tell next to nothing. So they wait in the counts, without
a place in the indexes, until a second document has them.
"""

import dataclasses

import numpy as np

from mlnb.counting.counts import Counts
from mlnb.index.labels import Index
from mlnb.index.postings import Postings
from mlnb.ranking.evidence import Sources
from mlnb.runtime.arrays import Longs
from mlnb.text.folding import SPACE
from mlnb.text.vocabulary import SortedKeys

# Smaller collections can afford every pair.
_MANY_DOCUMENTS = 30_000


def hide_lone_pairs(counts: Counts) -> Counts:
    """A word whose frequency is 0 gets no postings."""
    if counts.documents < _MANY_DOCUMENTS:
        return counts
    spellings, frequencies = counts.spellings, counts.frequencies.copy()
    pairs = np.searchsorted(spellings.offsets, np.flatnonzero(spellings.data == SPACE), "right") - 1
    frequencies[pairs[frequencies[pairs] < 2]] = 0
    return dataclasses.replace(counts, frequencies=frequencies)


def without_hidden_words(index: Index, sources: Sources | None) -> tuple[Index, Sources | None]:
    """The other words get new ids."""
    kept = np.flatnonzero(index.idf)
    if len(kept) == len(index.idf):
        return index, sources
    if sources is not None:
        sources = sources._replace(
            neighbours=sources.neighbours._replace(by_word=_rows_of(sources.neighbours.by_word, kept)),
            head=sources.head._replace(rows=sources.head.rows[kept]),
        )
    return index._replace(
        vocabulary=SortedKeys.of(index.vocabulary.keys[kept]),
        idf=index.idf[kept],
        background=index.background[kept],
        word_mass=index.word_mass[kept],
        postings=_rows_of(index.postings, kept),
    ), sources


def _rows_of(postings: Postings, kept: Longs) -> Postings:
    """The rows left out must be empty."""
    return postings._replace(offsets=postings.offsets[np.append(kept, -1)])
