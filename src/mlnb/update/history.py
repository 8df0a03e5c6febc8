"""The corrections of a model's journal: recording them, replaying them, and trimming those that are saved."""

import functools
import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from mlnb.arrays import Bools, Longs, Ragged, offsets_of
from mlnb.errors import DataError, MlnbError, ModelError, OutputError, UsageError
from mlnb.files import FilePath
from mlnb.naive_bayes.examples import CORRECTION, GIVEN_ID, Identities
from mlnb.records import Documents, FieldValues, Schema
from mlnb.reporting import captured, log
from mlnb.state import ModelState
from mlnb.storage.journal import Entry, Journal, journal_of, read_on, rewrite
from mlnb.strings import Strings
from mlnb.text.words import string_keys
from mlnb.training.blocks import block_of
from mlnb.update.checks import checked, with_canonical_labels
from mlnb.update.edit import Changes, Edit, apply
from mlnb.update.store import DocumentKey, copies_of, labels_of, why_uncorrectable

_ENTRY_VERSION = 3
# Up to this version of entries, documents with the same terms counted as the same.
_LAST_BY_TERMS = 2
# So many entries are replayed one by one, and give the very scores that the server gave. More are joined.
_MOST_REPLAYED_APART = 100


class Correction(NamedTuple):
    """A document that replaces its duplicates. Unless it is exact, its text is not pinned to its labels."""

    text: str
    labels: Sequence[str]
    id: str | None = None
    is_exact: bool = True
    # The rest of a record, as `Documents` holds it.
    fields: Sequence[str] = ()
    time: float | None = None
    weight: float | None = None
    group: str = ""

    def to_json(self) -> dict[str, Any]:
        rest = {"fields": list(self.fields), "time": self.time, "weight": self.weight, "group": self.group}
        always = {"id": self.id, "text": self.text, "labels": list(self.labels), "exact": self.is_exact}
        return always | {name: value for name, value in rest.items() if value not in (None, "", [])}

    @staticmethod
    def of(saved: Mapping[str, Any]) -> "Correction":
        time, weight = (float(saved[name]) if name in saved else None for name in ("time", "weight"))
        if not (math.isfinite(time or 0) and 0 <= (weight or 0) <= np.finfo(np.float32).max):
            raise ValueError("a time or a weight is out of range")
        rest = list(map(str, saved.get("fields", ()))), time, weight, str(saved.get("group", ""))
        return Correction(saved["text"], saved["labels"], saved["id"], saved["exact"], *rest)


class Corrections(NamedTuple):
    """An entry of the journal. Forgetting comes first, and `names` count only for labels that it makes."""

    documents: Sequence[Correction] = ()
    forget: Sequence[DocumentKey] = ()
    names: Mapping[str, str] = {}
    version: int = _ENTRY_VERSION

    def to_json(self) -> bytes:
        forget = [f"{key:016x}" + f":{row_key:016x}" * bool(row_key) for key, row_key in self.forget]
        fields = {
            "documents": [each.to_json() for each in self.documents],
            "forget": forget,
            "names": dict(self.names),
            "version": self.version,
        }
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()

    @staticmethod
    def of(entry: Entry, path: str) -> "Corrections":
        try:
            fields = json.loads(entry.content)
            documents = list(map(Correction.of, fields["documents"]))
            forget = [DocumentKey(*(int(part, 16) for part in key.split(":"))) for key in fields["forget"]]
            return Corrections(documents, forget, dict(fields["names"]), int(fields.get("version", 1)))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ModelError(f"{path}: entry {entry.sequence} of the journal is malformed") from None


class Learnt(NamedTuple):
    state: ModelState
    changes: Changes
    # What was applied, for the journal: its labels are canonical, and its ids are as they were meant.
    entry: Corrections
    unknown_ids: list[str]


