"""Parsing JSON records one at a time, within the limits on size and depth."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlnb.errors import quoted
from mlnb.io.opening.blocks import TextStream, too_long
from mlnb.io.tables.nested import Number
from mlnb.io.tables.rows import ReadContext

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

    def __init__(self, text: TextStream, reading: ReadContext) -> None:
        self._text = text
        self._reading = reading
        self._chunks = iter(text.chunks)
        self._partial_character = b""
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
                    raise self._reading.error(self._line, "not valid JSON: expected ',' or ']'")
            if not self._peek():
                raise self._reading.error(self._line, "the JSON array is not closed; the file is truncated")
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
        corpus = self._reading.corpus
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                break
            except json.JSONDecodeError as error:
                buffered = len(self._buffer) - self._position
                incomplete = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if incomplete and buffered > corpus.max_document_bytes:
                    raise self._reading.error(self._line, too_long(corpus.max_document_bytes)) from None
                if not incomplete or not self._fill(min(buffered, corpus.max_document_bytes + 1 - buffered)):
                    self._advance(error.pos)
                    raise self._reading.error(self._line, f"not valid JSON: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise self._reading.error(self._line, _cause(error, corpus.max_json_depth)) from None
        record = _record(self._line, self._buffer[self._position : end], value, corpus.max_json_depth)
        self._advance(end)
        return record

    def _fill(self, wanted: int) -> bool:
        """Read at least `wanted` more bytes into the buffer, or all that remain. False if none did."""
        parts, size = [self._partial_character], 0
        while size < wanted and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            size += len(chunk)
        data = b"".join(parts)
        if not data:
            return False
        # Keep back the last character beyond ASCII: its other bytes may be yet to come.
        tail = re.search(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z", data[-3:]) if size >= wanted else None
        self._partial_character = tail.group() if tail else b""
        data, faults = self._text.check(data[: len(data) - len(self._partial_character)])
        if faults:
            line = self._line + self._buffer.count("\n", self._position) + min(faults)
            raise self._reading.error(line, faults[min(faults)])
        self._buffer, self._position = self._buffer[self._position :] + data.decode(), 0
        return True
