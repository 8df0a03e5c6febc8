"""Applies the keywords of `read`, and a model's schema, to whatever a function was given as documents."""

import inspect
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from mlnb.errors import UsageError
from mlnb.io.batches import corpus_of, is_table_and_labels, peek
from mlnb.io.corpus import OF_TRAINING, Corpus, is_records, is_table, read
from mlnb.records import Schema

_DEFAULTS = {
    name: each.default for name, each in inspect.signature(read).parameters.items() if name != "paths"
}
# These say how a table's own labels are read.
_OF_LABELS = ("label_column", "target_column", "label_separator")


class ReadOptions:
    """The keywords of `read` that another function was given. Those given to `read` itself prevail."""

    def __init__(self, /, **options: Any) -> None:
        for name in options.keys() - _DEFAULTS.keys():
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        checked = read("-", **{name: value for name, value in options.items() if value is not None})
        self._given = {name: own for name in options if (own := getattr(checked, name)) != _DEFAULTS[name]}

    def __bool__(self) -> bool:
        return bool(self._given)

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Removes the reading options from a function's keywords, which leaves its settings."""
        return cls(**{name: keywords.pop(name) for name in _DEFAULTS if name in keywords})

    def of(self, documents: Any, labels: Any = None, schema: Schema | None = None) -> Any:
        """Labelled documents, to be read by these options, and else by a model's schema."""
        for name in _OF_LABELS:
            if labels is not None and name in self._given:
                raise UsageError(f"give labels or {name}, not both")
        return self._applied(documents, schema, strings_are_paths=labels is None)

    def of_unlabelled(self, documents: Any, schema: Schema | None = None, whole_records: bool = False) -> Any:
        """`whole_records` is as in a Corpus."""
        applied = self._applied(documents, schema, strings_are_paths=False)
        if whole_records and (corpora := corpora_in(applied)):
            return [replace(corpus, whole_records=True) for corpus in corpora]
        return applied

    def of_dev(self, dev: Any, schema: Schema | None = None) -> Any:
        """Development documents, which may be a (texts, labels) pair although the others are a table."""
        own = ReadOptions(**{name: value for name, value in self._given.items() if name not in OF_TRAINING})
        return own._applied(dev, schema, strings_are_paths=True, may_be_texts=True)

    def schema_of(self, documents: Any) -> Schema:
        """What was stated here or to `read`, before any document is read."""
        first = documents[0] if isinstance(documents, list | tuple) and documents else documents
        return self._corpus(first if isinstance(first, Corpus) else Corpus(()), None).given_schema

    def _applied(
        self, documents: Any, schema: Schema | None, strings_are_paths: bool, may_be_texts: bool = False
    ) -> Any:
        kinds = (Corpus, os.PathLike, str) if strings_are_paths else (Corpus, os.PathLike)
        if isinstance(documents, Iterator) and not is_table(documents):
            first, documents = peek(documents)
            documents = list(documents) if isinstance(first, (*kinds, Mapping)) else documents
        if strings_are_paths and is_table_and_labels(documents):
            return self._corpus(documents[0], schema), documents[1]
        is_several = isinstance(documents, list | tuple) and not is_records(documents)
        items = documents if is_several else [documents]
        if items and all(isinstance(item, kinds) or is_table(item) or is_records(item) for item in items):
            corpora = [self._corpus(item, schema) for item in items]
            return corpora if is_several else corpora[0]
        # Labels from any source may be paths.
        if documents is not None and (given := self._given.keys() - {"label_path"}) and not may_be_texts:
            kind = type(documents).__name__
            raise UsageError(f"{min(given)} is only for a table or a Path, not a {kind}")
        return documents

    def _corpus(self, item: Any, schema: Schema | None) -> Corpus:
        corpus = corpus_of(item)
        added = {name: own for name, own in self._given.items() if getattr(corpus, name) == _DEFAULTS[name]}
        return replace(corpus, **added, model_schema=schema or corpus.model_schema)


def corpora_in(documents: Any) -> list[Corpus]:
    """The tables and files among documents to which options have been applied."""
    items = documents if isinstance(documents, list | tuple) else [documents]
    return [item for item in items if isinstance(item, Corpus)]


def index_of(documents: Any) -> Any:
    """The index of a pandas frame or Series, or of several frames one after another. Otherwise None."""
    indexes = []
    for item in documents if isinstance(documents, list | tuple) else [documents]:
        table = item.table if isinstance(item, Corpus) else item
        if not hasattr(table, "iloc"):
            return None
        indexes.append(table.index)
    return indexes[0].append(indexes[1:]) if len(indexes) > 1 else next(iter(indexes), None)
