"""Columns that are made from others: fields named with dots, and objects. Also, which rows were rejected."""

import contextlib
import functools
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mlnb.arrays import Bools
from mlnb.errors import quoted
from mlnb.io.arrow import Column, list_column
from mlnb.io.tables import notations
from mlnb.io.tables.columns import SAMPLE_ROWS, TEXT_NAMES, Columns, column_key, listing
from mlnb.io.tables.label_cells import separator_of
from mlnb.io.tables.label_check import are_questions, flags
from mlnb.io.tables.labels import (
    Number,
    flattened,
    flattened_labels,
    is_denied,
    is_flag_map,
    labels_in,
    scalar_text,
)
from mlnb.io.tables.rows import ReadContext
from mlnb.io.tables.values import field_items
from mlnb.strings import Strings

plain_key = functools.lru_cache(1024)(column_key)
# How annotation tools mark an annotation that does not count.
_REJECTED = {"answer": ("reject", "ignore"), "was_cancelled": ("true",), "status": ("discarded", "draft")}
# The step `kind:topic` keeps the objects whose `kind` is `topic`.
_SELECTOR = re.compile(r"([^.:]+):([^.]+)\.")
# The last step `>=50` keeps the labels with at least that score.
_BOUND = re.compile(r">=([0-9]*\.?[0-9]+)")


def _is_rejected(fields: Mapping[str, Any]) -> bool:
    return any(key in fields and _verdict(fields[key]) in _REJECTED[key] for key in _REJECTED)


def _verdict(value: Any) -> str:
    """A tool writes its verdicts in lower case, and only its truth values in other ways."""
    text = "" if value is None else str(value).strip()
    return text.lower() if text.lower() in ("true", "false") else text


def text_in(value: Any) -> str:
    """A value's text. That of an object is what it has under the usual names, at any depth."""
    if isinstance(value, list):
        return " ".join(
            text_in(item) if isinstance(item, dict) else scalar_text(item, "text") for item in value
        )
    if isinstance(value, dict) and any(name in value for name in TEXT_NAMES):
        return " ".join(filter(None, (_inner_text(value.get(name)) for name in TEXT_NAMES)))
    return scalar_text(value, "text")


def _inner_text(value: Any) -> str:
    # Rich text has nodes without any, such as line breaks and pictures.
    if isinstance(value, list):
        return " ".join(filter(None, map(_inner_text, value)))
    return (
        _inner_text([value.get(name) for name in TEXT_NAMES]) if isinstance(value, dict) else text_in(value)
    )


class _Search:
    """Follows a dotted path through objects, and through lists at any depth."""

    def __init__(self, skip_rejected: bool) -> None:
        self._skip_rejected = skip_rejected
        self.found = False
        self.rejected = 0
        self.keys_instead: list[str] | None = None

    def values(self, value: Any, path: str) -> Iterator[Any]:
        if not path:
            self.found = True
            yield value
        elif bound := _BOUND.fullmatch(path):
            self.found = True
            yield labels_in(_parsed(value), float(bound[1]))
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self.values(item, path)
        elif isinstance(value, dict):
            yield from self._in_object(value, path)
        elif value not in (None, ""):
            self.keys_instead = self.keys_instead or []

    def _in_object(self, fields: dict[Any, Any], path: str) -> Iterator[Any]:
        # A key may itself hold dots.
        keys = [key for key in fields if f"{path}.".startswith(f"{plain_key(str(key))}.")]
        key = max(keys, key=lambda key: len(str(key)), default=None)
        # An issue's own status says nothing about its labels; a response's stands beside its value.
        marks = {name: fields[name] for name in _REJECTED.keys() & fields.keys() - {key}}
        if "value" not in fields:
            marks.pop("status", None)
        status = _parsed(marks.get("status"))
        if self._skip_rejected and isinstance(status, list) and isinstance(_parsed(fields.get(key)), list):
            # Hugging Face stores a list of objects as an object of lists.
            pairs = itertools.zip_longest(_parsed(fields[key]), status)
            yield from self.values([{"value": None, key: one, "status": its} for one, its in pairs], path)
        elif self._skip_rejected and _is_rejected(marks):
            self.rejected += 1
        elif key is not None:
            rest = path[len(plain_key(str(key))) + 1 :]
            if rest or not (self._skip_rejected and isinstance(fields[key], str) and is_denied(fields)):
                yield from self.values(fields[key], rest)
        elif (selector := _SELECTOR.match(path)) and selector[1] in map(plain_key, map(str, fields)):
            if any(
                plain_key(str(key)) == selector[1] and plain_key(str(fields[key])) == selector[2]
                for key in fields
            ):
                yield from self.values(fields, path[selector.end() :])
        elif fields:
            self.keys_instead = self.keys_instead or list(map(str, fields))


