"""Corrections as the server and its journal hold them: plain values, which go to the overlay."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlnb.arrays import offsets_of
from mlnb.errors import ModelError
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID
from mlnb.records import Documents, Features
from mlnb.state import ModelState
from mlnb.strings import Strings
from mlnb.text.encoder import encoded
from mlnb.training.blocks import block_of
from mlnb.training.statistics import check_kind
from mlnb.update.amending import amended
from mlnb.update.changes import Changes
from mlnb.update.ledger import Ledger
from mlnb.update.snapshot import Snapshot
from mlnb.vocabulary import Conformer


class Correction(NamedTuple):
    """A document that replaces its twins. Unless it is exact, its text is not answered by look-up."""

    text: str
    labels: Sequence[str]
    id: str | None = None
    is_exact: bool = True


class Corrections(NamedTuple):
    """`forget` has keys from `keys_to_forget`, and comes first. `names` count only for new labels."""

    documents: Sequence[Correction] = ()
    forget: Sequence[int] = ()
    names: Mapping[str, str] = {}


def check_correctable(snapshot: Snapshot) -> None:
    base, cannot = snapshot.overlay.base, "cannot replace or forget documents"
    if base.counts is None:
        raise ModelError(f"a slim model {cannot}: it stores none. Correct the model that it was made from")
    if base.counts.examples is None:
        raise ModelError(
            f"this {base.settings.preset} model {cannot}: it stores none, only their sums. Train it again"
            " on the corrected data, or with the preset accurate, which can"
        )
    if (stored := len(base.counts.examples.hashes)) < base.sizes.documents:
        raise ModelError(
            f"this model {cannot}: max_memory let it store only {stored:,} of its {base.sizes.documents:,}."
            " Train it again on the corrected data, with a larger --max-memory if it is to take corrections"
        )


def _ledger_of(snapshot: Snapshot) -> Ledger:
    check_correctable(snapshot)
    ledger = snapshot.updatable.ledger
    assert ledger is not None
    return ledger


def keys_to_forget(snapshot: Snapshot, ids: Sequence[str]) -> tuple[list[int], list[str]]:
    """The keys of the documents with these ids, which hold in a retrained model too; and the unknown ids."""
    ledger = _ledger_of(snapshot)
    rows, unknown = ledger.named(ids)
    return np.unique(ledger.keys_of(rows)).tolist(), unknown


def conforming(documents: Sequence[Correction], snapshot: Snapshot, may_refuse: bool) -> Sequence[Correction]:
    """The documents with the labels of any vocabulary. With `may_refuse`, it also warns."""
    if (scheme := snapshot.live.scheme) is None:
        return documents
    conformer = Conformer(scheme, may_refuse and scheme.is_closed)
    batch, rows = conformer.conform(_batch_of(documents))
    if may_refuse:
        conformer.report()
    labels, spans = list(batch.labels), pairwise(batch.label_offsets.tolist())
    return [
        documents[row]._replace(labels=list(dict.fromkeys(labels[start:end])))
        for row, (start, end) in zip(rows.tolist(), spans, strict=True)
    ]


def corrected(snapshot: Snapshot, corrections: Corrections, threads: int) -> tuple[Snapshot, Changes]:
    """The corrections in the overlay, however full that gets."""
    forgotten = _ledger_of(snapshot).with_keys(np.array(corrections.forget, np.uint64))
    # A journal may be older than the vocabulary, and what was acknowledged is never refused.
    documents, overlay = conforming(corrections.documents, snapshot, may_refuse=False), snapshot.updatable
    batch = one_batch([_batch_of(documents)] if documents else [], overlay.base, threads)
    are_exact = np.array([document.is_exact for document in documents], np.bool_)
    names = {label: [name] for label, name in corrections.names.items() if name}
    overlay, changes = amended(overlay, batch, are_exact, forgotten, names)
    return Snapshot(overlay), changes


def stored_labels(snapshot: Snapshot, documents: Sequence[Correction]) -> list[list[str] | None]:
    """The labels with which the model stores each of these corrections now, or None if it does not."""
    ledger, overlay = _ledger_of(snapshot), snapshot.updatable
    given = block_of(_batch_of(documents), overlay.base.settings, with_unlabelled=True).identities
    assert given is not None
    rows = ledger.with_texts(given.text_keys)
    stored, found = ledger.identities(rows), dict[tuple[int, int, bool], list[list[str]]]()
    for id_key, text_key, flags, labels in zip(
        *(each.tolist() for each in stored), overlay.labels_of(rows), strict=True
    ):
        # A correction without an id may have taken over one.
        for key in {0, id_key if flags & GIVEN_ID else 0}:
            found.setdefault((key, text_key, bool(flags & CORRECTION)), []).append(labels)
    keys = zip((given.id_keys * given.have(GIVEN_ID)).tolist(), given.text_keys.tolist(), strict=True)
    return [
        _own_among(found.get((*key, document.is_exact), []), document.labels)
        for key, document in zip(keys, documents, strict=True)
    ]


def _own_among(stored: Sequence[list[str]], given: Sequence[str]) -> list[str] | None:
    """Inexact twins are stored side by side, and only their labels tell them apart."""
    return next((labels for labels in stored if set(labels) == set(given)), stored[-1] if stored else None)


def _batch_of(documents: Sequence[Correction]) -> Documents:
    return Documents(
        Strings.of(document.text for document in documents),
        offsets_of([len(document.labels) for document in documents]),
        Strings.of(label for document in documents for label in document.labels),
        Strings.of(document.id or str(row) for row, document in enumerate(documents, 1)),
        given_ids=np.array([bool(document.id) for document in documents], np.bool_),
    )


def one_batch(batches: Sequence[Documents], base: ModelState, threads: int) -> Documents:
    """The batches, of which there may be none, checked and joined, with any encoder's vectors."""
    for batch in batches:
        check_kind(batch, base.is_text)
    if not batches:
        nothing = Features(np.zeros(1, np.int64), np.zeros(0, np.uint64), np.zeros(0, np.float32))
        return Documents.unlabelled(Strings.blank(0) if base.is_text else nothing)
    (batch,) = encoded([Documents.join(batches)], base.settings, threads, True, base.encoder_fingerprint)
    return batch
