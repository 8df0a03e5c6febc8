"""Detecting a file's encoding, and transcoding it to UTF-8.

Not charset-normalizer or chardet. Held to these encodings, they take over three times as many files in other
scripts for Windows-1252; offered those scripts' code pages too, they refuse valid Windows-1252 files.
"""

import codecs
import re
from collections.abc import Callable, Iterator

from mlnb.errors import DataError
from mlnb.io.arrow import is_utf8
from mlnb.io.opening.streams import InputStream
from mlnb.reporting import log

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
