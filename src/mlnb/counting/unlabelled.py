"""Rows without labels, kept aside until the whole input shows whether they are negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.counting.budget import MemoryBudget
from mlnb.counting.sampling import Reservoir
from mlnb.documents import Documents, Features, Strings
from mlnb.runtime.types import Array, Bools, Keys, Longs
from mlnb.settings import Settings

# They may take this part of the stored documents' room.
_SHARE_OF_ROOM = 8
_BATCH_BYTES = 1 << 20


class UnlabelledRows(NamedTuple):
    content: Strings | Features
    ids: Strings
    has_id: Bools
    hashes: Keys

    def take(self, rows: Array) -> "UnlabelledRows":
        return UnlabelledRows(
            self.content.take(rows), self.ids.take(rows), self.has_id[rows], self.hashes[rows]
        )

    @classmethod
    def join(cls, parts: Sequence["UnlabelledRows"]) -> "UnlabelledRows":
        contents, ids, has_id, hashes = zip(*parts, strict=True)
        return UnlabelledRows(
            type(contents[0]).join(contents),
            Strings.join(ids),
            np.concatenate(has_id),
            np.concatenate(hashes),
        )

    def sizes(self) -> Longs:
        """Bytes per row."""
        per_item = 1 if isinstance(self.content, Strings) else 12
        sizes: Longs = per_item * np.diff(self.content.offsets) + np.diff(self.ids.offsets) + 24
        return sizes

    def batches(self) -> list[Documents]:
        whole = Documents.unlabelled(self.content)
        whole.ids, whole.given_ids = self.ids, self.has_id
        starts = np.flatnonzero(np.diff(np.cumsum(self.sizes()) // _BATCH_BYTES, prepend=-1)).tolist()
        return list(map(whole.slice, starts, [*starts[1:], len(whole)]))


def unlabelled_reservoir(settings: Settings) -> Reservoir[UnlabelledRows]:
    return Reservoir(MemoryBudget.of(settings).example_bytes // _SHARE_OF_ROOM, UnlabelledRows.sizes)
