"""Named arrays and JSON in one file, in the safetensors layout, under a checksum.

The checksum is the CRC-32 of the whole file with its own eight hexadecimal digits set to zeros.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from mlnb.arrays import Array
from mlnb.checked_arrays import DamageError
from mlnb.errors import ModelError
from mlnb.files import write_through
from mlnb.io.outputs import OPENING
from mlnb.threads import ordered_map, thread_count

FORMAT_VERSION = 3

_TYPES = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}").str
    for kind, sizes in (("u", (1, 2, 4, 8)), ("i", (1, 2, 4, 8)), ("f", (2, 4, 8)))
    for size in sizes
}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
CHECKSUM = slice(8 + len(OPENING), 16 + len(OPENING))
_LARGEST_HEADER = 1 << 24
_MOST_AXES = 32
# A larger file is summed on several threads.
_PIECE = 1 << 27


def write_container(file: BinaryIO, arrays: Mapping[str, Array], model: Mapping[str, Any]) -> None:
    metadata = {
        "checksum": "0" * 8,
        "format": "mlnb",
        "format_version": str(FORMAT_VERSION),
        "model": json.dumps(model),
    }
    directory: dict[str, Any] = {"__metadata__": metadata}
    contents, end = [], 0
    # The layout allows no padding, so the widest items go first to keep all aligned.
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        directory[name] = {
            "dtype": _TYPE_NAMES[array.dtype.str],
            "shape": array.shape,
            "data_offsets": (end, end + array.nbytes),
        }
        contents.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        end += array.nbytes
    text = json.dumps(directory, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    header = bytearray(len(text).to_bytes(8, "little") + text)
    checksum = crc32(header)
    for content in contents:
        checksum = crc32(content, checksum)
    header[CHECKSUM] = b"%08x" % checksum
    file.write(header)
    write_through(file, contents)


def checksum_of(content: memoryview) -> bytes:
    """The digits that a sound file has at CHECKSUM."""
    checksum = crc32(b"0" * 8, crc32(content[: CHECKSUM.start]))
    pieces = [content[start : start + _PIECE] for start in range(CHECKSUM.stop, len(content), _PIECE)]
    for piece, own in zip(pieces, ordered_map(crc32, pieces, thread_count(None)), strict=True):
        checksum = crc32_combine(checksum, own, len(piece))
    return b"%08x" % checksum


def read_container(content: memoryview, source: str) -> tuple[dict[str, Array], dict[str, Any], int]:
    """The arrays, as views of `content`, the model's metadata, and the version of the format."""
    directory, start = _read_header(content, source)
    metadata = directory.pop("__metadata__")
    try:
        end = max((entry["data_offsets"][1] for entry in directory.values()), default=0)
        if start + end > len(content):
            raise DamageError(f"it is cut short, at {len(content):,} of {start + end:,} bytes")
        if checksum_of(content) != content[CHECKSUM]:
            raise DamageError("its checksum does not match")
        arrays, end = {}, 0
        for name, entry in sorted(directory.items(), key=lambda item: item[1]["data_offsets"]):
            kind, shape = np.dtype(_TYPES[entry["dtype"]]), entry["shape"]
            if not 0 < len(shape) <= _MOST_AXES or any(type(axis) is not int or axis < 0 for axis in shape):
                raise DamageError(f"the shape of {name!r} is wrong")
            size = math.prod(shape) * kind.itemsize
            if entry["data_offsets"] != [end, end + size] or (start + end) % kind.itemsize:
                raise DamageError(f"the place of {name!r} is wrong")
            arrays[name] = np.frombuffer(content, kind, math.prod(shape), start + end).reshape(shape)
            end += size
        if start + end != len(content):
            raise DamageError("it has bytes after its last array")
        return arrays, {**json.loads(metadata["model"])}, int(metadata["format_version"])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        raise DamageError("its header is malformed") from None


def _read_header(content: memoryview, source: str) -> tuple[dict[str, Any], int]:
    start = 8 + int.from_bytes(content[:8], "little")
    try:
        directory = json.loads(bytes(content[8:start])) if start < _LARGEST_HEADER else {}
        is_ours, version = (
            directory["__metadata__"]["format"] == "mlnb",
            int(directory["__metadata__"]["format_version"]),
        )
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        is_ours, version = False, 0
        if content[8 : CHECKSUM.start] == OPENING:
            raise DamageError(
                "it is cut short" if len(content) < start < _LARGEST_HEADER else "its header is malformed"
            ) from None
    if not is_ours:
        raise ModelError(f"{source}: not an mlnb model" + ("" if len(content) else ": the file is empty"))
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source}: has format version {version}, newer than this mlnb's {FORMAT_VERSION}: upgrade mlnb"
        )
    if version < 1:
        raise DamageError("its format version is not valid")
    return directory, start
