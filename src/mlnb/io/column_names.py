"""Applies the arguments `text_column`, `label_column` and `id_column`, and a model's own text columns."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mlnb.errors import UsageError
from mlnb.io.corpus import Corpus, column_names, is_table, read

Names = str | Iterable[str] | None


class ColumnNames:
    """What a caller has said about columns. Names that were given to `read` prevail."""

    def __init__(self, text: Names = None, labels: Names = None, id: str | None = None) -> None:
        self._text, self._labels = column_names(text), column_names(labels)
        self._id = None if id is None else str(id)
        self._any_given = bool(self._text or self._labels or self._id)

    def of(self, documents: Any, labels: Any = None, remembered: tuple[str, ...] = ()) -> Any:
        """Labelled documents, to be read by these names. `remembered` are a model's text columns."""
        if labels is not None and self._labels:
            raise UsageError("give labels or label_column, not both")
        return self._required(documents, remembered, strings_are_paths=labels is None)

    def of_unlabelled(self, documents: Any, remembered: tuple[str, ...]) -> Any:
        return self._required(documents, remembered, strings_are_paths=False)

    def of_dev(self, dev: Any, remembered: tuple[str, ...]) -> Any:
        """Development documents need no ids, and may be a (texts, labels) pair beside a table."""
        named = ColumnNames(self._text, self._labels)._applied(dev, remembered, strings_are_paths=True)
        return dev if named is None else named

    def of_training(self, documents: Any, labels: Any, dev: Any) -> tuple[Any, Any]:
        documents = self.of(documents, labels)
        return documents, self.of_dev(dev, text_columns_of(documents))

    def _required(self, documents: Any, remembered: tuple[str, ...], strings_are_paths: bool) -> Any:
        named = self._applied(documents, remembered, strings_are_paths)
        if named is None and documents is not None and self._any_given:
            raise UsageError(
                f"columns are named only for a table or a Path, not a {type(documents).__name__}"
            )
        return documents if named is None else named

    def _applied(self, documents: Any, remembered: tuple[str, ...], strings_are_paths: bool) -> Any:
        """None unless the documents are tables or files."""
        is_several = isinstance(documents, list | tuple)
        items = documents if is_several else [documents]
        kinds = (Corpus, os.PathLike, str) if strings_are_paths else (Corpus, os.PathLike)
        if not items or not all(isinstance(item, kinds) or is_table(item) for item in items):
            return None
        if isinstance(documents, tuple) and len(documents) == 2 and all(map(is_table, documents)):
            # A table of texts and one of their labels.
            return None
        named = [self._named(item, remembered) for item in items]
        return named if is_several else named[0]

    def _named(self, item: Any, remembered: tuple[str, ...]) -> Any:
        if not (self._any_given or remembered or is_table(item)):
            return item
        corpus = item if isinstance(item, Corpus) else read(item)
        return replace(
            corpus,
            text_column=corpus.text_column or self._text,
            label_column=corpus.label_column or self._labels,
            id_column=corpus.id_column or self._id,
            model_text_column=remembered,
        )


def text_columns_of(documents: Any) -> tuple[str, ...]:
    """The named text columns, for a model to remember. Not numbers, or names that are found anyway."""
    first = documents[0] if isinstance(documents, list | tuple) and documents else documents
    if not isinstance(first, Corpus) or not first.text_column:
        return ()
    from mlnb.io.tables.columns import TEXT_NAMES, column_key

    is_needless = all(name.isdigit() or column_key(name) in TEXT_NAMES for name in first.text_column)
    return () if is_needless else first.text_column


def index_of(documents: Any) -> Any:
    """The index of a pandas frame or Series, or of several frames one after another. Otherwise None."""
    indexes = []
    for item in documents if isinstance(documents, list | tuple) else [documents]:
        table = item.table if isinstance(item, Corpus) else item
        if not hasattr(table, "iloc"):
            return None
        indexes.append(table.index)
    return indexes[0].append(indexes[1:]) if len(indexes) > 1 else next(iter(indexes), None)
