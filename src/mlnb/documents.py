"""The batches that every layer passes: Documents in, Predictions out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mlnb.errors import import_extra
from mlnb.runtime.arrays import Array, Bytes, Floats, Ids, Keys, Longs, join_offsets, offsets_of, take_rows

if TYPE_CHECKING:
    import pyarrow as pa


class Strings:
    """Valid UTF-8 strings end to end in one buffer, in Arrow's layout. `offsets` runs from 0 to len(data)."""

    __slots__ = ("data", "offsets")

    def __init__(self, data: Bytes, offsets: Longs) -> None:
        # Numba compiles anew for a read-only array, so `data` always is one and `offsets` never.
        if data.flags.writeable:
            data = data.view()
            data.flags.writeable = False
        self.data = data
        self.offsets = offsets if offsets.flags.writeable else offsets.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Strings, (self.data, self.offsets)

    @staticmethod
    def of(strings: Iterable[str]) -> Strings:
        """Raises UnicodeEncodeError for a lone surrogate."""
        encoded = [string.encode() for string in strings]
        return Strings(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(list(map(len, encoded))))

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

    def slice(self, first: int, last: int) -> Strings:
        offsets = self.offsets[first : last + 1]
        return Strings(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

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

    def slice(self, first: int, last: int) -> Features:
        offsets = self.offsets[first : last + 1]
        start, end = offsets[0], offsets[-1]
        return Features(offsets - start, self.keys[start:end], self.values[start:end])

    def take(self, rows: Array) -> Features:
        return Features(
            *take_rows(self.offsets, rows, self.keys), take_rows(self.offsets, rows, self.values)[1]
        )


@dataclass(frozen=True)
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

    @staticmethod
    def unlabelled(content: Strings | Features, first_row: int = 1) -> Documents:
        return Documents(content, np.zeros(len(content) + 1, np.int64), _NO_STRINGS, None, first_row)

    def __len__(self) -> int:
        return len(self.content)

    def row_ids(self) -> Strings:
        if self.ids is not None:
            return self.ids
        return Strings.of_numbers(np.arange(self.first_row, self.first_row + len(self)))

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
        )


_NO_STRINGS = Strings.blank(0)
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Prediction:
    """One document's labels, best first. `names` is None unless the model was given label names."""

    id: str
    labels: list[str]
    scores: list[float]
    names: list[str] | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(Sequence[Prediction]):
    """A Prediction per document, in input order, backed by arrays.

    Public: the sequence protocol, `to_sparse` and `to_arrow`. The fields are internal.
    """

    offsets: Longs
    label_ids: Ids
    scores: Floats
    label_table: Strings
    name_table: Strings | None = None
    ids: Strings | None = None
    first_row: int = 1

    @staticmethod
    def join(parts: Sequence[Predictions]) -> Predictions:
        """One model's predictions for consecutive batches, as one."""
        if len(parts) == 1:
            return parts[0]
        numbered = all(part.ids is None for part in parts)
        return Predictions(
            join_offsets([part.offsets for part in parts]),
            np.concatenate([part.label_ids for part in parts]),
            np.concatenate([part.scores for part in parts]),
            parts[0].label_table,
            parts[0].name_table,
            None if numbered else Strings.join([part.row_ids() for part in parts]),
            parts[0].first_row,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, row: int) -> Prediction: ...
    @overload
    def __getitem__(self, row: slice) -> list[Prediction]: ...
    def __getitem__(self, row: int | slice) -> Prediction | list[Prediction]:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        row = range(len(self))[row]
        return self._rows(row, row + 1)[0]

    def __iter__(self) -> Iterator[Prediction]:
        # Many rows at a time: one by one, NumPy's overhead would rival the prediction itself.
        count = len(self)
        for first in range(0, count, _ROWS_AT_ONCE):
            yield from self._rows(first, min(first + _ROWS_AT_ONCE, count))

    def _rows(self, first: int, last: int) -> list[Prediction]:
        offsets = self.offsets[first : last + 1].tolist()
        own = slice(offsets[0], offsets[-1])
        labels, scores = self.label_table.listed(self.label_ids[own]), self.scores[own].tolist()
        names = None if self.name_table is None else self.name_table.listed(self.label_ids[own])
        numbers = range(self.first_row + first, self.first_row + last)
        ids = map(str, numbers) if self.ids is None else self.ids.listed(np.arange(first, last))
        spans = (slice(start - offsets[0], end - offsets[0]) for start, end in pairwise(offsets))
        return [
            Prediction(row_id, labels[span], scores[span], None if names is None else names[span])
            for row_id, span in zip(ids, spans, strict=True)
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Predictions) and list(self) == list(other)

    def __repr__(self) -> str:
        shown = [repr(prediction) for prediction in self[:3]]
        if len(self) > 3:
            shown.append(f"... {len(self) - 3:,} more")
        return f"Predictions([{', '.join(shown)}])"

    def row_ids(self) -> Strings:
        if self.ids is not None:
            return self.ids
        return Strings.of_numbers(np.arange(self.first_row, self.first_row + len(self)))

    def to_sparse(self) -> Any:
        """Scores as a SciPy CSR array: a row per document, a column per entry of `Model.labels`."""
        sparse = import_extra("scipy.sparse", "sklearn", "to_sparse()")
        shape = (len(self), len(self.label_table))
        return sparse.csr_array((self.scores, self.label_ids, self.offsets), shape=shape).sorted_indices()

    def to_arrow(self) -> pa.Table:
        """A table with the columns id, labels, scores and, where the model has them, names."""
        import pyarrow as pa

        flat = {"labels": self.label_table.take(self.label_ids).to_arrow(), "scores": pa.array(self.scores)}
        if self.name_table is not None:
            flat["names"] = self.name_table.take(self.label_ids).to_arrow()
        lists = {name: pa.LargeListArray.from_arrays(self.offsets, values) for name, values in flat.items()}
        return pa.table({"id": self.row_ids().to_arrow(), **lists})


@dataclass(frozen=True)
class WordEvidence:
    """A word's part of a label's Naive Bayes score, and each (start, end) where it stands in the text."""

    word: str
    weight: float
    spans: list[tuple[int, int]]


@dataclass(frozen=True)
class Neighbour:
    """A similar training document that has the label."""

    id: str
    similarity: float
    snippet: str


@dataclass(frozen=True)
class Explanation:
    """Why a label was given. Words and neighbours come strongest first."""

    label: str
    score: float
    name: str | None
    words: list[WordEvidence]
    neighbours: list[Neighbour]
    matched_name: str | None
