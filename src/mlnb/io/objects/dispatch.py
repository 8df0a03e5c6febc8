"""Python objects to batches: choose `lists` or `frames`, then pair the documents with their labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import DataError, UsageError
from mlnb.io.corpus import MAX_DOCUMENT_LABELS, Corpus, Purpose, read
from mlnb.io.kinds import is_table, is_tabular
from mlnb.io.objects.lists import ListedLabels, check_limit, text_batches
from mlnb.io.tables.label_check import LabelCheck, Origin
from mlnb.io.tables.labels import Labels
from mlnb.records import Documents, Features
from mlnb.strings import Strings


def object_batches(documents: Any, labels: Any, purpose: Purpose) -> Iterator[Documents]:
    contents: Iterable[Strings | Features]
    if is_table(documents):
        documents = read(documents)
    if isinstance(documents, Corpus):
        from mlnb.io.objects.tables import table_batches

        yield from _with_labels(table_batches(documents, purpose if labels is None else "predict"), labels)
        return
    if is_tabular(documents):
        from mlnb.io.objects.frames import content_batches

        contents = content_batches(documents)
    else:
        contents = text_batches(documents)
    unlabelled = numbered(contents)
    if labels is None and purpose != "predict" and next(unlabelled, None) is not None:
        raise UsageError(f"to {purpose}, give files, or texts and their labels")
    yield from _with_labels(unlabelled, labels)


def numbered(contents: Iterable[Strings | Features]) -> Iterator[Documents]:
    first_row = 1
    for content in contents:
        yield Documents.unlabelled(content, first_row)
        first_row += len(content)


def _with_labels(unlabelled: Iterator[Documents], labels: Any) -> Iterator[Documents]:
    if labels is None:
        yield from unlabelled
        return
    take_labels = _label_reader(labels)
    check, origin = LabelCheck(), Origin(cells=not _holds_lists(labels), in_python=True)
    done = 0
    for batch in unlabelled:
        offsets, strings = take_labels(len(batch))
        if len(offsets) - 1 < len(batch):
            raise DataError(f"there are more documents than the {done + len(offsets) - 1:,} rows of labels")
        check_limit(offsets, MAX_DOCUMENT_LABELS, "labels", batch.first_row)
        labelled = Documents(
            batch.content, offsets, strings, batch.ids, batch.first_row, given_ids=batch.given_ids
        )
        check.add(labelled, origin)
        yield labelled
        done += len(batch)
    if len(take_labels(1)[0]) > 1:
        raise DataError(f"there are more rows of labels than the {done:,} documents")
    check.finish(origin)


def _holds_lists(labels: Any) -> bool:
    """Whether the first document's labels are a collection. An iterator cannot be asked."""
    if isinstance(labels, Iterator) or hasattr(labels, "tocsr") or not isinstance(labels, Iterable):
        return False
    first = next(iter(labels), None)
    return isinstance(first, Sized) and not isinstance(first, str)


def _label_reader(labels: Any) -> Callable[[int], Labels]:
    """A function that gives the labels of the next so many documents, or of as many as are left."""
    if is_tabular(labels):
        from mlnb.io.objects.frames import frame_labels

        converted = frame_labels(labels)
        return ListedLabels(labels).take if converted is None else _ConvertedLabels(*converted).take
    if isinstance(labels, str | bytes | Mapping | set | frozenset) or not isinstance(labels, Iterable):
        raise UsageError(
            f"labels must be a collection with an entry per document, not {type(labels).__name__}"
        )
    if isinstance(labels, list | tuple) and labels and all(_is_flag_row(row, labels[0]) for row in labels):
        raise DataError(
            "the labels are equally long lists of 0 and 1: pass numpy.array(labels) if that is an indicator "
            "matrix, or strings if 0 and 1 are the labels"
        )
    return ListedLabels(labels).take


@dataclass
class _ConvertedLabels:
    offsets: Longs
    strings: Strings

    def take(self, count: int) -> Labels:
        offsets = self.offsets[: count + 1]
        self.offsets = self.offsets[len(offsets) - 1 :]
        return offsets - offsets[0], self.strings.slice(offsets[0], offsets[-1])


def _is_flag_row(row: Any, first: Any) -> bool:
    return (
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == len(first) > 1
        and all(isinstance(value, Real | np.bool_) and value in (0, 1) for value in row)
    )
