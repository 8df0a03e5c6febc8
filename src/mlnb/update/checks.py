"""The checks that every edit passes, against mistakes that would lose a text or miss a document."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from mlnb.arrays import Keys, Longs
from mlnb.errors import DataError, ModelError, UsageError, quoted
from mlnb.io.tables.labels import split_target, with_chosen_labels
from mlnb.label_paths import canonical_path
from mlnb.labels import target_numbers
from mlnb.naive_bayes.examples import GIVEN_ID
from mlnb.records import Documents
from mlnb.state import DocumentStore, ModelState
from mlnb.strings import Strings
from mlnb.text.content import content_keys_of, id_keys_of, twin_id
from mlnb.training.blocks import block_of
from mlnb.update.edit import Edit
from mlnb.update.store import (
    copies_of,
    ids_of,
    keys_of_ids,
    require_counts,
    rows_with_contents,
    rows_with_ids,
    why_uncorrectable,
)
from mlnb.vocabulary import Conformer, conformed

_ROUNDED = re.compile(r"[0-9](?:[.,]([0-9]+))?E\+[0-9]+")
_TARGETS_NAMED = 3


def check_editable(state: ModelState, removes_documents: bool) -> None:
    if removes_documents and (reason := why_uncorrectable(state)) is not None:
        raise ModelError(reason)
    require_counts(state, "updated")


def checked(state: ModelState, edit: Edit) -> tuple[Edit, list[str]]:
    """The edit as `apply` takes it, and the ids to forget that no document has.

    Its documents are checked as they are read.
    """
    check_editable(state, edit.replaces or bool(edit.forget_ids))
    if unknown := state.labels.lacking(edit.dropped):
        raise UsageError(f"cannot drop the label {unknown[0]!r}: the model does not have it")
    keys, unknown = keys_of_ids(state.store, edit.forget_ids) if edit.forget_ids else ([], [])
    _check_spelling_of_ids(unknown, state.store, "forget")
    edit = with_canonical_labels(state, edit._replace(forget_ids=(), forget=keys), may_refuse=True)
    if _has_only_targets(state):
        edit = _within_targets(edit, state)
    if edit.replaces:
        edit = edit._replace(batches=_checked_replacements(edit.batches or (), state))
    return edit, unknown


def with_canonical_labels(state: ModelState, edit: Edit, may_refuse: bool) -> Edit:
    """The edit with its documents' labels turned into canonical paths, and the concepts of any vocabulary."""
    if edit.batches is not None and (state.schema.label_spelling or state.schema.empty_label):
        edit = edit._replace(batches=(with_chosen_labels(batch, state.schema) for batch in edit.batches))
    if label_path := state.schema.label_path:
        edit = edit._replace(
            batches=None if edit.batches is None else conformed(edit.batches, None, label_path),
            names={canonical_path(label, label_path): own for label, own in edit.names.items()},
        )
    if edit.batches is None or (scheme := edit.scheme or state.labels.scheme) is None:
        return edit
    conformer = Conformer(scheme, may_refuse and scheme.is_closed)
    if isinstance(edit.is_exact, bool):
        return edit._replace(batches=conformer.conform_all(edit.batches))
    # A row may be left out, and its flag with it.
    batch, rows = conformer.conform(Documents.join(list(edit.batches)))
    conformer.report()
    return edit._replace(batches=[batch], is_exact=edit.is_exact[rows], rows=rows)


def _has_only_targets(state: ModelState) -> bool:
    """Whether the model has targets, and neither a label column nor a label outside them."""
    targets, labels = state.schema.targets, state.labels
    if not targets or state.schema.labels:
        return False
    return bool((target_numbers(labels.by_id, targets)[labels.in_use] < len(targets)).all())


def _within_targets(edit: Edit, state: ModelState) -> Edit:
    """Refuses a label outside every target, which would open a question of its own."""
    schema = state.schema

    def check(labels: Iterable[str], where: str) -> None:
        for label in labels:
            if not all(split_target(label, schema)):
                meant = [f"{name}={label}" for name in schema.targets]
                known = [each for each in meant if not state.labels.lacking([each])]
                raise DataError(
                    f"{where}: the label {quoted(label)} belongs to none of the model's targets; write it as"
                    f" {' or '.join(map(quoted, (known or meant)[:_TARGETS_NAMED]))}"
                )

    def checked_batch(batch: Documents) -> Documents:
        check(dict.fromkeys(batch.labels), batch.source)
        return batch

    check(edit.names, "label_names")
    for old, new in edit.merged:
        if (start := split_target(old, schema)[0]) and not new.startswith(start):
            meant = quoted(start + split_target(new, schema)[1])
            raise UsageError(f"cannot merge {quoted(old)} out of its target; write the new label as {meant}")
    return edit if edit.batches is None else edit._replace(batches=map(checked_batch, edit.batches))


