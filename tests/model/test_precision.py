"""A precision to hold, and what a model says of itself."""

import logging

import pytest
from corpora import corpus, file_bytes, pending, shared_model

import mlnb
from mlnb.ranking.thresholds import THRESHOLDS, Outcome, Validation, report_threshold, with_threshold
from mlnb.settings import PRESETS, changed

TEXTS, LABELS = corpus(1500, seed=5)
UNCLEAR = "w3 w20 x1"


@pytest.fixture(params=["accurate", "fast"])
def model(request):
    return shared_model(request.param)


@pytest.mark.parametrize("precision", [0.9, 0.97])
def test_the_precision_holds_on_new_documents(model, precision):
    careful = model.update(precision=precision)
    found, expected = mlnb.evaluate(careful, TEXTS, LABELS), careful.describe()["validation"]
    assert expected["micro_precision"] > precision
    assert found["micro_precision"] > precision - 0.02
    assert found["micro_recall"] == pytest.approx(expected["micro_recall"], abs=0.08)


def test_training_with_a_precision_is_training_and_then_asking_for_it(model):
    trained = mlnb.train(*corpus(600), preset=model.settings.preset, precision=0.95, threads=2)
    updated = model.update(precision=0.95)
    assert 0 < trained.settings.threshold == updated.settings.threshold
    assert trained.describe()["validation"] == updated.describe()["validation"]


def test_the_model_keeps_its_threshold_until_a_request_says_otherwise(model, tmp_path):
    model.update(threshold=0.999).save(tmp_path / "m.mlnb")
    strict = mlnb.load(tmp_path / "m.mlnb")
    for same in strict, strict.slim(), strict.update(TEXTS[:1], LABELS[:1]), mlnb.merge([strict, strict]):
        assert same.predict([UNCLEAR])[0].labels == []
    assert strict.predict(TEXTS) == model.predict(TEXTS, threshold=0.999)
    assert strict.predict(TEXTS, threshold=0.2) == model.predict(TEXTS, threshold=0.2)
    assert strict.predict(TEXTS, top_k=2) == model.predict(TEXTS, top_k=2)
    assert len(strict.predict([UNCLEAR], min_labels=1)[0].labels) == 1
    assert strict.update(threshold=0).predict(TEXTS) == model.predict(TEXTS)


def test_exclusive_classes_get_one_label_at_most():
    model = mlnb.train(TEXTS[:400], [labels[:1] for labels in LABELS[:400]], threshold=0.05)
    assert max(len(each.labels) for each in model.predict(TEXTS)) == 1
    assert max(len(each.labels) for each in model.predict(TEXTS, threshold=0.05)) > 1


def test_a_corrected_text_is_answered_whatever_the_threshold():
    model = shared_model("accurate").update([UNCLEAR], [["L007"]], replace=True, threshold=0.999)
    assert model.predict([UNCLEAR])[0].labels == ["L007"]


def test_a_correction_with_several_labels_gets_all_though_classes_were_exclusive():
    texts, labels = corpus(600)
    model = mlnb.train(texts, [own[:1] for own in labels], threshold=0.5, calibrate=False)
    corrected = model.update([UNCLEAR], [["L007", "L008"]], replace=True)
    assert pending(corrected)
    assert sorted(corrected.predict([UNCLEAR])[0].labels) == ["L007", "L008"]


def test_new_development_documents_choose_the_threshold_again(model):
    careful = model.update(precision=0.9)
    noisy = [labels if row % 12 else ["L011"] for row, labels in enumerate(LABELS)]
    again = careful.update(dev=(TEXTS, noisy))
    assert again.settings.threshold != careful.settings.threshold
    assert again.describe()["validation"]["source"] == "development"
    assert mlnb.evaluate(again, TEXTS, noisy)["micro_precision"] >= 0.9
    assert careful.update(threshold=0.5).update(dev=(TEXTS, noisy)).settings.threshold == 0.5


def test_the_recorded_scores_are_those_of_the_development_documents():
    model = mlnb.train(*corpus(300), preset="paper", dev=(TEXTS, LABELS))
    recorded, found = model.describe()["validation"], mlnb.evaluate(model, TEXTS, LABELS)
    for name in "micro_f1", "micro_precision", "micro_recall", "p@1":
        assert recorded[name] == pytest.approx(found[name], abs=1e-4)


