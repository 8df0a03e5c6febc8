"""Counts: all that the data said, in a form that adds up. Weights are derived from it elsewhere."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from mlnb.counting.budget import MemoryBudget
from mlnb.counting.deriving import DerivedTable
from mlnb.counting.examples import ROOM_FOR_ALL, Examples, example_reservoir
from mlnb.counting.label_sets import LabelSets
from mlnb.counting.pruning import prune
from mlnb.counting.table import MAX_COLUMNS, Renamed, Spread, Table, add_tables
from mlnb.documents import Strings
from mlnb.errors import DataError
from mlnb.label_names import LabelNames
from mlnb.runtime.threads import run_both
from mlnb.runtime.types import Array, Floats, Ids, Keys, Longs
from mlnb.settings import Settings
from mlnb.string_order import distinct
from mlnb.text.string_index import places_among, rows_among
from mlnb.text.weighting import Weighting, idf_of


@dataclass(frozen=True)
class Counts:
    """Words are in order of their keys and labels in order of their strings, whatever order they came in."""

    words: Keys
    # Blank for ready-made features.
    spellings: Strings
    frequencies: Longs
    labels: Strings
    counted: Table | DerivedTable
    label_sets: LabelSets
    examples: Examples | None
    pruned: int
    # Whether the table is the plain sum of its documents as they now are: nothing was pruned or discounted,
    # no weight depended on the order, and no document has lost a label that had a share of its counts.
    is_plain_sum: bool = False

    @property
    def table(self) -> Table:
        return self.counted.table if isinstance(self.counted, DerivedTable) else self.counted

    @property
    def documents(self) -> int:
        return int(self.label_sets.documents.sum())

    @property
    def stores_all(self) -> bool:
        """Whether every counted document is stored, so that the counts can be made again."""
        return self.examples is not None and len(self.examples.hashes) == self.documents

    @property
    def labelled_documents(self) -> int:
        return int(self.label_sets.documents[np.diff(self.label_sets.offsets) > 0].sum())


def count_unit(settings: Settings) -> float:
    """The amount that stands for a count of 1. Raw counts are larger than weights, and need more room."""
    return 2.0**14 if settings.weighting == "none" else 2.0**20


def counts_add_up(settings: Settings) -> bool:
    """Whether a document's counts are the same whichever documents come before and after it."""
    return settings.weighting != "online_tfidf" and settings.prune_discount == 1


def word_weights(frequencies: Longs, documents: int, settings: Settings) -> Floats:
    """The factor that turns each word's stored counts into weights: its IDF, unless they include that."""
    if Weighting.of(settings).idf_at_index:
        return idf_of(frequencies, documents, settings.idf_smoothing)
    return (frequencies > 0).astype(np.float32)


def check_label_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{count:,} labels are more than the {MAX_COLUMNS:,} that a model can hold")


def inverse_of(places: Array, size: int) -> Ids:
    """The inverse of an index array: inverse[places[i]] is i, and all other entries are -1."""
    inverse = np.full(size, -1, np.int32)
    inverse[places] = np.arange(len(places))
    return inverse


def word_ids(wanted: Keys, words: Keys) -> Longs:
    """Where each wanted key is among the sorted `words`, or -1."""
    return places_among(wanted, words).astype(np.int64)


def label_ids(wanted: Collection[str] | Strings, labels: Collection[str] | Strings) -> Ids:
    """Where each wanted label is among the distinct `labels`, or -1."""
    return rows_among(*(each if isinstance(each, Strings) else Strings.of(each) for each in (wanted, labels)))


def joined_names(labels: Strings, names: LabelNames) -> Strings | None:
    """Each label's names with tabs between; None if there are no names at all."""
    if not names:
        return None
    rows = label_ids(labels, names.labels)
    if np.array_equal(rows, np.arange(len(names))):
        return names.joined
    return Strings.join([Strings.blank(1), names.joined]).take(rows + 1)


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
