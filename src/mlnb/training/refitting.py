"""When an update fits a ranker anew, and on which documents. They must be like the whole model's."""

import numpy as np

from mlnb.counting.blocks import Labelled, block_of
from mlnb.counting.counts import Counts
from mlnb.documents import Documents
from mlnb.ranking.ranker import Ranker
from mlnb.runtime.arrays import select_rows
from mlnb.settings import Settings
from mlnb.text.spellings import character_counts
from mlnb.training.tally import Tally, held_out_reservoir

# A ranker is worth fitting again on so many times its documents.
_GROWTH = 1.25
_LEAST_SHARE_WHOLE, _LEAST_SHARE_NEW = 0.9, 0.75


def sample_to_refit_on(ranker: Ranker, added: Tally, counts: Counts, settings: Settings) -> Labelled | None:
    """Documents to hold out from `counts`, which include the added ones. None keeps the ranker."""
    if ranker.is_legacy:
        return added.sample
    if min(counts.documents, settings.held_out) <= _GROWTH * ranker.documents or not added.counts.documents:
        return None
    if (stored := _stored_whole(counts, settings)) is not None:
        return stored
    new, whole = (np.array([each.documents, each.labelled_documents]) for each in (added.counts, counts))
    return added.sample if np.all(new >= _LEAST_SHARE_NEW * whole) else None


def _stored_whole(counts: Counts, settings: Settings) -> Labelled | None:
    """A sample of the stored documents, if nearly all are short enough for their snippets to be whole."""
    assert counts.examples is not None
    snippets, label_offsets = counts.examples.snippets, counts.examples.label_offsets
    characters = character_counts(snippets)
    is_whole = (characters > 0) & (characters < settings.snippets)
    if not len(is_whole) or is_whole.mean() < _LEAST_SHARE_WHOLE:
        return None
    # Unless the model takes negatives, a document without labels is one whose labels were dropped.
    rows = np.flatnonzero(is_whole & ((np.diff(label_offsets) > 0) | (settings.unlabelled == "negative")))
    rows = np.sort(rows[np.argsort(counts.examples.hashes[rows], kind="stable")[: 2 * settings.held_out]])
    offsets, places = select_rows(label_offsets, rows)
    batch = Documents(snippets.take(rows), offsets, counts.labels.take(counts.examples.labels[places]))
    if counts.examples.vectors is not None:
        batch.vectors = counts.examples.vectors[rows]
    documents, sample = (
        block_of(batch, settings, with_unlabelled=True).documents,
        held_out_reservoir(settings),
    )
    # A merged model may have shorter snippets than its setting says.
    is_same = np.diff(documents.terms.offsets) == np.diff(counts.examples.offsets)[rows]
    sample.add(documents.take(np.flatnonzero(is_same)))
    return sample.finish() if is_same.sum() >= _LEAST_SHARE_WHOLE * len(rows) else None
