"""A check on an update's files: a few typed rows seldom show that `green tea` is one label."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mlnb.errors import DataError, quoted
from mlnb.io.corpus import Corpus
from mlnb.records import Documents
from mlnb.update.labels import LabelTable

_JOINTS = (" ", ", ", ",", "; ", ";")


def guesses_separator(documents: Any) -> bool:
    """Whether these are files, whose reader must tell by itself what separates the labels."""
    first = documents[0] if isinstance(documents, list | tuple) and documents else documents
    return (
        first.label_separator is None if isinstance(first, Corpus) else isinstance(first, str | os.PathLike)
    )


def without_split_labels(batches: Iterable[Documents], table: LabelTable) -> Iterator[Documents]:
    """Refuses a row whose labels, some of them new, are the pieces of one that the model has."""
    for batch in batches:
        labels, offsets = list(batch.labels), batch.label_offsets
        new = {label for label in set(labels) if table.find(label) < 0}
        for row in np.flatnonzero(np.diff(offsets) > 1).tolist() if new else ():
            own = labels[offsets[row] : offsets[row + 1]]
            for joint in () if new.isdisjoint(own) else _JOINTS:
                if table.find(whole := joint.join(own)) >= 0:
                    raise DataError(
                        f"{batch.source}: the row {quoted(batch.row_ids()[row])} was read as {len(own)}"
                        f" labels, but the model has the one label {quoted(whole)}; give --label-separator"
                        f" '|' to keep it whole, or {joint.strip() or 'space'!r} to split it"
                    )
        yield batch
