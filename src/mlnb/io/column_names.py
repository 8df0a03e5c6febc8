"""Applies the arguments `text_column`, `label_column` and `id_column`, and a model's own text columns."""

import inspect
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mlnb.errors import UsageError
from mlnb.io.corpus import Corpus, is_records, is_table, read
from mlnb.records import NO_SCHEMA, Schema

Names = str | Iterable[str] | None
_DEFAULTS = {name: each.default for name, each in inspect.signature(read).parameters.items()}


class ColumnNames:
    """What a caller has said about reading. Options that were given to `read` prevail."""

    def __init__(
        self, text: Names = None, labels: Names = None, id: str | None = None, **options: Any
    ) -> None:
        options |= {"text_column": text, "label_column": labels, "id_column": id}
        checked = read("-", **{name: value for name, value in options.items() if value is not None})
        self._given = {
            name: value for name in options if (value := getattr(checked, name)) != _DEFAULTS[name]
        }

    @staticmethod
    def options_in(keywords: dict[str, Any]) -> dict[str, Any]:
        """Takes the keywords of `read` out of a function's other keywords."""
        return {name: keywords.pop(name) for name in list(_DEFAULTS)[1:] if name in keywords}

    def of(self, documents: Any, labels: Any = None, schema: Schema = NO_SCHEMA) -> Any:
        """Labelled documents, to be read by these options, and else by a model's schema."""
        if labels is not None and "label_column" in self._given:
            raise UsageError("give labels or label_column, not both")
        return self._required(documents, schema, strings_are_paths=labels is None)

    def of_unlabelled(self, documents: Any, schema: Schema = NO_SCHEMA) -> Any:
        return self._required(documents, schema, strings_are_paths=False)

    def of_dev(self, dev: Any, schema: Schema = NO_SCHEMA) -> Any:
        """Development documents need no ids, and may be a (texts, labels) pair beside a table."""
        given = {name: value for name, value in self._given.items() if name != "id_column"}
        named = _applied(dev, given, schema, strings_are_paths=True)
        return dev if named is None else named

    def of_training(self, documents: Any, labels: Any, dev: Any) -> tuple[Any, Any]:
        return self.of(documents, labels), self.of_dev(dev)

    def _required(self, documents: Any, schema: Schema, strings_are_paths: bool) -> Any:
        named = _applied(documents, self._given, schema, strings_are_paths)
        if named is None and documents is not None and self._given:
            raise UsageError(
                f"columns are named only for a table or a Path, not a {type(documents).__name__}"
            )
        return documents if named is None else named


def _applied(documents: Any, given: dict[str, Any], schema: Schema, strings_are_paths: bool) -> Any:
    """None unless the documents are tables or files."""
    if is_records(documents):
        return _named(read(documents), given, schema)
    is_several = isinstance(documents, list | tuple)
    items = documents if is_several else [documents]
    kinds = (Corpus, os.PathLike, str) if strings_are_paths else (Corpus, os.PathLike)
    if not items or not all(isinstance(item, kinds) or is_table(item) for item in items):
        return None
    if isinstance(documents, tuple) and len(documents) == 2 and all(map(is_table, documents)):
        # A table of texts and one of their labels.
        return None
    named = [_named(item, given, schema) for item in items]
    return named if is_several else named[0]


def _named(item: Any, given: dict[str, Any], schema: Schema) -> Any:
    if not (given or schema != NO_SCHEMA or is_table(item)):
        return item
    corpus = item if isinstance(item, Corpus) else read(item)
    added = {name: value for name, value in given.items() if getattr(corpus, name) == _DEFAULTS[name]}
    for name in ("label_separator", "label_path", "feature_zero", "date_order"):
        added[name] = getattr(corpus, name) or given.get(name) or getattr(schema, name)
    return replace(corpus, **added, model_schema=corpus.model_schema if schema == NO_SCHEMA else schema)


def index_of(documents: Any) -> Any:
    """The index of a pandas frame or Series, or of several frames one after another. Otherwise None."""
    indexes = []
    for item in documents if isinstance(documents, list | tuple) else [documents]:
        table = item.table if isinstance(item, Corpus) else item
        if not hasattr(table, "iloc"):
            return None
        indexes.append(table.index)
    return indexes[0].append(indexes[1:]) if len(indexes) > 1 else next(iter(indexes), None)
