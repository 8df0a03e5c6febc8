"""What linear weights apply to: a text's character n-grams, followed by its words and word pairs."""

import math
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bytes, Floats, Ids, Longs, take_rows
from mlnb.jit.kernels import routine, subkernel
from mlnb.naive_bayes.counts import Counts, inverse_of
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.queries import Queries
from mlnb.naive_bayes.workspace import workspace
from mlnb.ranking.linear.ngrams import NgramRange, Ngrams, ngram_vectors, ngrams_of
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys
from mlnb.text.weighting import unit_vectors
from mlnb.text.words import Words, are_pairs, split_words

# The lengths of a vector's two parts, where there are n-grams. Together they have length 1.
_NGRAM_LENGTH, _WORD_LENGTH = np.float32(0.8), 0.6
# Pairs come from a text's lead, but unlike its words are counted only once.
_PAIR_FACTOR = 2.0

NO_NGRAMS = Ngrams(SortedKeys.of(np.zeros(0, np.uint64)), np.zeros(0, np.float32), NgramRange(1, 1, 1))
_NO_TEXT = Strings.blank(0)
_NO_WORDS = Words(np.zeros(1, np.int64), np.zeros(0, np.uint64), np.zeros((0, 2), np.int64))


class FeatureSpace(NamedTuple):
    ngrams: Ngrams
    # Each word's number among the words that are features, or -1; and by that number, its TF-IDF's factor.
    word_numbers: Ids
    word_factors: Floats


def feature_count(space: FeatureSpace) -> int:
    return len(space.ngrams.idf) + len(space.word_factors)


def stored_features(
    counts: Counts, examples: Examples, idf: Floats, rows: Longs, ngram_range: NgramRange | None
) -> tuple[FeatureSpace, Queries]:
    """The features that these stored documents have, and each one's vector."""
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    values = unit_vectors(offsets, words, take_rows(examples.offsets, rows, examples.counts)[1], idf)
    frequencies = np.bincount(words, minlength=len(idf))
    known = np.flatnonzero((frequencies > 0) & (idf > 0))
    spellings = counts.spellings.take(known)
    # The root of the IDF is enough, since the weights themselves learn which words matter.
    factors = (np.where(are_pairs(spellings), _PAIR_FACTOR, 1) / np.sqrt(idf[known])).astype(np.float32)
    ngrams, spelled = NO_NGRAMS, _NO_WORDS
    if ngram_range:
        ngrams, ends = (
            ngrams_of(spellings, frequencies[known], len(rows), ngram_range),
            counts.spellings.offsets,
        )
        spelled = Words(offsets, counts.words[words], np.stack([ends[words], ends[words + 1]], axis=1))
    space, slots = (
        FeatureSpace(ngrams, inverse_of(known, len(idf)), factors),
        workspace(len(ngrams.idf)).slots,
    )
    return space, _features(space, Queries(offsets, words, values), counts.spellings.data, spelled, slots)


def text_features(space: FeatureSpace, vectors: Queries, normalised: Strings | None) -> Queries:
    """Each text's vector, given that of its known words. Its unknown words have n-grams too."""
    slots = workspace(len(space.ngrams.idf)).slots
    if normalised is None or not len(space.ngrams.idf):
        return _features(space, vectors, _NO_TEXT.data, _NO_WORDS, slots)
    return _features(space, vectors, normalised.data, split_words(normalised.data, normalised.offsets), slots)


@routine
def _features(space: FeatureSpace, vectors: Queries, data: Bytes, words: Words, slots: Ids) -> Queries:
    ngrams = ngram_vectors(space.ngrams, data, words, slots)
    room = len(vectors.words) + len(ngrams.words)
    offsets = np.empty(len(vectors.offsets), np.int64)
    features, values = np.empty(room, np.int32), np.empty(room, np.float32)
    size = _join(space, vectors, ngrams, Queries(offsets, features, values))
    return Queries(offsets, features[:size], values[:size])


@subkernel
def _join(space: FeatureSpace, vectors: Queries, ngrams: Queries, joined: Queries) -> int:
    offsets, features, values = joined
    ngram_count = len(space.ngrams.idf)
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        squares = 1e-30
        for term in range(vectors.offsets[row], vectors.offsets[row + 1]):
            word = vectors.words[term]
            number = space.word_numbers[word] if word < len(space.word_numbers) else -1
            if number >= 0:
                features[size] = ngram_count + number
                values[size] = vectors.weights[term] * space.word_factors[number]
                squares += values[size] * values[size]
                size += 1
        scale = np.float32((_WORD_LENGTH if ngram_count else 1.0) / math.sqrt(squares))
        for term in range(offsets[row], size):
            values[term] *= scale
        # Nonsense has some known n-grams too, so they count only beside a known word.
        if size > offsets[row] and row + 1 < len(ngrams.offsets):
            for term in range(ngrams.offsets[row], ngrams.offsets[row + 1]):
                features[size], values[size] = ngrams.words[term], ngrams.weights[term] * _NGRAM_LENGTH
                size += 1
        offsets[row + 1] = size
    return size
