"""Arrays into and out of a model file. Kernels check no bounds, so every offset and id is checked here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlnb.counting.table import COLUMN_SHIFT, MAX_AMOUNT, MAX_COLUMNS, Table
from mlnb.documents import Strings
from mlnb.index.postings import Postings
from mlnb.runtime.types import Array, Floats, Keys, Longs

_PIECE = 1 << 16
_LARGEST = 1e18


class DamageError(Exception):
    """What is wrong with a model's contents. The loader adds the file's name."""


def flattened(entries: Mapping[str, Any]) -> dict[str, Array]:
    """Plain arrays for these entries. Strings and (offsets, items) pairs become NAME.offsets and NAME."""
    arrays = {}
    for name, entry in entries.items():
        if isinstance(entry, Strings):
            entry = entry.offsets, entry.data
        if isinstance(entry, tuple):
            arrays[f"{name}.offsets"], arrays[name] = entry
        elif entry is not None:
            arrays[name] = entry
    return arrays


def require(condition: Any, name: str, fault: str = "is out of range") -> None:
    if not condition:
        raise DamageError(f"{name} {fault}")


def _masked_range(values: Array, mask: Any) -> tuple[int, int]:
    lowest, highest = int(mask), 0
    for start in range(0, len(values), _PIECE):
        masked = values[start : start + _PIECE] & mask
        lowest, highest = min(lowest, int(masked.min())), max(highest, int(masked.max()))
    return lowest, highest


class CheckedArrays:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays

    def __contains__(self, name: str) -> bool:
        """Half of a pair counts, so that the other is then missed."""
        return name in self._arrays or f"{name}.offsets" in self._arrays

    def within(self, prefix: str) -> "CheckedArrays":
        """Those whose names start so, under the rest of their names."""
        own = (name for name in self._arrays if name.startswith(prefix))
        return CheckedArrays({name.removeprefix(prefix): self._arrays[name] for name in own})

    def plain(self, name: str, kind: type, *shape: int | None) -> Array:
        """None in `shape` allows any length."""
        require(name in self._arrays, name, "is missing")
        array, shape = self._arrays[name], shape or (None,)
        fits = array.ndim == len(shape) and all(
            want in (None, has) for want, has in zip(shape, array.shape, strict=False)
        )
        require(array.dtype == kind and fits, name, "has the wrong type or shape")
        return array

    def numbers(self, name: str, kind: type, length: int | None, low: float, below: float) -> Array:
        array = self.plain(name, kind, length)
        require(len(array) == 0 or (array.min() >= low and array.max() < below), name)
        return array

    def floats(self, name: str, *shape: int | None, low: float = 0) -> Floats:
        array = self.plain(name, np.float32, *shape)
        require(array.size == 0 or (array.min() >= max(low, -_LARGEST) and array.max() < _LARGEST), name)
        return array

    def keys(self, name: str) -> Keys:
        keys = self.plain(name, np.uint64)
        require(np.all(keys[1:] > keys[:-1]), name, "is out of order")
        return keys

    def offsets(
        self, name: str, rows: int | None, total: int, longest: int | None = None, kind: type = np.int64
    ) -> Array:
        name += ".offsets"
        offsets = self.numbers(name, kind, None if rows is None else rows + 1, 0, total + 1)
        require(len(offsets) and offsets[0] == 0 and offsets[-1] == total, name)
        lengths = np.diff(offsets)
        require(
            lengths.min(initial=0) >= 0 and lengths.max(initial=0) <= (total if longest is None else longest),
            name,
        )
        return offsets

    def lists(self, name: str, rows: int | None, below: int) -> tuple[Longs, Array]:
        items = self.numbers(name, np.int32, None, 0, below)
        return self.offsets(name, rows, len(items), below), items

    def strings(self, name: str, count: int | None = None) -> Strings:
        data = self.plain(name, np.uint8)
        offsets = self.offsets(name, count, len(data))
        if data.max(initial=0) >= 0x80:
            require(np.all(data[offsets[offsets < len(data)]] & 0xC0 != 0x80), name, "is not UTF-8")
            try:
                str(data.data, "utf-8")
            except UnicodeDecodeError:
                raise DamageError(f"{name} is not UTF-8") from None
        return Strings(data, offsets)

    def postings(self, name: str, rows: int | None, columns: int) -> Postings:
        entries = self.plain(name, np.uint32)
        postings = Postings.of(self.offsets(name, rows, len(entries), columns, np.uint32), entries, columns)
        require(
            columns <= MAX_COLUMNS and _masked_range(entries, postings.column_mask)[1] < max(columns, 1), name
        )
        return postings

    def table(self, name: str, rows: int, columns: int) -> Table:
        cells = self.numbers(name, np.uint64, None, 0, columns << int(COLUMN_SHIFT))
        require(_masked_range(cells, np.uint64(MAX_AMOUNT))[0] > 0, name)
        return Table(self.offsets(name, rows, len(cells), columns), cells)
