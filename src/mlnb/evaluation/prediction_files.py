"""A file of predictions against the true labels. No model is involved."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from operator import eq

import numpy as np

from mlnb.documents import Documents
from mlnb.errors import DataError
from mlnb.evaluation.scorecard import Scorecard, as_probabilities
from mlnb.formats.batching import batches
from mlnb.formats.corpus import Corpus
from mlnb.formats.opening.streams import display_name
from mlnb.formats.readers.label_files import read_hierarchy
from mlnb.formats.readers.predictions import read_predictions
from mlnb.measures.label_rows import LabelRows
from mlnb.measures.ranks import PROPENSITY
from mlnb.predictions import PredictionBatch
from mlnb.runtime.arrays import select_rows
from mlnb.runtime.reporting import log, progress
from mlnb.runtime.types import Longs


def score_file(
    gold: Corpus,
    path: str,
    train: Corpus | None = None,
    hierarchy: str | None = None,
    propensity: tuple[float, float] = PROPENSITY,
    top_k: int | None = None,
) -> dict[str, float]:
    """Score the predictions in `path`. A row is the ranking, and all of it or its first `top_k` the set."""
    edges = [] if hierarchy is None else read_hierarchy(hierarchy)
    if train is None:
        card = Scorecard(hierarchy=edges, propensity=propensity)
    else:
        card = Scorecard(*_count_labels(train), edges, propensity)
    predictions = read_predictions(path)
    ids = card.ids_of(predictions.label_table)
    scores = as_probabilities(predictions.scores, display_name(path))
    for documents, rows in _paired(gold, predictions, display_name(path)):
        offsets, places = select_rows(predictions.offsets, rows)
        given = LabelRows(offsets, ids[predictions.label_ids[places]])
        own_scores = None if scores is None else scores[places]
        card.add(card.truth_of(documents), given.first(top_k), given, own_scores)
    result = card.scores()
    if len(ids) and not card.sets.true[card.sets.chosen > 0].any():
        log.warning(f"{display_name(path)}: no predicted label occurs anywhere in the true labels")
    return result


def _count_labels(train: Corpus) -> tuple[list[str], Longs, int]:
    """The labels, their documents, and all labelled documents: what a model would have counted."""
    numbering, counts, labelled = Scorecard(), Counter[int](), 0
    for documents in batches(train, purpose="evaluate"):
        truth = numbering.truth_of(documents)
        counts.update(truth.ids.tolist())
        labelled += int(np.count_nonzero(truth.sizes))
        progress("counting training labels", labelled)
    if not labelled:
        raise DataError(f"{display_name(train.paths[0])}: no document has a label")
    return numbering.labels(), np.array([counts[label] for label in range(len(counts))], np.int64), labelled


def _paired(gold: Corpus, predictions: PredictionBatch, name: str) -> Iterator[tuple[Documents, Longs]]:
    """Each batch with its rows in `predictions`. Rows pair up in order, and ids confirm it where they can."""
    ids = list(predictions.row_ids())
    in_order = predictions.ids is None or all(map(eq, ids, map(str, count(1))))
    all_numbers = in_order or set(ids) == set(map(str, range(1, len(ids) + 1)))
    end = 0
    for documents in batches(gold, purpose="evaluate"):
        start = documents.first_row - 1
        rows = np.arange(start, start + len(documents))
        if gold.skip_bad_rows and documents.ids is not None:
            rows = _find_in_order(documents, ids, start, name)
        end = int(rows[-1]) + 1
        if end > len(ids):
            continue
        if not in_order and (documents.ids is not None or all_numbers):
            for row, expected in zip(rows.tolist(), documents.row_ids(), strict=True):
                if ids[row] != expected:
                    raise DataError(
                        f"{name}, row {row + 1}: the id is {ids[row]!r}, but {documents.source} has "
                        f"{expected!r} there; the rows must come in the same order"
                    )
        yield documents, rows
        progress("scoring", end, len(ids))
    if end > len(ids) or (end < len(ids) and not gold.skip_bad_rows):
        raise DataError(f"{name} has {len(ids):,} rows, but {display_name(gold.paths[0])} has {end:,}")


def _find_in_order(documents: Documents, ids: list[str], start: int, name: str) -> Longs:
    """Find the documents' rows by id, passing over the predictions of skipped documents."""
    rows = []
    for wanted in documents.row_ids():
        try:
            start = ids.index(wanted, start) + 1
        except ValueError:
            raise DataError(
                f"{name}: no row has the id {wanted!r} in its place; with --skip-bad-rows, rows pair up by id"
            ) from None
        rows.append(start - 1)
    return np.array(rows, np.int64)
