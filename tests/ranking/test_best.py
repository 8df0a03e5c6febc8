"""Preset `best`, and its linear weights for every label."""

import dataclasses
import logging
import random

import numpy as np
import pytest
from corpora import rebuilt, source_of, state_of
from storage.released import record

import mlnb
from benchmarks import comparison_report
from benchmarks.tables import at_least
from mlnb.arrays import row_numbers
from mlnb.naive_bayes.decoder import Decoder
from mlnb.ranking.features import text_features
from mlnb.ranking.sources.full_linear import FullLinear
from mlnb.ranking.svm import scores_of
from mlnb.strings import Strings
from mlnb.text.terms import terms_of


def documents(labels, each=4):
    """A label has two words of its own, among many that mean nothing."""
    draw, texts, given = random.Random(0), [], []
    for label in [*labels] * each:
        noise = " ".join(f"noise{draw.randrange(60)}" for _ in range(6))
        texts.append(f"first{label} second{label} {noise}")
        given.append([f"label{label}"])
    return texts, given


def full_linear(model):
    return next((each for each in state_of(model).sources.members if isinstance(each, FullLinear)), None)


def gathered(model, texts):
    """The texts' candidates, and their vectors."""
    state, terms = state_of(model), terms_of(Strings.of(texts), model.settings)[0]
    proposals = state.sources.propose(Decoder(state.index, model.settings), terms)
    return state.sources.fill(proposals)[0], proposals.batch.vectors


def best_by_the_weights(model, labels):
    """For each label's two words among noise, the candidate that the weights alone score highest."""
    texts = [f"first{label} second{label} noise1 noise2" for label in labels]
    (offsets, ids, evidence, _), _ = gathered(model, texts)
    scores = evidence[:, state_of(model).sources.features.index("full_score")]
    assert np.all(np.maximum.reduceat(scores, offsets[:-1]) > 0.2)
    rows = (slice(*offsets[row : row + 2]) for row in range(len(texts)))
    return [model.labels[ids[own][scores[own].argmax()]] for own in rows]


def named(labels):
    return [f"label{label}" for label in labels]


def file_of(model, path):
    model.save(path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*documents(range(300)), preset="best", threads=1)


def test_only_best_has_the_weights(model):
    assert full_linear(mlnb.train(*documents(range(5)))) is None
    assert best_by_the_weights(model, range(300)) == named(range(300))


def test_it_is_accurate_with_other_settings():
    settings = {
        "full_linear": True,
        "neighbour_candidates": 40,
        "held_out": 16_000,
        "shortlist": 40,
        "neighbours": 40,
    }
    # So little memory cuts the held-out evidence short.
    data, shared = documents(range(300), each=8), {"max_memory": "6M", "threads": 1}
    best, spelt_out = mlnb.train(*data, preset="best", **shared), mlnb.train(*data, **settings, **shared)
    assert spelt_out.settings == dataclasses.replace(best.settings, preset="accurate")
    assert source_of(spelt_out, "neighbours").parameters["candidates"] == 40
    assert spelt_out.predict(data[0][:300], top_k=5) == best.predict(data[0][:300], top_k=5)


def test_the_name_of_the_preset_decides_nothing():
    data = documents(range(20))
    renamed = mlnb.train(*data, config=mlnb.Settings(preset="best"))
    plain = mlnb.train(*data, config=mlnb.Settings())
    assert renamed.predict(data[0], top_k=5) == plain.predict(data[0], top_k=5)


def test_a_model_and_a_config_from_before_those_settings_get_them(tmp_path):
    (tmp_path / "tuned.toml").write_text('preset = "best"\nshortlist = 30\n')
    configured = mlnb.train(*documents(range(5)), config=tmp_path / "tuned.toml")
    for model in configured, record.open_sample("0.2.0", "best", tmp_path):
        assert (model.settings.full_linear, model.settings.neighbour_candidates) == (True, 40)


