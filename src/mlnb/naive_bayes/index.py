"""The Naive Bayes index: each label's word probabilities, the background, and the label-set prior."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Doubles, Floats, Ids, Keys, Longs, int64
from mlnb.jit.kernels import kernel
from mlnb.naive_bayes.counts import Counts, word_ids, word_weights
from mlnb.naive_bayes.hierarchy import Hierarchy, smooth_towards_parents
from mlnb.naive_bayes.postings import Postings, build_postings, value_of
from mlnb.naive_bayes.table import Table, amount_of, column_of, column_sums
from mlnb.settings import Settings
from mlnb.text.keys import SortedKeys
from mlnb.text.weighting import idf_of
from mlnb.threads import map_row_ranges


class NewWords(NamedTuple):
    """Words that came after the index was built. Their ids follow the others'."""

    vocabulary: SortedKeys
    # By a key's rank. The others are in the order of the ids.
    ids: Ids
    idf: Floats
    background: Floats
    word_mass: Floats


NO_NEW_WORDS = NewWords(
    SortedKeys.of(np.zeros(0, np.uint64)), np.zeros(0, np.int32), *np.zeros((3, 0), np.float32)
)


class Index(NamedTuple):
    """The vocabulary and Naive Bayes' parameters. A mass is a weighted count, in average documents."""

    vocabulary: SortedKeys
    # 0 for a word that no counted document has.
    idf: Floats
    background: Floats
    word_mass: Floats
    # p_m(n) of Eq. 7, but divided by the mass after smoothing.
    postings: Postings
    label_mass: Floats
    # The Euclidean length of each label's postings.
    label_norms: Floats
    # Each label's documents: their number, and the sum of their effective weights.
    label_counts: Longs
    label_weights: Doubles
    set_keys: SortedKeys
    set_shares: Floats
    size_shares: Floats
    known_words: int
    # The weighted counts of an average document.
    document_mass: float
    new_words: NewWords = NO_NEW_WORDS

    def has_words(self, keys: Keys) -> Bools:
        return (word_ids(keys, self.vocabulary.keys) >= 0) | (
            word_ids(keys, self.new_words.vocabulary.keys) >= 0
        )

    def keys_of(self, words: Array) -> Keys:
        old, new = self.vocabulary.keys, self.new_words
        keys, is_old = np.empty(len(words), np.uint64), words < len(old)
        keys[is_old] = old[words[is_old]]
        if not is_old.all():
            keys[~is_old] = new.vocabulary.keys[np.argsort(new.ids)[words[~is_old] - len(old)]]
        return keys


def document_mass_of(label_masses: Doubles, documents: float) -> float:
    return float(max(label_masses.sum(), 1.0) / max(documents, 1))


def build_index(counts: Counts, settings: Settings, hierarchy: Hierarchy, threads: int) -> Index:
    label_count, documents = len(counts.labels), counts.documents
    table, weights = counts.table, word_weights(counts.frequencies, documents, settings)
    mass = column_sums(table, weights, label_count)
    sets = counts.label_sets
    total_weight = float(sets.weighted_documents.sum())
    per_document = document_mass_of(mass, total_weight)
    if settings.parent_smoothing and len(hierarchy.parents):
        borrowed = settings.parent_smoothing * per_document
        table = smooth_towards_parents(
            table, weights, mass, hierarchy.of_labels(counts.labels), borrowed, threads
        )
        mass = column_sums(table, weights, label_count)
    background, word_mass = np.empty((2, len(weights)), np.float32)
    inverse_mass = np.divide(1, mass, out=np.zeros(label_count), where=mass > 0)
    map_row_ranges(
        lambda first, last: _sum_rows(table, first, last, weights, inverse_mass, background, word_mass),
        table.offsets,
        threads,
    )
    smoothed = np.maximum(mass + settings.mass_smoothing * per_document, 1e-20)
    postings = build_postings(
        table, weights, (1 / smoothed).astype(np.float32), settings.max_postings, threads
    )
    squares = np.zeros(label_count)
    _sum_squares(postings, squares)
    shares = sets.weighted_documents / (total_weight or 1)
    return Index(
        SortedKeys.of(counts.words),
        idf_of(counts.frequencies, documents, settings.idf_smoothing),
        np.divide(background, max(int(np.count_nonzero(mass)), 1), dtype=np.float32),
        word_mass / np.float32(per_document),
        postings,
        (smoothed / per_document).astype(np.float32),
        np.sqrt(squares).astype(np.float32),
        sets.label_counts(label_count),
        sets.label_weights(label_count),
        SortedKeys.of(sets.keys()),
        shares.astype(np.float32),
        np.bincount(np.diff(sets.offsets), shares, 2).astype(np.float32),
        max(int(np.count_nonzero(counts.frequencies)), 1),
        per_document,
    )


@kernel
def _sum_rows(
    table: Table,
    first: int,
    last: int,
    weights: Floats,
    inverse_mass: Doubles,
    probabilities: Floats,
    mass: Floats,
) -> None:
    """Sum each word's probabilities and mass, in integers so that the order of cells cannot matter."""
    for row in range(first, last):
        weight = weights[row] * 2.0**38
        probability = amount = 0
        for cell in table.cells[table.offsets[row] : table.offsets[row + 1]]:
            probability += int64(amount_of(cell) * inverse_mass[column_of(cell)] * weight)
            amount += amount_of(cell)
        probabilities[row], mass[row] = probability * 2.0**-38, amount * weights[row]


@kernel
def _sum_squares(postings: Postings, squares: Doubles) -> None:
    for posting in postings.entries:
        value = np.float64(value_of(posting, postings.column_mask))
        squares[posting & postings.column_mask] += value * value