class NestedReader:
    """Makes plain columns of text, or of lists of labels, from nested ones."""

    def __init__(self, columns: Columns, context: ReadContext) -> None:
        self._columns = columns
        self._context = context
        self._found: set[int] = set()
        self._has_verdicts: bool | None = None

    def read(
        self, table: Mapping[int, Column], faults: dict[int, str], count: int
    ) -> tuple[dict[int, Column], Bools]:
        """The table with the columns that were made, and which rows have only rejected annotations.

        A column that is only a source of others may be a list of Python values.
        """
        columns, made = self._columns, {}
        rejected = np.zeros(count, np.bool_)
        for position in columns.verdicts:
            key, column = plain_key(columns.names[position]), table[position]
            if isinstance(column, list) or column.null_count < count:
                verdicts = list(map(_verdict, _python_values(column)))
                # A column of people's answers may have the word `reject` too, but among others.
                if key == "answer" and self._has_verdicts is None and any(verdicts):
                    self._has_verdicts = {"", "accept", *_REJECTED[key]}.issuperset(verdicts)
                    self._context.note_choice()
                if key != "answer" or self._has_verdicts:
                    rejected |= [verdict in _REJECTED[key] for verdict in verdicts]
        for position in columns.used:
            source, path = columns.dotted.get(position, (position, ""))
            may_nest = position in (*columns.text, *columns.labels, *columns.fields, *columns.targets)
            is_objects = may_nest and _has_objects(table[source])
            if position in columns.dotted or position in columns.statuses or is_objects:
                values = _python_values(table[source])
                if position in columns.statuses:
                    pairs = zip(values, _python_values(table[columns.statuses[position]]), strict=True)
                    values, path = [{"value": value, "status": status} for value, status in pairs], "value"
                made[position] = self._column(position, values, path, faults, rejected)
        return {**table, **made}, rejected

    def have_flag_maps(self, table: Mapping[int, Column], count: int) -> Bools:
        """Which rows have a map from labels to flags or scores for their labels."""
        found = np.zeros(count, np.bool_)
        for position in self._columns.labels:
            if position in table and _has_objects(table[position]):
                found |= list(map(is_flag_map, _python_values(table[position])))
        return found

    def _column(
        self, position: int, values: list[Any], path: str, faults: dict[int, str], rejected: Bools
    ) -> Column:
        is_labels = position in self._columns.labels
        if is_labels and position in self._columns.dotted and position not in self._found:
            self._check_questions(position, values[:SAMPLE_ROWS], path)
        search = _Search(skip_rejected=is_labels or position in self._columns.targets)
        cells: list[list[str]] = []
        for row, value in enumerate(values):
            before = search.rejected
            try:
                found = list(search.values(_parsed(value), path)) if path else [value]
                cells.append(self._strings(position, list(flattened(found)) if path else found))
            except (ValueError, RecursionError) as error:
                faults.setdefault(row, str(error))
                cells.append([])
            if search.rejected > before and row not in faults:
                rejected[row] |= not found
                self._context.rejected += (search.rejected - before) * bool(found)
        self._check_found(position, search)
        if not (is_labels or position in self._columns.fields or position in self._columns.targets):
            return Strings.of(map(" ".join, cells)).to_arrow()
        offsets, labels = flattened_labels(cells)
        return list_column(offsets, labels.to_arrow())

    def _check_questions(self, position: int, values: list[Any], path: str) -> None:
        """Asks if the labels come from a list with an object for each of several questions."""
        corpus, steps = self._context.corpus, path.split(".")
        if corpus.label_separator or corpus.model_schema is not None:
            return
        for depth in range(len(steps)):
            if selectors := _questions([_all_at(value, steps[:depth]) for value in values], steps[depth:]):
                name = self._columns.names[position].split(".")
                start, end = name[: depth - len(steps)], name[depth - len(steps) :]
                columns = [".".join([*start, step, *end]) for step in selectors[:4]]
                raise self._context.file_error(
                    f"the labels answer several questions, {listing(selectors)}; in place of this label "
                    f"column give {flags('--target-column', columns)} to answer each, or "
                    f"{flags('--label-column', columns[:1])} for one; or add --label-separator none to pool "
                    "them in one set"
                )

    def _strings(self, position: int, values: list[Any]) -> list[str]:
        if position in self._columns.labels:
            labels = [label for value in values for label in labels_in(value)]
            separator = separator_of(self._context.corpus)
            if separator in (None, "none"):
                return labels
            return [part for label in labels for part in label.split(None if separator == " " else separator)]
        if position in self._columns.fields:
            return field_items(values)
        if position in self._columns.targets:
            return [label for value in values for label in labels_in(value)]
        if position in self._columns.text:
            return list(filter(None, map(text_in, values)))
        if len(values) == 1 and not isinstance(values[0], dict):
            return [scalar_text(values[0], "text")]
        return [scalar_text(json.dumps(values, ensure_ascii=False, default=str), "text")] if values else []

    def _check_found(self, position: int, search: _Search) -> None:
        """Raises for a mistyped field, which would read as empty in every row."""
        if position in self._found or position not in self._columns.dotted:
            return
        if search.found:
            self._found.add(position)
            self._context.note_choice()
        elif (keys := search.keys_instead) is not None:
            instead = f"the keys {listing(keys)}" if keys else "a value without keys"
            name = quoted(self._columns.names[position])
            raise self._context.file_error(
                f"no row has the field {name}; on the way to it there is {instead}"
            )


