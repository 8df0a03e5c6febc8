"""Counting a model's answers on documents that it has not learnt from."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from mlnb.decoding.answers import Decision, Selection, answer
from mlnb.decoding.search import ALL_ALLOWED
from mlnb.decoding.workspace import workspace
from mlnb.runtime.types import Array, Bools, Floats
from mlnb.settings import Settings
from mlnb.training.cross_fitting import FEWEST_TO_FIT_ON, Truth
from mlnb.validation import THRESHOLDS, Outcome, Validation

Piece = TypeVar("Piece")


def pieces_to_validate_on(held_out: list[Piece], dev: list[Piece], dev_rows: int) -> tuple[list[Piece], bool]:
    """The pieces, and whether all are of `dev`. Enough of those stand alone: they show the model's use."""
    return (dev, True) if dev_rows >= FEWEST_TO_FIT_ON or not held_out else (held_out + dev, False)


def validation_of(
    decisions: Iterable[tuple[Decision, Truth]],
    on_dev: bool,
    settings: Settings,
    label_count: int,
    is_exclusive: bool = False,
) -> Validation | None:
    selections = (
        Selection.of_sets(settings),
        Selection(False, 0.0, 0, 1),
        Selection(False, float(THRESHOLDS[0]), 0, 1 if is_exclusive else settings.max_labels),
    )
    documents = true_labels = 0
    found: list[list[tuple[Floats, Bools, Floats]]] = [[] for _ in selections]
    for decision, truth in decisions:
        documents, true_labels = documents + len(truth.offsets) - 1, true_labels + len(truth.labels)
        for selection, own in zip(selections, found, strict=True):
            (offsets, labels, scores), _ = answer(decision, selection, ALL_ALLOWED, workspace(label_count))
            own.append((scores, truth.holds(offsets, labels), scores[offsets[:-1][np.diff(offsets) > 0]]))
    if not true_labels:
        return None
    (_, in_set, set_bests), (_, is_first, _), (scores, is_right, bests) = (
        map(np.concatenate, zip(*own, strict=True)) for own in found
    )
    counts = (_at_least_each_threshold(each).tolist() for each in (scores, scores[is_right], bests))
    by_rule = Outcome(len(in_set), int(in_set.sum()), len(set_bests))
    return Validation(
        on_dev, documents, true_labels, int(is_first.sum()), by_rule, list(map(Outcome, *counts))
    )


def _at_least_each_threshold(scores: Floats) -> Array:
    return len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)
