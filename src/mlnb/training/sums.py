"""Adding and subtracting counts, and counting stored documents again."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from mlnb.arrays import Array, Keys, Longs, take_rows
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.counts import (
    Counts,
    check_label_count,
    inverse_of,
    label_ids,
    word_ids,
    word_weights,
)
from mlnb.naive_bayes.examples import CORRECTION, Examples
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.sample_weights import WeightScale
from mlnb.naive_bayes.table import Renamed, Spread, Table, add_tables, prune, scaled
from mlnb.records import Documents
from mlnb.settings import Settings, changed
from mlnb.strings import Strings, distinct
from mlnb.text.terms import Terms
from mlnb.text.words import are_fields, readable, stem_keys, stems_of
from mlnb.threads import run_both
from mlnb.training.blocks import Block, Labelled, block_of
from mlnb.training.counter import Counter
from mlnb.training.sampling import ROOM_FOR_ALL, example_reservoir


def sum_of_counts(
    parts: Sequence[Counts], settings: Settings, threads: int, keeps_all: bool = False
) -> Counts:
    return functools.reduce(
        lambda first, second: add_counts(first, second, settings, threads, keeps_all), parts
    )


def add_counts(
    first: Counts, second: Counts, settings: Settings, threads: int, keeps_all: bool = False
) -> Counts:
    """The counts of both sets of documents, within the memory budget. `keeps_all` stores them all."""
    scale = first.scale.joined(first.documents, second.scale, second.documents)
    first, second = _rescaled(first, scale), _rescaled(second, scale)
    labels, places = distinct(Strings.join([first.labels, second.labels]))
    check_label_count(len(labels))
    new_labels = np.split(places, [len(first.labels)])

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
    is_plain_sum = first.is_plain_sum and second.is_plain_sum and not pruned
    return Counts(
        words, spellings, frequencies, labels, table, label_sets, examples, pruned, is_plain_sum, scale
    )


def _rescaled(counts: Counts, scale: WeightScale) -> Counts:
    """The counts on another scale, but for rounding."""
    if counts.scale == scale or not counts.documents:
        return counts
    factor = scale.factor_for(counts.scale)
    table, label_sets = scaled(counts.table, factor), counts.label_sets.scaled(factor)
    return dataclasses.replace(counts, counted=table, label_sets=label_sets, is_plain_sum=False, scale=scale)


def on_scale(counts: Counts, scale: WeightScale, settings: Settings, threads: int) -> Counts:
    """The counts with their documents weighted on this scale: exactly, if all are stored."""
    if counts.examples is None or counts.examples.weights is None or not counts.stores_all:
        return _rescaled(counts, scale)
    if counts.scale == scale and counts.is_plain_sum:
        return counts
    return recounted([(counts, np.arange(counts.documents))], counts.labels, settings, threads, scale)


def on_own_scale(counts: Counts, settings: Settings, threads: int) -> Counts:
    """The counts as if their documents had been weighted all at once, if all are stored."""
    if counts.examples is None or not counts.stores_all:
        return counts
    return on_scale(counts, WeightScale.of(counts.examples.weights, settings.half_life), settings, threads)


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
    """`whole` without a part of its documents, on its scale. All ids and the stored documents stay."""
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
    removed_sets = part.label_sets.renamed(columns)
    weights = None if removed_sets.weights is None else -removed_sets.weights
    removed_sets = removed_sets._replace(documents=-removed_sets.documents, weights=weights)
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
    weights = examples.weights and examples.weights.take(rows)
    return Labelled(terms, label_offsets, counts.labels.take(labels), examples.hashes[rows], weights)


def recounted(
    selections: Sequence[tuple[Counts, Longs]],
    labels: Collection[str] | Strings,
    settings: Settings,
    threads: int,
    scale: WeightScale | None = None,
) -> Counts:
    """The counts of some stored documents of each of these counts, with `labels` whether used or not."""
    counter = Counter(settings, threads, labels, keeps_all=True, scale=scale)
    for counts, chosen in selections:
        assert counts.examples is not None
        examples = counts.examples
        for rows in (chosen[first : first + _ROWS_AT_ONCE] for first in range(0, len(chosen), _ROWS_AT_ONCE)):
            stored = examples.ids.take(rows), examples.snippets.take(rows), examples.identities.take(rows)
            counter.add(Block(stored_documents(counts, rows), None, *stored))
    fresh = counter.finish()
    # Each word is spelled as in the first of the counts that has it.
    unspelled, owners, spellings = np.arange(len(fresh.words)), list[Longs](), list[Strings]()
    for counts, _ in selections:
        words = word_ids(fresh.words[unspelled], counts.words)
        owners.append(unspelled[words >= 0])
        spellings.append(counts.spellings.take(words[words >= 0]))
        if not len(unspelled := unspelled[words < 0]):
            break
    order = inverse_of(np.concatenate(owners), len(fresh.words))
    return dataclasses.replace(fresh, spellings=Strings.join(spellings).take(order))


def without_spellings_of(counts: Counts, keys: Keys, settings: Settings) -> Counts:
    """The counts with these stems spelled anew, since a stem is spelled as in its first document.

    They take their first spelling in the snippets, or else the stem itself.
    """
    words = np.setdiff1d(word_ids(keys, counts.words), [-1])
    words = words[~are_fields(counts.spellings.take(words))]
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


def relabelled(counts: Counts, targets: Mapping[str, str | None], settings: Settings, threads: int) -> Counts:
    """The counts with each of these labels turned into another, or for None dropped."""
    renamed = [targets.get(label, label) for label in counts.labels]
    labels, places = distinct(Strings.of(filter(None, renamed)))
    rows, columns = np.arange(len(counts.words), dtype=np.int32), np.full(len(renamed), -1, np.int32)
    columns[[label is not None for label in renamed]] = places
    label_sets, examples = LabelSets.total([counts.label_sets.renamed(columns)]), None
    if counts.examples is not None:
        examples = counts.examples.renamed(rows, columns)
        # A text whose corrected labels are all dropped is not thereby corrected to none.
        is_emptied = (np.diff(examples.label_offsets) == 0) & (np.diff(counts.examples.label_offsets) > 0)
        is_exact = examples.identities.have(CORRECTION) & ~is_emptied
        examples = examples._replace(identities=examples.identities.flagged(CORRECTION, is_exact))
    changed_counts = dataclasses.replace(counts, labels=labels, label_sets=label_sets, examples=examples)
    if counts.stores_all:
        # A document that is left with fewer labels now divides its counts among those.
        return recounted([(changed_counts, np.arange(counts.documents))], labels, settings, threads)
    nothing = Renamed(Table.empty(len(rows)), rows, columns)
    table = add_tables(nothing, Spread.of(Renamed(counts.table, rows, columns)), len(labels), threads)
    return dataclasses.replace(changed_counts, counted=table, is_plain_sum=False)
