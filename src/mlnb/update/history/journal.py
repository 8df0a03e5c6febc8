"""The journal of version 0.2.0: replaying it as that version did, and moving it into a history."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnb.corrections import Correction, DocumentKey, RecordKeys, batch_of
from mlnb.errors import DataError, ModelError, UsageError
from mlnb.naive_bayes.examples import GIVEN_ID
from mlnb.reporting import captured
from mlnb.state import NO_ROWS, HistoryMark, ModelState
from mlnb.storage.history import History, Version
from mlnb.storage.journal import Entry, Journal
from mlnb.strings import Strings
from mlnb.text.content import id_keys_of
from mlnb.text.words import string_keys
from mlnb.training.blocks import block_of
from mlnb.update.checks import with_canonical_labels
from mlnb.update.edit import apply
from mlnb.update.history.lessons import Lesson, Step, edit_of, enter, erasures_of
from mlnb.update.history.versions import as_read_by, basis_of, keys_in, stored_at, text_keys_since_release
from mlnb.update.store import live_rows, rows_with_contents, text_id, why_uncorrectable

# So many entries are replayed one by one, and give the very scores that the server gave. More are joined.
_MOST_REPLAYED_APART = 100


class _Request(NamedTuple):
    """An entry of the journal. Forgetting comes first, and `names` count only for labels that it makes."""

    documents: Sequence[Correction] = ()
    forget: Sequence[DocumentKey] = ()
    names: Mapping[str, str] = {}
    version: int = 2

    @staticmethod
    def of(entry: Entry, path: str) -> "_Request":
        try:
            fields = json.loads(entry.content)
            documents = list(map(Correction.of, fields["documents"]))
            forget = [DocumentKey(*(int(part, 16) for part in key.split(":"))) for key in fields["forget"]]
            return _Request(documents, forget, dict(fields["names"]), int(fields.get("version", 1)))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(f"{path}: entry {entry.sequence} of the journal is malformed") from None


def replayed(state: ModelState, journal: Journal, threads: int) -> ModelState:
    """The model with the entries that it lacks."""
    if (
        journal.id is None
        or (mark := state.history_marks.get(journal.id, HistoryMark(0))).number >= journal.sequence
    ):
        return state
    entries = _requests_after(mark.number, journal, state)
    if sum(bool(entry.forget) for entry in entries) > _MOST_REPLAYED_APART:
        entries = list(_with_forgets_postponed(entries, state))
    # The first version of entries was always joined, and answers as it did.
    are_apart = len(entries) <= _MOST_REPLAYED_APART and all(entry.version > 1 for entry in entries)
    # On the model that they were made for, documents with the same terms count as the same.
    by_terms = not any(each.identities.content_keys.any() for each in state.store.examples)
    try:
        # Whoever sent the corrections has had their warnings.
        with captured(logging.INFO):
            for entry in entries if are_apart else _joined(entries):
                # A journal may be older than the vocabulary, and what was acknowledged is never refused.
                edit = with_canonical_labels(state, edit_of(state, entry.documents, entry.names), False)
                edit = edit._replace(by_terms=by_terms, forget=entry.forget)
                state, _ = apply(state, edit, threads, defers_rebuild=True)
    except (DataError, UsageError) as error:
        raise ModelError(f"{journal.path}: cannot apply the journal: {error}") from None
    return replace(
        state, history_marks={**state.history_marks, journal.id: mark._replace(number=journal.sequence)}
    )


def _requests_after(sequence: int, journal: Journal, state: ModelState) -> list[_Request]:
    """The later entries. What they forget gets this model's key: that of its id in NFC, or with its signs."""
    requests = [_Request.of(entry, journal.path) for entry in journal.entries]
    taught = Strings.of(each.id for request in requests for each in request.documents if each.id)
    forgets = any(each.forget for each in requests)
    known = text_keys_since_release(state) if forgets else {}
    for ids in (*state.store.ids, taught) if forgets else ():
        spelt, normal = string_keys(ids), id_keys_of(ids)
        known.update(zip(spelt[spelt != normal].tolist(), normal[spelt != normal].tolist(), strict=True))
    return [
        request._replace(forget=[each._replace(key=known.get(each.key, each.key)) for each in request.forget])
        for entry, request in zip(journal.entries, requests, strict=True)
        if entry.sequence > sequence
    ]


def _with_forgets_postponed(entries: Sequence[_Request], state: ModelState) -> Iterator[_Request]:
    """So that more entries can be joined, forgetting waits until a document could make a difference to it."""
    versions = _versions_of([each for entry in entries for each in entry.documents], state)
    contents = {key for each in versions for key in (each.keys.text_key, each.keys.content_key)}
    upcoming, waiting, hashes, may_be_ids = iter(versions), list[DocumentKey](), set[int](), False
    for entry in entries:
        waiting += entry.forget
        hashes.update(each.key for each in entry.forget)
        may_be_ids |= any(each.key not in contents for each in entry.forget)
        own = [next(upcoming).keys for _ in entry.documents]
        # A document without an id may inherit one, and a label that has gone may come back with a name.
        may_clash = entry.names or (may_be_ids and not all(keys.has_id for keys in own))
        if may_clash or any(hashes & {keys.id_key, keys.text_key, keys.content_key} for keys in own):
            yield _Request(forget=waiting)
            waiting, hashes, may_be_ids = [], set(), False
        yield entry._replace(forget=())
    yield _Request(forget=waiting)


