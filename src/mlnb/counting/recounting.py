"""Counts without some of their documents, or with labels merged.

Where all documents are stored, they are counted again. Subtracting would leave a residue, since a document's
counts are divided among the labels that it had at the time.
"""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from mlnb.counting.blocks import Block, Labelled, block_of
from mlnb.counting.counter import Counter
from mlnb.counting.counts import Counts, inverse_of, label_ids, word_ids
from mlnb.counting.label_sets import LabelSets
from mlnb.counting.table import Renamed, Spread, Table, add_tables
from mlnb.documents import Documents, Strings
from mlnb.runtime.arrays import take_rows
from mlnb.runtime.types import Array, Longs
from mlnb.settings import Settings, changed
from mlnb.string_order import distinct
from mlnb.text.terms import Terms
from mlnb.text.words import readable, stem_keys, stems_of

_ROWS_AT_ONCE = 2048


def stored_documents(counts: Counts, rows: Array) -> Labelled:
    """Some stored documents as they were counted, but without their texts."""
    examples = counts.examples
    assert examples is not None
    offsets, words = take_rows(examples.offsets, rows, examples.words)
    vectors = None if examples.vectors is None else examples.vectors[rows]
    terms = Terms(
        offsets, counts.words[words], take_rows(examples.offsets, rows, examples.counts)[1], None, vectors
    )
    label_offsets, labels = take_rows(examples.label_offsets, rows, examples.labels)
    return Labelled(terms, label_offsets, counts.labels.take(labels), examples.hashes[rows])


def without_documents(
    counts: Counts, removed: Longs, named: Collection[str] | Strings, settings: Settings, threads: int
) -> Counts:
    """The counts of the other documents. Words and unnamed labels that only the removed ones had are gone."""
    examples = counts.examples
    assert examples is not None
    rows = np.delete(np.arange(counts.documents), removed)
    stays = np.ones(len(counts.labels), np.bool_)
    stays[take_rows(examples.label_offsets, removed, examples.labels)[1]] = False
    stays |= label_ids(counts.labels, named) >= 0
    counter = Counter(settings, threads, counts.labels.take(np.flatnonzero(stays)))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        counter.add(Block(stored_documents(counts, rows[first : first + _ROWS_AT_ONCE])))
    fresh = counter.finish()
    old_words = np.searchsorted(counts.words, fresh.words)
    kept = examples.take(rows).renamed(
        inverse_of(old_words, len(counts.words)), label_ids(counts.labels, fresh.labels)
    )
    fresh = dataclasses.replace(fresh, spellings=counts.spellings.take(old_words), examples=kept)
    if not settings.stem:
        return fresh
    # One that only got other labels keeps its spellings. Under another id, the same stems may be other words.
    before, after = (each.identified.text_keys ^ each.identified.id_keys for each in (examples, kept))
    gone = removed[~np.isin(before[removed], after)]
    return _respelled(fresh, stored_documents(counts, gone).terms.keys, settings)


def _respelled(counts: Counts, keys: Array, settings: Settings) -> Counts:
    """A stem is spelled as in its first document, which may be gone. So these are spelled anew.

    They take their first spelling in the snippets, or else the stem itself.
    """
    words = np.setdiff1d(word_ids(keys, counts.words), [-1])
    old = counts.spellings.take(words)
    if counts.examples is None or not len(old.data):
        return counts
    plain = changed(settings, {"ranker": False})
    counter, snippets = Counter(plain, 1), Documents.unlabelled(counts.examples.snippets)
    for first in range(0, len(snippets), _ROWS_AT_ONCE):
        counter.add(block_of(snippets.slice(first, first + _ROWS_AT_ONCE), plain, with_unlabelled=True))
    seen = counter.finish()
    stems = [" ".join(stems_of(readable(each).split(), settings.stem)) for each in old]
    # Loading checks the stemmer by the spellings, so each must give its key.
    is_sound = stem_keys(stems, settings.stem) == counts.words[words]
    spellings = [
        seen.spellings[place] if place >= 0 else stem * (bool(sound) or " " in stem)
        for place, stem, sound in zip(word_ids(counts.words[words], seen.words), stems, is_sound, strict=True)
    ]
    order = np.arange(len(counts.words))
    order[words] = len(order) + np.arange(len(words))
    return dataclasses.replace(
        counts, spellings=Strings.join([counts.spellings, Strings.of(spellings)]).take(order)
    )


def with_labels_merged(counts: Counts, merged: Mapping[str, str], settings: Settings, threads: int) -> Counts:
    """The counts with each of these labels turned into another."""
    labels, columns = distinct(Strings.of(merged.get(label, label) for label in counts.labels))
    rows = np.arange(len(counts.words), dtype=np.int32)
    nothing = Renamed(Table.empty(len(rows)), rows, columns)
    counts = dataclasses.replace(
        counts,
        labels=labels,
        counted=add_tables(nothing, Spread.of(Renamed(counts.table, rows, columns)), len(labels), threads),
        label_sets=LabelSets.total([counts.label_sets.renamed(columns)]),
        examples=counts.examples and counts.examples.renamed(rows, columns),
        is_plain_sum=False,
    )
    # A document that had both labels now divides its counts among fewer.
    return (
        without_documents(counts, np.zeros(0, np.int64), (), settings, threads)
        if counts.stores_all
        else counts
    )
