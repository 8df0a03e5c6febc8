"""The records of a request: checking their columns, and reading them by a model's schema."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastapi import HTTPException

from mlnb.errors import DataError, quoted
from mlnb.io.batches import documents_of
from mlnb.io.corpus import TABLE_NAME, Purpose
from mlnb.io.tables.columns import listing
from mlnb.io.tables.nested import plain_key
from mlnb.records import Documents, Schema
from mlnb.server import limits

Record = Mapping[str, Any]


def keys_of(records: Sequence[Record]) -> list[str]:
    """The keys that any of the records has. They are the columns of the table that these make."""
    keys = list({key: None for record in records for key in record})
    if len(keys) > limits.COLUMNS:
        raise HTTPException(422, f"the records may have at most {limits.COLUMNS:,} different keys")
    if any(len(key) > limits.KEY_CHARACTERS for key in keys):
        raise HTTPException(422, f"a record's key may have at most {limits.KEY_CHARACTERS:,} characters")
    return keys


def find_columns(columns: Iterable[str | None], keys: Iterable[str]) -> dict[str, str]:
    """The key of each column that is present, as the readers match them. A dotted name leads into a key."""
    known, found = {plain_key(key): key for key in keys}, {}
    for column in filter(None, columns):
        name = plain_key(column)
        while name and name not in known:
            name = name.rpartition(".")[0]
        if name:
            found[column] = known[name]
    return found


def as_table(records: Sequence[Record], schema: Schema) -> list[Record]:
    """The records, each with every column that the model reads, so that any few of them can be read apart.

    As in a data frame, a column is missing only if no record has it.
    """
    keys, needed = keys_of(records), (*schema.texts, *schema.fields)
    found = find_columns([*needed, schema.id, schema.time, schema.weight, schema.group], keys)
    if schema.is_strict and (missing := [column for column in needed if column not in found]):
        raise HTTPException(
            422,
            f"the model reads the column {quoted(missing[0])}, which is missing; it may be null. The records"
            f" have {listing(keys) or 'no keys'}",
        )
    blank = dict.fromkeys(found.values())
    return [{**blank, **record} for record in records]


def read_by_schema(
    records: Sequence[Record], schema: Schema, purpose: Purpose = "predict", **options: Any
) -> Documents:
    """The records as documents. `options` are those of `mlnb.read`."""
    try:
        return documents_of(records, schema, purpose, **options)
    except DataError as error:
        raise DataError(str(error).replace(TABLE_NAME, "the records", 1)) from None
