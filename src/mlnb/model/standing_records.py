"""The corrections that stand in a model, as a table that reads back as the same records."""

import logging
from collections.abc import Container, Mapping, Sequence
from itertools import zip_longest

import pyarrow as pa

from mlnb.corrections import Correction, batch_of
from mlnb.errors import quoted
from mlnb.io.tables.columns import title_among
from mlnb.io.tables.label_check import SEPARATOR_WORDS
from mlnb.io.writers import record_columns, values_of
from mlnb.records import NO_ID, Schema
from mlnb.reporting import captured, log
from mlnb.state import ModelState
from mlnb.storage.history import History, Version
from mlnb.update.history.versions import as_read_by, stored_records

_IDS_NAMED = 3


def standing_versions(state: ModelState, history: History, made_by: Container[int]) -> dict[int, Version]:
    """By the model's row, the corrections that it holds and that these changes made, with today's labels."""
    taught = [each for each in history.corrections() if each.made in made_by]
    were_labelled = {each.serial for each in taught if each.document and each.document.labels}
    with captured(logging.INFO):
        read = list(as_read_by(state, history, taught).values())
    held = dict[int, Version]()
    for version, rows in zip(read, stored_records(state.store, [each.keys for each in read]), strict=True):
        assert version.document is not None
        for row in [each for each in rows if each.holds(version)][-1:]:
            # A record whose labels were all dropped was not corrected to none.
            if (labels := sorted(row.document.labels)) or version.serial not in were_labelled:
                held[row.row] = version._replace(document=version.document._replace(labels=labels))
    return held


def whole_records(versions: Sequence[Version]) -> list[Correction]:
    """The documents of those versions that have their whole text. Warns of the others."""
    if cut := [quoted(each.document.id) for each in versions if each.document and each.terms]:
        log.warning(
            f"left out {len(cut):,} of the corrections ({', '.join(cut[:_IDS_NAMED])}"
            f"{', ...' * (len(cut) > _IDS_NAMED)}): they named a stored record by its id, and the model keeps"
            " only the opening of its text. Without --current, their ids and labels are listed"
        )
    return [
        each.document._replace(id=each.document.id if each.keys.has_id else None)
        for each in versions
        if each.document and not each.terms
    ]


def columns_of(documents: Sequence[Correction], state: ModelState) -> dict[str, pa.Array]:
    """The model's own columns."""
    schema, columns = state.schema, dict[str, pa.Array]()
    # A model that ignores ids may have another use for the column `id`, which then takes its place.
    id_column = schema.id if schema.id and schema.id != NO_ID else "id"
    columns[id_column] = pa.array([each.id for each in documents], pa.string())
    names = schema.texts or (() if schema.fields else ("text",))
    title = title_among(names) if len(names) > 1 else None
    cells = [_text_cells(each, len(names), title) for each in documents] if names else []
    for place, name in enumerate(names):
        columns[name] = pa.array([row[place] for row in cells], pa.large_string())
    starts = tuple(f"{name}=" for name in schema.targets)
    others = [[label for label in each.labels if not label.startswith(starts)] for each in documents]
    if schema.labels or not starts or any(others):
        columns |= _label_columns(others, state)
    separator = schema.label_separator and SEPARATOR_WORDS.get(schema.label_separator, schema.label_separator)
    for name in schema.targets:
        columns[name] = values_of(name, (each.labels for each in documents), separator)
    return columns | record_columns(batch_of(documents, schema), schema)


def _text_cells(document: Correction, count: int, title: int | None) -> list[str]:
    """A record's texts were joined, so only its title can be told from what stood before and after it."""
    cells, text = [""] * count, document.text.encode()
    start, end = document.title or (0, 0)
    if title is None or start == end or (start and not title) or (end < len(text) and title == count - 1):
        cells[title == 0] = document.text
        return cells
    pieces = {title - 1: text[: max(start - 1, 0)], title: text[start:end], title + 1: text[end + 1 :]}
    return [pieces.get(place, b"").decode(errors="replace") for place in range(count)]


def _label_columns(rows: Sequence[Sequence[str]], state: ModelState) -> Mapping[str, pa.Array]:
    schema = state.schema
    names, labels = list(schema.labels or ["labels"]), {label for row in rows for label in row}
    are_flags = len(names) > 1 and not (
        schema.label_separator or state.labels.lacking(names) == sorted(names)
    )
    if schema.label_mark or (are_flags and labels.issubset(names)):
        return _flag_columns(rows, sorted(labels.difference(names)), schema)
    if schema.label_separator == "none":
        # A cell is then one label, and a column's name may be repeated with a number.
        width = max([len(names), *map(len, rows)])
        names += [f"{names[0]}.{number}" for number in range(1, 1 + width - len(names))]
        return {
            name: pa.array([row[place] if place < len(row) else "" for row in rows], pa.string())
            for place, name in enumerate(names)
        }
    lists = zip_longest(names, [rows], fillvalue=[()] * len(rows))
    return {str(name): pa.array(own, pa.list_(pa.string())) for name, own in lists}


def _flag_columns(rows: Sequence[Sequence[str]], new: Sequence[str], schema: Schema) -> dict[str, pa.Array]:
    if new:
        log.warning(
            f"{len(new):,} of the labels, such as {quoted(new[0])}, have a new column; to read them too, name"
            " all label columns with --label-column"
        )
    no, yes = ("", schema.label_mark) if schema.label_mark else ("0", "1")
    return {
        name: pa.array([yes if name in row else no for row in rows], pa.string())
        for name in (*schema.labels, *new)
    }