def test_a_label_with_one_document_has_weights():
    model = mlnb.train(*documents(range(50), each=1), preset="best")
    assert best_by_the_weights(model, range(50)) == named(range(50))


def test_the_file_is_the_same_with_any_number_of_threads(model, tmp_path):
    other = mlnb.train(*documents(range(300)), preset="best", threads=3)
    assert file_of(other, tmp_path / "other") == file_of(model, tmp_path / "model")


def test_it_answers_the_same_when_loaded_or_slim(model, tmp_path):
    texts = [*documents(range(20), each=1)[0], "", "unknown"]
    model.save(tmp_path / "model")
    for other in (mlnb.load(tmp_path / "model"), model.slim()):
        assert other.predict(texts, top_k=5) == model.predict(texts, top_k=5)
    assert model.predict(["first7 noise1"], top_k=1, exclude=["label7"])[0].labels != ["label7"]


def test_updating_and_merging_with_accurate_fit_the_new_labels(model):
    more = documents(range(300, 310))
    patched = model.update(*more)
    assert patched.predict(["first305 second305 noise1"])[0].labels == ["label305"]
    for grown in (rebuilt(patched), mlnb.merge([mlnb.train(*more), model])):
        assert grown.settings.preset == "best"
        assert best_by_the_weights(grown, range(295, 310)) == named(range(295, 310))


def test_a_larger_accurate_model_takes_in_a_best_one():
    merged = mlnb.merge([mlnb.train(*documents([0, 1]), preset="best"), mlnb.train(*documents(range(2, 9)))])
    assert (merged.settings.preset, full_linear(merged)) == ("accurate", None)
    assert merged.predict(["first1 second1"], top_k=1)[0].labels == ["label1"]


def test_it_learns_from_names_alone_and_then_from_documents(tmp_path):
    mlnb.train([], [], preset="best", label_names={"a": "oak tree", "b": "rose"}).save(tmp_path / "model")
    model = mlnb.load(tmp_path / "model")
    assert model.predict(["an old oak tree"], top_k=1)[0].labels == ["a"]
    assert best_by_the_weights(model.update(*documents(range(20))), range(20)) == named(range(20))


def test_little_memory_fits_on_fewer_documents(model, caplog):
    with caplog.at_level(logging.DEBUG, "mlnb.progress"):
        small = mlnb.train(*documents(range(300), each=8), preset="best", max_memory="6M", threads=1)
    fitted_on = [each.progress[2] for each in caplog.records if each.msg == "finding likely wrong labels"]
    assert 0 < max(fitted_on) < state_of(small).store.rows
    assert state_of(small).ranker.documents < 500 < state_of(model).ranker.documents


def test_it_shows_progress(caplog):
    with caplog.at_level(logging.DEBUG, "mlnb.progress"):
        mlnb.train(*documents(range(5)), preset="best", threads=1)
    stages = [record.progress for record in caplog.records if hasattr(record, "progress")]
    assert ("finding likely wrong labels", 20, 20) in stages
    assert ("fitting weights for every label", None, None) in stages


def test_a_candidate_has_the_score_of_its_label(model):
    source, (candidates, vectors) = full_linear(model), gathered(model, documents(range(9), each=1)[0])
    scores = scores_of(source.weights, text_features(source.space, vectors, None))
    own = candidates.evidence[:, state_of(model).sources.features.index("full_score")]
    assert own == pytest.approx(scores[row_numbers(candidates.offsets), candidates.labels], abs=1e-6)
    assert own.min() < 0.1 < 1 < own.max()


def test_its_costs_are_set_against_pecos():
    def row(training, predicting):
        return {"train": {"seconds": training}, "predict": {"seconds": predicting}}

    rows = comparison_report.ratio_rows({"best": row(10, 4), "pecos": row(30, 2), "omikuji": row(1, 1)})
    assert rows == [
        at_least("`best` trains faster than PECOS XR-Linear", 3, 2),
        at_least("`best` predicts a batch faster than PECOS XR-Linear", 0.5, 1),
    ]