def learn(
    state: ModelState, documents: Sequence[Correction], forget: Sequence[str], names: Mapping[str, str]
) -> Learnt:
    """Check and apply corrections. A rebuild that falls due is left to the caller."""
    edit = _edit_of(Corrections(documents, (), names), state)
    edit, unknown_ids = checked(state, edit._replace(forget_ids=forget))
    (batch,) = edit.batches or ()
    entry = Corrections(
        corrections_in(batch, edit.is_exact),
        edit.forget,
        {label: own[0] for label, own in edit.names.items()},
    )
    return Learnt(*apply(state, _edit_of(entry, state), 1, defers_rebuild=True), entry, unknown_ids)


def _edit_of(corrections: Corrections, state: ModelState) -> Edit:
    documents = corrections.documents
    made = state.labels.lacking(
        corrections.names.keys() & {label for each in documents for label in each.labels}
    )
    names = {label: [corrections.names[label]] for label in made if corrections.names[label]}
    is_exact = np.array([each.is_exact for each in documents], np.bool_)
    return Edit([_batch_of(documents, state.schema)], True, is_exact, forget=corrections.forget, names=names)


def _batch_of(documents: Sequence[Correction], schema: Schema) -> Documents:
    """The documents as the model would read them: a retrained one may have lost some of their columns."""
    batch = Documents(
        Strings.of(each.text for each in documents),
        offsets_of([len(each.labels) for each in documents]),
        Strings.of(label for each in documents for label in each.labels),
        Strings.of(each.id or str(row) for row, each in enumerate(documents, 1)),
        given_ids=np.array([bool(each.id) for each in documents], np.bool_),
    )
    if starts := tuple(f"{column}=" for column in schema.fields):
        rows = [[value for value in each.fields if value.startswith(starts)] for each in documents]
        batch.fields = FieldValues(offsets_of(list(map(len, rows))), Strings.of(chain.from_iterable(rows)))
    if schema.time:
        batch.times = np.array([np.nan if each.time is None else each.time for each in documents], np.float64)
    if schema.weight:
        batch.weights = np.array(
            [1 if each.weight is None else each.weight for each in documents], np.float32
        )
    if schema.group:
        batch.groups = Strings.of(each.group for each in documents)
    return batch


def corrections_in(batch: Documents, is_exact: Bools | bool = True) -> list[Correction]:
    """A correction for each of the batch's rows."""
    assert isinstance(batch.content, Strings)
    count, fields = len(batch), batch.fields or FieldValues.blank(len(batch))
    labels = (list(dict.fromkeys(row)) for row in _rows(batch.label_offsets, batch.labels))
    ids = (name if has_id else None for name, has_id in zip(batch.row_ids(), batch.has_id(), strict=True))
    times, weights = (
        [None] * count if column is None else [None if math.isnan(each) else each for each in column.tolist()]
        for column in (batch.times, batch.weights)
    )
    rest = _rows(fields.offsets, fields.values), times, weights, batch.groups or [""] * count
    return list(map(Correction, batch.content, labels, ids, np.broadcast_to(is_exact, count).tolist(), *rest))


def _rows(offsets: Longs, strings: Strings) -> Iterator[list[str]]:
    items = list(strings)
    return (items[start:end] for start, end in pairwise(offsets))


def applied_sequence(state: ModelState, journal: Journal) -> int:
    """The last of the journal's entries that the model has; 0 for none."""
    return 0 if journal.header is None else state.journal_marks.get(journal.header.id, 0)


def marked(state: ModelState, journal: Journal) -> ModelState:
    """The model, noting that it has the whole journal."""
    if journal.header is None or applied_sequence(state, journal) >= journal.sequence:
        return state
    return replace(state, journal_marks={**state.journal_marks, journal.header.id: journal.sequence})


def unapplied(state: ModelState, journal: Journal) -> list[Corrections]:
    """The entries that the model lacks."""
    applied = applied_sequence(state, journal)
    return [Corrections.of(entry, journal.path) for entry in journal.entries if entry.sequence > applied]


