"""Tables with a row for each label of a document, as a database's join gives them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from mlnb.arrays import Bools, offsets_of, row_numbers
from mlnb.errors import quoted
from mlnb.io.arrow import Column, longs_of, take
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.strings import Strings


class ScatterCheck:
    """Warns once if the ids of the first batch that had merged rows recur, too late to be merged."""

    def __init__(self) -> None:
        self._ids: Column | None = None
        self._warned = False

    def add(self, documents: Documents, has_merged: bool) -> None:
        if self._warned or documents.ids is None:
            return
        if self._ids is None:
            self._ids = documents.ids.to_arrow() if has_merged else None
            return
        ids = documents.ids.to_arrow()
        # Even in a sorted table, one document may lie across the end of a batch.
        if len(again := ids.filter(pc.is_in(ids, self._ids)).unique()) > 1:
            self._warned = True
            log.warning(
                "%s: rows with one id, such as %s, lie too far apart to be one document; sort them by id",
                documents.source,
                quoted(again[0].as_py()),
            )


def merge_repeats(documents: Documents, usable: Bools) -> tuple[Documents, Bools]:
    """Moves the labels of rows with one id and text to the first of them, and marks the others.

    Only where each has one label, and not all the same: a document that is given twice counts twice.
    """
    merged = np.zeros(len(documents), np.bool_)
    counts = np.diff(documents.label_offsets)
    if documents.ids is None or not isinstance(documents.content, Strings) or counts.max(initial=0) != 1:
        return documents, merged
    codes = longs_of(pc.dictionary_encode(documents.ids.to_arrow()).indices)
    groups = defaultdict(list)
    for row in np.flatnonzero(usable & (counts == 1) & (np.bincount(codes)[codes] > 1)).tolist():
        groups[codes[row], documents.content[row]].append(row)
    owners = np.arange(len(documents))
    for rows in groups.values():
        if len({documents.labels[documents.label_offsets[row]] for row in rows}) > 1:
            owners[rows], merged[rows[1:]] = rows[0], True
    if not merged.any():
        return documents, merged
    owners = owners[row_numbers(documents.label_offsets)]
    offsets = offsets_of(np.bincount(owners, minlength=len(documents)))
    labels = take(documents.labels, np.argsort(owners, kind="stable"))
    return replace(documents, label_offsets=offsets, labels=labels), merged
