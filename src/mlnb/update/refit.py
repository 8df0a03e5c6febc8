"""When an update fits a ranker anew, and on which documents. They must be like the whole model's.

A stored document has its terms, but the ranker's evidence also needs its text.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs
from mlnb.naive_bayes.counts import Counts, word_ids
from mlnb.naive_bayes.examples import CORRECTION, text_keys_of
from mlnb.ranking.ranker import Ranker
from mlnb.settings import Settings
from mlnb.state import NO_WHOLE_TEXTS, ModelState, WholeTexts
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise
from mlnb.text.terms import terms_of
from mlnb.text.words import readable
from mlnb.training.blocks import Labelled
from mlnb.training.sampling import sample_rows
from mlnb.training.statistics import held_out_reservoir
from mlnb.training.sums import stored_documents

# A ranker is worth fitting again on so many times its documents.
_GROWTH = 1.25
_LEAST_SHARE_WHOLE = 0.75


class Refit(NamedTuple):
    """The ranker to start from, the documents to hold out (None keeps it), and the texts to save."""

    ranker: Ranker | None
    sample: Labelled | None
    whole_texts: WholeTexts


def may_refit(parts: ModelState) -> bool:
    return parts.ranker is not None and bool(parts.ranker.lacks_documents or parts.fitted_at)


def plan_refit(earlier: ModelState, added: Sequence[Labelled], counts: Counts, settings: Settings) -> Refit:
    """`counts` include the added documents, of which `added` are samples."""
    ranker = earlier.ranker
    if ranker is None or not may_refit(earlier):
        return Refit(ranker, None, NO_WHOLE_TEXTS)
    if ranker.is_legacy:
        return Refit(ranker, _still_stored(added[-1], counts) if added else None, NO_WHOLE_TEXTS)
    if ranker.lacks_documents:
        is_due = min(counts.documents, settings.held_out) > _GROWTH * ranker.documents
    else:
        is_due = counts.documents > _GROWTH * earlier.fitted_at
    is_due &= bool(added)
    # A model that was trained on enough documents never starts to keep more than their snippets.
    keeps_texts = settings.snippets and (ranker.lacks_documents or len(earlier.whole_texts.keys))
    if not (is_due or keeps_texts):
        return Refit(ranker, None, NO_WHOLE_TEXTS)
    rows = _rows_to_hold_out(counts, settings)
    stored, kept = stored_documents(counts, rows), NO_WHOLE_TEXTS
    if earlier.is_text:
        stored, kept = _with_texts(stored, counts, rows, _joined(earlier.whole_texts, added), settings)
    if not keeps_texts:
        kept = NO_WHOLE_TEXTS
    if not is_due or stored.terms.rows < _LEAST_SHARE_WHOLE * len(rows):
        return Refit(ranker, None, kept)
    sample = held_out_reservoir(settings)
    sample.add(stored)
    # A network that the model has outgrown must yield to the new one, though that has no more documents.
    return Refit(ranker if ranker.lacks_documents else ranker._replace(documents=1), sample.finish(), kept)


def _still_stored(sample: Labelled, counts: Counts) -> Labelled | None:
    """The sample, unless a correction may have removed some of it."""
    assert counts.examples is not None
    return None if counts.examples.identified.have(CORRECTION).any() else sample


def _rows_to_hold_out(counts: Counts, settings: Settings) -> Longs:
    examples = counts.examples
    assert examples is not None
    # Unless the model takes negatives, a document without labels is mostly one whose labels were dropped.
    rows = np.flatnonzero((np.diff(examples.label_offsets) > 0) | (settings.unlabelled == "negative"))
    return np.sort(rows[sample_rows(examples.hashes[rows], settings.held_out)])


def _joined(earlier: WholeTexts, added: Sequence[Labelled]) -> WholeTexts:
    keys, texts = [earlier.keys], [earlier.texts]
    for terms in (sample.terms for sample in added):
        assert terms.normalised is not None
        keys.append(text_keys_of(terms, terms.normalised))
        texts.append(Strings.of(map(readable, terms.normalised)))
    distinct, firsts = np.unique(np.concatenate(keys), return_index=True)
    return WholeTexts(distinct, Strings.join(texts).take(firsts))


def _with_texts(
    stored: Labelled, counts: Counts, rows: Longs, known: WholeTexts, settings: Settings
) -> tuple[Labelled, WholeTexts]:
    """Those of the stored documents whose whole text is known, with it; and the texts that no snippet has."""
    assert counts.examples is not None
    keys, snippets = counts.examples.identified.text_keys[rows], counts.examples.snippets.take(rows)
    is_whole = text_keys_of(terms_of(snippets, settings)[0], snippets) == keys
    places = np.where(is_whole, -1, word_ids(keys, known.keys))
    usable = np.flatnonzero(is_whole | (places >= 0))
    texts = Strings.join([snippets, known.texts]).take(
        np.where(is_whole, np.arange(len(rows)), len(rows) + places)[usable]
    )
    stored, needed = stored.take(usable), np.unique(places[places >= 0])
    with_texts = stored._replace(terms=stored.terms._replace(normalised=normalise(texts)))
    return with_texts, WholeTexts(known.keys[needed], known.texts.take(needed))
