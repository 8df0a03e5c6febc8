"""Measuring the best K labels in place of the chosen set."""

import functools

import pytest
from corpora import corpus

import mlnb

TEXTS, LABELS = corpus(60, labels=30, seed=1)


@functools.cache
def model_of(preset):
    return mlnb.train(*corpus(300, labels=30), preset=preset, min_labels=2, max_labels=3)


@pytest.mark.parametrize("preset", ["accurate", "fast", "paper"])
@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 1},
        {"top_k": 5},
        {"top_k": 25},
        {"top_k": 4, "threshold": 0.1},
        {"top_k": 4, "threshold": 0.9, "min_labels": 2},
        {"top_k": 6, "max_labels": 4, "threshold": None},
    ],
)
def test_the_set_is_what_predict_gives(preset, options):
    given = [set(each.labels) for each in model_of(preset).predict(TEXTS, **options)]
    hits = sum(len(row & set(true)) for row, true in zip(given, LABELS, strict=True))
    size = sum(map(len, given))
    scores = mlnb.evaluate(model_of(preset), TEXTS, LABELS, **options)
    assert scores["chosen_labels_per_document"] == size / len(TEXTS)
    assert scores["micro_precision"] == hits / size


def test_the_ranking_is_measured_as_without_it():
    usual, best = (mlnb.evaluate(model_of("accurate"), TEXTS, LABELS, top_k=k) for k in (None, 5))
    ranking = [key for key in usual if "@" in key or key == "calibration_error"]
    assert [best[key] for key in ranking] == [usual[key] for key in ranking]
    assert best["example_f1"] == pytest.approx(usual["f1@5"])
    assert best["example_f1"] != usual["example_f1"]


@pytest.mark.parametrize("preset", ["accurate", "fast", "paper"])
@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"threshold": 0.3}])
def test_looking_at_all_candidates_changes_no_measure(preset, options):
    scores = mlnb.evaluate(model_of(preset), TEXTS, LABELS, per_label=True, **options)
    del scores["per_label"]
    assert scores == mlnb.evaluate(model_of(preset), TEXTS, LABELS, **options)
