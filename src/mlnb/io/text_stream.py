"""A text file as blocks of whole UTF-8 lines, in bounded memory."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from mlnb.arrays import Bools, Bytes, Longs
from mlnb.errors import DataError
from mlnb.io.arrow import cut, is_utf8
from mlnb.io.corpus import Corpus
from mlnb.io.streams import InputStream
from mlnb.reporting import log
from mlnb.strings import Strings

Item = TypeVar("Item")

BLOCK_BYTES = 1 << 20
_BLANKS = b" \t\r\n"
# What files have before their first row: comments, a count file's header, Excel's `sep=`, JSON's bracket.
_PREAMBLE = re.compile(rb"(?:\s*+(?:%.*|#(?: .*)?|\d+ \d+ \d+|(?:Id,)?Data|sep=.|[\[{])[ \r]*\n)*+\s*")

UTF8_OR_UNKNOWN = (None, "utf-8", "utf-8-sig")
# UTF-32's marks come first: the little-endian one begins as UTF-16's does.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")


def too_long(limit: int) -> str:
    return f"the document is longer than {limit:,} bytes; --max-document-bytes raises the limit"


def in_groups(items: Iterable[Item], size_of: Callable[[Item], int], limit: int = 0) -> Iterator[list[Item]]:
    """Groups of consecutive items, each ending once it has `limit` bytes: by default a block's."""
    group: list[Item] = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item) + 1
        if size >= (limit or BLOCK_BYTES):
            yield group
            group, size = [], 0
    if group:
        yield group


@dataclass(frozen=True)
class LineBlock:
    """Whole lines, each ending in a newline. `faults` maps a bad line's index to its error message."""

    data: bytes
    first_line: int
    faults: dict[int, str]

    @cached_property
    def array(self) -> Bytes:
        return np.frombuffer(self.data, np.uint8)

    @cached_property
    def newlines(self) -> Longs:
        return self.find("\n")

    @cached_property
    def starts(self) -> Longs:
        return np.concatenate(([0], self.newlines + 1))[:-1]

    @cached_property
    def ends(self) -> Longs:
        """Where each line's content ends: before its LF or CRLF."""
        ends: Longs = self.newlines - (self.array[self.newlines - 1] == ord("\r"))
        return ends

    def __len__(self) -> int:
        return len(self.newlines)

    def find(self, character: str) -> Longs:
        return np.flatnonzero(self.array == ord(character))

    def line(self, row: int) -> str:
        return self.data[self.starts[row] : self.ends[row]].decode()

    def lines(self) -> Strings:
        return cut(self.array, self.starts, self.ends)

    def line_numbers(self) -> Longs:
        return np.arange(self.first_line, self.first_line + len(self))

    def blank(self) -> Bools:
        """Which lines hold nothing but spaces and tabs."""
        blank: Bools = self.starts == self.ends
        unsure = ~blank & (self.array[self.starts] <= ord(" ")) & (self.array[self.ends - 1] <= ord(" "))
        for row in np.flatnonzero(unsure):
            blank[row] = not self.data[self.starts[row] : self.ends[row]].strip(_BLANKS)
        return blank

    def part(self, first: int, last: int | None = None) -> LineBlock:
        last = len(self) if last is None else last
        start, end = (int(self.newlines[row - 1]) + 1 if row else 0 for row in (first, last))
        faults = {row - first: cause for row, cause in self.faults.items() if first <= row < last}
        return LineBlock(self.data[start:end], self.first_line + first, faults)

    def followed_by(self, other: LineBlock) -> LineBlock:
        faults = self.faults | {row + len(self): cause for row, cause in other.faults.items()}
        return LineBlock(self.data + other.data, self.first_line, faults)


class Span(NamedTuple):
    """A part of a file: a range of bytes that holds whole lines, or a range of Parquet row groups."""

    start: int
    end: int
    first_line: int


