"""Confidence intervals, two models compared, and test documents that a model was trained on."""

from pathlib import Path

import numpy as np
import pytest
from corpora import corpus

import mlnb
from mlnb.evaluation.measures import MAIN_MEANS, MAIN_MEASURES, Bootstrap, document_counts, intervals

TRAIN, TEST = corpus(300, labels=30), corpus(200, labels=30, seed=1)


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*TRAIN)


def interval_of(hits, batch):
    bootstrap = Bootstrap()
    for part in np.split(hits, range(batch, len(hits), batch)):
        ones = np.ones(len(part))
        bootstrap.add(document_counts(ones, ones, part, dict.fromkeys(MAIN_MEANS, part)))
    return intervals(bootstrap.resampled())


@pytest.mark.parametrize("documents", [1000, 100_000])
def test_the_interval_of_a_share_is_the_textbook_one_even_for_sorted_documents(documents):
    hits = (np.arange(documents) < 0.7 * documents).astype(float)
    ends, half = interval_of(hits, 256), 1.96 * (0.7 * 0.3 / documents) ** 0.5
    assert (ends["low_p@1"], ends["high_micro_f1"]) == pytest.approx(
        (0.7 - half, 0.7 + half), abs=0.15 * half
    )
    assert ends == interval_of(hits, 777)


def test_one_document_resamples_to_its_own_measures():
    scores = mlnb.score([["a", "b", "c"]], [["b", "x", "y", "a"]])
    for name in MAIN_MEASURES:
        assert scores[f"low_{name}"] == scores[f"high_{name}"] == pytest.approx(scores[name])


def test_a_model_does_not_differ_from_itself(model):
    scores = mlnb.evaluate(model, *TEST, against=model.slim())
    assert {value for name, value in scores.items() if "difference" in name} == {0}
    assert scores["low_micro_f1"] < scores["micro_f1"] < scores["high_micro_f1"]
    assert len(scores["gained"]) == len(scores["lost"]) == 0


def test_models_with_other_labels_are_compared_by_label_in_one_pass(model):
    dropped = TEST[1][0][0]
    other = model.update(drop_labels=[dropped])
    scores = mlnb.evaluate(other, iter(TEST[0]), TEST[1], against=model)
    alone = mlnb.evaluate(model, *TEST, per_label=True)
    assert scores["against_f1@5"] == alone["f1@5"]
    assert scores["difference_f1@5"] == scores["f1@5"] - alone["f1@5"]
    assert scores["low_difference_f1@5"] < scores["difference_f1@5"] < scores["high_difference_f1@5"] < 0
    f1 = {row["label"]: row["f1"] for row in alone["per_label"].to_pylist()}
    lost = scores["lost"].to_pylist()
    assert (lost[0]["label"], lost[0]["f1"]) == (dropped, 0)
    assert [row["against_f1"] for row in lost] == [f1[row["label"]] for row in lost]


def duplicates_in(scores):
    """Texts of so few different words have a near-copy now and then."""
    assert scores["near_copies_in_training"] <= 2
    return scores["documents_in_training"] - scores["near_copies_in_training"]


def test_documents_from_the_training_data_are_counted(model, caplog):
    assert duplicates_in(mlnb.evaluate(model, *TEST)) == 0
    assert "training data" not in caplog.text
    mixed = [text.upper() for text in TRAIN[0][:50]] + TEST[0], TRAIN[1][:50] + TEST[1]
    assert duplicates_in(mlnb.evaluate(model, *mixed)) == 50
    assert "of the 250 documents (20%) are in the model's training data" in caplog.text
    assert "documents_in_training" not in mlnb.evaluate(model.slim(), *mixed, against=model)
    assert "in the other model's training data" in caplog.text
    corrected = model.update(TEST[0][:3], TEST[1][:3], forget=["1"])
    assert duplicates_in(mlnb.evaluate(corrected, *mixed)) == 52


def test_a_model_of_the_first_format_knows_its_training_documents():
    old = mlnb.load(Path(__file__).parents[1] / "storage" / "released" / "1-accurate.mlnb")
    text = min((each.snippet for why in old.explain("oak") for each in why.neighbours), key=len)
    assert mlnb.evaluate(old, [text, "zzqx"], [old.labels[:1]] * 2)["documents_in_training"] == 1
