"""A record's fields: how many of the documents with each of its values have a label.

Postings would not do. That a common value never comes with a label is evidence too, so each candidate is
looked up in each value's whole row.
"""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Longs, Ragged, int64, row_numbers
from mlnb.checked_arrays import CheckedArrays, ascends, require
from mlnb.jit.kernels import inlined, routine, subkernel
from mlnb.jit.numerics import ONE, ZERO, larger, log32
from mlnb.naive_bayes.counts import inverse_of
from mlnb.naive_bayes.decoder import queries_of
from mlnb.naive_bayes.postings import mask_for, posting_of
from mlnb.naive_bayes.search import NO_BIAS, OVERRUN, Queries, Walk, search_products
from mlnb.ranking.source import (
    Batch,
    Candidates,
    Delta,
    Dimensions,
    Parameters,
    Proposal,
    Source,
    TrainingData,
)
from mlnb.strings import Strings
from mlnb.text.field_terms import kinds_of
from mlnb.text.words import are_fields

# Each field has a slot of features. Where there are more fields than this, they share them.
_SLOTS = 8
# The root of the largest P(label | value); the log of how much likelier the values make the label; and the
# log of the documents that have the commonest value.
_PER_SLOT = ("share", "lift", "documents")
_SHARE, _LIFT, _DOCUMENTS = range(len(_PER_SLOT))
_WIDTH = len(_PER_SLOT)
# Over all fields: the chance that any value gives the label, and the largest cosine of a value and the label.
_POOLED = ("any_value", "typical_value")
_ANY_VALUE, _TYPICAL_VALUE, _FIRST_SLOT = range(len(_POOLED) + 1)
_FEATURES = (*_POOLED, *(f"field_{slot}_{name}" for slot in range(_SLOTS) for name in _PER_SLOT))
_FEATURE_COUNT = len(_FEATURES)

_WORD_SHIFT, _SLOT_SHIFT = 32, 25
_LABEL_MASK = (1 << _SLOT_SHIFT) - 1
_HALF = np.float32(0.5)
# A value with more labels proposes none.
_MOST_LABELS = 256
# So many rows are also kept dense, if they have one in so many of the labels.
_DENSE_ROWS, _DENSE_ONE_IN = 64, 64


class _ValueCounts(NamedTuple):
    """The summed weights of the documents with a value and a label.

    A cell packs the value's word id, its slot and the label, and cells ascend. Both ids are stored plus 1,
    and 0 stands for any: so a value's row starts with its total, and the first row is that of all documents.
    """

    cells: Longs
    weights: Floats

    @staticmethod
    def of(cells: Longs, weights: Array) -> "_ValueCounts":
        """A cell may come several times."""
        if (weights == 1).all():
            # This needs no indirect sort, which is several times slower.
            distinct, sums = np.unique(cells, return_counts=True)
            return _ValueCounts(distinct, sums.astype(np.float32))
        distinct, places = np.unique(cells, return_inverse=True)
        return _ValueCounts(distinct, np.bincount(places, weights, len(distinct)).astype(np.float32))


_NO_COUNTS = _ValueCounts(np.zeros(0, np.int64), np.zeros(0, np.float32))


