"""JSON records: parsing them within the limits on size and depth, and finding the documents in each."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlnb.errors import quoted
from mlnb.io.corpus import Corpus
from mlnb.io.tables.columns import ID_NAMES, TEXT_NAMES, label_names, text_names
from mlnb.io.tables.labels import Number
from mlnb.io.tables.nested import plain_key
from mlnb.io.tables.rows import ReadContext
from mlnb.io.text_stream import TextStream, too_long

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]*")


class Record(NamedTuple):
    """A JSON object and the line where it starts. `fields` is empty if there is a `fault`."""

    line: int
    size: int
    fields: dict[str, Any]
    fault: str = ""


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} occurs twice")
    return fields


# Numbers stay as they were typed: the label 1.0 is not the label 1.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_duplicate_keys,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda _: None,
    strict=False,
)


def _too_deep(limit: int) -> str:
    return f"the JSON is nested more than {limit} deep; --max-json-depth raises the limit"


def _record(line: int, source: str, value: Any, limit: int) -> Record:
    if source.count("[") + source.count("{") > limit:
        brackets = np.frombuffer(re.sub(r"[^][{}]+", "", _STRING.sub("", source)).encode(), np.uint8)
        if np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0) > limit:
            return Record(line, len(source), {}, _too_deep(limit))
    if not isinstance(value, dict):
        return Record(line, len(source), {}, 'expected an object such as {"text": ..., "labels": [...]}')
    return Record(line, len(source), value)


def _cause(error: Exception, limit: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return _too_deep(limit) if isinstance(error, RecursionError) else str(error)


def parse_line(number: int, line: str, max_depth: int) -> Record:
    try:
        return _record(number, line, _DECODER.decode(line), max_depth)
    except (ValueError, RecursionError) as error:
        return Record(number, len(line), {}, _cause(error, max_depth))


class RecordStream:
    """The objects of a JSON array, or indented objects one after another.

    Such a file may be one line, so it is read by the chunk. Broken syntax cannot be skipped.
    Not ijson or json-stream: both respell numbers (1e3, -0), which are labels here, and name no line.
    """

    def __init__(self, text: TextStream, context: ReadContext) -> None:
        self._context = context
        self._pieces = text.pieces()
        self._buffer = ""
        self._position = 0
        self._line = 1

    def __iter__(self) -> Iterator[Record]:
        while character := self._peek():
            if character != "[":
                yield self._next_record()
                continue
            self._advance(self._position + 1)
            while self._peek() not in ("]", ""):
                yield self._next_record()
                if self._peek() == ",":
                    self._advance(self._position + 1)
                elif self._peek() not in ("]", ""):
                    raise self._context.error(self._line, "not valid JSON: expected ',' or ']'")
            if not self._peek():
                raise self._context.error(self._line, "the JSON array is not closed; the file is truncated")
            self._advance(self._position + 1)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._position, to)
        self._position = to

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while True:
            spaces = _SPACE.match(self._buffer, self._position)
            self._advance(spaces.end() if spaces else self._position)
            if self._position < len(self._buffer) or not self._fill(1):
                return self._buffer[self._position : self._position + 1]

    def _next_record(self) -> Record:
        corpus = self._context.corpus
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                break
            except json.JSONDecodeError as error:
                buffered = len(self._buffer) - self._position
                incomplete = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if incomplete and buffered > corpus.max_document_bytes:
                    raise self._context.error(self._line, too_long(corpus.max_document_bytes)) from None
                if not incomplete or not self._fill(min(buffered, corpus.max_document_bytes + 1 - buffered)):
                    self._advance(error.pos)
                    raise self._context.error(self._line, f"not valid JSON: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise self._context.error(self._line, _cause(error, corpus.max_json_depth)) from None
        record = _record(self._line, self._buffer[self._position : end], value, corpus.max_json_depth)
        self._advance(end)
        return record

    def _fill(self, wanted: int) -> bool:
        """Reads at least `wanted` more characters into the buffer, or all that remain. False if none did."""
        parts, size = [self._buffer[self._position :]], 0
        while size < wanted and (piece := next(self._pieces, "")):
            parts.append(piece)
            size += len(piece)
        if not size:
            return False
        self._buffer, self._position = "".join(parts), 0
        return True


def with_metadata(fields: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """The fields, with those of Annif's `metadata` among them that are texts or in the schema."""
    metadata = fields.get("metadata")
    if not isinstance(metadata, dict):
        return fields
    own, named = set(map(plain_key, fields)), set(map(plain_key, corpus.schema.columns))
    usual = set(map(plain_key, text_names(corpus)))
    return fields | {
        key: value
        for key, value in metadata.items()
        if plain_key(key) in (named | usual if type(value) is str else named) - own
    }


def documents_in(record: Record, context: ReadContext, alone: bool) -> list[Record]:
    """The documents in a record: nearly always itself. `alone` says that the file has no other record."""
    corpus = context.corpus
    fields = with_metadata(record.fields, corpus)
    texts = _keys_named(fields, text_names(corpus))
    if not texts:
        is_document = _keys_named(fields, (*ID_NAMES, *label_names(corpus)))
        rows = [] if is_document else _page(fields, text_names(corpus)) or _split_table(fields)
    elif alone and _is_named_page(fields, texts[0], context):
        rows = [{texts[0]: row} for row in fields[texts[0]]]
    else:
        rows = _transposed(fields, texts, context) if alone else []
    if not rows:
        return [record if fields is record.fields else record._replace(fields=fields)]
    if not context.regrouped:
        context.detected.append("one object that holds many documents")
    context.regrouped = True
    return [Record(record.line, record.size // len(rows), with_metadata(row, corpus)) for row in rows]


def _keys_named(fields: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """The keys that are one of the names, or with which a dotted one starts."""
    wanted = [f"{plain_key(name)}." for name in names]
    starts = {name[: end + 1] for name in wanted for end, mark in enumerate(name) if mark == "."}
    return [key for key in fields if f"{plain_key(key)}." in starts]


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _page(fields: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The rows of {"total": 2, "issues": [...]}: its one list of objects that have a text."""
    lists = [value for value in fields.values() if _is_objects(value) and _keys_named(value[0], names)]
    return lists[0] if len(lists) == 1 else []


def _is_named_page(fields: dict[str, Any], key: str, context: ReadContext) -> bool:
    """Whether all the columns were named through one list, as in issues.fields.summary."""
    names = context.corpus.schema.columns
    through = all(plain_key(name).startswith(f"{plain_key(key)}.") for name in names)
    return bool(context.corpus.schema.texts) and through and _is_objects(fields[key])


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
    labels = _keys_named(fields, label_names(corpus))
    ids = _keys_named(fields, (corpus.schema.id,) if corpus.schema.id else ID_NAMES)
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
    elif isinstance(first, dict) and first and plain_key(texts[0]) in map(plain_key, text_names(corpus)):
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
