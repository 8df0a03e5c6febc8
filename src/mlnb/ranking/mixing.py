"""Parameter mixing: the linear weights of several models as one, for when no documents are left to fit on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Doubles, Floats, Ids, row_numbers
from mlnb.naive_bayes.counts import inverse_of
from mlnb.ranking.features import FeatureSpace, Ngrams, feature_count, word_factors
from mlnb.ranking.svm import WEIGHT_BITS, WEIGHT_ZERO, SparseWeights
from mlnb.strings import Strings
from mlnb.text.keys import SortedKeys


class Component(NamedTuple):
    """One model's weights, and their place in the mixture."""

    space: FeatureSpace
    weights: SparseWeights
    # By each word id and each column, the mixture's or -1.
    words: Ids
    columns: Ids
    # What each column is multiplied by.
    shares: Doubles


def mixture_of(
    components: Sequence[Component], spellings: Strings, idf: Floats, columns: int
) -> tuple[FeatureSpace, SparseWeights]:
    """Their weighted sum, over all their features. They must have the same range of n-grams."""
    own_ngrams = [each.space.ngrams for each in components]
    keys, firsts = np.unique(np.concatenate([each.vocabulary.keys for each in own_ngrams]), return_index=True)
    ngram_idf = np.concatenate([each.idf for each in own_ngrams])[firsts]
    own_words = [each.words[np.flatnonzero(each.space.word_numbers >= 0)] for each in components]
    words = np.unique(np.concatenate(own_words))
    words = words[np.append(idf, 0)[words] > 0]
    space = FeatureSpace(
        Ngrams(SortedKeys.of(keys), ngram_idf, own_ngrams[0].range),
        inverse_of(words, len(idf)),
        word_factors(spellings.take(words), idf[words]),
    )
    word_features = inverse_of(words, len(idf) + 1).astype(np.int64)
    word_features[words] += len(keys)
    cells, steps, biases = [], [], np.zeros(columns)
    for (own, weights, _, places, shares), ids in zip(components, own_words, strict=True):
        features = np.append(np.searchsorted(keys, own.ngrams.vocabulary.keys), word_features[ids])
        own_columns = weights.entries >> WEIGHT_BITS
        # A -1 on either side makes the cell negative.
        cells.append(
            features[row_numbers(weights.offsets)] << 32 | places.astype(np.int64)[own_columns] << WEIGHT_BITS
        )
        steps.append(
            ((weights.entries & 2 * WEIGHT_ZERO - 1).astype(np.int32) - WEIGHT_ZERO) * shares[own_columns]
        )
        np.add.at(biases, places[places >= 0], (weights.biases * shares)[places >= 0])
    distinct, parts = np.unique(np.concatenate(cells), return_inverse=True)
    sums = (
        np.bincount(parts, np.concatenate(steps), len(distinct)).round().clip(-WEIGHT_ZERO, WEIGHT_ZERO - 1)
    )
    entries = (distinct | sums.astype(np.int64) + WEIGHT_ZERO)[(distinct >= 0) & (sums != 0)]
    offsets = np.searchsorted(entries, np.arange(feature_count(space) + 1) << 32)
    return space, SparseWeights(offsets, entries.astype(np.uint32), biases.astype(np.float32))