class TextStream:
    """An input decoded to UTF-8. `sample` is its beginning, for detection; its last line may be cut short.

    With a `span`, only the first block and that span are read. `lines` counts the span's lines so far.
    """

    def __init__(self, stream: InputStream, corpus: Corpus, span: Span | None = None) -> None:
        self.name = stream.name
        self.encoding = corpus.encoding or detect_encoding(stream)
        self.check = Utf8Check(self.name, known=self.encoding is not None)
        self._stream, self._corpus, self._span, self.lines = stream, corpus, span, 0
        chunks = utf8_chunks(stream, self.encoding, BLOCK_BYTES)
        first = self._first_chunk(chunks)
        self.chunks: Iterable[bytes] = itertools.chain([first], chunks)
        if b"\n" not in first and b"\r" in first[:-1]:
            first = first.replace(b"\r", b"\n")
            self.chunks = (chunk.replace(b"\r", b"\n") for chunk in self.chunks)
        self.sample = first[: first.rfind(b"\n") + 1 or None] if stream.live else first
        if span is not None:
            self.chunks = itertools.chain([first[: first.rfind(b"\n") + 1]], _chunks_of(stream, span))

    def _first_chunk(self, chunks: Iterator[bytes]) -> bytes:
        """The first chunk. On a live pipe, waits for a whole line from which the format can be detected."""
        first = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        noted = False
        while self._stream.live and len(first) < BLOCK_BYTES:
            lines = first[: first.rfind(b"\n") + 1]
            if lines and (self._corpus.format == "lines" or not _PREAMBLE.fullmatch(lines)):
                break
            if lines and not noted:
                log.info("%s: waiting for a line that shows the format; --format lines does not", self.name)
                noted = True
            first += next(chunks, b"")
        return first

    def blocks(self, measure_lines: bool = False) -> Iterator[LineBlock]:
        """Yields the lines in blocks. `measure_lines` applies the size limit to each line, for counts."""
        limit = self._corpus.max_document_bytes
        # glibc keeps freed memory only up to twice the largest piece freed so far. Without this, each
        # block's buffers would go back to the system and be paged in anew.
        np.empty(16 * BLOCK_BYTES, np.uint8)
        line = 1
        for data in self._runs_of_lines():
            if data is None:
                cause = too_long(limit)
                if not self._corpus.skip_bad_rows:
                    raise DataError(f"{self.name}, line {line}: {cause}")
                block = LineBlock(b"?\n", line, {0: cause})
            else:
                data, faults = self.check(data)
                block = _without_inner_boms(LineBlock(data, line, faults))
            if measure_lines and len(block.data) > limit:
                long = np.flatnonzero(block.ends - block.starts > limit)
                block.faults.update(dict.fromkeys(long.tolist(), too_long(limit)))
            if line == 1 and self._span is not None and self._span.start:
                line = self._span.first_line
            else:
                line += len(block)
                self.lines += len(block)
            yield block

    def _runs_of_lines(self) -> Iterator[bytes | None]:
        """Yields whole lines, or None as soon as a line passes the limit; its rest is discarded."""
        # Shorter lines are measured exactly once they are parsed.
        limit = max(self._corpus.max_document_bytes, BLOCK_BYTES) + BLOCK_BYTES
        pending: list[bytes] = []
        size = 0
        for chunk, is_last in self._chunks_to_the_end():
            if is_last:
                # DOS programs end a file with Ctrl-Z.
                chunk = chunk.removesuffix(b"\x1a")
                if not chunk.endswith(b"\n") and (chunk or size):
                    chunk += b"\n"
            if size > limit:
                _, newline, chunk = chunk.partition(b"\n")
                if not newline:
                    continue
                size = 0
            end = chunk.rfind(b"\n") + 1
            if end:
                yield b"".join([*pending, memoryview(chunk)[:end]])
                pending, size = [], 0
            pending.append(chunk[end:])
            size += len(chunk) - end
            if size > limit:
                pending = []
                yield None

    def _chunks_to_the_end(self) -> Iterator[tuple[bytes, bool]]:
        """Each chunk, and whether it is the last. A live pipe is not read ahead."""
        held = b""
        for chunk in filter(None, self.chunks):
            if held:
                yield held, False
            held = chunk
            if self._stream.live:
                whole = chunk.rfind(b"\n") + 1
                yield chunk[:whole], False
                held = chunk[whole:]
        yield held, True


