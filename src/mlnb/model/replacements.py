"""Checks on the rows of a replacing update, against mistakes that would lose a text or miss a document."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from mlnb.documents import Documents, Strings
from mlnb.errors import DataError
from mlnb.escaping import quoted
from mlnb.overlay.ledger import Ledger
from mlnb.overlay.state import Overlay
from mlnb.runtime.types import Longs
from mlnb.text.words import string_keys

# As a data frame writes a column of whole numbers that has a gap.
_WITH_POINT = re.compile(r"([0-9]+)\.0+")


def checked_replacements(batches: Iterable[Documents], overlay: Overlay) -> Iterator[Documents]:
    assert overlay.ledger is not None
    for batch in batches:
        if batch.ids is not None:
            given = batch.take(np.flatnonzero(batch.has_id()))
            _check_ids(given, overlay.ledger)
            _check_texts(given, overlay, overlay.ledger)
        yield batch


def _rows_with(ledger: Ledger, ids: Iterable[str]) -> Longs:
    return ledger.with_ids(string_keys(Strings.of(ids)))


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
