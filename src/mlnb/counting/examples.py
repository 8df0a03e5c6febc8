"""The training documents that `accurate` keeps, as neighbours and to fit linear weights on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.counting.identities import CORRECTION, Identities
from mlnb.counting.label_sets import rename_labels
from mlnb.counting.sampling import Reservoir
from mlnb.counting.table import MAX_COLUMNS
from mlnb.documents import Strings
from mlnb.runtime.arrays import join_offsets, take_rows
from mlnb.runtime.threads import looked_up
from mlnb.runtime.types import Array, Floats, Ids, Keys, Longs, Vectors
from mlnb.text.terms import joined_vectors

# A budget under which no document is sampled out.
ROOM_FOR_ALL = 1 << 60


class Examples(NamedTuple):
    offsets: Longs
    words: Ids
    counts: Floats
    label_offsets: Longs
    labels: Ids
    hashes: Keys
    ids: Strings
    snippets: Strings
    vectors: Vectors | None = None
    # None in an older file, until `training/updating.py` derives them.
    identities: Identities | None = None

    @property
    def identified(self) -> Identities:
        assert self.identities is not None
        return self.identities

    def take(self, rows: Array) -> "Examples":
        return Examples(
            *take_rows(self.offsets, rows, self.words),
            take_rows(self.offsets, rows, self.counts)[1],
            *take_rows(self.label_offsets, rows, self.labels),
            self.hashes[rows],
            self.ids.take(rows),
            self.snippets.take(rows),
            None if self.vectors is None else self.vectors[rows],
            self.identified.take(rows),
        )

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        offsets, words, counts, label_offsets, labels, hashes, ids, snippets, vectors, _ = zip(
            *parts, strict=True
        )
        return Examples(
            join_offsets(offsets),
            np.concatenate(words),
            np.concatenate(counts),
            join_offsets(label_offsets),
            np.concatenate(labels),
            np.concatenate(hashes),
            Strings.join(ids),
            Strings.join(snippets),
            joined_vectors(vectors),
            Identities.join([part.identified for part in parts]),
        )

    def renamed(self, new_words: Ids, new_labels: Ids) -> "Examples":
        label_offsets, labels = rename_labels(self.label_offsets, self.labels, new_labels)
        return self._replace(
            words=looked_up(new_words, [self.words], 1), label_offsets=label_offsets, labels=labels
        )

    def sizes(self) -> Longs:
        """Bytes per document."""
        strings = np.diff(self.ids.offsets) + np.diff(self.snippets.offsets)
        sizes: Longs = 8 * np.diff(self.offsets) + 4 * np.diff(self.label_offsets) + strings + 40
        return sizes + (0 if self.vectors is None else self.vectors.shape[1])


def example_reservoir(budget: int) -> Reservoir[Examples]:
    # The least cost keeps the number of documents within what a column can name.
    return Reservoir(budget, lambda part: np.maximum(part.sizes(), budget // MAX_COLUMNS + 1), _priorities)


def _priorities(part: Examples) -> Keys:
    """Corrections are the last to be sampled out."""
    return np.where(part.identified.have(CORRECTION), np.uint64(0), part.hashes)
