"""Naive Bayes' index after a few documents came or went.

The postings of their words are patched. IDFs and the labels' masses stay as they were, until compaction.
"""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Doubles, Floats, Ids, Keys, Longs, padded, row_numbers, select_rows
from mlnb.naive_bayes.counts import count_unit, word_ids
from mlnb.naive_bayes.index import Index, NewWords
from mlnb.naive_bayes.postings import Cells, patched
from mlnb.settings import Settings
from mlnb.text.keys import SortedKeys
from mlnb.text.weighting import Weighting, idf_of, weigh_documents
from mlnb.training.blocks import Block
from mlnb.training.rare_bigrams import hides_rare_bigrams

# A change leaves at least this share of a label's norm, so that rounding cannot make its cosines soar.
_LEAST_NORM = 0.3


class Numbered(NamedTuple):
    """Documents by the ids of their words, -1 for one that is not indexed, and of their distinct labels."""

    offsets: Longs
    words: Ids
    counts: Floats
    label_offsets: Longs
    labels: Ids


def ids_of(index: Index, keys: Keys) -> Ids:
    old, new = word_ids(keys, index.vocabulary.keys), index.new_words
    return np.where(old < 0, np.append(new.ids, -1)[word_ids(keys, new.vocabulary.keys)], old).astype(
        np.int32
    )


def idf_by_id(index: Index, words: Ids) -> Floats:
    """0 for -1."""
    idf, is_new = np.zeros(len(words), np.float32), words >= len(index.idf)
    is_old = (words >= 0) & ~is_new
    idf[is_old], idf[is_new] = index.idf[words[is_old]], index.new_words.idf[words[is_new] - len(index.idf)]
    return idf


def with_new_words(index: Index, block: Block, documents: int, settings: Settings) -> Index:
    """The index with ids for the block's unknown words. `documents` is the model's number, with these."""
    terms = block.documents.terms
    unknown = np.flatnonzero(ids_of(index, terms.keys) < 0)
    keys, firsts, frequencies = np.unique(terms.keys[unknown], return_index=True, return_counts=True)
    if block.spans is not None and hides_rare_bigrams(documents):
        is_shown = (block.spans.sources[unknown[firsts]] & 1 == 0) | (frequencies > 1)
        keys, frequencies = keys[is_shown], frequencies[is_shown]
    if not len(keys):
        return index
    known = index.new_words
    places, count = np.searchsorted(known.vocabulary.keys, keys), len(known.ids) + len(keys)
    new_words = NewWords(
        SortedKeys.of(np.insert(known.vocabulary.keys, places, keys)),
        np.insert(known.ids, places, len(index.idf) + np.arange(len(known.ids), count)),
        np.append(known.idf, idf_of(frequencies, documents, settings.idf_smoothing)),
        padded(known.background, count, 0),
        padded(known.word_mass, count, 0),
    )
    return index._replace(new_words=new_words, known_words=index.known_words + len(keys))


def with_documents(
    index: Index, added: Numbered, removed: Numbered, label_count: int, settings: Settings
) -> tuple[Index, Ids, Doubles]:
    """The new index, the labels that changed, and by how much of its mass each did."""
    gains, losses = (_masses(index, each, settings) for each in (added, removed))
    words, labels, masses = map(
        np.concatenate, zip(gains, losses._replace(amounts=-losses.amounts), strict=True)
    )
    touched, places = np.unique(labels, return_inverse=True)
    changes = np.bincount(places, masses, len(touched))

    label_mass, is_new = (
        padded(index.label_mass, label_count, settings.mass_smoothing),
        touched >= len(index.label_mass),
    )
    if is_new.any():
        label_mass[touched[is_new]] += changes[is_new]
    scales = np.maximum(label_mass[touched], 1e-20)
    cells = Cells(words, labels, masses / scales[places])
    postings, squares = patched(index.postings, cells, label_count, settings.max_postings)

    norms, label_counts = (
        padded(each, label_count, 0).copy() for each in (index.label_norms, index.label_counts)
    )
    sums = np.bincount(np.searchsorted(touched, squares.columns), squares.amounts, len(touched))
    norms[touched] = np.sqrt(np.maximum(norms[touched] ** 2 + sums, (_LEAST_NORM * norms[touched]) ** 2))
    np.add.at(label_counts, added.labels, 1)
    np.subtract.at(label_counts, removed.labels, 1)
    index = index._replace(
        postings=postings,
        label_mass=label_mass,
        label_norms=norms,
        label_counts=label_counts,
        new_words=_with_masses(index, Cells(words, labels, masses), label_counts, label_count),
    )
    return index, touched, np.where(is_new, 0, changes / scales)


def _masses(index: Index, documents: Numbered, settings: Settings) -> Cells:
    """What the documents add to each word and label, in average documents."""
    offsets, words, counts, label_offsets, labels = documents
    weighting, shares = Weighting.of(settings), np.empty(len(words), np.float32)
    places, frequencies = np.arange(len(words), dtype=np.int32), np.zeros(len(words), np.int64)
    weigh_documents(offsets, places, counts, label_offsets, weighting, 0, frequencies, shares)
    idf = idf_by_id(index, words)
    masses = (
        shares * (idf if weighting.idf_at_index else idf > 0) * (count_unit(settings) / index.document_mass)
    )
    terms = np.flatnonzero(masses)
    ends, own = select_rows(label_offsets, row_numbers(offsets)[terms])
    terms = terms[row_numbers(ends)]
    return Cells(words[terms], labels[own], masses[terms])


def _with_masses(index: Index, cells: Cells, label_counts: Array, label_count: int) -> NewWords:
    """The new words with what the cells add to their masses, and to their mean probability in a label."""
    new, own = index.new_words, cells.rows >= len(index.idf)
    words, masses = cells.rows[own] - len(index.idf), cells.amounts[own]
    shares = masses / (np.maximum(label_counts[cells.columns[own]], 1) * label_count)
    word_mass, background = new.word_mass.copy(), new.background.copy()
    np.add.at(word_mass, words, masses.astype(np.float32))
    np.add.at(background, words, shares.astype(np.float32))
    return new._replace(word_mass=np.maximum(word_mass, 0), background=np.maximum(background, 0))
