import random

import numpy as np
import pytest
from corpora import EGIA, corpus, label_sets, micro_f1, options_of, plain_model, shared_model, stored_counts
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import mlnb
from mlnb.arrays import Ragged
from mlnb.io.batches import batches
from mlnb.naive_bayes.search import Hits
from mlnb.settings import changed
from mlnb.training.folds import folds_of
from mlnb.training.metric import Metric
from mlnb.training.statistics import count_documents

NEW_TEXTS, NEW_LABELS = corpus(1500, seed=1)


def unlearnable(count, seed):
    """Each text has words of its own and labels drawn by chance: only memorising it can predict them."""
    chance = random.Random(seed)
    texts = [" ".join(f"w{chance.randrange(3000)}" for _ in range(12)) for _ in range(count)]
    return texts, [[str(100 + chance.randrange(20))] for _ in texts]


@pytest.mark.parametrize("copies", [1, 3])
def test_held_out_documents_meet_neither_themselves_nor_their_duplicates(copies):
    texts, labels = unlearnable(700, 0)
    spellings = [texts, [text.upper() for text in texts], [f"{text}!" for text in texts]][:copies]
    model = mlnb.train([text for each in spellings for text in each], labels * copies)
    # A leak would teach the ranker that near matches are right, and it would be sure of these.
    # As it is, they get only about the 0.35 of any exact copy.
    assert np.mean([each.scores[0] for each in model.predict(texts, top_k=1)]) < 0.42


def cells_of(counts):
    words = np.repeat(counts.words, np.diff(counts.table.offsets))
    labels = counts.labels.listed(counts.table.columns())
    return dict(zip(zip(words, labels, strict=True), counts.table.amounts(), strict=True))


def test_a_folds_counts_are_those_of_the_other_documents():
    texts, labels = corpus(200)
    texts, labels = [f"{text} id{row}" for row, text in enumerate(texts)] * 2, labels * 2
    model = plain_model(texts, labels)
    settings = changed(model.settings, {"calibrate": True, "held_out": 150})
    tally = count_documents(batches(texts, labels, purpose="train"), settings, 1)
    folds = list(folds_of(tally.counts, tally.sample, settings, 1, {}))
    assert 100 < sum(fold.documents.terms.rows for fold in folds) <= 150
    for fold in folds:
        held = {text.strip() for text in fold.documents.terms.normalised}
        rest = [row for row in zip(texts, labels, strict=True) if row[0] not in held]
        others = count_documents(batches(*map(list, zip(*rest, strict=True)), purpose="train"), settings, 1)
        assert cells_of(fold.counts()) == cells_of(others.counts)


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_held_out_documents_are_counted_and_development_ones_are_not(preset):
    texts, labels = corpus(300)
    dev = [f"{text} novel" for text in NEW_TEXTS[:150]], [[*each, "novel"] for each in NEW_LABELS[:150]]
    fitted = mlnb.train(texts, labels, preset=preset, dev=dev)
    assert stored_counts(fitted) == stored_counts(mlnb.train(texts, labels, preset=preset, calibrate=False))
    assert "novel" not in fitted.labels


@pytest.mark.parametrize("preset", ["egia", "fast", "accurate"])
def test_fitting_helps_on_new_documents(preset):
    unfitted = mlnb.train(*corpus(600), calibrate=False, **options_of(preset))
    before, after = (
        micro_f1(each.predict(NEW_TEXTS), NEW_LABELS) for each in (unfitted, shared_model(preset))
    )
    assert after > max(before, 0.7)


def test_calibration_keeps_what_the_user_set():
    chosen = {"label_bonus": -3.0, "mass_smoothing": 7.0}
    settings = mlnb.train(*corpus(300), **EGIA, **chosen).settings
    assert {name: getattr(settings, name) for name in chosen} == chosen
    assert settings != changed(
        mlnb.train(*corpus(300), calibrate=False, **EGIA, **chosen).settings, {"calibrate": True}
    )


def test_scores_are_calibrated_probabilities():
    ranked = shared_model("accurate").predict(NEW_TEXTS, top_k=5)
    right = np.array(
        [label in true for each, true in zip(ranked, NEW_LABELS, strict=True) for label in each.labels]
    )
    scores = np.concatenate([each.scores for each in ranked])
    bins = np.minimum(scores * 10, 9).astype(int)
    assert np.abs(np.bincount(bins, scores - right)).sum() / len(right) < 0.04


def test_each_metric_is_served_by_the_rule_fitted_for_it():
    # Few telling words and many rare labels, so that the measures pull apart.
    data, (texts, truth) = corpus(600, labels=150, length=2), corpus(1500, labels=150, seed=1, length=2)
    sets = {
        metric: label_sets(mlnb.train(*data, metric=metric, dev=(texts, truth), held_out=0).predict(texts))
        for metric in ("micro_f1", "macro_f1")
    }
    marks = MultiLabelBinarizer().fit(truth + data[1]).transform

    def score(metric, average):
        return f1_score(marks(truth), marks(sets[metric]), average=average, zero_division=0)

    assert score("micro_f1", "micro") > score("macro_f1", "micro")
    assert score("macro_f1", "macro") > score("micro_f1", "macro")


@pytest.mark.parametrize(
    ("metric", "average"), [("micro_f1", "micro"), ("example_f1", "samples"), ("macro_f1", "macro")]
)
def test_the_judge_agrees_with_scikit_learn(metric, average):
    chance = np.random.default_rng(0)
    true = (chance.random((30, 6)) < 0.3) | np.eye(6, dtype=bool)[np.arange(30) % 6]
    hits = Hits(np.arange(0, 181, 6), np.tile(np.arange(6, dtype=np.int32), 30), np.zeros(180, np.float32))
    scored = Metric.of([hits], [Ragged(np.append(0, true.sum(axis=1).cumsum()), true.nonzero()[1])], metric)
    order = chance.permutation(180)
    for count in (1, 50, 180):
        chosen = np.isin(np.arange(180), order[:count])
        expected = pytest.approx(f1_score(true, chosen.reshape(30, 6), average=average, zero_division=0))
        assert scored.score(chosen) == expected
        assert scored.running_scores(order)[count - 1] == expected
