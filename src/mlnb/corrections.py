"""A correction as plain values, and the keys by which a record is known in any model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Longs, offsets_of
from mlnb.records import Documents, FieldValues, Schema, no_titles
from mlnb.strings import Strings


class DocumentKey(NamedTuple):
    """Names documents in a way that holds in a retrained model too."""

    # The hash of their id or, for those that were given none, of their content or their terms.
    key: int
    # The hash of the row number of one among those with that content; 0 for all of them.
    row_key: int = 0


class RecordKeys(NamedTuple):
    """One document's `Identities`."""

    has_id: bool
    id_key: int
    text_key: int
    content_key: int

    @property
    def content(self) -> int:
        return self.content_key or self.text_key

    @property
    def record(self) -> int:
        """A record is its id, or else its content."""
        return self.id_key if self.has_id else self.content

    @property
    def document_key(self) -> DocumentKey:
        return DocumentKey(self.id_key) if self.has_id else DocumentKey(self.content, self.id_key)

    @property
    def means_all_copies(self) -> bool:
        """Whether it has neither an id nor a row number, and so names every document with its content."""
        return not (self.has_id or self.id_key)

    def has_content_of(self, other: "RecordKeys") -> bool:
        """Under one id the same terms will do, since a retrained model may read further fields."""
        if self.content_key and self.content_key == other.content_key:
            return True
        is_vague = (self.has_id and other.has_id) or not (self.content_key and other.content_key)
        return is_vague and self.text_key == other.text_key


class Correction(NamedTuple):
    """A document that replaces its duplicates. Unless it is exact, its text is not pinned to its labels."""

    text: str
    labels: Sequence[str]
    id: str | None = None
    is_exact: bool = True
    # The rest of a record, as `Documents` holds it.
    fields: Sequence[str] = ()
    time: float | None = None
    weight: float | None = None
    group: str = ""
    title: tuple[int, int] | None = None

    def with_content_of(self, other: "Correction") -> "Correction":
        """With the parts of the other that a model does not store."""
        return self._replace(text=other.text, fields=other.fields, group=other.group, title=other.title)

    def to_json(self) -> dict[str, Any]:
        rest = {"fields": list(self.fields), "time": self.time, "weight": self.weight, "group": self.group}
        always = {"id": self.id, "text": self.text, "labels": list(self.labels), "exact": self.is_exact}
        given = {name: value for name, value in rest.items() if value not in (None, "", [])}
        return always | given | ({"title": list(self.title)} if self.title else {})

    @staticmethod
    def of(saved: Mapping[str, Any]) -> "Correction":
        time, weight = (float(saved[name]) if name in saved else None for name in ("time", "weight"))
        if not (math.isfinite(time or 0) and 0 <= (weight or 0) <= np.finfo(np.float32).max):
            raise ValueError("a time or a weight is out of range")
        if not all(type(each) is str for each in (saved["text"], saved["id"] or "", *saved["labels"])):
            raise TypeError("a text, an id or a label is no string")
        rest = list(map(str, saved.get("fields", ()))), time, weight, str(saved.get("group", ""))
        start, end = saved.get("title", (0, 0))
        if not (type(start) is type(end) is int and 0 <= start <= end <= 4 * len(saved["text"])):
            raise ValueError("a title is out of range")
        title = (start, end) if "title" in saved else None
        return Correction(saved["text"], saved["labels"], saved["id"], bool(saved["exact"]), *rest, title)


def batch_of(documents: Sequence[Correction], schema: Schema) -> Documents:
    """The documents as the model would read them: a retrained one may have lost some of their columns."""
    batch = Documents(
        Strings.of(each.text for each in documents),
        offsets_of([len(each.labels) for each in documents]),
        Strings.of(label for each in documents for label in each.labels),
        Strings.of(each.id or str(row) for row, each in enumerate(documents, 1)),
        given_ids=np.array([bool(each.id) for each in documents], np.bool_),
    )
    if starts := tuple(f"{column}=" for column in schema.fields):
        rows = [[value for value in each.fields if value.startswith(starts)] for each in documents]
        batch.fields = FieldValues(offsets_of(list(map(len, rows))), Strings.of(chain.from_iterable(rows)))
    if schema.time:
        batch.times = np.array([np.nan if each.time is None else each.time for each in documents], np.float64)
    if schema.weight:
        batch.weights = np.array(
            [1 if each.weight is None else each.weight for each in documents], np.float32
        )
    if schema.group:
        batch.groups = Strings.of(each.group for each in documents)
    if any(each.title for each in documents):
        batch.titles = np.array([each.title or (-1, -1) for each in documents], np.int64)
    return batch


def corrections_in(batch: Documents, is_exact: Bools | bool = True) -> list[Correction]:
    """A correction for each of the batch's rows. Numbered features are left out."""
    count, fields = len(batch), batch.fields or FieldValues.blank(len(batch))
    texts = batch.content if isinstance(batch.content, Strings) else [""] * count
    labels = (list(dict.fromkeys(row)) for row in _rows(batch.label_offsets, batch.labels))
    ids = (name if has_id else None for name, has_id in zip(batch.row_ids(), batch.has_id(), strict=True))
    times, weights = (
        [None] * count if column is None else [None if math.isnan(each) else each for each in column.tolist()]
        for column in (batch.times, batch.weights)
    )
    spans = no_titles(count) if batch.titles is None else batch.titles
    titles = [(start, end) if start >= 0 else None for start, end in spans.tolist()]
    rest = _rows(fields.offsets, fields.values), times, weights, batch.groups or [""] * count, titles
    return list(map(Correction, texts, labels, ids, np.broadcast_to(is_exact, count).tolist(), *rest))


def _rows(offsets: Longs, strings: Strings) -> Iterator[list[str]]:
    items = list(strings)
    return (items[start:end] for start, end in pairwise(offsets))
