"""The entry point: files, texts, tables or matrices to batches of Documents."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mlnb.errors import DataError, UsageError
from mlnb.io.corpus import Corpus, Purpose, read
from mlnb.io.kinds import is_tabular, refuse_splits
from mlnb.io.objects.dispatch import numbered, object_batches
from mlnb.io.objects.lists import text_batches
from mlnb.io.opening.urls import is_url
from mlnb.records import Documents


def batches(documents: Any, labels: Any = None, *, purpose: Purpose, threads: int = 1) -> Iterator[Documents]:
    """Yields non-empty batches of about a megabyte, whose boundaries depend only on the content.

    Labels are read only for "train" and "evaluate"; rows without any are passed on. Rows are numbered
    from 1 across all files. `threads` speeds up the parsing of `sparse` files and changes nothing else.
    """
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
    if isinstance(documents, Corpus) and documents.table is not None:
        first = None
    elif isinstance(documents, Corpus | Documents | str | os.PathLike):
        first, documents = documents, [documents]
    elif is_tabular(documents):
        first = None
    else:
        first, documents = _peek(documents)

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
        return batches(documents, labels, purpose=purpose, threads=threads)
    return object_batches(documents, labels, purpose)


def _peek(documents: Any) -> tuple[Any, Any]:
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
        from mlnb.io.files.dispatch import file_batches

        yield from file_batches([_corpus(item) for item in group], purpose, threads)


def _corpus(item: Any) -> Corpus:
    prose = isinstance(item, str) and " " in item and not re.search(r"[/\\]|\.\w+$", item)
    if prose and not is_url(item) and not os.path.exists(item):
        raise DataError(f"{item[:60]!r}: no such file; if this is a text, give the labels too")
    return item if isinstance(item, Corpus) else read([item])