def replayed(state: ModelState, journal: Journal, entries: Sequence[Corrections], threads: int) -> ModelState:
    """The model with the entries that `unapplied` gave."""
    # The first version of entries was always joined, and answers as it did.
    are_apart = len(entries) <= _MOST_REPLAYED_APART and all(entry.version > 1 for entry in entries)
    # On the model that they were made for, older entries do what was acknowledged.
    is_old = not any(each.identities.content_keys.any() for each in state.store.examples)
    try:
        # Whoever sent the corrections has had their warnings.
        with captured(logging.INFO):
            for is_older, run in groupby(entries, lambda entry: entry.version <= _LAST_BY_TERMS):
                for entry in run if are_apart else _joined(run):
                    # A journal may be older than the vocabulary, and what was acknowledged is never refused.
                    edit = with_canonical_labels(state, _edit_of(entry, state), may_refuse=False)
                    if is_older:
                        edit = edit._replace(by_terms=is_old, forget=_with_ids_in_nfc(edit.forget, state))
                    state, _ = apply(state, edit, threads, defers_rebuild=True)
    except (DataError, UsageError) as error:
        raise ModelError(f"{journal.path}: cannot apply the journal: {error}") from None
    return marked(state, journal)


def _with_ids_in_nfc(keys: Sequence[DocumentKey], state: ModelState) -> list[DocumentKey]:
    """An older entry has the hash of an id as it was spelt."""
    known = dict[int, int]()
    for examples in state.store.examples if keys else ():
        spelt, normal = string_keys(examples.ids), examples.identities.id_keys
        differs = (spelt != normal) & examples.identities.have(GIVEN_ID)
        known.update(zip(spelt[differs].tolist(), normal[differs].tolist(), strict=True))
    return [each._replace(key=known.get(each.key, each.key)) for each in keys]


def _joined(entries: Iterable[Corrections]) -> Iterator[Corrections]:
    """Join neighbouring entries wherever one edit changes the store as several would."""
    documents, forget, names = list[Correction](), list[DocumentKey](), dict[str, str]()
    labels = set[str]()
    for entry in entries:
        # An edit forgets first, and inexact documents that follow each other in it do not replace each other.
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


def takes_journal(state: ModelState, journal: Journal) -> bool:
    """Whether a model that was just read can take the journal's corrections. Says what becomes of them."""
    reason = why_uncorrectable(state)
    if reason is not None and journal.entries:
        log.warning(f"{journal.path}: its corrections are left out: {reason}")
    elif journal.entries and not applied_sequence(state, journal):
        _note_that_all_apply(journal)
    return reason is None


def with_journal(state: ModelState, journal: Journal, threads: int) -> ModelState:
    """A model as read from its file, with the corrections that the file lacks.

    Read the journal first: it may be trimmed for a newer file at any time, but never for an older one.
    """
    if journal.header is None or not takes_journal(state, journal):
        return state
    return replayed(state, journal, unapplied(state, journal), threads)


