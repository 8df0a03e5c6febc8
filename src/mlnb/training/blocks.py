"""Labelled documents, tokenised and ready to count. Making a block needs no shared state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bytes, Keys, Longs, join_offsets, select_rows, sizes_of
from mlnb.errors import DataError, quoted
from mlnb.jit.kernels import kernel
from mlnb.memory import MemoryBudget
from mlnb.naive_bayes.examples import Identities, text_keys_of
from mlnb.naive_bayes.sample_weights import SampleWeights
from mlnb.records import Documents
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.content import content_keys_of
from mlnb.text.terms import Spans, Terms, field_terms_of, identifying_terms, terms_of, terms_of_records
from mlnb.training.sampling import Reservoir, apart_if_wordless, content_hashes, resampled_rows, with_groups

# Rows without labels may take one part in so many of the stored documents' room.
_SHARE_OF_ROOM = 8
_BATCH_BYTES = 1 << 20


class UnlabelledRows(NamedTuple):
    """Rows without labels, as they were read, while it is open whether they are negatives."""

    documents: Documents
    hashes: Keys

    def take(self, rows: Array) -> "UnlabelledRows":
        return UnlabelledRows(self.documents.take(rows), self.hashes[rows])

    @classmethod
    def join(cls, parts: Sequence["UnlabelledRows"]) -> "UnlabelledRows":
        documents, hashes = zip(*parts, strict=True)
        return UnlabelledRows(Documents.join(documents), np.concatenate(hashes))

    def sizes(self) -> Longs:
        """Bytes per row."""
        content, ids = self.documents.content, self.documents.row_ids()
        per_item = 1 if isinstance(content, Strings) else 12
        sizes: Longs = per_item * sizes_of(content.offsets) + sizes_of(ids.offsets) + 24
        if (fields := self.documents.fields) is not None:
            sizes += np.diff(fields.values.offsets[fields.offsets] + 8 * fields.offsets)
        return sizes

    def batches(self) -> list[Documents]:
        starts = np.flatnonzero(np.diff(np.cumsum(self.sizes()) // _BATCH_BYTES, prepend=-1)).tolist()
        return list(map(self.documents.slice, starts, [*starts[1:], len(self.documents)]))


def unlabelled_reservoir(settings: Settings) -> Reservoir[UnlabelledRows]:
    return Reservoir(MemoryBudget.of(settings).example_bytes // _SHARE_OF_ROOM, UnlabelledRows.sizes)


class Labelled(NamedTuple):
    """Tokenised documents before ids are assigned: their words are hashes, and their labels strings."""

    terms: Terms
    label_offsets: Longs
    labels: Strings
    hashes: Keys
    weights: SampleWeights | None = None

    def take(self, rows: Array) -> "Labelled":
        offsets, places = select_rows(self.label_offsets, rows)
        weights = self.weights and self.weights.take(rows)
        return Labelled(self.terms.take(rows), offsets, self.labels.take(places), self.hashes[rows], weights)

    def resampled(self, half_life: float = 0) -> "Labelled":
        """The documents, each as often as its weight says, under this half-life."""
        return (
            self if self.weights is None else self.take(resampled_rows(self.weights, self.hashes, half_life))
        )

    @classmethod
    def join(cls, parts: Sequence["Labelled"]) -> "Labelled":
        return Labelled(
            Terms.join([part.terms for part in parts]),
            join_offsets([part.label_offsets for part in parts]),
            Strings.join([part.labels for part in parts]),
            np.concatenate([part.hashes for part in parts]),
            SampleWeights.join([part.weights for part in parts], [part.terms.rows for part in parts]),
        )


class Block(NamedTuple):
    """A tokenised batch.

    `spans` is there for text; `ids`, `snippets` and `identities` where documents are to be stored.
    """

    documents: Labelled
    spans: Spans | None = None
    ids: Strings | None = None
    snippets: Strings | None = None
    identities: Identities | None = None
    # How many rows had no label, and those rows themselves if they were set aside.
    unlabelled: int = 0
    unlabelled_rows: UnlabelledRows | None = None
    field_spellings: Strings | None = None

    def spellings(self, places: Longs) -> Strings:
        """Those of the documents' `bare` terms at these places. They are blank where there is no text."""
        terms = self.documents.terms
        if self.spans is None or terms.normalised is None:
            return Strings.blank(len(places))
        if terms.fields is None or self.field_spellings is None:
            return self.spans.spell(terms.normalised, places)
        rows = np.searchsorted(terms.offsets + terms.fields.offsets, places, "right") - 1
        in_text, in_fields = places - terms.fields.offsets[rows], places - terms.offsets[rows + 1]
        is_field = in_text >= terms.offsets[rows + 1]
        words = self.spans.spell(terms.normalised, in_text[~is_field])
        both = Strings.join([words, self.field_spellings.take(in_fields[is_field])])
        return both.take(np.argsort(np.argsort(is_field, kind="stable")))


