"""Counts: all that the data said, in a form that adds up. Weights are derived from it elsewhere."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Keys, Longs, sizes_of
from mlnb.errors import DataError
from mlnb.labels import LabelNames
from mlnb.naive_bayes.examples import Examples
from mlnb.naive_bayes.label_sets import LabelSets
from mlnb.naive_bayes.sample_weights import PLAIN_SCALE, WeightScale
from mlnb.naive_bayes.table import MAX_COLUMNS, Renamed, Spread, Table, add_tables, transpose
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.weighting import Weighting, idf_of, weigh_documents
from mlnb.text.words import places_among, rows_among


@dataclass(frozen=True)
class DerivedTable:
    """It is made on first use, which prediction and small updates never come to."""

    examples: Examples
    weighting: Weighting
    unit: float
    word_count: int
    label_count: int
    scale: WeightScale

    @functools.cached_property
    def table(self) -> Table:
        offsets, words, counts, label_offsets, labels = self.examples[:5]
        shares, frequencies = np.empty(len(words), np.float32), np.zeros(self.word_count, np.int64)
        weigh_documents(offsets, words, counts, label_offsets, self.weighting, 0, frequencies, shares)
        if self.examples.weights is not None:
            shares *= np.repeat(
                self.scale.effective(self.examples.weights, len(offsets) - 1), np.diff(offsets)
            )
        by_word = transpose(offsets, words, shares, self.unit, self.word_count)
        del shares
        rows, columns = (np.arange(size, dtype=np.int32) for size in (self.word_count, self.label_count))
        nothing = Renamed(Table.empty(len(rows)), rows, columns)
        return add_tables(nothing, Spread(by_word, rows, label_offsets, labels), len(columns), 1)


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
    # That on which the table and the label sets have their documents' weights.
    scale: WeightScale = PLAIN_SCALE

    @property
    def table(self) -> Table:
        return self.counted.table if isinstance(self.counted, DerivedTable) else self.counted

    @functools.cached_property
    def documents(self) -> int:
        return int(self.label_sets.documents.sum())

    @property
    def stores_all(self) -> bool:
        """Whether every counted document is stored, so that the counts can be made again."""
        return self.examples is not None and len(self.examples.hashes) == self.documents

    @property
    def labelled_documents(self) -> int:
        return int(self.label_sets.documents[sizes_of(self.label_sets.offsets) > 0].sum())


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
