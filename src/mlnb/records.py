"""The batches of documents that every layer passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from mlnb.arrays import (
    Array,
    Bools,
    Floats,
    Keys,
    Longs,
    Vectors,
    join_offsets,
    select_rows,
    take_rows,
)
from mlnb.errors import DataError
from mlnb.strings import Strings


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

    def check_kind(self, is_text: bool | None) -> bool:
        """Whether these are texts, which must agree with a model's `is_text` where that is known."""
        if is_text is not None and isinstance(self.content, Strings) != is_text:
            kinds = "numbered features", "text"
            raise DataError(
                f"{self.source}: holds {kinds[not is_text]}, but the model learns from {kinds[is_text]}"
            )
        return isinstance(self.content, Strings)

    def row_ids(self) -> Strings:
        if self.ids is not None:
            return self.ids
        return Strings.of_numbers(np.arange(self.first_row, self.first_row + len(self)))

    def has_labels(self) -> Bools:
        return np.diff(self.label_offsets) > 0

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
