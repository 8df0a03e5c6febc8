"""The batches of documents that every layer passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mlnb.runtime.arrays import join_offsets, offsets_of, select_rows, take_rows
from mlnb.runtime.types import Array, Bools, Bytes, Floats, Keys, Longs, Vectors

if TYPE_CHECKING:
    import pyarrow as pa

_RECALLED = 1 << 15
# So many strings are Python objects at a time, while more are encoded or decoded.
_AT_ONCE = 1 << 15


class Strings:
    """Valid UTF-8 strings end to end in one buffer, in Arrow's layout. `offsets` runs from 0 to len(data)."""

    __slots__ = ("_recall", "data", "offsets")

    def __init__(self, data: Bytes, offsets: Longs) -> None:
        # Numba compiles anew for a read-only array, so `data` always is one and `offsets` never.
        if data.flags.writeable:
            data = data.view()
            data.flags.writeable = False
        self.data = data
        self.offsets = offsets if offsets.flags.writeable else offsets.copy()
        self._recall: Callable[[int], str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Strings, (self.data, self.offsets)

    @staticmethod
    def of(strings: Iterable[str]) -> Strings:
        """Encode strings. Raises UnicodeEncodeError for a lone surrogate."""
        pieces, rest = list[Strings](), iter(strings)
        while True:
            encoded = [string.encode() for string in islice(rest, _AT_ONCE)]
            piece = Strings(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(list(map(len, encoded))))
            if len(encoded) < _AT_ONCE:
                return Strings.join([*pieces, piece]) if pieces else piece
            pieces.append(piece)

    @staticmethod
    def of_numbers(numbers: Array) -> Strings:
        padded = numbers.astype("S20")
        characters = padded.view(np.uint8)
        return Strings(characters[characters != 0], offsets_of(np.strings.str_len(padded)))

    @staticmethod
    def blank(count: int) -> Strings:
        return Strings(np.zeros(0, np.uint8), np.zeros(count + 1, np.int64))

    @staticmethod
    def join(parts: Sequence[Strings]) -> Strings:
        data = np.concatenate([np.zeros(0, np.uint8), *(part.data for part in parts)])
        return Strings(data, join_offsets([part.offsets for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return str(self.data.data[self.offsets[row] : self.offsets[row + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        if len(self) > _AT_ONCE:
            return chain.from_iterable(self.pieces(_AT_ONCE))
        text, offsets = str(self.data.data, "utf-8"), self.offsets
        if len(text) < len(self.data):
            offsets = offsets - np.searchsorted(np.flatnonzero(self.data & 0xC0 == 0x80), offsets)
        return iter([text[start:end] for start, end in pairwise(offsets.tolist())])

    def listed(self, rows: Array) -> list[str]:
        data, spans = (
            self.data.data,
            zip(self.offsets[rows].tolist(), self.offsets[1:][rows].tolist(), strict=True),
        )
        return [str(data[start:end], "utf-8") for start, end in spans]

    def recalled(self, rows: list[int]) -> list[str]:
        """`listed`, for a table whose rows are asked for again and again: the latest stay decoded."""
        if self._recall is None:
            # A twin decodes them. A method of this object would make a cycle, and keep a model's file mapped.
            self._recall = functools.lru_cache(_RECALLED)(Strings(self.data, self.offsets).__getitem__)
        return list(map(self._recall, rows))

    def slice(self, first: int, last: int) -> Strings:
        offsets = self.offsets[first : last + 1]
        return Strings(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def pieces(self, rows: int) -> Iterator[Strings]:
        """Slices of at most so many rows. There is always one."""
        return (self.slice(first, first + rows) for first in range(0, max(len(self), 1), rows))

    def take(self, rows: Array) -> Strings:
        offsets, data = take_rows(self.offsets, rows, self.data)
        return Strings(data, offsets)

    def to_arrow(self) -> pa.LargeStringArray:
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        )


@dataclass(frozen=True)
class Features:
    """Ready-made counts, a row per document, in writable contiguous arrays.

    Keys are opaque, unsorted and may repeat within a row. Values are finite and not negative.
    """

    offsets: Longs
    keys: Keys
    values: Floats

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def join(parts: Sequence[Features]) -> Features:
        return Features(
            join_offsets([part.offsets for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def slice(self, first: int, last: int) -> Features:
        offsets = self.offsets[first : last + 1]
        start, end = offsets[0], offsets[-1]
        return Features(offsets - start, self.keys[start:end], self.values[start:end])

    def take(self, rows: Array) -> Features:
        return Features(
            *take_rows(self.offsets, rows, self.keys), take_rows(self.offsets, rows, self.values)[1]
        )


# Never changed, but not frozen: a frozen one is slower to make.
@dataclass(slots=True)
class Documents:
    """A batch of consecutive input rows.

    Row i has the labels labels[label_offsets[i]:label_offsets[i + 1]]: maybe none, maybe with repeats,
    never an empty string. A row's id is its entry in `ids`, or else its number, `first_row` + i.
    """

    content: Strings | Features
    label_offsets: Longs
    labels: Strings
    ids: Strings | None = None
    first_row: int = 1
    kept_columns: Mapping[str, Strings] = field(default_factory=dict)
    source: str = "the documents"
    # From a pipe whose writer may wait for these rows' answers before it sends more.
    live: bool = False
    # The file could not show whether feature 0 numbers its rows. It does if the model has no such feature.
    may_have_row_numbers: bool = False
    # Once a sentence encoder has read them.
    vectors: Vectors | None = None
    # Which of `ids` the user gave. The others are row numbers. None if all were given.
    given_ids: Bools | None = None

    @staticmethod
    def unlabelled(content: Strings | Features, first_row: int = 1) -> Documents:
        return Documents(content, np.zeros(len(content) + 1, np.int64), _NO_STRINGS, None, first_row)

    def __len__(self) -> int:
        return len(self.content)

    def row_ids(self) -> Strings:
        if self.ids is not None:
            return self.ids
        return Strings.of_numbers(np.arange(self.first_row, self.first_row + len(self)))

    def has_id(self) -> Bools:
        """Which rows have an id of their own, and not just a number."""
        return np.full(len(self), self.ids is not None) if self.given_ids is None else self.given_ids

    def take(self, rows: Array) -> Documents:
        """These rows with their labels and ids, and without the kept columns."""
        offsets, places = select_rows(self.label_offsets, rows)
        return Documents(
            self.content.take(rows),
            offsets,
            self.labels.take(places),
            self.row_ids().take(rows),
            source=self.source,
            vectors=None if self.vectors is None else self.vectors[rows],
            given_ids=self.has_id()[rows],
        )

    @staticmethod
    def join(parts: Sequence[Documents]) -> Documents:
        """One or more batches as one, in which each row keeps its id or number."""
        first, last = parts[0], parts[-1]
        if len(parts) == 1:
            return first
        contents: list[Any] = [part.content for part in parts]
        is_numbered = all(part.ids is None for part in parts) and all(
            earlier.first_row + len(earlier) == later.first_row for earlier, later in pairwise(parts)
        )
        kept = [name for name in first.kept_columns if all(name in part.kept_columns for part in parts)]
        return Documents(
            type(first.content).join(contents),
            join_offsets([part.label_offsets for part in parts]),
            Strings.join([part.labels for part in parts]),
            None if is_numbered else Strings.join([part.row_ids() for part in parts]),
            first.first_row,
            {name: Strings.join([part.kept_columns[name] for part in parts]) for name in kept},
            first.source if first.source == last.source else f"{first.source} to {last.source}",
            may_have_row_numbers=first.may_have_row_numbers,
            vectors=None if first.vectors is None else np.concatenate([part.vectors for part in parts]),
            given_ids=None if is_numbered else np.concatenate([part.has_id() for part in parts]),
        )

    def slice(self, first: int, last: int) -> Documents:
        last = min(last, len(self))
        offsets = self.label_offsets[first : last + 1]
        return Documents(
            self.content.slice(first, last),
            offsets - offsets[0],
            self.labels.slice(offsets[0], offsets[-1]),
            None if self.ids is None else self.ids.slice(first, last),
            self.first_row + first,
            {name: column.slice(first, last) for name, column in self.kept_columns.items()},
            self.source,
            self.live and last == len(self),
            vectors=None if self.vectors is None else self.vectors[first:last],
            given_ids=None if self.given_ids is None else self.given_ids[first:last],
        )


_NO_STRINGS = Strings.blank(0)
