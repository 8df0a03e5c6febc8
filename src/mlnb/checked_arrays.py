"""Arrays into and out of a model file. Kernels check no bounds, so every offset and id is checked here."""

import codecs
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mlnb.arrays import Array, Floats, Ids, Keys, Longs, Packed
from mlnb.naive_bayes.postings import Postings, mask_for
from mlnb.naive_bayes.table import COLUMN_SHIFT, MAX_AMOUNT, MAX_COLUMNS, Table
from mlnb.strings import Strings

_PIECE = 1 << 16
_LARGEST = 1e18


class DamageError(Exception):
    """What is wrong with a model's contents. The loader adds the file's name."""


def flattened(entries: Mapping[str, Any]) -> dict[str, Array]:
    """Plain arrays for these entries.

    Strings, postings and (offsets, items) pairs become NAME.offsets and NAME. Postings with a patch add
    NAME.patch.rows, NAME.patch.offsets and NAME.patch.
    """
    arrays: dict[str, Array] = {}
    for name, entry in entries.items():
        if isinstance(entry, Postings):
            if len(entry.patch.starts):
                rows, offsets, items = entry.patch_rows()
                arrays |= flattened({f"{name}.patch.rows": rows, f"{name}.patch": (offsets, items)})
            entry = entry.offsets, entry.entries
        elif isinstance(entry, Strings):
            entry = entry.offsets, entry.data
        if isinstance(entry, tuple):
            arrays[f"{name}.offsets"], arrays[name] = entry
        elif entry is not None:
            arrays[name] = entry
    return arrays


def require(condition: Any, name: str, fault: str = "is out of range") -> None:
    if not condition:
        raise DamageError(f"{name} {fault}")


def field_of(metadata: Any, name: str, kind: type) -> Any:
    """A value of a file's JSON, which must have this type. A number must be one that kernels can take."""
    require(
        isinstance(metadata, dict) and type(metadata.get(name)) is kind,
        name,
        "is missing or of the wrong type",
    )
    require(kind is not float or abs(metadata[name]) < _LARGEST, name)
    require(kind is not int or 0 <= metadata[name] < 2**63, name)
    return metadata[name]


def _pieces(values: Array, overlap: int = 0) -> Iterator[Array]:
    """Each stays in the cache for all that is asked of it, so that a large model is read only once more."""
    flat = values.reshape(-1)
    return (flat[start : start + _PIECE + overlap] for start in range(0, len(flat) - overlap, _PIECE))


def _is_within(values: Array, low: float, below: float) -> bool:
    return all(piece.min() >= low and piece.max() < below for piece in _pieces(values))


def ascends(values: Array, strictly: bool = False) -> bool:
    compare = np.greater if strictly else np.greater_equal
    return all(compare(piece[1:], piece[:-1]).all() for piece in _pieces(values, 1))


class CheckedArrays:
    """A file's arrays by name. Each reader raises DamageError unless the array is as it should be."""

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
        require(_is_within(array, low, below), name)
        return array

    def floats(self, name: str, *shape: int | None, low: float = 0) -> Floats:
        array = self.plain(name, np.float32, *shape)
        require(_is_within(array, max(low, -_LARGEST), _LARGEST), name)
        return array

    def ids(self, name: str, below: int) -> Ids:
        """Distinct ids in ascending order."""
        ids = self.numbers(name, np.int32, None, 0, below)
        require(ascends(ids, strictly=True), name, "is out of order")
        return ids

    def keys(self, name: str) -> Keys:
        keys = self.plain(name, np.uint64)
        require(ascends(keys, strictly=True), name, "is out of order")
        return keys

    def offsets(
        self, name: str, rows: int | None, total: int, longest: int | None = None, kind: type = np.int64
    ) -> Array:
        name += ".offsets"
        offsets = self.plain(name, kind, None if rows is None else rows + 1)
        require(len(offsets) and offsets[0] == 0 and offsets[-1] == total, name)
        for piece in _pieces(offsets, 1):
            require(ascends(piece), name)
            if longest is not None and piece[-1] - piece[0] > longest:
                require(np.diff(piece).max() <= longest, name)
        return offsets

    def lists(self, name: str, rows: int | None, below: int) -> tuple[Longs, Array]:
        items = self.numbers(name, np.int32, None, 0, below)
        return self.offsets(name, rows, len(items), below), items

    def strings(self, name: str, count: int | None = None) -> Strings:
        data = self.plain(name, np.uint8)
        offsets = self.offsets(name, count, len(data))
        if data.max(initial=0) >= 0x80:
            for piece in _pieces(offsets[: np.searchsorted(offsets, len(data))]):
                require(np.all(data[piece] & 0xC0 != 0x80), name, "is not UTF-8")
            decoder = codecs.getincrementaldecoder("utf-8")()
            try:
                for piece in _pieces(data):
                    decoder.decode(piece.tobytes())
                decoder.decode(b"", final=True)
            except UnicodeDecodeError:
                raise DamageError(f"{name} is not UTF-8") from None
        return Strings(data, offsets)

    def postings(
        self, name: str, rows: int, columns: int, all_rows: int = 0, all_columns: int = 0
    ) -> Postings:
        """`all_rows` and `all_columns` count those that came with a patch too, if there are any."""
        all_rows, all_columns = max(all_rows, rows), max(all_columns, columns)
        require(all_columns <= MAX_COLUMNS, name)
        entries = self._entries(name, columns)
        postings = Postings.of(self.offsets(name, rows, len(entries), columns, np.uint32), entries, columns)
        name += ".patch"
        if name not in self and f"{name}.rows" not in self:
            return postings._replace(columns=all_columns)
        changed, entries = self.ids(f"{name}.rows", all_rows), self._entries(name, all_columns)
        offsets = self.offsets(name, len(changed), len(entries), all_columns)
        return postings.with_patch(changed, offsets, entries, all_columns)

    def _entries(self, name: str, columns: int) -> Packed:
        entries, mask = self.plain(name, np.uint32), mask_for(columns)
        require(all((piece & mask).max() < max(columns, 1) for piece in _pieces(entries)), name)
        return entries

    def table(self, name: str, rows: int, columns: int) -> Table:
        cells, below = self.plain(name, np.uint64), columns << int(COLUMN_SHIFT)
        for piece in _pieces(cells):
            require(piece.max() < below and (piece & np.uint64(MAX_AMOUNT)).min() > 0, name)
        return Table(self.offsets(name, rows, len(cells), columns), cells)
