"""A text's known words, with their weights."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Floats, Ids, Longs
from mlnb.jit.kernels import routine, subkernel
from mlnb.jit.numerics import prefetch
from mlnb.naive_bayes.index import Index, NewWords
from mlnb.text.keys import SortedKeys, find_key
from mlnb.text.terms import TermRows
from mlnb.text.weighting import NONE, Weighting, damp, of_word


class Queries(NamedTuple):
    """A row of weighted words per document. An index into `words` is called a term."""

    offsets: Longs
    words: Ids
    weights: Floats


@routine
def queries_of(terms: TermRows, index: Index, weighting: Weighting) -> tuple[Queries, Floats]:
    """The weighted words that the index knows, and the count of each in its document."""
    room = len(terms.keys)
    offsets, words = np.empty(len(terms.offsets), np.int64), np.empty(room, np.int32)
    weights, counts = np.empty(room, np.float32), np.empty(room, np.float32)
    size = _weigh(
        terms, index.vocabulary, index.idf, index.new_words, weighting, offsets, words, weights, counts
    )
    return Queries(offsets, words[:size], weights[:size]), counts[:size]


@subkernel
def _weigh(
    terms: TermRows,
    vocabulary: SortedKeys,
    idf: Floats,
    new: NewWords,
    weighting: Weighting,
    offsets: Longs,
    words: Ids,
    weights: Floats,
    counts: Floats,
) -> int:
    term_offsets, keys, term_counts = terms
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        start, end = term_offsets[row], term_offsets[row + 1]
        # A look-up is three dependent cache misses; each loop overlaps one of them for all the words.
        length = 0.0
        for term in range(start, end):
            prefetch(vocabulary.starts, keys[term] >> vocabulary.shift)
            length += term_counts[term]
        for key in keys[start:end]:
            near = vocabulary.starts[key >> vocabulary.shift]
            prefetch(vocabulary.keys, near)
            prefetch(idf, near)
        total = 0.0
        for term in range(start, end):
            word = find_key(vocabulary, keys[term])
            if word < 0 and len(new.ids):
                rank = find_key(new.vocabulary, keys[term])
                word = new.ids[rank] if rank >= 0 else -1
            rarity = of_word(idf, new.idf, word) if word >= 0 else 0.0
            if rarity > 0:
                weight = damp(term_counts[term], length, weighting) * (
                    1 if weighting.scheme == NONE else rarity
                )
                words[size], weights[size], counts[size] = word, weight, term_counts[term]
                total += weight
                size += 1
        scale = np.float32(max(total, 1e-20) ** -weighting.query_power)
        for term in range(offsets[row], size):
            weights[term] *= scale
        offsets[row + 1] = size
    return size