def _note_that_all_apply(journal: Journal) -> None:
    log.info(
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


def prepare_to_save(state: ModelState, path: FilePath) -> Callable[[], None]:
    """Raise if the journal of `path` stands against saving there. Return what to do once it is saved."""
    if os.path.exists(journal_of(path).path) and (reason := why_uncorrectable(state)) is not None:
        check_no_corrections(path, reason)
    return functools.partial(_trim_journal, state, path)


def _trim_journal(state: ModelState, path: FilePath) -> None:
    """After the model was written to `path`: erase from the journal what the model no longer stores.

    The rest stays, for a retrained model to take over.
    """
    try:
        journal = read_on(journal_of(path))
        if (saved := applied_sequence(state, journal)) and why_uncorrectable(state) is None:
            earlier = [entry for entry in journal.entries if entry.sequence <= saved]
            kept = _still_stored(state, earlier, journal.path)
            rewrite(journal, [*kept, *journal.entries[len(earlier) :]], saved)
        elif journal.entries:
            _note_that_all_apply(journal)
    except MlnbError as error:
        log.warning(f"{error}; the model was saved, but its journal may still hold what it has forgotten")


def _still_stored(state: ModelState, entries: Sequence[Entry], path: str) -> Iterator[Entry]:
    decoded = [Corrections.of(entry, path) for entry in entries]
    # An earlier correction of the same document would pass for the one that the model stores.
    latest = {_same_in(each): place for place, entry in enumerate(decoded) for each in entry.documents}
    current = [
        [each for each in entry.documents if latest[_same_in(each)] == place]
        for place, entry in enumerate(decoded)
    ]
    stored = iter(_stored_labels(state, [each for documents in current for each in documents]))
    # A label's name moves to the first document that still has the label.
    names: dict[str, str] = {}
    for entry, corrections, documents, gone in zip(
        entries, decoded, current, _texts_gone(state, decoded), strict=True
    ):
        names |= corrections.names
        kept = [each._replace(labels=labels) for each in documents if (labels := next(stored)) is not None]
        own_names = {label: names.pop(label) for each in kept for label in each.labels if label in names}
        if kept or corrections.forget or gone:
            trimmed = corrections._replace(
                documents=kept, forget=[*corrections.forget, *gone], names=own_names
            )
            yield Entry(entry.sequence, trimmed.to_json())


def _same_in(document: Correction) -> tuple[str | None, ...]:
    """What successive corrections of one document have in common."""
    return document.id, document.text, *sorted(document.fields)


def _copies(state: ModelState, documents: Sequence[Correction]) -> tuple[Identities, dict[int, int]]:
    """The documents' identities, and `copies_of` them in the model."""
    block = block_of(_batch_of(documents, state.schema), state.settings, with_unlabelled=True)
    assert block.identities is not None
    assert block.snippets is not None
    return block.identities, copies_of(state.store, block.identities, block.snippets, state.settings)


def _texts_gone(state: ModelState, entries: Sequence[Corrections]) -> Iterator[list[DocumentKey]]:
    """For each entry, the keys of its texts that the model no longer has.

    In a retrained model its corrections would have removed the training rows with those texts.
    """
    given, copies = _copies(state, [each for entry in entries for each in entry.documents])
    keys = given.keys
    is_gone = ~np.isin(keys, np.array(list(copies.values()), np.uint64))
    for own in Ragged(offsets_of([len(entry.documents) for entry in entries]), keys).where(is_gone).tolist():
        yield list(map(DocumentKey, own))


def _stored_labels(state: ModelState, documents: Sequence[Correction]) -> list[list[str] | None]:
    """The labels with which the model stores each of these corrections now, or None if it does not."""
    given, copies = _copies(state, documents)
    rows, found = np.array(list(copies), np.int64), dict[tuple[int, int, bool], list[list[str]]]()
    stored = state.store.identities(rows)
    columns = stored.id_keys.tolist(), stored.content_keys, stored.flags, labels_of(state.store, rows)
    for key, id_key, content_key, flags, labels in zip(copies.values(), *columns, strict=True):
        own = id_key if flags & GIVEN_ID else 0
        # A correction that is known only by its terms may have taken over an id.
        for each in {own} if content_key else {0, own}:
            found.setdefault((each, key, bool(flags & CORRECTION)), []).append(labels)
    keys = zip((given.id_keys * given.have(GIVEN_ID)).tolist(), given.keys.tolist(), strict=True)
    return [
        _own_among(found.get((*key, document.is_exact), []), document.labels)
        for key, document in zip(keys, documents, strict=True)
    ]


def _own_among(stored: Sequence[list[str]], given: Sequence[str]) -> list[str] | None:
    """Inexact duplicates are stored side by side, and only their labels tell them apart."""
    return next((labels for labels in stored if set(labels) == set(given)), stored[-1] if stored else None)
