"""Which fields tell something about the labels, and at which precisions.

A column is of use if documents with the same value share more labels than others do. A number's ranges are of
use if different values in one range do so, as those of a quantity do and those of a code do not. The other
terms stay in the counts, without a place in the indexes, and each rebuild judges them again.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Doubles, Longs, Ragged
from mlnb.naive_bayes.counts import Counts, inverse_of, label_ids, word_ids
from mlnb.strings import Strings
from mlnb.text.field_terms import EXACT, kinds_of, spell_fields
from mlnb.text.words import are_fields, string_keys
from mlnb.training.blocks import Labelled
from mlnb.training.sampling import MOST_DUPLICATES, sample_rows

# By column, the precisions in use. A column that is not there has not been judged, and has its exact values.
FieldPrecisions = Mapping[str, Sequence[int]]

_MOST_DOCUMENTS, _FEWEST_DOCUMENTS = 10_000, 20
_STANDARD_ERRORS = 3.0
# A sample in which fewer values come again cannot show that they are useless.
_FEWEST_REPEATS = 30
_MOST_RANGES = 2
_RAREST_ONE_IN = 8
# A group's mean is shrunk as if the group had so many more members of no particular kind.
_SHRINKAGE = 2


class _Items(NamedTuple):
    """Documents, or sets of them, with the share that each label has in each. A cell may come in parts."""

    size: int
    items: Array
    labels: Array
    shares: Array


class _Agreement(NamedTuple):
    """How well the others of an item's group predict its labels."""

    standard_errors: float
    # The squared error that this saves.
    gain: float


def select_fields(counts: Counts, sample: Labelled | None, earlier: FieldPrecisions) -> FieldPrecisions:
    """Judge the fields on the stored documents, or else the sample. Without either, `earlier` stands."""
    words = np.flatnonzero(are_fields(counts.spellings))
    if not len(words):
        return {}
    if (documents := _documents(counts, sample)) is None:
        return earlier
    terms, labels = documents
    if terms.rows < _FEWEST_DOCUMENTS:
        return earlier
    spellings, prior = counts.spellings.take(words), np.bincount(labels.values) / terms.rows
    kinds, kind_of = kinds_of(spellings)
    values = terms.with_values(inverse_of(words, len(counts.words))[terms.values])
    values = values.where(values.values >= 0)
    rows, own_kinds, precisions = values.row_numbers(), kind_of[values.values], {}
    for kind, (column, precision) in enumerate(kinds):
        if precision == EXACT:
            own, frequencies = own_kinds == kind, counts.frequencies[words[kind_of == kind]]
            repeats = int(np.maximum(frequencies - 1, 0).sum())
            precisions[column] = _precisions(
                values.values[own], labels.take(rows[own]), spellings, prior, repeats
            )
    return dict(sorted(precisions.items()))


