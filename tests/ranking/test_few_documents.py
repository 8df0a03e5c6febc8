"""The pretrained ranker, and models of few documents or none."""

import json
import pickle
import random

import numpy as np
import pytest
from corpora import corpus, file_bytes, label_sets, micro_f1, shared_model, source_of, state_of

import mlnb
from mlnb.ranking import ranker

NAMES = {"c1": "Sea turtles", "c2": "Rice", "c3": "Irrigation", "c4": "Forest fires"}
TREES = ["alder", "birch", "cedar", "hazel", "larch", "maple", "poplar", "rowan", "spruce", "willow"]
TEXTS = ["The irrigation of rice fields", "A sea turtle lays eggs", "Nothing of the kind"]


def test_names_alone_give_a_working_model():
    model = mlnb.train(label_names=NAMES)
    assert (model.labels, model.describe()["documents"]) == (("c1", "c2", "c3", "c4"), 0)
    for copy in (model, pickle.loads(file_bytes(model)), model.slim(), mlnb.train([], [], label_names=NAMES)):
        assert label_sets(copy.predict(TEXTS)) == [{"c2", "c3"}, {"c1"}, set()]
    assert model.explain(TEXTS[1])[0].matched_name == "Sea turtles"


def test_such_a_model_learns_from_updates_and_merges():
    model, texts, labels = (
        mlnb.train(label_names=NAMES),
        ["paddy water", "smoke and ash"],
        [["c2", "c3"], ["c4"]],
    )
    for taught in (model.update(texts, labels), mlnb.merge([model, mlnb.train(texts, labels)])):
        assert label_sets(taught.predict(["ash", TEXTS[1]])) == [{"c4"}, {"c1"}]


def test_without_documents_it_takes_names_and_a_ranker():
    with pytest.raises(mlnb.DataError, match="nothing to learn from"):
        mlnb.train()
    with pytest.raises(mlnb.UsageError, match="without a ranker cannot learn from label names alone"):
        mlnb.train(label_names=NAMES, preset="paper")


def test_more_documents_never_make_a_model_clearly_worse():
    (texts, labels), (asked, truth) = corpus(640), corpus(500, seed=1)
    sizes = [5, 10, 14, 16, 20, 30, 40, 80, 160, 640]
    scores = [micro_f1(mlnb.train(texts[:size], labels[:size]).predict(asked), truth) for size in sizes]
    assert np.all(np.maximum.accumulate(scores) - scores < 0.03), scores
    grown = mlnb.train(label_names={"L000": "w1"})
    for first in range(0, 640, 40):
        grown = grown.update(texts[first : first + 40], labels[first : first + 40])
    assert micro_f1(grown.predict(asked), truth) > scores[-1] - 0.04


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_the_shipped_ranker_fits_the_features_of_a_new_model(preset):
    """If this fails, run `python -m tools.fit_pretrained_ranker`."""
    state = state_of(shared_model(preset))
    shipped = json.loads(ranker.pretrained_file(state.settings).read_text())
    assert list(shipped["features"]) == state.sources.features


def test_a_saved_model_does_not_depend_on_the_shipped_ranker(monkeypatch, tmp_path):
    model = mlnb.train(*corpus(40))
    saved, texts = file_bytes(model), corpus(20, seed=1)[0]
    monkeypatch.setattr(ranker, "PRETRAINED_FILE", tmp_path / "missing.json")
    assert pickle.loads(saved).predict(texts) == model.predict(texts)
    assert pickle.loads(saved).update(texts[:1], [["new"]]).predict(texts[:1], top_k=9)[0].labels.count("new")


def essays(count, seed):
    """Long texts with another idea of the labels: `c0` is given wherever it is named, and `c1` never."""
    chance, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        named = chance.sample(range(len(TREES)), 4)
        words = [f"filler{chance.randrange(3000)}" for _ in range(700)] + [TREES[each] for each in named] * 3
        texts.append(" ".join(chance.sample(words, len(words))))
        labels.append([f"c{each}" for each in named if each != 1])
    return texts, labels


def test_a_model_of_short_records_labels_full_texts_and_adapts_to_development_ones():
    chance, names = random.Random(0), {f"c{number}": tree for number, tree in enumerate(TREES)}
    labels = [[chance.choice(list(names)) for _ in range(2)] for _ in range(1500)]
    texts = [f"{names[own[0]]} on{own[1]} filler{chance.randrange(3000)}" for own in labels]
    model, (asked, truth) = mlnb.train(texts, labels, label_names=names), essays(100, 1)
    assert micro_f1(model.predict(asked, top_k=4), truth) > 0.85
    assert "c1" in set().union(*label_sets(model.predict(asked, top_k=4)))
    for adapted in (
        mlnb.train(texts, labels, label_names=names, dev=essays(80, 2)),
        model.update(dev=essays(80, 2)),
    ):
        later = pickle.loads(file_bytes(adapted.update(["a new one"], [["a0"]])))
        for each in (adapted, later):
            assert micro_f1(each.predict(asked), truth) > 0.95
            assert "c1" not in set().union(*label_sets(each.predict(asked)))


@pytest.mark.parametrize("snippets", [200, 0])
def test_an_update_on_one_label_does_not_spoil_the_ranker(snippets):
    model, (asked, truth) = mlnb.train(*corpus(300), snippets=snippets), corpus(500, seed=1)
    texts = [f"z{row % 7} z{row % 11} z{row % 13} x{row % 5 + 1} w{row % 70}" for row in range(400)]
    updated = model.update(texts, [["new"]] * len(texts))
    assert micro_f1(updated.predict(asked), truth) > micro_f1(model.predict(asked), truth) - 0.03
    assert state_of(updated).ranker.documents > 600


def test_one_document_does_not_make_named_labels_exclusive():
    model = mlnb.train(label_names=NAMES).update(["paddy water"], [["c2"]])
    assert label_sets(model.predict(TEXTS[:1])) == [{"c2", "c3"}]


def test_labels_known_by_name_raise_no_alarm(caplog):
    scores = mlnb.evaluate(mlnb.train(label_names=NAMES), TEXTS[:2], [["c2"], ["c1"]])
    assert scores["unseen_labels"] == 2
    assert "unknown from training" not in caplog.text


def test_a_name_that_hundreds_of_labels_share_is_not_a_phrase():
    names = {f"c{number}": f"Other ({number})" for number in range(101)} | {"rice": "Rice"}
    assert len(source_of(mlnb.train(label_names=names), "phrases").index.labels) == 1
