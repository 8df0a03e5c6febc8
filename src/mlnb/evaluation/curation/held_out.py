"""Predictions for training rows, each from a model that saw neither the row nor its duplicates."""

import logging
from typing import NamedTuple

import numpy as np

from mlnb.arrays import Array, Bools, Keys, Longs, row_numbers
from mlnb.errors import DataError
from mlnb.model import Model, decode_batches
from mlnb.model.learning import train_parts
from mlnb.predictions import PredictionBatch
from mlnb.records import Documents
from mlnb.reporting import captured, log, progress
from mlnb.state import TrainingConfiguration
from mlnb.text.terms import Terms
from mlnb.training.sampling import content_hashes

FOLDS = 5
_CANDIDATES = 30
_LARGEST_GROUP_SHARE = 0.1


class Probabilities(NamedTuple):
    """An entry for each row and each of its candidates, best first. Any other label has probability 0."""

    rows: Longs
    labels: Longs
    values: Array
    # Whether the label is in the set that the model chose.
    chosen: Bools


def folds_of(terms: Terms, text_keys: Keys, seed: int) -> Longs:
    """Each row's fold. Duplicates always share one, and near-duplicates usually do."""
    hashes = content_hashes(terms, seed)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    # So many rows are alike by a template or a small vocabulary, and would leave too little to train on.
    is_crowded = sizes[groups] > max(_LARGEST_GROUP_SHARE * terms.rows, FOLDS)
    return np.unique(np.where(is_crowded, text_keys, hashes), return_inverse=True)[1] % FOLDS


def held_out_probabilities(
    documents: Documents,
    folds: Longs,
    label_ids: dict[str, int],
    configuration: TrainingConfiguration,
    threads: int,
) -> Probabilities:
    if len(np.unique(folds[np.diff(documents.label_offsets) > 0])) < 2:
        raise DataError(f"{documents.source}: too few different rows have labels to check one by the others")
    parts, warnings = [], dict[str, None]()
    for fold in np.unique(folds).tolist():
        progress("checking folds", fold, FOLDS)
        rows, rest = np.flatnonzero(folds == fold), documents.take(np.flatnonzero(folds != fold))
        with captured(logging.INFO) as messages:
            model = Model(train_parts(rest, None, configuration, None, threads))
        warnings = warnings or {text: None for level, text in messages if level >= logging.WARNING}
        ids = np.array([label_ids[label] for label in model.labels], np.int64)
        pieces = list(decode_batches(model, documents.take(rows), top_k=_CANDIDATES, threads=threads))
        sets = PredictionBatch.join([piece for _, piece, _ in pieces])
        ranked = PredictionBatch.join([piece for _, _, piece in pieces])
        own, labels = rows[row_numbers(ranked.offsets)], ids[ranked.label_ids]
        parts.append((own, labels, ranked.scores, are_chosen(ranked, sets)))
    for text in warnings:
        log.warning(text)
    found = Probabilities._make(map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(found.rows, kind="stable")
    return Probabilities._make(each[order] for each in found)


def are_chosen(rankings: PredictionBatch, sets: PredictionBatch) -> Bools:
    """Whether each ranked label is in its row's chosen set."""
    ranked, chosen = (
        row_numbers(each.offsets).astype(np.int64) << 32 | each.label_ids for each in (rankings, sets)
    )
    return np.isin(ranked, chosen)