def without_zero_weights(batch: Documents) -> Documents:
    return (
        batch if batch.weights is None or batch.weights.all() else batch.take(np.flatnonzero(batch.weights))
    )


def kept_rows(batch: Documents, with_unlabelled: bool) -> Longs:
    return np.flatnonzero(batch.has_labels() | with_unlabelled)


def block_of(batch: Documents, settings: Settings, with_unlabelled: bool = False) -> Block:
    """Tokenise a batch. Its rows without labels are set aside if they may yet be taken as negatives."""
    content, label_offsets = batch.content, batch.label_offsets
    weights = SampleWeights.of(batch)
    ids = batch.row_ids() if settings.keeps_documents else None
    rows, unlabelled = kept_rows(batch, with_unlabelled), np.flatnonzero(~batch.has_labels())
    unlabelled_rows = None
    if len(unlabelled) and settings.ranker and settings.unlabelled != "skip" and not with_unlabelled:
        waiting = replace(batch.take(unlabelled), vectors=None)
        hashes = content_hashes(terms_of_records(waiting, settings), settings.seed)
        hashes = apart_if_wordless(hashes, batch, unlabelled)
        unlabelled_rows = UnlabelledRows(waiting, hashes)
    if len(rows) < len(batch):
        content, label_offsets = content.take(rows), np.append(label_offsets[rows], label_offsets[-1])
        ids = None if ids is None else ids.take(rows)
    terms, spans = terms_of(content, settings, None if batch.titles is None else batch.titles[rows])
    if batch.vectors is not None:
        terms = terms._replace(vectors=batch.vectors[rows])
    snippets = identities = field_spellings = None
    if batch.fields is not None:
        fields, field_spellings = field_terms_of(batch.fields.take(rows), settings)
        terms = terms._replace(fields=fields)
    if ids is not None:
        keys = text_keys_of(identifying_terms(terms, settings), content), content_keys_of(batch)[rows]
        identities = Identities.of(ids, batch.has_id()[rows], *keys)
        snippets = (
            _openings(content, settings.snippets)
            if isinstance(content, Strings)
            else Strings.blank(len(rows))
        )
    elif settings.ranker or weights:
        # Stored only while training: for the linear weights, or since their scale is known only at last.
        ids, snippets, identities = *[Strings.blank(len(rows))] * 2, Identities.blank(len(rows))
    hashes = with_groups(content_hashes(terms, settings.seed), batch, rows, settings.seed)
    documents = Labelled(terms, label_offsets, batch.labels, hashes, weights and weights.take(rows))
    return Block(
        documents, spans, ids, snippets, identities, len(unlabelled), unlabelled_rows, field_spellings
    )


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


# So that no budget refuses a long document with a few hundred labels.
_ALWAYS_ALLOWED = 2_000_000


def most_counts_at_once(settings: Settings) -> int:
    """How many unpruned counts `max_memory` has room for, beside a full table."""
    return max(MemoryBudget.of(settings).chunk_load, _ALWAYS_ALLOWED)


def counts_per_row(documents: Labelled) -> Longs:
    """Words times labels. A label that is repeated counts again."""
    counts: Longs = documents.terms.sizes() * sizes_of(documents.label_offsets)
    return counts


def check_rows(batch: Documents, documents: Labelled, settings: Settings, rows_before: int) -> None:
    """Refuse a row past the limit. `documents` are the batch's `kept_rows`, tokenised.

    `rows_before` is the number of rows in earlier files, which `batch.first_row` includes.
    """
    limit, label_offsets = most_counts_at_once(settings), documents.label_offsets
    for place in np.flatnonzero(counts_per_row(documents) > limit).tolist():
        words = int(documents.terms.sizes()[place])
        labels = len(set(documents.labels.slice(label_offsets[place], label_offsets[place + 1])))
        if words * labels > limit:
            row = int(kept_rows(batch, with_unlabelled=documents.terms.rows == len(batch))[place])
            number = batch.first_row + row - rows_before
            where = f"document {number}" if batch.ids is None else f"id {quoted(batch.ids[row])}"
            pairs = " and word pairs" * (settings.word_pairs and documents.terms.normalised is not None)
            raise DataError(
                f"{batch.source}, {where}: its {words:,} distinct words{pairs} times its {labels:,} labels"
                f" are more than the {limit:,} counts that one document may make; shorten it, or train"
                " with a larger --max-memory"
            )
