"""What a journal's entries mean to a model: replaying them, and trimming those that its file holds."""

import functools
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence

from mlnb.errors import DataError, MlnbError, ModelError, OutputError, UsageError
from mlnb.files import FilePath
from mlnb.model.corrections import Correction, Corrections, check_correctable, corrected, stored_labels
from mlnb.reporting import captured, log
from mlnb.storage.journal import Entry, Journal, journal_of, read_on, rewrite
from mlnb.update.snapshot import Snapshot


def encoded(corrections: Corrections) -> bytes:
    documents = [
        {"id": each.id, "text": each.text, "labels": list(each.labels), "exact": each.is_exact}
        for each in corrections.documents
    ]
    fields = {
        "documents": documents,
        "forget": [f"{key:016x}" for key in corrections.forget],
        "names": dict(corrections.names),
    }
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def _decoded(entry: Entry, path: str) -> Corrections:
    try:
        fields = json.loads(entry.content)
        documents = [Correction(d["text"], d["labels"], d["id"], d["exact"]) for d in fields["documents"]]
        return Corrections(documents, [int(key, 16) for key in fields["forget"]], dict(fields["names"]))
    except (ValueError, TypeError, LookupError, RecursionError):
        raise ModelError(f"{path}: entry {entry.sequence} of the journal is malformed") from None


def applied_sequence(snapshot: Snapshot, journal: Journal) -> int:
    """The last of the journal's entries that the snapshot has; 0 for none."""
    mark = snapshot.live.journal_mark
    return mark[1] if mark is not None and journal.header is not None and mark[0] == journal.header.id else 0


def marked(snapshot: Snapshot, journal: Journal) -> Snapshot:
    """The snapshot, noting that it has the whole journal."""
    if journal.header is None or applied_sequence(snapshot, journal) >= journal.sequence:
        return snapshot
    return snapshot.with_mark((journal.header.id, journal.sequence))


def unapplied(snapshot: Snapshot, journal: Journal) -> list[Corrections]:
    """The entries that the snapshot lacks."""
    applied = applied_sequence(snapshot, journal)
    return [_decoded(entry, journal.path) for entry in journal.entries if entry.sequence > applied]


def replayed(snapshot: Snapshot, journal: Journal, entries: Sequence[Corrections], threads: int) -> Snapshot:
    """The snapshot with the entries that `unapplied` gave."""
    try:
        # Whoever sent the corrections has had their warnings.
        with captured(logging.WARNING):
            for corrections in _joined(entries):
                snapshot, _ = corrected(snapshot, corrections, threads)
    except (DataError, UsageError) as error:
        raise ModelError(f"{journal.path}: cannot apply the journal: {error}") from None
    return marked(snapshot, journal)


def _joined(entries: Sequence[Corrections]) -> Iterator[Corrections]:
    """Join neighbouring entries wherever one call gives what several would."""
    documents, forget, names = list[Correction](), list[int](), dict[str, str]()
    labels = set[str]()
    for entry in entries:
        # A call forgets first, and inexact documents that follow each other in it do not replace each other.
        meeting = [*documents[-1:], *entry.documents[:1]]
        if documents and (entry.forget or not any(each.is_exact for each in meeting)):
            yield Corrections(documents, forget, names)
            documents, forget, names, labels = [], [], {}, set()
        documents += entry.documents
        forget += entry.forget
        # Only the entry that makes a label names it.
        names |= {label: name for label, name in entry.names.items() if label not in labels}
        labels.update(label for each in entry.documents for label in each.labels)
    if documents or forget:
        yield Corrections(documents, forget, names)


def why_uncorrectable(snapshot: Snapshot) -> str | None:
    try:
        check_correctable(snapshot)
    except ModelError as error:
        return str(error)
    return None


def takes_journal(snapshot: Snapshot, journal: Journal) -> bool:
    """Whether the model can take the journal's corrections. Warns if that leaves some out."""
    reason = why_uncorrectable(snapshot)
    if reason is not None and journal.entries:
        log.warning(f"{journal.path}: its corrections are left out: {reason}")
    return reason is None


def with_journal(snapshot: Snapshot, journal: Journal, threads: int) -> Snapshot:
    """A model as read from its file, with the corrections that the file lacks.

    Read the journal first: it may be trimmed for a newer file at any time, but never for an older one.
    """
    if journal.header is None or not takes_journal(snapshot, journal):
        return snapshot
    note_replay(snapshot, journal)
    return replayed(snapshot, journal, unapplied(snapshot, journal), threads)


def note_replay(snapshot: Snapshot, journal: Journal) -> None:
    if journal.entries and not applied_sequence(snapshot, journal):
        log.info(_all_apply(journal))


def _all_apply(journal: Journal) -> str:
    return (
        f"{journal.path}: all its corrections apply on top of this model;"
        " to start afresh without them, delete that file"
    )


def check_no_corrections(path: FilePath, reason: str) -> None:
    """Refuse to put a model that, for this reason, cannot take corrections in place of one that has some."""
    if (journal := read_on(journal_of(path))).entries:
        raise OutputError(
            f"{path}: the new model could not take the corrections in {journal.path} ({reason});"
            " choose another name, or delete that file first"
        )


def prepare_to_save(snapshot: Snapshot, path: FilePath) -> Callable[[], None]:
    """Raise if the journal of `path` stands against saving there. Return what to do once it is saved."""
    if os.path.exists(journal_of(path).path) and (reason := why_uncorrectable(snapshot)) is not None:
        check_no_corrections(path, reason)
    return functools.partial(_trim_journal, snapshot, path)


def _trim_journal(snapshot: Snapshot, path: FilePath) -> None:
    """After the snapshot was written to `path`: erase from the journal what the model no longer stores.

    The rest stays, for a retrained model to take over.
    """
    try:
        journal = read_on(journal_of(path))
        if (folded := applied_sequence(snapshot, journal)) and why_uncorrectable(snapshot) is None:
            earlier = [entry for entry in journal.entries if entry.sequence <= folded]
            kept = _still_stored(snapshot, earlier, journal.path)
            rewrite(journal, [*kept, *journal.entries[len(earlier) :]], folded)
        elif journal.entries:
            log.info(_all_apply(journal))
    except MlnbError as error:
        log.warning(f"{error}; the model was saved, but its journal may still hold what it has forgotten")


def _still_stored(snapshot: Snapshot, entries: Sequence[Entry], path: str) -> Iterator[Entry]:
    decoded = [_decoded(entry, path) for entry in entries]
    # An earlier correction of the same document would pass for the one that the model stores.
    latest = {(each.id, each.text): place for place, entry in enumerate(decoded) for each in entry.documents}
    current = [
        [each for each in entry.documents if latest[each.id, each.text] == place]
        for place, entry in enumerate(decoded)
    ]
    stored = iter(stored_labels(snapshot, [each for documents in current for each in documents]))
    # A label's name moves to the first document that still has the label.
    names: dict[str, str] = {}
    for entry, corrections, documents in zip(entries, decoded, current, strict=True):
        names |= corrections.names
        kept = [
            Correction(each.text, labels, each.id, each.is_exact)
            for each in documents
            if (labels := next(stored)) is not None
        ]
        own_names = {label: names.pop(label) for each in kept for label in each.labels if label in names}
        if kept or corrections.forget:
            yield Entry(entry.sequence, encoded(Corrections(kept, corrections.forget, own_names)))