def _all_at(value: Any, steps: list[str]) -> list[Any]:
    """What a path leads to. Nothing in a broken cell, which is reported when it is read."""
    try:
        return list(flattened([*_Search(True).values(_parsed(value), plain_key(".".join(steps)))]))
    except (ValueError, RecursionError):
        return []


def _questions(rows: list[list[Any]], steps: list[str]) -> list[str]:
    """The steps such as `kind:topic` that most rows have an object for, and that lead to different labels."""
    holders: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        pairs = (pair for each in row if isinstance(each, dict) for pair in each.items())
        for key, name in dict.fromkeys(pair for pair in pairs if type(pair[1]) is str and "." not in pair[1]):
            holders[str(key)][f"{key}:{name}"] += plain_key(str(key)) != steps[0]
    for counts in holders.values():
        selectors = [step for step, count in counts.items() if 2 * count > sum(map(bool, rows))]
        answers = [[set(map(str, _all_at(row, [step, *steps]))) for row in rows] for step in selectors]
        if are_questions(answers, may_agree=True):
            return selectors
    return []


def _has_objects(column: Column) -> bool:
    """Whether a column holds structs or maps, other than Annif's {uri: ...}, which Arrow unpacks faster."""
    kind = str(getattr(column, "type", ""))
    return ("struct<" in kind or "map<" in kind) and "struct<uri: large_string>>" not in kind


def _python_values(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    values: list[Any] = column.to_pylist()
    return list(map(_with_dicts, values)) if "map<" in str(column.type) else values


def _with_dicts(value: Any) -> Any:
    """Arrow gives a map as a list of pairs."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)
    if isinstance(value, dict):
        return {key: _with_dicts(item) for key, item in value.items()}
    return list(map(_with_dicts, value)) if isinstance(value, list) else value


def _parsed(value: Any) -> Any:
    """The list or object that a cell spells. Any other value is returned as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value, parse_int=Number, parse_float=Number, strict=False)
    try:
        spelt = notations.parse(value)
    except ValueError:
        raise ValueError(f"{quoted(value)} is a broken or shortened list or object") from None
    return spelt.value if spelt else value
