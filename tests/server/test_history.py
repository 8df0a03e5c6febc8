"""What a history's changes come to, after checkpoints, merges and retraining."""

import pytest
from corpora import corpus
from server.teachers import live_model, teach, undo

import mlnb
from mlnb.corrections import Correction
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching

TEXTS, LABELS = corpus(200)
SECRET = "zebrasecret w1 w2"


def trained(**settings):
    return mlnb.train(TEXTS, LABELS, calibrate=False, threads=1, **settings)


@pytest.fixture
def path(tmp_path):
    trained().save(tmp_path / "m.mlnb")
    return tmp_path / "m.mlnb"


@pytest.fixture
def live(path):
    return LiveModel("m", str(path), {}, Metrics(), learns=True)


def test_a_merge_brings_no_forgotten_correction_back(live, path):
    live.teach(Teaching([Correction(SECRET, ["typo"], "X")], [], {}))
    live.checkpoint()
    other = mlnb.train(*corpus(300, seed=1), calibrate=False, threads=1)
    mlnb.merge([other, mlnb.load(path).update(forget=["X"])]).save(path)
    assert mlnb.load(path).describe()["documents"] == 500
    assert b"zebrasecret" not in b"".join(each.read_bytes() for each in path.parent.iterdir())


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_row_that_was_given_an_id_and_forgotten_stays_out_of_a_retrained_model(live, path, has_checkpoint):
    live.teach(Teaching([Correction(TEXTS[5], ["L001"], "X")], [], {}))
    live.teach(Teaching([], ["X"], {}))
    if has_checkpoint:
        live.checkpoint()
    trained().save(path)
    assert mlnb.load(path).describe()["documents"] == 199


def test_a_word_that_an_undo_takes_away_is_spelling_corrected_again(tmp_path):
    texts = ["roast chicken", "chicken soup", "card payment", "late payment"] * 5
    mlnb.train(texts, [["food"], ["food"], ["bank"], ["bank"]] * 5).save(tmp_path / "m.mlnb")
    live = live_model(tmp_path / "m.mlnb")
    (before,) = live.served.model.predict(["chikcen"])
    undo(live, teach(live, None, "chikcen", "bank"))
    for model in live.served.model, mlnb.load(tmp_path / "m.mlnb"):
        (after,) = model.predict(["chikcen"])
        assert (after.labels, after.scores) == (["food"], pytest.approx(before.scores, abs=1e-3))
    teach(live, None, "chikcen again", "bank")
    assert live.served.model.predict(["chikcen"])[0].labels == ["bank"]
    live.close()


def test_a_label_that_comes_back_gets_its_name(live, path):
    for labels, names in (["Q5"], {}), (["L001"], {}), (["Q5"], {"Q5": "Wading birds"}):
        live.teach(Teaching([Correction(SECRET, labels, "N")], [], names))
    mlnb.load(path).save(path.with_name("copy.mlnb"))
    answers = [
        model.predict([SECRET, "wading birds"], top_k=1)
        for model in (live.served.model, mlnb.load(path), mlnb.load(path.with_name("copy.mlnb")))
    ]
    assert [each.names for each in answers[0]] == [["Wading birds"]] * 2
    assert answers[0] == answers[1] == answers[2]


def test_an_empty_correction_changes_the_settings_no_more_than_in_python(path):
    (model := trained(unlabelled="negative")).save(path)
    live = LiveModel("m", str(path), {}, Metrics(), learns=True)
    _, warnings = live.teach(Teaching([Correction(TEXTS[3], [])], [], {}))
    assert warnings == []
    assert live.served.model.settings == model.update([TEXTS[3]], [[]], replace=True).settings