def _checked_replacements(batches: Iterable[Documents], state: ModelState) -> Iterator[Documents]:
    for batch in batches:
        batch.check_kind(state.is_text)
        if batch.ids is not None and batch.has_id().any():
            batch = _with_ids_as_meant(batch, state)
            _check_spelling_of_ids(
                batch.row_ids().listed(np.flatnonzero(batch.has_id())), state.store, batch.source
            )
        if isinstance(batch.content, Strings):
            _check_blank_texts(batch, batch.content, state.store)
        yield batch


def _rows_with(store: DocumentStore, ids: Iterable[str]) -> Longs:
    return rows_with_ids(store, id_keys_of(Strings.of(ids)))


def _with_ids_as_meant(batch: Documents, state: ModelState) -> Documents:
    """Where a row has a stored document's content, that document tells what the row's id stands for.

    It may be that document's id as a spreadsheet saves it, or its row number, which must not replace another
    document that was given the number as its id. A doubtful id counts only for a document with its content.
    """
    store, keys = state.store, content_keys_of(batch)
    if not ((copies := _copies_of(batch, keys, state)) or batch.has_doubtful_ids):
        return batch
    rows, by_content = np.array(list(copies), np.int64), defaultdict[int, dict[str, bool]](dict)
    are_given = store.identities(rows).have(GIVEN_ID)
    for key, name, is_given in zip(copies.values(), ids_of(store, rows), are_given, strict=True):
        by_content[key][name] = is_given
    ids, has_id = list(batch.row_ids()), batch.has_id().copy()
    for row in np.flatnonzero(has_id).tolist():
        name, own = ids[row], by_content[int(keys[row])]
        if name not in own:
            ids[row] = next((original for original in own if _is_respelled(original, name)), name)
    numbers = [
        row
        for row, name in enumerate(ids)
        if not by_content[int(keys[row])].get(name, not (batch.has_doubtful_ids and name[:1].isdigit()))
    ]
    taken = set(ids_of(store, _rows_with(store, (ids[row] for row in numbers)))) if numbers else ()
    has_id[[row for row in numbers if ids[row] in taken]] = False
    return dataclasses.replace(batch, ids=Strings.of(ids), given_ids=has_id)


def _copies_of(batch: Documents, keys: Keys, state: ModelState) -> dict[int, int]:
    """`copies_of`. The batch is tokenised only if the model knows some documents only by their terms."""
    store = state.store
    if all(each.identities.content_keys.all() for each in store.examples):
        rows = rows_with_contents(store, keys, text_keys=keys[:0])
        return dict(zip(rows.tolist(), store.identities(rows).content_keys.tolist(), strict=True))
    block = block_of(batch, state.settings, with_unlabelled=True)
    assert block.identities is not None
    assert block.snippets is not None
    return copies_of(store, block.identities, block.snippets, state.settings)


def _is_respelled(original: str, saved: str) -> bool:
    """As a float, with a guard against formulas, without leading zeros, or rounded as 1.23457E+15."""
    if saved == twin_id(original):
        return True
    if not (original.isascii() and original.isdigit()):
        return saved == "'" + original
    if rounded := _ROUNDED.fullmatch(saved):
        return f"{float(original):.{len(rounded[1] or '')}E}" == saved.replace(",", ".")
    return saved == original.lstrip("0")


def _check_spelling_of_ids(given: Iterable[str], store: DocumentStore, source: str) -> None:
    spelled = {twin: name for name in given if (twin := twin_id(name)) != name}
    if not spelled:
        return
    known = set(ids_of(store, _rows_with(store, spelled.values())))
    for twin in ids_of(store, _rows_with(store, spelled)):
        if spelled[twin] not in known:
            raise DataError(
                f"{source}: no document has the id {quoted(spelled[twin])}, but one has"
                f" {quoted(twin)}; write the ids {'with' if '.' in twin else 'without'} a decimal point"
            )


def _check_blank_texts(batch: Documents, texts: Strings, store: DocumentStore) -> None:
    blank = np.flatnonzero([not text.strip() for text in texts])
    if not len(blank):
        return
    if len(nameless := blank[~batch.has_id()[blank]]):
        raise DataError(
            f"{batch.source}: row {batch.row_ids()[nameless[0]]} has neither a text nor an id, so it corrects"
            " no document"
        )
    rows = _rows_with(store, batch.row_ids().take(blank))
    for examples, own in zip(store.examples, store.locate(rows), strict=True):
        if len(worded := own[examples.offsets[own] < examples.offsets[own + 1]]):
            raise DataError(
                f"{batch.source}: the row with the id {quoted(examples.ids[worded[0]])} has no text, and"
                " would erase that document's. Give the text with its labels, or forget the document"
            )
