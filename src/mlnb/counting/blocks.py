"""Labelled documents, tokenised and ready to count. Making a block needs no shared state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.counting.identities import Identities, text_keys_of
from mlnb.counting.sampling import content_hashes
from mlnb.counting.unlabelled import UnlabelledRows
from mlnb.documents import Documents, Strings
from mlnb.runtime.arrays import join_offsets, select_rows
from mlnb.runtime.kernels import kernel
from mlnb.runtime.types import Array, Bytes, Keys, Longs
from mlnb.settings import Settings
from mlnb.text.terms import Spans, Terms, terms_of


class Labelled(NamedTuple):
    """Tokenised documents before ids are assigned: their words are hashes, and their labels strings."""

    terms: Terms
    label_offsets: Longs
    labels: Strings
    hashes: Keys

    def take(self, rows: Array) -> "Labelled":
        offsets, places = select_rows(self.label_offsets, rows)
        return Labelled(self.terms.take(rows), offsets, self.labels.take(places), self.hashes[rows])

    @classmethod
    def join(cls, parts: Sequence["Labelled"]) -> "Labelled":
        return Labelled(
            Terms.join([part.terms for part in parts]),
            join_offsets([part.label_offsets for part in parts]),
            Strings.join([part.labels for part in parts]),
            np.concatenate([part.hashes for part in parts]),
        )


class Block(NamedTuple):
    """`spans` is there for text; `ids`, `snippets` and `identities` where documents are to be stored."""

    documents: Labelled
    spans: Spans | None = None
    ids: Strings | None = None
    snippets: Strings | None = None
    identities: Identities | None = None
    # How many rows had no label, and those rows themselves if they were set aside.
    unlabelled: int = 0
    unlabelled_rows: UnlabelledRows | None = None


def kept_rows(batch: Documents, with_unlabelled: bool) -> Longs:
    return np.flatnonzero((np.diff(batch.label_offsets) > 0) | with_unlabelled)


def block_of(batch: Documents, settings: Settings, with_unlabelled: bool = False) -> Block:
    """Tokenise a batch. Its rows without labels are set aside if they may yet be taken as negatives."""
    content, label_offsets = batch.content, batch.label_offsets
    ids = batch.row_ids() if settings.ranker else None
    rows, unlabelled, unlabelled_rows = (
        kept_rows(batch, with_unlabelled),
        np.flatnonzero(np.diff(label_offsets) == 0),
        None,
    )
    if len(unlabelled) and ids is not None and settings.unlabelled != "skip" and not with_unlabelled:
        waiting = content.take(unlabelled)
        hashes = content_hashes(terms_of(waiting, settings)[0], settings.seed)
        unlabelled_rows = UnlabelledRows(waiting, ids.take(unlabelled), batch.has_id()[unlabelled], hashes)
    if len(rows) < len(batch):
        content, label_offsets = content.take(rows), np.append(label_offsets[rows], label_offsets[-1])
        ids = None if ids is None else ids.take(rows)
    terms, spans = terms_of(content, settings)
    if batch.vectors is not None:
        terms = terms._replace(vectors=batch.vectors[rows])
    snippets = identities = None
    if ids is not None:
        identities = Identities.of(ids, batch.has_id()[rows], text_keys_of(terms, content))
        snippets = (
            _openings(content, settings.snippets)
            if isinstance(content, Strings)
            else Strings.blank(len(rows))
        )
    documents = Labelled(terms, label_offsets, batch.labels, content_hashes(terms, settings.seed))
    return Block(documents, spans, ids, snippets, identities, len(unlabelled), unlabelled_rows)


def _openings(texts: Strings, characters: int) -> Strings:
    data = np.empty(min(len(texts.data), 4 * characters * len(texts)), np.uint8)
    offsets = np.zeros(len(texts.offsets), np.int64)
    _copy_openings(texts.data, texts.offsets, characters, data, offsets)
    return Strings(data[: offsets[-1]].copy(), offsets)


@kernel
def _copy_openings(data: Bytes, offsets: Longs, characters: int, openings: Bytes, ends: Longs) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        started = 0
        for byte in data[offsets[row] : min(offsets[row + 1], offsets[row] + 4 * characters)]:
            started += byte & 0xC0 != 0x80
            if started > characters:
                break
            openings[size] = byte
            size += 1
        ends[row + 1] = size
