"""Adding and subtracting counts, and counting stored documents again."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from mlnb.arrays import Array, Longs, take_rows
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.counts import (
    Counts,
    check_label_count,
    inverse_of,
    label_ids,
    word_ids,
    word_weights,
)
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.table import Renamed, Spread, Table, add_tables, prune
from mlnb.records import Documents
from mlnb.settings import Settings, changed
from mlnb.strings import Strings, distinct
from mlnb.text.terms import Terms
from mlnb.text.words import readable, stem_keys, stems_of
from mlnb.threads import run_both
from mlnb.training.blocks import Block, Labelled, block_of
from mlnb.training.counter import Counter
from mlnb.training.sampling import ROOM_FOR_ALL, example_reservoir


def add_counts(
    first: Counts,
    second: Counts,
    settings: Settings,
    threads: int,
    retired: Collection[str] = (),
    keeps_all: bool = False,
) -> Counts:
    """The counts of both sets of documents, within the memory budget, without `first`'s retired labels.

    `keeps_all` samples no stored document out.
    """
    kept = np.flatnonzero(label_ids(first.labels, retired) < 0)
    labels, places = distinct(Strings.join([first.labels.take(kept), second.labels]))
    check_label_count(len(labels))
    new_labels = np.full(len(first.labels), -1, np.int32), places[len(kept) :]
    new_labels[0][kept] = places[: len(kept)]

    fresh = np.flatnonzero(word_ids(second.words, first.words) < 0)
    gaps = np.searchsorted(first.words, second.words[fresh])
    # Each word's place among both sides' words, laid end to end.
    order = np.insert(np.arange(len(first.words)), gaps, len(first.words) + fresh)
    words = np.insert(first.words, gaps, second.words[fresh])
    own_places = np.flatnonzero(order < len(first.words))
    new_words = own_places.astype(np.int32), np.searchsorted(words, second.words).astype(np.int32)
    frequencies = np.zeros(len(words), np.int64)
    frequencies[new_words[0]] = first.frequencies
    frequencies[new_words[1]] += second.frequencies

    sides = list(zip((first, second), new_words, new_labels, strict=True))
    own, other = (Renamed(side.table, inverse_of(rows, len(words)), columns) for side, rows, columns in sides)
    budget = MemoryBudget.of(settings, len(words))

    def add_the_rest() -> tuple[Strings, LabelSets, Examples | None]:
        examples = example_reservoir(ROOM_FOR_ALL if keeps_all else budget.example_bytes)
        for side, rows, columns in sides:
            if side.examples is not None:
                examples.add(side.examples.renamed(rows, columns))
        return (
            Strings.join([first.spellings, second.spellings]).take(order),
            LabelSets.total([side.label_sets.renamed(columns) for side, _, columns in sides]),
            None if first.examples is None else examples.finish(),
        )

    table, rest = run_both(
        lambda: add_tables(own, Spread.of(other), len(labels), threads), add_the_rest, threads
    )
    size = len(table.cells)
    if size > budget.counts_kept:
        weights = word_weights(frequencies, first.documents + second.documents, settings)
        table = prune(table, weights, 0.0, budget.counts_kept, 1.0)
    spellings, label_sets, examples = rest
    pruned = first.pruned + second.pruned + size - len(table.cells)
    is_plain_sum = (
        first.is_plain_sum and second.is_plain_sum and not pruned and len(kept) == len(first.labels)
    )
    return Counts(words, spellings, frequencies, labels, table, label_sets, examples, pruned, is_plain_sum)


def within_budget(counts: Counts, settings: Settings, label_bytes: int) -> Counts:
    """The counts, pruned and sampled to leave room for their labels. They are used up."""
    budget, table, examples = MemoryBudget.of(settings, len(counts.words), label_bytes), counts.table, None
    size, weights = len(table.cells), word_weights(counts.frequencies, counts.documents, settings)
    table = prune(table, weights, 0.0, budget.counts_kept, 1.0)
    if counts.examples is not None:
        sample = example_reservoir(MemoryBudget.of(settings).example_bytes)
        sample.narrow(budget.example_bytes)
        sample.add(counts.examples)
        examples = sample.finish()
    pruned = counts.pruned + size - len(table.cells)
    return dataclasses.replace(
        counts,
        counted=table,
        examples=examples,
        pruned=pruned,
        is_plain_sum=counts.is_plain_sum and not pruned,
    )


def subtract_counts(whole: Counts, part: Counts, threads: int) -> Counts:
    """`whole` without a part of its documents. All ids and the stored documents stay as they are."""
    places = word_ids(part.words, whole.words)
    part_rows = np.flatnonzero(places >= 0)
    rows = places[part_rows]
    columns, frequencies = label_ids(part.labels, whole.labels), whole.frequencies.copy()
    frequencies[rows] -= part.frequencies[part_rows]
    shared = np.full(len(whole.words), -1, np.int32)
    shared[rows] = part_rows
    same = Renamed(
        whole.table, *(np.arange(len(each), dtype=np.int32) for each in (whole.words, whole.labels))
    )
    removed = Spread.of(Renamed(part.table, shared, columns))
    removed_sets = part.label_sets.renamed(columns)._replace(documents=-part.label_sets.documents)
    return dataclasses.replace(
        whole,
        frequencies=frequencies,
        counted=add_tables(same, removed, len(whole.labels), threads, sign=-1),
        label_sets=LabelSets.total([whole.label_sets, removed_sets]),
        is_plain_sum=False,
    )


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
