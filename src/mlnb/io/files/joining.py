"""Joining the batches of many small files. Every later step has a fixed cost for each batch."""

from collections.abc import Iterable, Iterator

from mlnb.io.opening.blocks import BLOCK_BYTES
from mlnb.records import Documents
from mlnb.strings import Strings

# A batch's arrays take about this much memory even when they are empty.
_BATCH_OVERHEAD_BYTES = 2048


def joined(batches: Iterable[Documents]) -> Iterator[Documents]:
    """The same rows with the same ids, with consecutive small batches joined up to about a block."""
    group: list[Documents] = []
    size = 0
    for batch in batches:
        if group and not _can_join(group[-1], batch):
            yield Documents.join(group)
            group, size = [], 0
        group.append(batch)
        size += _size(batch)
        if size >= BLOCK_BYTES // 2 or batch.live:
            yield Documents.join(group)
            group, size = [], 0
    if group:
        yield Documents.join(group)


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