def weigh_fields(counts: Counts, precisions: FieldPrecisions, documents: int | None = None) -> Counts:
    """The counts with the frequencies from which the fields' terms are to get their IDFs.

    A term that is not in use has 0, and so no postings. A rare value of a field that was judged has that of a
    common one, or a record's few names would outweigh its text. `documents` is the model's number, if these
    counts are only a part.
    """
    if not len(words := np.flatnonzero(are_fields(counts.spellings))):
        return counts
    kinds, kind_of = kinds_of(counts.spellings.take(words))
    is_used = np.array([precision in precisions.get(column, [EXACT]) for column, precision in kinds])
    is_judged = np.array([column in precisions for column, _ in kinds])
    least = is_judged[kind_of] * ((documents or counts.documents) // _RAREST_ONE_IN)
    frequencies, own = counts.frequencies.copy(), counts.frequencies[words]
    frequencies[words] = np.where(is_used[kind_of] & (own > 0), np.maximum(own, least), 0)
    return dataclasses.replace(counts, frequencies=frequencies)


def _documents(counts: Counts, sample: Labelled | None) -> tuple[Ragged, Ragged] | None:
    """The word ids and the label ids of some counted documents."""
    if (examples := counts.examples) is not None:
        rows = sample_rows(examples.hashes, _MOST_DOCUMENTS, MOST_DUPLICATES)
        terms = Ragged(examples.offsets, examples.words)
        return terms.take(rows), Ragged(examples.label_offsets, examples.labels).take(rows)
    if sample is None or sample.terms.fields is None:
        return None
    sample = sample.take(sample_rows(sample.hashes, _MOST_DOCUMENTS, MOST_DUPLICATES))
    assert sample.terms.fields is not None
    offsets, keys, _ = sample.terms.fields
    labels = Ragged(sample.label_offsets, label_ids(sample.labels, counts.labels))
    return Ragged(offsets, word_ids(keys, counts.words)), labels.sorted_distinct()


def _precisions(values: Array, labels: Ragged, spellings: Strings, prior: Doubles, repeats: int) -> list[int]:
    """Those in use for a column, given its values in the sample and the labels of each one's document.

    In all counted documents, its values come again `repeats` times.
    """
    distinct, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    documents = _Items(len(values), labels.row_numbers(), labels.values, np.ones(len(labels.values)))
    is_untested = len(values) - len(distinct) < min(_FEWEST_REPEATS, repeats // 2)
    is_useful = is_untested or _is_significant(_agreement(documents, groups, prior), len(values))
    rows, terms = spell_fields(Strings.of(each[1:] for each in spellings.take(distinct)))
    return [*_useful_ranges(rows, terms, _merged(documents, groups, sizes), prior), *[EXACT] * is_useful]


def _merged(documents: _Items, groups: Array, sizes: Longs) -> _Items:
    """Each group as one item, the mean of its documents."""
    items = groups[documents.items]
    return _Items(len(sizes), items, documents.labels, documents.shares / sizes[items])


def _useful_ranges(rows: Longs, terms: Strings, values: _Items, prior: Doubles) -> list[int]:
    """The precisions of the ranges that predict best. `rows` has each value's `terms`."""
    numbers = np.flatnonzero(np.diff(rows) > 1)
    if not len(numbers):
        return []
    keys, agreements = string_keys(terms), {}
    for precision in range(EXACT):
        # A value that is no number stays alone.
        ranges = keys[rows[:-1]]
        ranges[numbers] = keys[rows[numbers] + 1 + precision]
        agreement = _agreement(values, np.unique(ranges, return_inverse=True)[1], prior)
        if agreement.standard_errors > _STANDARD_ERRORS:
            agreements[precision] = agreement.gain
    return sorted(sorted(agreements, key=agreements.__getitem__)[-_MOST_RANGES:])


def _is_significant(agreement: _Agreement, count: int) -> bool:
    """Even full agreement among few documents is only the root of half their number in standard errors."""
    return agreement.standard_errors > min(_STANDARD_ERRORS, math.sqrt(count) / 4)


def _agreement(members: _Items, groups: Array, prior: Doubles) -> _Agreement:
    """Compare each member's labels with the sum of the others in its group, both less the prior."""
    count, items, labels, shares = members
    cells, parts = np.unique(items.astype(np.int64) << 32 | labels, return_inverse=True)
    items, labels, shares = cells >> 32, cells & 0xFFFFFFFF, np.bincount(parts, shares)
    group_cells = np.unique(groups[items].astype(np.int64) << 32 | labels, return_inverse=True)[1]
    others = np.bincount(group_cells, shares)[group_cells] - shares
    peers, prior_square = np.bincount(groups)[groups] - 1, np.sum(prior**2)
    with_prior = np.bincount(items, shares * prior[labels], count)
    others_with_prior = np.bincount(groups, with_prior)[groups] - with_prior
    shared = np.bincount(items, shares * others, count)
    products = shared - peers * with_prior - others_with_prior + peers * prior_square
    # The others' squared length is the group's, less the member's own part of that.
    whole = shared + np.bincount(items, shares**2, count)
    squares: Array = np.bincount(groups, whole)[groups] - whole - shared
    squares += peers**2 * prior_square - 2 * peers * others_with_prior
    products, squares = products / (peers + _SHRINKAGE), squares / (peers + _SHRINKAGE) ** 2
    # Each pair of members counts twice, which doubles the variance. The floors stand for rounding.
    total = float(products.sum())
    return _Agreement(
        total / math.sqrt(2 * np.sum(products**2) + 1e-12), total**2 / (max(squares.sum(), 0) + 1e-12)
    )