def _joined(entries: Iterable[_Request]) -> Iterator[_Request]:
    """Join neighbouring entries wherever one edit changes the store as several would."""
    documents, forget, names = list[Correction](), list[DocumentKey](), dict[str, str]()
    labels = set[str]()
    for entry in (each for each in entries if each.documents or each.forget):
        # An edit forgets first, and inexact documents that follow each other in it do not replace each other.
        meeting = [*documents[-1:], *entry.documents[:1]]
        if documents and (entry.forget or not any(each.is_exact for each in meeting)):
            yield _Request(documents, forget, names)
            documents, forget, names, labels = [], [], {}, set()
        documents += entry.documents
        forget += entry.forget
        # Only the entry that makes a label names it.
        names |= {label: name for label, name in entry.names.items() if label not in labels}
        labels.update(label for each in entry.documents for label in each.labels)
    if documents or forget:
        yield _Request(documents, forget, names)


def labels_taught(journal: Journal) -> set[str]:
    requests = (_Request.of(entry, journal.path) for entry in journal.entries)
    return {label for request in requests for each in request.documents for label in each.labels}


def has_forgets(journal: Journal) -> bool:
    return any(_Request.of(entry, journal.path).forget for entry in journal.entries)


def migrate(journal: Journal, history: History, state: ModelState) -> None:
    """Enter the journal's entries that the history lacks. They have neither a user nor a time."""
    done = history.fact("journal")
    since = done["sequence"] if done and done["id"] == journal.id else -1
    if journal.id is None or since >= journal.sequence:
        return
    requests, first = _requests_after(since, journal, state), history.last_number + 1
    taught = _versions_of([each for request in requests for each in request.documents], state)
    versions = iter(_with_inherited_ids(taught, state))
    # By the hash of an id, which is all that an entry says of the record that it forgets.
    known = dict[int, RecordKeys]()
    for request in requests:
        steps = [Step(next(versions), None) for _ in request.documents]
        erased = [RecordKeys(False, row_key, key, 0) for key, row_key in request.forget]
        erased += [known[key] for key, _ in request.forget if key in known]
        enter(history, Lesson("", steps, erasures_of(state, erased), request.names, time=None), 0)
        for keys in (step.taught.keys for step in steps):
            if keys.has_id:
                known[keys.id_key] = keys
            else:
                # The journal's own model knows the record only by its terms.
                history.link(keys.record, keys.text_key)
    mark = state.history_marks.get(journal.id)
    if mark is not None and mark.number >= journal.sequence and why_uncorrectable(state) is None:
        enter(history, Lesson("", erased=_forgotten_elsewhere(state, history, first), time=None), 0)
    history.set_fact(
        "journal", {"id": journal.id, "sequence": journal.sequence, "number": history.last_number}
    )


def _with_inherited_ids(versions: Sequence[Version], state: ModelState) -> Iterator[Version]:
    """On its own model, an entry without an id took that of the record with its terms."""
    terms = np.array([each.keys.text_key for each in versions if not each.keys.has_id], np.uint64)
    rows = NO_ROWS if why_uncorrectable(state) else rows_with_contents(state.store, terms)
    named = {row.keys.text_key: row for row in stored_at(state.store, rows) if row.keys.has_id}
    for each in versions:
        assert each.document is not None
        if not each.keys.has_id and (row := named.get(each.keys.text_key)):
            keys = each.keys._replace(has_id=True, id_key=row.keys.id_key)
            yield each._replace(keys=keys, document=each.document._replace(id=row.document.id))
        else:
            yield each


def _forgotten_elsewhere(state: ModelState, history: History, first: int) -> list[Version]:
    """The corrections from this number on that the model lacks: a copy forgot them, and was moved back."""
    with captured(logging.INFO):
        read = as_read_by(state, history, (each for each in history.corrections() if each.made >= first))
    # An entry without an id may have inherited one.
    stored = state.store.identities(live_rows(state.store))
    known = {*stored.id_keys[stored.have(GIVEN_ID)].tolist(), *stored.text_keys.tolist()}
    lacking = (
        each.keys for each in read.values() if known.isdisjoint([each.keys.record, each.keys.text_key])
    )
    return erasures_of(state, lacking)


def _versions_of(documents: Sequence[Correction], state: ModelState) -> list[Version]:
    identities = block_of(batch_of(documents, state.schema), state.settings, with_unlabelled=True).identities
    assert identities is not None
    versions = list[Version]()
    for each, keys in zip(documents, keys_in(identities), strict=True):
        own = (keys, each) if each.id else (keys._replace(id_key=0), each._replace(id=text_id(keys.text_key)))
        versions.append(Version(*own, is_taught=True, basis=basis_of(state, keys)))
    return versions