def test_a_model_without_a_record_says_what_to_do():
    model = mlnb.train(*corpus(50), preset="paper")
    assert model.describe()["validation"] is None
    with pytest.raises(mlnb.UsageError, match="give development documents"):
        model.update(precision=0.9)
    with pytest.raises(mlnb.MlnbError, match="slim"):
        model.slim().update(precision=0.9)
    assert model.update(precision=0.9, dev=(TEXTS, LABELS)).settings.threshold > 0


@pytest.mark.parametrize(
    "given",
    [{"precision": 95}, {"threshold": -1}, {"precision": "high"}, {"precision": 0.9, "threshold": 0.5}],
)
def test_a_bad_target_is_refused(given):
    with pytest.raises(mlnb.UsageError, match=r"precision|threshold"):
        shared_model("fast").update(**given)
    with pytest.raises(mlnb.UsageError, match=r"precision|threshold"):
        mlnb.train(TEXTS, LABELS, **given)


def test_the_same_data_gives_the_same_file():
    first, second = (mlnb.train(*corpus(400), precision=0.9, threads=threads) for threads in (1, 2))
    assert file_bytes(first) == file_bytes(second)


def record(documents, best):
    """One answer a document. Its precision rises with the threshold, from a half to `best`."""
    given = [round(documents * (1 - 0.9 * each)) for each in THRESHOLDS]
    right = [
        round(count * (0.5 + (best - 0.5) * each)) for count, each in zip(given, THRESHOLDS, strict=True)
    ]
    rows = list(map(Outcome, given, right, given))
    return Validation(False, documents, documents, right[0], rows[0], rows)


def chosen(validation, precision, caplog):
    settings = with_threshold(changed(PRESETS["accurate"], {"precision": precision}), validation)
    caplog.clear()
    with caplog.at_level(logging.INFO, "mlnb"):
        report_threshold(settings, validation)
    return settings.threshold


def test_broader_answers_do_not_make_up_for_narrow_ones_that_fall_short():
    # Under 0.5 the narrow answers are right 7 times in 10. The broader ones always are.
    narrow = [Outcome(500, 350, 500) if each < 0.5 else Outcome(100, 90, 100) for each in THRESHOLDS]
    whole = [Outcome(given + 400, right + 400, given + 400) for given, right, _ in narrow]
    validation = Validation(True, 1000, 1000, 500, whole[0], whole)
    settings = changed(PRESETS["accurate"], {"precision": 0.8})
    assert with_threshold(settings, validation).threshold < 0.5
    assert with_threshold(settings, validation._replace(narrow=narrow)).threshold >= 0.5


def test_the_margin_shrinks_with_more_documents(caplog):
    few, many = (chosen(record(documents, 1), 0.8, caplog) for documents in (200, 200_000))
    assert few > 0.7 > 0.62 > many > 0.6
    assert "expect precision 0.805, recall 0.363 and an answer for 45.1% of texts" in caplog.text
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("validation", "phrase"),
    [
        (record(100_000, 0.9), "0.95 cannot be reached"),
        (record(30, 1), "too few of the 30 held-out documents"),
        (None, "so the threshold is a guess; give development documents"),
    ],
)
def test_a_precision_that_cannot_be_vouched_for_is_named(validation, phrase, caplog):
    assert chosen(validation, 0.95, caplog) >= 0.9
    assert phrase in caplog.text


def test_a_model_that_has_learnt_nothing_abstains_rather_than_miss_its_precision(caplog):
    by_chance = [Outcome(1000, 250, 1000) if each < 0.3 else Outcome(0, 0, 0) for each in THRESHOLDS]
    assert chosen(Validation(True, 1000, 1000, 250, by_chance[0], by_chance), 0.95, caplog) == 0.95
    assert "cannot be reached" in caplog.text


@pytest.mark.parametrize("threshold", [0, 0.4])
def test_a_threshold_overrules_the_precision_of_a_config(threshold):
    config = shared_model("fast").update(precision=0.9).settings
    assert mlnb.train(*corpus(200), config=config, threshold=threshold).settings.threshold == threshold


def test_a_precision_that_is_a_guess_still_lets_the_model_answer(model, caplog):
    careful = model.update(precision=1)
    assert "too few" in caplog.text
    assert careful.describe()["validation"]["micro_precision"] == 1


def test_a_threshold_that_nothing_reaches_is_warned_of(caplog):
    nothing = Outcome(0, 0, 0)
    validation = Validation(True, 200, 200, 100, nothing, [nothing] * len(THRESHOLDS))
    report_threshold(changed(PRESETS["fast"], {"threshold": 0.9}), validation)
    assert "none of the 200 development documents reaches the threshold 0.9" in caplog.text
