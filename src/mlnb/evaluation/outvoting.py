"""`mlnb.audit` of a model: its old records that disagree with its corrections, as a worksheet."""

from collections.abc import Iterable

import numpy as np

from mlnb.arrays import Longs
from mlnb.corrections import Correction, batch_of, corrections_in
from mlnb.errors import ModelError
from mlnb.model import Model
from mlnb.model.disagreement import WIDE_SEARCH, SimilarRow, corrected_rows, outvoting
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.state import ModelState
from mlnb.training.blocks import block_of
from mlnb.update.history.versions import stored_at
from mlnb.update.store import copies_of, why_uncorrectable

_MOST_CORRECTIONS = 10_000


def outvoting_records(
    model: Model, batches: Iterable[Documents], n: int
) -> tuple[Documents, list[SimilarRow]]:
    """Up to `n` such records, and for each its correction. `batches` may have the records' whole content."""
    state = model.state
    if reason := why_uncorrectable(state):
        raise ModelError(reason)
    corrected = corrected_rows(state.store)
    pairs = outvoting(state, model.predictor(WIDE_SEARCH), corrected[-_MOST_CORRECTIONS:])
    log.info(
        f"{len(pairs):,} records disagree with the model's {len(corrected):,} corrections;"
        f" {len(pairs[:n]):,} are listed"
    )
    rows = np.array([old.row for old, _ in pairs[:n]], np.int64)
    stored = {each.row: each for each in stored_at(state.store, np.sort(rows))}
    contents = _contents_of(state, rows, batches)
    if state.is_text and (lacking := len(rows) - len(contents)):
        log.warning(
            f"the model stores only a part of {lacking:,} of these records, so they are listed without their"
            " texts and cannot be corrected yet; give audit the training files too"
        )
    records = []
    for row in rows.tolist():
        records.append(stored[row].document.with_content_of(contents.get(row, Correction("", ()))))
    documents = batch_of(records, state.schema)
    documents.given_ids = np.array([stored[row].keys.has_id for row in rows.tolist()], np.bool_)
    return documents, [correction for _, correction in pairs[:n]]


def _contents_of(state: ModelState, rows: Longs, batches: Iterable[Documents]) -> dict[int, Correction]:
    """By row, the record's whole content, where its snippet is all of it or the batches have it."""
    store, settings, wanted = state.store, state.settings, set(rows.tolist())
    snippets = {row: store.id_and_snippet(row)[1] for row in wanted if not state.schema.fields}
    found = {row: Correction(text, ()) for row, text in snippets.items() if len(text) < settings.snippets}
    for batch in batches:
        batch.check_kind(state.is_text)
        block = block_of(batch, settings, with_unlabelled=True)
        assert block.identities is not None
        assert block.snippets is not None
        copies = copies_of(store, block.identities, block.snippets, settings)
        for row in wanted.intersection(copies):
            place = np.flatnonzero(block.identities.keys == np.uint64(copies[row]))[:1]
            (found[row],) = corrections_in(batch.take(place))
    return found
