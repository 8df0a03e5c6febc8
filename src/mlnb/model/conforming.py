"""Documents' labels to the concepts of a model's vocabulary."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.errors import DataError
from mlnb.escaping import quoted
from mlnb.index.concept_scheme import NO_SUCCESSOR, UNKNOWN, ConceptScheme
from mlnb.runtime.arrays import offsets_of, row_numbers
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Bools, Longs

_LABELS_LISTED = 10


class Resolution(NamedTuple):
    """What some labels stand for. One that is unknown, or retired for good, stands for itself."""

    labels: Strings
    is_unknown: Bools
    is_by_name: Bools
    is_replaced: Bools
    is_retired: Bools


def resolve(scheme: ConceptScheme, labels: Strings) -> Resolution:
    concepts = scheme.find(labels)
    by_name = concepts == UNKNOWN
    if by_name.any():
        concepts[by_name] = scheme.find_by_name(labels.take(np.flatnonzero(by_name)))
    is_known = concepts != UNKNOWN
    successors = np.where(is_known, scheme.successors[concepts], NO_SUCCESSOR)
    stays = successors != NO_SUCCESSOR
    is_replaced = stays & (successors != concepts)
    if len(moved := np.flatnonzero(is_replaced | (by_name & stays))):
        rows = np.arange(len(labels))
        rows[moved] = len(labels) + np.arange(len(moved))
        labels = Strings.join([labels, scheme.uris.take(successors[moved])]).take(rows)
    return Resolution(labels, ~is_known, by_name & is_known, is_replaced, is_known & ~stays)


def listed(labels: Sequence[str]) -> str:
    rest = len(labels) - _LABELS_LISTED
    return ", ".join(map(repr, labels[:_LABELS_LISTED])) + f" and {rest:,} more" * (rest > 0)


class Conformer:
    """For documents to learn from. `report` says what was changed in all of them."""

    def __init__(self, scheme: ConceptScheme, refuses: bool) -> None:
        self._scheme, self._refuses, self._skipped = scheme, refuses, 0
        self._met = {kind: set[str]() for kind in Resolution._fields[1:]}

    def conform(self, batch: Documents) -> tuple[Documents, Longs]:
        """The batch, and which of its rows that is: one whose labels are all retired is no negative."""
        found, rows = resolve(self._scheme, batch.labels), np.arange(len(batch))
        if self._refuses and found.is_unknown.any():
            first = int(found.is_unknown.argmax())
            row = int(row_numbers(batch.label_offsets)[first])
            name = batch.row_ids()[row]
            place = f"id {quoted(name)}" if batch.has_id()[row] else f"row {name}"
            unknown = list(dict.fromkeys(batch.labels.take(np.flatnonzero(found.is_unknown))))
            raise DataError(f"{batch.source}, {place}: the vocabulary is closed, and lacks {listed(unknown)}")
        for kind, met in self._met.items():
            met.update(batch.labels.take(np.flatnonzero(getattr(found, kind))))
        if not found.is_retired.any():
            return replace(batch, labels=found.labels), rows
        offsets, labels = offsets_of(~found.is_retired)[batch.label_offsets], found.labels
        rows = rows[(np.diff(offsets) > 0) | (np.diff(batch.label_offsets) == 0)]
        self._skipped += len(batch) - len(rows)
        batch = replace(batch, label_offsets=offsets, labels=labels.take(np.flatnonzero(~found.is_retired)))
        return batch.take(rows), rows

    def report(self) -> None:
        unknown, by_name, replaced, retired = (sorted(met) for met in self._met.values())
        if by_name:
            log.info(f"found {len(by_name):,} of the labels by their names, such as {quoted(by_name[0])}")
        if replaced:
            log.info(f"learnt retired labels as their replacements: {listed(replaced)}")
        if retired:
            skipped = f"; skipped the documents with no other label ({self._skipped:,})" * bool(self._skipped)
            log.warning(
                f"left out retired labels that have no single replacement: {listed(retired)}{skipped}"
            )
        if unknown:
            log.warning(
                f"the vocabulary lacks {len(unknown):,} of the labels, which are learnt as they are:"
                f" {listed(unknown)}; its own are such as {self._scheme.uris[0]!r}"
            )


def conformed(batches: Iterable[Documents], scheme: ConceptScheme | None) -> Iterator[Documents]:
    if scheme is None:
        yield from batches
        return
    conformer = Conformer(scheme, scheme.is_closed)
    yield from filter(len, (conformer.conform(batch)[0] for batch in batches))
    conformer.report()


def resolved(batches: Iterable[Documents], scheme: ConceptScheme | None) -> Iterator[Documents]:
    """For documents to measure on: a label that the model cannot give stays, and counts as missed."""
    for batch in batches:
        yield batch if scheme is None else replace(batch, labels=resolve(scheme, batch.labels).labels)