def _chunks_of(stream: InputStream, span: Span) -> Iterator[bytes]:
    """The span's bytes after the first block, in the same chunks as in a sequential read."""
    file = stream.seekable_file()
    start = file.seek(span.start or file.read(BLOCK_BYTES).rfind(b"\n") + 1)
    while start < span.end:
        size = min(BLOCK_BYTES - start % BLOCK_BYTES, span.end - start)
        with stream.as_data_error():
            chunk = file.read(size)
        if len(chunk) < size:
            raise DataError(f"{stream.name}: the file got shorter while it was read")
        start += size
        yield chunk


def _without_inner_boms(block: LineBlock) -> LineBlock:
    """Removes byte-order marks at the start of lines, which files joined with `cat` have."""
    if not (block.array[block.starts] == codecs.BOM_UTF8[0]).any():
        return block
    data = block.data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return LineBlock(data, block.first_line, block.faults)


def detect_encoding(source: InputStream) -> str | None:
    """The Unicode encoding shown by a byte-order mark or by UTF-16's NUL bytes, if any."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if source.head.startswith(mark):
            return encoding
    # Text has no NUL, but UTF-16 has one beside each space, tab, newline and Latin letter.
    even, odd = source.head[0::2].count(0), source.head[1::2].count(0)
    if max(even, odd) > max(len(source.head) / 40, 10 * min(even, odd), 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def utf8_chunks(source: InputStream, encoding: str | None, size: int) -> Iterator[bytes]:
    """The source as UTF-8. If `encoding` is UTF-8 or unknown, validation is left to `Utf8Check`."""
    if encoding in UTF8_OR_UNKNOWN:
        yield from iter(lambda: source.read(size), b"")
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    lines = 1
    while True:
        chunk = source.read(size)
        try:
            data = decoder.decode(chunk, final=not chunk).encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                lines += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise DataError(
                f"{source.name}, line {lines}: not valid {encoding}; the file is truncated, or needs "
                "another --encoding"
            ) from None
        lines += data.count(b"\n")
        yield data
        if not chunk:
            return


class Utf8Check:
    """Validates blocks of lines. Unless `known`, the first non-ASCII block decides: UTF-8 or cp1252."""

    def __init__(self, name: str, known: bool) -> None:
        self._name = name
        self._encoding = "utf-8" if known else None
        self.on_other_encoding: Callable[[], None] = lambda: None

    def __call__(self, data: bytes) -> tuple[bytes, dict[int, str]]:
        """`data` as valid UTF-8, and the error for each line (from 0) that is in another encoding."""
        if data.isascii():
            return data, {}
        valid = is_utf8(data)
        if self._encoding is None:
            self._encoding = "utf-8" if valid or not _looks_like_cp1252(data) else "cp1252"
            if self._encoding == "cp1252":
                self.on_other_encoding()
                log.warning("%s: not UTF-8, so read as Windows-1252; --encoding overrules", self._name)
        if valid and self._encoding == "utf-8":
            return data, {}
        causes = enumerate(map(self._fault, data.split(b"\n")))
        faults = {line: cause for line, cause in causes if cause}
        return data.decode(self._encoding, "replace").encode(), faults

    def _fault(self, line: bytes) -> str | None:
        if line.isascii():
            return None
        if self._encoding == "utf-8":
            return None if _decodes(line, "utf-8") else "not valid UTF-8; name the encoding with --encoding"
        if _decodes(line, "utf-8"):
            return "this line is UTF-8 but others are not; mend the file, or name one with --encoding"
        return None if _decodes(line, "cp1252") else "neither UTF-8 nor Windows-1252; use --encoding"


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _looks_like_cp1252(data: bytes) -> bool:
    """Whether the runs of non-ASCII bytes are short, unlike those of other scripts, and not UTF-8."""
    first = _NON_ASCII_RUN.search(data)
    start = first.start() if first else 0
    runs = _NON_ASCII_RUN.findall(data, start, start + (1 << 20))
    in_utf8 = sum(1 for run in runs if _UTF8_CHARACTER.match(run))
    return 10 * in_utf8 < len(runs) and 10 * sum(len(run) > 3 for run in runs) < len(runs)
