"""The stored records that go on outvoting a correction: they are like it, and have other labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Longs, Ragged, sum_rows
from mlnb.corrections import corrections_in
from mlnb.errors import quoted
from mlnb.model.predictor import Predictor
from mlnb.naive_bayes.counts import word_ids
from mlnb.naive_bayes.examples import CORRECTION
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.state import NO_ROWS, DocumentStore, ModelState
from mlnb.text.terms import TermRows, Terms
from mlnb.text.words import are_fields
from mlnb.training.blocks import block_of
from mlnb.training.sums import stored_documents
from mlnb.update.store import labels_of, rows_with_contents

# Records that are less alike mostly have other labels for good reason.
MUCH_ALIKE = 0.3
# Dates and references lower all of a record's cosines, so one near the highest counts too.
_LEAST_SIMILARITY, _NEARLY = 0.15, 0.7
# The sum of the cosines of records that are worth a look.
_LEAST_VOTES = 0.6
# The options of a predictor that finds them. A few corrections may face many more old records.
WIDE_SEARCH = {"neighbours": 100, "threads": 1}
_MOST_CHECKED, _MOST_NAMED, _SNIPPET_CHARACTERS = 200, 10, 60


class SimilarRow(NamedTuple):
    row: int
    labels: tuple[str, ...]
    similarity: float


def similar_rows(
    state: ModelState, predictor: Predictor, terms: Terms, left_out: Longs = NO_ROWS
) -> list[list[SimilarRow]]:
    """For each document, the stored ones that are like it at all, the most similar first."""
    visible = np.ones(state.store.rows, np.bool_)
    visible[left_out] = visible[state.store.removed] = False
    offsets, rows, cosines = predictor.nearest(terms, visible)
    is_kept = cosines >= _LEAST_SIMILARITY
    distinct = np.unique(rows[is_kept]).astype(np.int64)
    labels = dict(zip(distinct.tolist(), map(tuple, labels_of(state.store, distinct)), strict=True))
    found = (Ragged(offsets, each).where(is_kept).tolist() for each in (rows, np.minimum(cosines, 1)))
    return [
        [SimilarRow(row, labels[row], cosine) for row, cosine in zip(*own, strict=True)]
        for own in zip(*found, strict=True)
    ]


def corrected_rows(store: DocumentStore) -> Longs:
    """The rows of the corrections that stand, oldest first."""
    flagged = (
        start + np.flatnonzero(each.identities.have(CORRECTION))
        for start, each in zip(store.starts, store.examples, strict=False)
    )
    return np.setdiff1d(np.concatenate([NO_ROWS, *flagged]), store.removed)


def outvoting(state: ModelState, predictor: Predictor, rows: Longs) -> list[tuple[SimilarRow, SimilarRow]]:
    """Pairs of an old record and the correction that it disagrees with, among those in these rows.

    Near that correction, the old records with its labels outweigh those that agree. The nearest come first.
    """
    if not len(rows):
        return []
    store, corrected = state.store, corrected_rows(state.store)
    terms, labels = _shared_terms(store, rows), map(tuple, labels_of(store, rows))
    found = defaultdict[SimilarRow, list[SimilarRow]](list)
    for row, own, similar in zip(
        rows.tolist(), labels, similar_rows(state, predictor, terms, corrected), strict=True
    ):
        old = [
            each for each in similar if each.similarity >= min(MUCH_ALIKE, _NEARLY * similar[0].similarity)
        ]
        votes = defaultdict[tuple[str, ...], float](float)
        for each in old:
            votes[each.labels] += each.similarity
        for each in old:
            if votes[each.labels] > max(votes[own], _LEAST_VOTES):
                found[each._replace(similarity=0)].append(SimilarRow(row, own, each.similarity))
    pairs = [(old, max(own, key=lambda each: each.similarity)) for old, own in found.items()]
    return sorted(pairs, key=lambda pair: (-pair[1].similarity, pair[0].row))


def _shared_terms(store: DocumentStore, rows: Longs) -> Terms:
    """The rows' terms that an older record has too, and that are no date or reference."""
    built, parts = store.segments[0], list[TermRows]()
    for counts, own in zip(store.segments, store.locate(rows), strict=True):
        if len(own):
            terms = stored_documents(counts, own).terms.bare()
            words = word_ids(terms.keys, built.words)
            is_shared = words >= 0
            is_shared[is_shared] = built.frequencies[words[is_shared]] > (counts is built)
            spellings = built.spellings.take(words[is_shared])
            is_digit = (spellings.data >= ord("0")) & (spellings.data <= ord("9"))
            is_shared[is_shared] = are_fields(spellings) | (
                sum_rows(spellings.offsets, is_digit.astype(np.int32)) < 2
            )
            parts.append(terms.where(is_shared))
    return Terms(*TermRows.join(parts), None)


class LatestCorrections:
    """The last corrections of an update, kept to see whether old records outvote them."""

    def __init__(self) -> None:
        self._batches = list[Documents]()

    def watching(self, batches: Iterable[Documents]) -> Iterator[Documents]:
        for batch in batches:
            self._batches.append(batch.slice(max(len(batch) - _MOST_CHECKED, 0), len(batch)))
            while sum(map(len, self._batches[1:])) >= _MOST_CHECKED:
                del self._batches[0]
            yield batch

    def rows_in(self, state: ModelState, before: Predictor) -> Longs:
        """The rows of those that change the answer from `before`. One that confirms it is not outvoted."""
        keys = [np.zeros(0, np.uint64)]
        for batch in self._batches:
            given, answers = corrections_in(batch), before.predict_all([batch])
            differs = [set(own.labels) != set(old.labels) for own, old in zip(given, answers, strict=True)]
            identities = block_of(batch, state.settings, with_unlabelled=True).identities
            assert identities is not None
            keys.append(identities.content_keys[np.flatnonzero(differs)])
        rows = rows_with_contents(state.store, np.concatenate(keys))
        return np.intersect1d(rows, corrected_rows(state.store))[-_MOST_CHECKED:]


def warn_of_outvoting(state: ModelState, predictor: Predictor, rows: Longs) -> None:
    """Name the old records that disagree with the corrections in these rows."""
    if not (pairs := outvoting(state, predictor, rows)):
        return
    (first, _), named = pairs[0], [state.store.id_and_snippet(old.row) for old, _ in pairs[:_MOST_NAMED]]
    ids = ", ".join([*(quoted(id) for id, _ in named), *["..."] * (len(pairs) > _MOST_NAMED)])
    log.warning(
        f"{len(pairs):,} of the older records are like the corrected ones but have other labels, and may"
        f" outvote them on new texts: {ids}. The first is {quoted(named[0][1][:_SNIPPET_CHARACTERS])}, with"
        f" {', '.join(map(quoted, first.labels)) or 'no label'}. `mlnb audit --model MODEL -o FILE` lists"
        " them, ready to correct"
    )
