"""Word pairs that occur in one document only.

They are most pairs, would double a model's size and tell next to nothing. So they wait in the counts, without
a place in the indexes, until a second document has them.
"""

import dataclasses

import numpy as np

from mlnb.arrays import Longs
from mlnb.naive_bayes.counts import Counts
from mlnb.naive_bayes.index import Index
from mlnb.ranking.candidates import Sources
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys
from mlnb.text.words import are_pairs

# Smaller collections can afford every pair.
_MANY_DOCUMENTS = 30_000


def hides_rare_bigrams(documents: int) -> bool:
    return documents >= _MANY_DOCUMENTS


def shown_frequencies(frequencies: Longs, spellings: Strings, documents: int) -> Longs:
    """The frequencies with those of such pairs set to 0, so that they get no postings."""
    if not hides_rare_bigrams(documents):
        return frequencies
    return np.where(are_pairs(spellings) & (frequencies < 2), 0, frequencies)


def hide_rare_bigrams(counts: Counts) -> Counts:
    frequencies = shown_frequencies(counts.frequencies, counts.spellings, counts.documents)
    return dataclasses.replace(counts, frequencies=frequencies)


def without_hidden_words(index: Index, sources: Sources) -> tuple[Index, Sources]:
    """The index and the sources with only the other words, renumbered."""
    kept = np.flatnonzero(index.idf)
    sources = sources.map(lambda source: source.finished(kept))
    if len(kept) == len(index.idf):
        return index, sources
    return index._replace(
        vocabulary=SortedKeys.of(index.vocabulary.keys[kept]),
        idf=index.idf[kept],
        background=index.background[kept],
        word_mass=index.word_mass[kept],
        postings=index.postings.with_rows(kept),
    ), sources