class _DenseRows(NamedTuple):
    """The longest rows again, in which a search would be slow. They are not saved."""

    # Where each starts among the cells, the longest first.
    starts: Longs
    # A row per label, and a column for each of those.
    weights: Floats

    @staticmethod
    def of(counts: _ValueCounts) -> "_DenseRows":
        labels = counts.cells & _LABEL_MASK
        starts, label_count = np.flatnonzero(labels == 0), int(labels.max(initial=0))
        lengths = np.diff(starts, append=len(labels))
        rows = np.flatnonzero(lengths > label_count // _DENSE_ONE_IN)
        rows = rows[np.argsort(-lengths[rows], kind="stable")[:_DENSE_ROWS]]
        weights = np.zeros((label_count, len(rows)), np.float32)
        for column, row in enumerate(rows):
            own = slice(starts[row] + 1, starts[row] + lengths[row])
            weights[labels[own] - 1, column] = counts.weights[own]
        return _DenseRows(starts[rows], weights)


class _Rows(NamedTuple):
    """Where each of some values has its row in the fitted counts and in the patch, and its total."""

    # The start and the end in the one, and in the other.
    spans: Longs
    documents: Floats


@dataclass(frozen=True)
class Fields(Source):
    name = "fields"
    Columns = namedtuple("Columns", _FEATURES)  # type: ignore[misc]
    fixed_weights: ClassVar = {"any_value": 2}
    defaults: ClassVar = {"candidates": 10, "least_share": 0.05}

    # The fields in the order in which they got their slots. The ranker's weights depend on it.
    columns: tuple[str, ...]
    counts: _ValueCounts
    dense: _DenseRows
    # What deltas have added and taken away.
    patch: _ValueCounts = _NO_COUNTS

    @classmethod
    def is_for(cls, data: TrainingData) -> bool:
        return bool(are_fields(data.counts.spellings).any())

    @classmethod
    def fit(cls, data: TrainingData, parameters: Parameters, columns: tuple[str, ...] = ()) -> Self:
        examples, spellings, rows = data.examples, data.counts.spellings, np.flatnonzero(data.visible)
        is_value = are_fields(spellings) & (data.idf > 0)
        words, places = np.flatnonzero(is_value), np.flatnonzero(is_value[examples.words])
        columns, prefixes = _prefixes(words, spellings.take(words), columns)
        prefixes = prefixes[inverse_of(words, len(is_value))[examples.words[places]]]
        values = Ragged(np.searchsorted(places, examples.offsets), prefixes).take(rows)
        labels = Ragged(examples.label_offsets, examples.labels).take(rows)
        counts = _ValueCounts.of(*_cells(values, labels, data.weights()[rows]))
        return cls(parameters, columns, counts, _DenseRows.of(counts))

    def without(self, fold: TrainingData) -> Self:
        return self.fit(fold, self.parameters, self.columns)

    def rebuilt(self, data: TrainingData, old_words: Ids | None, others: Sequence[Self] = ()) -> Self:
        return self.fit(data, self.parameters, self.columns)

    def finished(self, words: Longs) -> Self:
        cells = self.counts.cells
        new_ids = inverse_of(np.append(0, words + 1), int(words.max(initial=0)) + 2).astype(np.int64)
        renumbered = new_ids[cells >> _WORD_SHIFT] << _WORD_SHIFT | cells & (1 << _WORD_SHIFT) - 1
        return replace(self, counts=self.counts._replace(cells=renumbered))

    def patched(self, delta: Delta) -> Self:
        columns, parts = self.columns, [tuple(self.patch)]
        for changed, sign in ((delta.added, 1), (delta.removed, -1)):
            spellings = changed.spellings.take(changed.spelled_as)
            is_value = are_fields(spellings)
            words = Ragged(changed.vectors.offsets, changed.vectors.words).where(is_value)
            columns, prefixes = _prefixes(words.values, spellings.take(np.flatnonzero(is_value)), columns)
            labels = Ragged(changed.label_offsets, changed.labels)
            parts.append(_cells(words.with_values(prefixes), labels, sign * changed.weights))
        patch = _ValueCounts.of(*map(np.concatenate, zip(*parts, strict=True)))
        return replace(self, columns=columns, patch=patch)

    def propose(self, batch: Batch) -> Proposal:
        if batch.terms.fields is None:
            return Proposal()
        index, wanted = batch.decoder.index, self.parameters["candidates"]
        values, _ = queries_of(batch.terms.fields, index, batch.decoder.scorer.weighting)
        labels, least = index.postings.columns, self.parameters["least_share"]
        rows, walk = _look_up(self.counts, self.patch, values, least, labels, mask_for(labels))
        lists = [search_products(walk, NO_BIAS, mask, wanted, batch.space) for mask in batch.masks]
        return Proposal(lists, (values.offsets, rows))

    def fill(self, batch: Batch, proposal: Proposal, candidates: Candidates, columns: Sequence[int]) -> None:
        if proposal.state is not None:
            offsets, rows = proposal.state
            _fill(self.counts, self.dense, self.patch, offsets, rows, candidates, columns[0])

    def to_arrays(self) -> dict[str, Array | Strings]:
        return {
            "columns": Strings.of(self.columns),
            **{f"counts.{name}": array for name, array in self.counts._asdict().items()},
            **{f"patch.{name}": array for name, array in self.patch._asdict().items()},
        }

    @classmethod
    def from_arrays(cls, arrays: CheckedArrays, dimensions: Dimensions, parameters: Parameters) -> Self:
        def checked(name: str) -> _ValueCounts:
            cells = arrays.numbers(
                f"{name}.cells", np.int64, None, 0, dimensions.all_words + 1 << _WORD_SHIFT
            )
            require(ascends(cells, strictly=True), f"{name}.cells", "is out of order")
            require((cells & _LABEL_MASK).max(initial=0) <= dimensions.all_labels, f"{name}.cells")
            return _ValueCounts(cells, arrays.floats(f"{name}.weights", len(cells), low=-np.inf))

        counts = checked("counts")
        return cls(
            parameters, tuple(arrays.strings("columns")), counts, _DenseRows.of(counts), checked("patch")
        )


def _prefixes(words: Array, spellings: Strings, columns: tuple[str, ...]) -> tuple[tuple[str, ...], Longs]:
    """The columns with any new ones, and for each of these values the cell of its total."""
    kinds, kind_of = kinds_of(spellings)
    columns += tuple(sorted({column for column, _ in kinds}.difference(columns)))
    slots = np.array([columns.index(column) % _SLOTS for column, _ in kinds], np.int64)
    return columns, words.astype(np.int64) + 1 << _WORD_SHIFT | slots[kind_of] << _SLOT_SHIFT


def _cells(values: Ragged, labels: Ragged, weights: Floats) -> tuple[Longs, Floats]:
    """The cells that some documents add to, with the weights. `values` are as `_prefixes` gives them."""
    owners = np.append(np.arange(values.rows), values.row_numbers())
    prefixes = np.append(np.zeros(values.rows, np.int64), values.values)
    offsets, own_labels = labels.take(owners)
    pairs = row_numbers(offsets)
    return np.append(prefixes, prefixes[pairs] + own_labels + 1), weights[np.append(owners, owners[pairs])]


@inlined
def _first_from(cells: Longs, start: int, end: int, cell: int) -> int:
    """The first place from `start` on whose cell is no less than this, or else `end`."""
    while start < end:
        middle = (start + end) >> 1
        start, end = (middle + 1, end) if cells[middle] < cell else (start, middle)
    return start


@subkernel
def _find_row(counts: _ValueCounts, word: int, span: Longs) -> np.float32:
    """Set the word's span, and return its total. The word -1 is that of all documents."""
    cells = counts.cells
    span[0] = _first_from(cells, int64(0), len(cells), word + 1 << _WORD_SHIFT)
    span[1] = _first_from(cells, span[0], len(cells), word + 2 << _WORD_SHIFT)
    return counts.weights[span[0]] if span[0] < span[1] else ZERO


@routine
def _look_up(
    counts: _ValueCounts, patch: _ValueCounts, values: Queries, least: float, labels: int, mask: np.uint32
) -> tuple[_Rows, Walk]:
    """The values' rows, then that of all documents; and a walk over the labels with the `least` share."""
    count, room = len(values.words), 0
    spans, documents = np.empty((count + 1, 4), np.int64), np.empty(count + 1, np.float32)
    for term in range(count + 1):
        word, span = int64(values.words[term]) if term < count else int64(-1), spans[term]
        documents[term] = max(_find_row(counts, word, span) + _find_row(patch, word, span[2:]), ZERO)
        room += min(span[1] - span[0] + span[3] - span[2], _MOST_LABELS + 1)
    rows, starts = _Rows(spans, documents), np.zeros(count + 1, np.int64)
    walk = Walk(
        values.offsets,
        np.ones(count, np.float32),
        starts,
        np.zeros(room + OVERRUN, np.uint32),
        labels,
        mask,
        room,
    )
    _list_labels(counts, patch, rows, least, walk)
    return rows, walk


@subkernel
def _list_labels(counts: _ValueCounts, patch: _ValueCounts, rows: _Rows, least: float, walk: Walk) -> None:
    """Fill the walk with each short row's labels, merged from its two parts, and their shares."""
    size = 0
    for term in range(len(walk.weights)):
        fitted, fitted_end, added, added_end = rows.spans[term]
        is_short = fitted_end - fitted + added_end - added <= _MOST_LABELS + 1
        while is_short and (fitted < fitted_end or added < added_end):
            in_fitted = counts.cells[fitted] & _LABEL_MASK if fitted < fitted_end else _LABEL_MASK
            in_added = patch.cells[added] & _LABEL_MASK if added < added_end else _LABEL_MASK
            label, hits = min(in_fitted, in_added), ZERO
            if in_fitted == label:
                hits, fitted = counts.weights[fitted], fitted + 1
            if in_added == label:
                hits, added = hits + patch.weights[added], added + 1
            share = hits / (rows.documents[term] + ONE)
            if label > 0 and share >= least:
                walk.entries[size] = posting_of(label - 1, share, int64(walk.column_mask))
                size += 1
        walk.starts[term + 1] = size


@subkernel
def _add_hits(counts: _ValueCounts, span: Longs, labels: Ids, places: Longs, hits: Floats) -> None:
    """Add each label's count in a row. All are sought in step, so that their cache misses overlap."""
    start, size = span[0], span[1] - span[0]
    if size == 0:
        return
    cells, first = counts.cells, counts.cells[start] + 1
    for hit in range(len(labels)):
        places[hit] = start
    while size > 1:
        half = size >> 1
        for hit in range(len(labels)):
            # The sign bit decides, since a comparison may become a branch that is hard to predict.
            places[hit] += half & ~(first + labels[hit] - cells[np.uint64(places[hit] + half)] >> 63)
        size -= half
    for hit in range(len(labels)):
        place = np.uint64(places[hit])
        hits[hit] += counts.weights[place] * np.float32(cells[place] == first + labels[hit])


@subkernel
def _find_hits(
    counts: _ValueCounts,
    dense: _DenseRows,
    patch: _ValueCounts,
    span: Longs,
    labels: Ids,
    places: Longs,
    hits: Floats,
) -> None:
    column = 0
    while column < len(dense.starts) and dense.starts[column] != span[0]:
        column += 1
    is_dense = column < len(dense.starts) and span[0] < span[1]
    for hit, label in enumerate(labels):
        hits[hit] = (
            dense.weights[np.uint32(label), column] if is_dense and label < len(dense.weights) else ZERO
        )
    if not is_dense:
        _add_hits(counts, span, labels, places, hits)
    _add_hits(patch, span[2:], labels, places, hits)
    # Taking away what was added may leave a rounding error.
    for hit in range(len(labels)):
        hits[hit] = larger(hits[hit], ZERO)


@routine
def _fill(
    counts: _ValueCounts,
    dense: _DenseRows,
    patch: _ValueCounts,
    offsets: Longs,
    rows: _Rows,
    candidates: Candidates,
    first: int,
) -> None:
    """`offsets` are those of the records' values, and `first` is the column of the first feature."""
    room = 0
    for row in range(len(offsets) - 1):
        room = max(room, candidates.offsets[row + 1] - candidates.offsets[row])
    places, sizes, hits = np.empty(room, np.int64), np.empty(room, np.float32), np.empty(room, np.float32)
    # A row for each feature, so that the arithmetic runs on vectors.
    features = np.zeros((_FEATURE_COUNT, room), np.float32)
    for row in range(len(offsets) - 1):
        own = slice(candidates.offsets[row], candidates.offsets[row + 1])
        labels = candidates.labels[own]
        _find_hits(counts, dense, patch, rows.spans[-1], labels, places, sizes)
        for term in range(offsets[row], offsets[row + 1]):
            span, documents = rows.spans[term], rows.documents[term]
            if documents > 0:
                cell = counts.cells[span[0]] if span[0] < span[1] else patch.cells[span[2]]
                slot = _FIRST_SLOT + _WIDTH * (cell >> _SLOT_SHIFT & _SLOTS - 1)
                _find_hits(counts, dense, patch, span, labels, places, hits)
                part = documents / (rows.documents[-1] + ONE)
                _add_value(hits[: len(labels)], sizes, documents, part, features, slot)
        _move(features, candidates.evidence[own], first)


@subkernel
def _add_value(
    hits: Floats, sizes: Floats, documents: np.float32, part: np.float32, features: Floats, slot: int
) -> None:
    """Take a value into one record's features. Its `documents` are this `part` of all."""
    any_value, typical = features[_ANY_VALUE], features[_TYPICAL_VALUE]
    shares, lifts, most_documents = (
        features[slot + _SHARE],
        features[slot + _LIFT],
        features[slot + _DOCUMENTS],
    )
    scale, log_documents = ONE / (documents + ONE), log32(ONE + documents)
    for hit in range(len(hits)):
        lifts[hit] += log32((hits[hit] + _HALF) / (part * sizes[hit] + _HALF))
    for hit in range(len(hits)):
        typical[hit] = larger(typical[hit], hits[hit] * np.sqrt(scale / (sizes[hit] + ONE)))
    for hit in range(len(hits)):
        any_value[hit] += hits[hit] * scale * (ONE - any_value[hit])
    for hit in range(len(hits)):
        shares[hit] = larger(shares[hit], np.sqrt(hits[hit] * scale))
    for hit in range(len(hits)):
        most_documents[hit] = larger(most_documents[hit], log_documents)


@subkernel
def _move(features: Floats, evidence: Floats, first: int) -> None:
    """Write one record's features, and leave them 0 for the next."""
    for hit in range(len(evidence)):
        own = evidence[hit][first:]
        for feature in range(_FEATURE_COUNT):
            own[feature], features[feature, hit] = features[feature, hit], ZERO
