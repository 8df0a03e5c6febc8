"""Giving stored records other labels, where the sender has their ids and not their texts."""

from collections.abc import Mapping, Sequence

import numpy as np

from mlnb.corrections import Correction, batch_of, corrections_in
from mlnb.errors import DataError, quoted
from mlnb.state import ModelState
from mlnb.storage.history import History
from mlnb.text.content import content_keys_of
from mlnb.update.checks import checked
from mlnb.update.history.lessons import Lesson, Step, edit_of
from mlnb.update.history.versions import Stored, stored_at, stored_records, title_in, version_of
from mlnb.update.store import keys_of_ids, rows_with_keys


def relabelling(
    state: ModelState, history: History, documents: Sequence[Correction], names: Mapping[str, str], user: str
) -> Lesson:
    """A lesson, not yet learnt, that gives the records with these documents' ids their labels."""
    # Only the labels are checked, since the records stay as they are.
    stand_ins = [Correction(str(place), each.labels) for place, each in enumerate(documents)]
    edit, _ = checked(state, edit_of(state, stand_ins, names))
    (batch,) = edit.batches or ()
    steps = dict[int, Step]()
    for meant in corrections_in(batch):
        given = documents[place := int(meant.text)]
        named, *_ = replaced = _documents_replaced(state, given.id or "")
        content = _content_of(state, history, named)
        document = named.document._replace(labels=meant.labels, is_exact=given.is_exact)
        taught = version_of(state, state.store, named._replace(document=document), content)
        versions = [
            (
                each,
                version_of(
                    state, state.store, each, content if each.keys.has_content_of(named.keys) else None
                ),
            )
            for each in replaced
        ]
        steps[named.keys.record] = Step(taught._replace(is_taught=True), versions, None, place)
    made = state.labels.lacking(edit.names.keys() & set(batch.labels))
    return Lesson(user, list(steps.values()), names={label: edit.names[label][0] for label in made})


def _documents_replaced(state: ModelState, name: str) -> list[Stored]:
    """The document that has this id or row number, and then the others that its correction replaces."""
    if not len(rows := rows_with_keys(state.store, keys_of_ids(state.store, [name])[0])):
        raise DataError(f"no document has the id {quoted(name)}; to add one, give its text or record too")
    named = stored_at(state.store, rows)[-1]
    found = stored_records(state.store, [named.keys, named.keys._replace(has_id=False)])
    return list({each.row: each for own in [[named], *found] for each in own}.values())


def _content_of(state: ModelState, history: History, stored: Stored) -> Correction | None:
    """The record's whole content, where the history has it, or its snippet is all of it."""
    for each in history.versions_of(stored.keys.record):
        if each.document and each.terms is None and each.keys.content == stored.keys.content:
            return each.document
    snippet = Correction(state.store.id_and_snippet(stored.row)[1], ())
    key = content_keys_of(batch_of([snippet], state.schema))[0]
    if key != np.uint64(stored.keys.content_key):
        return None
    return snippet._replace(title=title_in(snippet.text, state, stored.row))
