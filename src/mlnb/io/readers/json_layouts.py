"""JSON objects that are not simply one document: a page of an API's results, or a table by columns."""

from typing import Any

from mlnb.io.readers.json_records import Record
from mlnb.io.tables.columns import ID_NAMES, LABEL_NAMES, TEXT_NAMES, named_columns
from mlnb.io.tables.fields import plain_key
from mlnb.io.tables.rows import ReadContext


def with_metadata(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, with the texts of Annif's `metadata` among them."""
    metadata = fields.get("metadata")
    if not isinstance(metadata, dict):
        return fields
    own = set(map(plain_key, fields))
    texts = {key: text for key, text in metadata.items() if type(text) is str}
    return fields | {key: text for key, text in texts.items() if plain_key(key) in {*TEXT_NAMES} - own}


def documents_in(record: Record, context: ReadContext, alone: bool) -> list[Record]:
    """The documents in a record: nearly always itself. `alone` says that the file has no other record."""
    named = context.corpus.text_column
    fields = record.fields if named else with_metadata(record.fields)
    texts = _keys_named(fields, named or TEXT_NAMES)
    if not texts:
        is_document = _keys_named(fields, (*ID_NAMES, *(context.corpus.label_column or LABEL_NAMES)))
        wanted = named or (*TEXT_NAMES, *context.corpus.model_text_column)
        is_document = is_document or _keys_named(fields, wanted)
        rows = [] if is_document else _page(fields, wanted) or _split_table(fields)
    elif alone and _is_named_page(fields, texts[0], context):
        rows = [{texts[0]: row} for row in fields[texts[0]]]
    else:
        rows = _transposed(fields, texts, context) if alone else []
    if not rows:
        return [record if fields is record.fields else record._replace(fields=fields)]
    if not context.regrouped:
        context.detected.append("one object that holds many documents")
    context.regrouped = True
    return [
        Record(record.line, record.size // len(rows), row if named else with_metadata(row)) for row in rows
    ]


def _keys_named(fields: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """The keys that are one of the names, or with which a dotted one starts."""
    wanted = [f"{plain_key(name)}." for name in names]
    starts = {name[: end + 1] for name in wanted for end, mark in enumerate(name) if mark == "."}
    return [key for key in fields if f"{plain_key(key)}." in starts]


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _page(fields: dict[str, Any], text_names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The rows of {"total": 2, "issues": [...]}: its one list of objects that have a text."""
    lists = [value for value in fields.values() if _is_objects(value) and _keys_named(value[0], text_names)]
    return lists[0] if len(lists) == 1 else []


def _is_named_page(fields: dict[str, Any], key: str, context: ReadContext) -> bool:
    """Whether all the columns were named through one list, as in issues.fields.summary."""
    names = named_columns(context.corpus)
    through = all(plain_key(name).startswith(f"{plain_key(key)}.") for name in names)
    return bool(context.corpus.text_column) and through and _is_objects(fields[key])


def _split_table(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of {"columns": [...], "data": [[...], ...]}."""
    names, rows = fields.get("columns"), fields.get("data")
    if not isinstance(names, list) or not isinstance(rows, list):
        return []
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return []
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]


def _transposed(fields: dict[str, Any], texts: list[str], context: ReadContext) -> list[dict[str, Any]]:
    """The rows of an object whose values are columns: lists, or as pandas writes them, objects by row."""
    corpus, first = context.corpus, fields[texts[0]]
    labels = _keys_named(fields, corpus.label_column or LABEL_NAMES)
    ids = _keys_named(fields, (corpus.id_column,) if corpus.id_column else ID_NAMES)
    if isinstance(first, list) and first:
        columns = {
            key: value
            for key, value in fields.items()
            if isinstance(value, list) and len(value) == len(first)
        }
        # One document may be a list of words.
        is_words = all(isinstance(item, str) and " " not in item for item in first)
        if is_words and not labels and not ids:
            return []
    elif (
        isinstance(first, dict)
        and first
        and plain_key(texts[0]) in map(plain_key, corpus.text_column or TEXT_NAMES)
    ):
        if any(name in first for name in TEXT_NAMES):
            return []
        columns = {
            key: [value[row] for row in first]
            for key, value in fields.items()
            if isinstance(value, dict) and value.keys() == first.keys()
        }
    else:
        return []
    if not columns.keys() >= {*texts, *labels, *ids}:
        return []
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
