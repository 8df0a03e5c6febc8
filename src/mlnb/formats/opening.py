"""The one place that opens an input and undoes its compression."""

import bz2
import contextlib
import errno
import io
import lzma
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from zlib_ng import gzip_ng, zlib_ng

from mlnb.errors import DataError
from mlnb.formats.urls import check_url, is_url, local_path, open_url

# Enough to tell the format and the encoding.
HEAD_BYTES = 1 << 16

_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def _open_gzip(file: BinaryIO) -> Any:
    # Over twice as fast as the zlib in Python or in pyarrow.
    return gzip_ng.open(file)  # type: ignore[no-untyped-call]


def _open_zstandard(file: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    "gz": _open_gzip,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": _open_zstandard,
}
COMPRESSIONS = tuple(_DECOMPRESSORS)
_DAMAGE: tuple[Any, ...] = (OSError, EOFError, zlib_ng.error, lzma.LZMAError)


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


class Source:
    """An input's bytes, decompressed. `head` shows the first of them without using them up."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name = name
        self.compression: str | None = None
        self._file = self._stored = file
        with self.as_data_error():
            self.head = file.read(HEAD_BYTES)
            if magic := _MAGIC.match(self.head):
                self.compression = cast(str, magic.lastgroup)
                self._file = _DECOMPRESSORS[self.compression](_rewound(self.head, file))
                self.head = self._file.read(HEAD_BYTES)
        self._unread = self.head
        self._ended = len(self.head) < HEAD_BYTES and not self.compression

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes until the end, so that batches do not depend on how a pipe delivers them."""
        data, self._unread = self._unread[:size], self._unread[size:]
        if not self._ended:
            with self.as_data_error():
                data += self._file.read(size - len(data))
            # A terminal would wait for a second Ctrl-D.
            self._ended = len(data) < size
        return data

    def size(self) -> int:
        """The stored bytes of a file that can seek. It loses the place of reading."""
        with self.as_data_error():
            return self._stored.seek(0, os.SEEK_END)

    def seekable_file(self) -> BinaryIO:
        """For formats that keep their index at the end. A pipe has to be held in memory."""
        if self.compression:
            raise DataError(
                f"{self.name}: this format compresses itself; unpack the {self.compression} first"
            )
        if not self._file.seekable():
            return io.BytesIO(self.head + self._file.read())
        self._file.seek(0)
        return self._file

    @contextlib.contextmanager
    def as_data_error(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            what = (
                f"the {self.compression} data is truncated or damaged" if self.compression else "cannot read"
            )
            raise DataError(f"{self.name}: {what}: {error}") from error


@contextlib.contextmanager
def open_source(path: str) -> Iterator[Source]:
    with _open_file(path) as file:
        source = Source(display_name(path), file)
        if not source.head and not source.compression and path.rpartition(".")[2] in COMPRESSIONS:
            raise DataError(f"{path}: the compressed file is truncated: it has no bytes at all")
        yield source


def check_exists(path: str) -> None:
    """Without opening it, which would use up a pipe."""
    if is_url(path):
        check_url(path)
    elif path != "-":
        with _naming(path):
            os.stat(local_path(path))


def _open_file(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if path == "-":
        if sys.stdin is None:
            raise DataError("standard input is closed")
        return contextlib.nullcontext(sys.stdin.buffer)
    if is_url(path):
        return open_url(path)
    with _naming(path):
        return open(local_path(path), "rb")


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "no such file" if error.errno == errno.ENOENT else f"cannot read: {error.strerror}"
        raise DataError(f"{path[:300]}: {cause}") from None
    except ValueError:
        raise DataError(f"{path[:300]!r} is not a file name") from None


class _Prefixed(io.RawIOBase):
    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = cast(io.BufferedIOBase, rest)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)


def _rewound(head: bytes, file: BinaryIO) -> BinaryIO:
    """`file` as it was before `head` was read. Pipes cannot seek."""
    return io.BufferedReader(_Prefixed(head, file))
