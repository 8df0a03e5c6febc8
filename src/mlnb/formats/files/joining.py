"""Joining the batches of many small files. Every later step has a fixed cost for each batch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mlnb.documents import Documents, Features, Strings
from mlnb.formats.opening.blocks import BLOCK_BYTES
from mlnb.runtime.arrays import join_offsets

# A batch's arrays take about this much memory even when they are empty.
_BATCH_OVERHEAD_BYTES = 2048


def joined(batches: Iterable[Documents]) -> Iterator[Documents]:
    """The same rows with the same ids, with consecutive small batches joined up to about a block."""
    group: list[Documents] = []
    size = 0
    for batch in batches:
        if group and not _can_join(group[-1], batch):
            yield _join(group)
            group, size = [], 0
        group.append(batch)
        size += _size(batch)
        if size >= BLOCK_BYTES // 2 or batch.live:
            yield _join(group)
            group, size = [], 0
    if group:
        yield _join(group)


def _size(batch: Documents) -> int:
    content = batch.content.data if isinstance(batch.content, Strings) else batch.content.keys
    kept = sum(len(column.data) for column in batch.kept_columns.values())
    return content.nbytes + len(batch.labels.data) + kept + 8 * len(batch) + _BATCH_OVERHEAD_BYTES


def _can_join(last: Documents, batch: Documents) -> bool:
    numbered = last.ids is None and batch.ids is None and batch.first_row == last.first_row + len(last)
    named = last.ids is not None and batch.ids is not None
    alike = last.kept_columns.keys() == batch.kept_columns.keys()
    alike &= last.may_have_row_numbers == batch.may_have_row_numbers
    return (numbered or named) and alike and not batch.live


def _join(group: list[Documents]) -> Documents:
    first, last = group[0], group[-1]
    if len(group) == 1:
        return first
    return Documents(
        _join_content([batch.content for batch in group]),
        join_offsets([batch.label_offsets for batch in group]),
        Strings.join([batch.labels for batch in group]),
        None if first.ids is None else Strings.join([batch.row_ids() for batch in group]),
        first.first_row,
        {name: Strings.join([batch.kept_columns[name] for batch in group]) for name in first.kept_columns},
        first.source if first.source == last.source else f"{first.source} to {last.source}",
        may_have_row_numbers=first.may_have_row_numbers,
    )


def _join_content(parts: list[Any]) -> Strings | Features:
    if isinstance(parts[0], Strings):
        return Strings.join(parts)
    return Features(
        join_offsets([part.offsets for part in parts]),
        np.concatenate([part.keys for part in parts]),
        np.concatenate([part.values for part in parts]),
    )
