"""The entry point: files, texts, tables or matrices to batches of Documents."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import DataError, UsageError
from mlnb.io.corpus import (
    MAX_DOCUMENT_LABELS,
    Corpus,
    Purpose,
    is_records,
    is_table,
    is_tabular,
    read,
    refuse_splits,
)
from mlnb.io.lists import ListedLabels, check_limit, text_batches
from mlnb.io.tables.label_check import LabelCheck, LabelOrigin
from mlnb.io.tables.labels import Labels
from mlnb.io.urls import is_url
from mlnb.records import Documents, Features, Schema
from mlnb.strings import Strings


def batches(
    documents: Any, labels: Any = None, *, purpose: Purpose, threads: int = 1, corrects: bool = False
) -> Iterator[Documents]:
    """Yields non-empty batches of about a megabyte, whose boundaries depend only on the content.

    Labels are read only for "train" and "evaluate". Rows without any are passed on, and the rows of a record
    are joined, as corrections are if `corrects`. Rows are numbered from 1 across all files. `threads` speeds
    up the parsing of `sparse` files and changes nothing else.
    """
    rows = _row_batches(documents, labels, purpose, threads)
    return rows if purpose == "predict" else _records(rows, purpose, corrects)


def _records(rows: Iterator[Documents], purpose: Purpose, corrects: bool) -> Iterator[Documents]:
    for batch in rows:
        if batch.ids is None or not batch.has_id().any():
            yield batch
            continue
        from mlnb.io.repeated_ids import with_records_joined

        # Only in training does it matter whether an id is one.
        yield from with_records_joined(itertools.chain([batch], rows), purpose == "train", corrects)


def _row_batches(documents: Any, labels: Any, purpose: Purpose, threads: int) -> Iterator[Documents]:
    if (
        labels is None
        and purpose == "predict"
        and type(documents) is list
        and documents
        and type(documents[0]) is str
    ):
        # The commonest input is told first, since the tests below take longer than encoding one text.
        return numbered(text_batches(documents))
    if isinstance(documents, str) and (purpose == "predict" or labels is not None):
        raise UsageError("expected a collection of texts, not one string: use [text], or a Path for a file")
    refuse_splits(documents)
    if labels is None and purpose != "predict" and is_table_and_labels(documents):
        documents, labels = documents
    if is_records(documents):
        documents = read(documents)
    if isinstance(documents, Corpus) and documents.table is not None:
        first = None
    elif isinstance(documents, Corpus | Documents | str | os.PathLike):
        first, documents = documents, [documents]
    elif is_tabular(documents):
        first = None
    else:
        first, documents = peek(documents)

    needs_labels = labels is None and purpose != "predict"
    if isinstance(first, Corpus | Documents | os.PathLike) or (needs_labels and isinstance(first, str)):
        if labels is not None:
            raise UsageError("labels cannot be given beside files: they are read from the files")
        return _from_files_or_batches(documents, purpose, threads)
    if needs_labels and isinstance(documents, tuple) and len(documents) == 2:
        if all(isinstance(part, tuple) and len(part) == 2 for part in documents):
            raise UsageError("two pairs may be rows or columns: give the texts and the labels as two lists")
        documents, labels = documents
        if labels is None:
            raise UsageError("the (texts, labels) pair has no labels")
        return _row_batches(documents, labels, purpose, threads)
    return _object_batches(documents, labels, purpose)


def documents_of(
    records: Sequence[Mapping[str, Any]], schema: Schema, purpose: Purpose, **options: Any
) -> Documents:
    """One or more dicts as one batch, read as a table with those keys would be under a model's schema."""
    corpus = replace(read(records, **options), model_schema=schema)
    return Documents.join(list(_row_batches(corpus, None, purpose, 1)))


def is_table_and_labels(documents: Any) -> bool:
    """Whether this is a pair of a table and its labels, which may be a table too."""
    if not (isinstance(documents, tuple) and len(documents) == 2):
        return False
    first = documents[0].table if isinstance(documents[0], Corpus) else documents[0]
    return (is_table(first) or is_records(first)) and not isinstance(
        documents[1], Corpus | str | os.PathLike | None
    )


def peek(documents: Any) -> tuple[Any, Any]:
    """The first item or None, and the collection with that item still in it."""
    if isinstance(documents, list | tuple):
        return documents[0] if documents else None, documents
    if isinstance(documents, bytes | Mapping | set | frozenset) or not isinstance(documents, Iterable):
        raise UsageError(
            f"expected texts in order, a table, a matrix or files, not {type(documents).__name__}"
        )
    items = iter(documents)
    head = list(itertools.islice(items, 1))
    return head[0] if head else None, itertools.chain(head, items)


def _from_files_or_batches(items: Iterable[Any], purpose: Purpose, threads: int) -> Iterator[Documents]:
    for ready, group in itertools.groupby(items, lambda item: isinstance(item, Documents)):
        if ready:
            yield from filter(len, group)
            continue
        from mlnb.io.inputs import file_batches

        yield from file_batches([corpus_of(item) for item in group], purpose, threads)


def corpus_of(item: Any) -> Corpus:
    """A path, a table or a list of dicts as a Corpus."""
    prose = isinstance(item, str) and " " in item and not re.search(r"[/\\]|\.\w+$", item)
    if prose and not is_url(item) and not os.path.exists(item):
        raise DataError(f"{item[:60]!r}: no such file; if this is a text, give the labels too")
    return item if isinstance(item, Corpus) else read(item if is_table(item) or is_records(item) else [item])


def _object_batches(documents: Any, labels: Any, purpose: Purpose) -> Iterator[Documents]:
    contents: Iterable[Strings | Features]
    if is_table(documents):
        documents = read(documents)
    if isinstance(documents, Corpus):
        from mlnb.io.readers.frames import table_batches

        yield from _with_labels(table_batches(documents, purpose, labels is None), labels)
        return
    if is_tabular(documents):
        from mlnb.io.readers.frames import content_batches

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
    take_labels, is_explicit = _label_reader(labels), None
    if is_tabular(labels):
        from mlnb.io.readers.frames import flagged_rows

        is_explicit = flagged_rows(labels)
    check, origin = LabelCheck(), LabelOrigin(cells=not _holds_lists(labels), in_python=True)
    done = 0
    for batch in unlabelled:
        offsets, strings = take_labels(len(batch))
        if len(offsets) - 1 < len(batch):
            raise DataError(f"there are more documents than the {done + len(offsets) - 1:,} rows of labels")
        check_limit(offsets, MAX_DOCUMENT_LABELS, "labels", batch.first_row)
        labelled = replace(batch, label_offsets=offsets, labels=strings, source="the documents")
        labelled.is_explicit = None if is_explicit is None else is_explicit[done : done + len(batch)]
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
    source = None if is_tabular(labels) else getattr(labels, "source", None)
    feature = (getattr(source, "features", None) or {}).get(getattr(labels, "column_name", None))
    if names := getattr(getattr(feature, "feature", feature), "names", None):
        # A column of a Hugging Face dataset holds the numbers of its ClassLabel's names, and -1 for none.
        labels = (
            [names[number] for number in np.ravel(row) if number is not None and number >= 0]
            for row in labels
        )
    if is_tabular(labels):
        from mlnb.io.readers.frames import frame_labels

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
