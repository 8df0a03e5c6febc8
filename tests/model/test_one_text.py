"""A list of one text takes a way of its own, which must answer and refuse as a batch does."""

import gc
import weakref

import numpy as np
import pytest
from corpora import corpus, shared_model
from scipy import sparse

import mlnb
from mlnb import DataError, UsageError

TEXTS = [*corpus(20, seed=2)[0], "", "nothing known"]
OPTIONS = [{}, {"top_k": 3}, {"threshold": 0.05}, {"min_labels": 3}, {"exclude": ["L000", "L001"]}]


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_one_text_gets_the_answer_of_a_batch_and_of_an_explanation(preset, options):
    model = shared_model(preset)
    for text, expected in zip(TEXTS, model.predict(TEXTS, **options), strict=True):
        [alone] = model.predict([text], **options)
        assert (alone.id, alone.labels, alone.scores) == ("1", expected.labels, expected.scores)
        explained = [(each.label, each.score) for each in model.explain(text, **options)]
        assert explained == list(zip(alone.labels, alone.scores, strict=True))


def test_one_text_is_refused_for_the_same_faults(monkeypatch):
    predict = shared_model("fast").predict
    with pytest.raises(DataError, match="document 1: the text holds a lone surrogate"):
        predict(["\ud800"])
    with pytest.raises(UsageError, match="threads must be"):
        predict(["oak"], threads=0)
    with pytest.raises(UsageError, match="top_k must be"):
        predict(["oak"], top_k=0)
    of_features = mlnb.train(sparse.csr_array(np.eye(2)), [["a"], ["b"]], preset="fast")
    with pytest.raises(DataError, match="holds text, but the model learns from numbered features"):
        of_features.predict(["oak"])
    monkeypatch.setattr("mlnb.io.lists.MAX_DOCUMENT_BYTES", 3)
    with pytest.raises(DataError, match="document 1: it has more than 3 bytes"):
        predict(["oäk"])


def test_a_model_that_has_answered_lets_go_of_its_file_at_once(tmp_path):
    shared_model("fast").save(tmp_path / "model.mlnb")
    model = mlnb.load(tmp_path / "model.mlnb")
    assert model.predict(TEXTS[:1])[0].labels
    mapped = weakref.ref(model.state.index.idf)
    gc.disable()
    try:
        del model
        assert mapped() is None
    finally:
        gc.enable()
