"""The records of a request: checking their columns, and reading them by a model's schema."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastapi import HTTPException

from mlnb.errors import DataError
from mlnb.io.batches import documents_of
from mlnb.io.corpus import TABLE_NAME, Purpose
from mlnb.io.tables.columns import TEXT_NAMES
from mlnb.io.tables.nested import plain_key
from mlnb.records import Documents, Schema
from mlnb.reporting import captured, log
from mlnb.server import limits

Record = Mapping[str, Any]

# A remedy that only the command and Python have.
_FLAG_REMEDY = re.compile(r", or name what to read instead with --[a-z-]+")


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
    """The records, each with those of the model's columns that any has, so that some can be read apart."""
    columns = [*schema.columns, *TEXT_NAMES]
    blank = dict.fromkeys(find_columns(columns, keys_of(records)).values())
    return [{**blank, **record} for record in records]


def read_by_schema(
    records: Sequence[Record], schema: Schema, purpose: Purpose = "predict", **options: Any
) -> Documents:
    """The records as documents. `options` are those of `mlnb.read`."""
    try:
        with captured() as messages:
            documents = documents_of(records, schema, purpose, **options)
    except DataError as error:
        raise DataError(_FLAG_REMEDY.sub("", str(error)).replace(TABLE_NAME, "the records", 1)) from None
    # A note on the columns that were read would add a line to the operator's log for every request.
    for level, text in messages:
        if level >= logging.WARNING:
            log.log(level, text)
    return documents
