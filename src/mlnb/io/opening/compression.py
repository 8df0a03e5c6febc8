"""Detecting compression by its magic number, and decompressing."""

import bz2
import io
import lzma
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, cast

from zlib_ng import gzip_ng, zlib_ng

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSIONS = ("gz", "bz2", "xz", "zst")
DAMAGE: tuple[Any, ...] = (OSError, EOFError, zlib_ng.error, lzma.LZMAError, zstd.ZstdError)

_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ),
    # The window of `zstd --long=31`. By default the library refuses any over 2^27 bytes.
    "zst": partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_INPUT_BYTES = 1 << 16


def compression_of(head: bytes) -> str | None:
    magic = _MAGIC.match(head)
    return magic.lastgroup if magic else None


def decompressed(file: BinaryIO, compression: str) -> BinaryIO:
    """The content of all the streams in `file`. Reading raises one of DAMAGE for anything else in it."""
    if compression == "gz":
        # Over twice as fast as the zlib in Python or in pyarrow.
        return cast(BinaryIO, gzip_ng.open(file))  # type: ignore[no-untyped-call]
    return io.BufferedReader(_MultiStreamReader(file, _DECOMPRESSORS[compression]))


class _MultiStreamReader(io.RawIOBase):
    """Decompresses concatenated streams, each perhaps followed by NUL padding.

    `bz2.open` and `lzma.open` take padding, or a later stream with a damaged start, for the end of the file.
    """

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ended:
            compressed = b""
            if self._decompressor.eof:
                if not (compressed := self._after_padding()):
                    self._ended = True
                    break
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._file.read(_INPUT_BYTES)):
                raise EOFError("it ends in the middle of a stream")
            if data := self._decompressor.decompress(compressed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
        return 0

    def _after_padding(self) -> bytes:
        compressed: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not compressed and (more := self._file.read(_INPUT_BYTES)):
            compressed = more.lstrip(b"\0")
        return compressed
