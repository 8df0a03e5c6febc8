"""Word pairs that occur in one document only.

They are most pairs, would double a model's size and tell next to nothing. So they wait in the counts, without
a place in the indexes, until a second document has them.
"""

import dataclasses

import numpy as np

from mlnb.counting.counts import Counts
from mlnb.index.labels import Index
from mlnb.ranking.candidates import Sources
from mlnb.text.spellings import are_pairs
from mlnb.text.vocabulary import SortedKeys

# Smaller collections can afford every pair.
_MANY_DOCUMENTS = 30_000


def hides_lone_pairs(documents: int) -> bool:
    return documents >= _MANY_DOCUMENTS


def hide_lone_pairs(counts: Counts) -> Counts:
    """The counts with those pairs' frequencies set to 0, so that they get no postings."""
    if not hides_lone_pairs(counts.documents):
        return counts
    frequencies = np.where(are_pairs(counts.spellings) & (counts.frequencies < 2), 0, counts.frequencies)
    return dataclasses.replace(counts, frequencies=frequencies)


def without_hidden_words(index: Index, sources: Sources) -> tuple[Index, Sources]:
    """The index and the sources with only the other words, renumbered."""
    kept = np.flatnonzero(index.idf)
    if len(kept) == len(index.idf):
        return index, sources
    return index._replace(
        vocabulary=SortedKeys.of(index.vocabulary.keys[kept]),
        idf=index.idf[kept],
        background=index.background[kept],
        word_mass=index.word_mass[kept],
        postings=index.postings.with_rows(kept),
    ), sources.map(lambda source: source.with_words(kept))
