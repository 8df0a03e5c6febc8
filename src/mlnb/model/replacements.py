"""Checks on the rows of a replacing update, against mistakes that would lose a text or miss a document."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from mlnb.arrays import Longs
from mlnb.errors import DataError, quoted
from mlnb.naive_bayes.examples import GIVEN_ID, text_keys_of
from mlnb.records import Documents
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.text.words import string_keys
from mlnb.update.ledger import Ledger
from mlnb.update.state import Overlay

# As a data frame writes a column of whole numbers that has a gap.
_WITH_POINT = re.compile(r"([0-9]+)\.0+")
_ROUNDED = re.compile(r"[0-9](?:[.,]([0-9]+))?E\+[0-9]+")


def checked_replacements(batches: Iterable[Documents], overlay: Overlay) -> Iterator[Documents]:
    assert overlay.ledger is not None
    for batch in batches:
        if batch.ids is not None:
            batch = _with_ids_as_meant(batch, overlay, overlay.ledger)
            given = batch.take(np.flatnonzero(batch.has_id()))
            _check_ids(given, overlay.ledger)
            _check_texts(given, overlay, overlay.ledger)
        yield batch


def _rows_with(ledger: Ledger, ids: Iterable[str]) -> Longs:
    return ledger.with_ids(string_keys(Strings.of(ids)))


def _with_ids_as_meant(batch: Documents, overlay: Overlay, ledger: Ledger) -> Documents:
    """Where a row has a stored document's text, that document tells what the row's id stands for.

    It may be that document's id as a spreadsheet saves it, or its row number, which must not replace another
    document that was given the number as its id.
    """
    keys = text_keys_of(terms_of(batch.content, overlay.base.settings)[0], batch.content)
    rows, twins = ledger.with_texts(keys), defaultdict[int, dict[str, bool]](dict)
    stored = ledger.identities(rows)
    for row, key, is_given in zip(
        rows.tolist(), stored.text_keys.tolist(), stored.have(GIVEN_ID), strict=True
    ):
        twins[key][ledger.id_of(row)] = is_given
    ids, has_id = list(batch.row_ids()), batch.has_id().copy()
    taken = set(map(ledger.id_of, _rows_with(ledger, ids).tolist()))
    for row in np.flatnonzero(has_id).tolist():
        name, own = ids[row], twins[int(keys[row])]
        if name in own:
            has_id[row] = own[name] or name not in taken
        else:
            ids[row] = next((twin for twin in own if _is_respelled(twin, name)), name)
    return dataclasses.replace(batch, ids=Strings.of(ids), given_ids=has_id)


def _is_respelled(original: str, saved: str) -> bool:
    """With the apostrophe that guards against formulas, without leading zeros, or rounded as 1.23457E+15."""
    if not (original.isascii() and original.isdigit()):
        return saved == "'" + original
    if rounded := _ROUNDED.fullmatch(saved):
        return f"{float(original):.{len(rounded[1] or '')}E}" == saved.replace(",", ".")
    return saved == original.lstrip("0")


def _check_ids(batch: Documents, ledger: Ledger) -> None:
    spelled = {match[1]: match[0] for match in map(_WITH_POINT.fullmatch, batch.row_ids()) if match}
    if not spelled:
        return
    known = set(map(ledger.id_of, _rows_with(ledger, spelled.values()).tolist()))
    for whole in map(ledger.id_of, _rows_with(ledger, spelled).tolist()):
        if spelled[whole] not in known:
            raise DataError(
                f"{batch.source}: no document has the id {quoted(spelled[whole])}, but one has"
                f" {quoted(whole)}; write the ids without a decimal point"
            )


def _check_texts(batch: Documents, overlay: Overlay, ledger: Ledger) -> None:
    if not isinstance(batch.content, Strings):
        return
    blank = [name for name, text in zip(batch.row_ids(), batch.content, strict=True) if not text.strip()]
    if not blank or not len(rows := _rows_with(ledger, blank)):
        return
    if len(rows := rows[np.diff(overlay.documents(rows).terms.offsets) > 0]):
        raise DataError(
            f"{batch.source}: the row with the id {quoted(ledger.id_of(int(rows[0])))} has no text, and would"
            " erase that document's. Give the text with its labels, or forget the document"
        )
