"""Classes of which a document has one at most."""

import pickle

import numpy as np
import pytest
from corpora import corpus, file_bytes, label_sets

import mlnb


def classes(documents, count, seed=0):
    """Each text is on several subjects, but has only the first as its class."""
    texts, labels = corpus(documents, count, seed)
    return texts, [own[:1] for own in labels]


MIXED = [f"{one} {other}" for one, other in zip(*(corpus(300, 2, seed)[0] for seed in (4, 5)), strict=True)]


@pytest.mark.parametrize("count", [2, 12])
def test_a_text_gets_one_class_and_the_probabilities_compete(count):
    model = pickle.loads(file_bytes(mlnb.train(*classes(1500, count))))
    texts, truth = classes(1500, count, seed=1)
    assert {len(each.labels) for each in model.predict(texts + MIXED)} == {1}
    ranked = model.predict(texts, top_k=count)
    totals = np.array([sum(each.scores) for each in ranked])
    assert totals.max() < 1.0001
    assert totals.mean() > 0.95
    right = [each.labels[:1] == true for each, true in zip(ranked, truth, strict=True)]
    assert np.mean([each.scores[0] for each in ranked]) == pytest.approx(np.mean(right), abs=0.03)


def test_more_classes_can_still_be_asked_for():
    model = mlnb.train(*classes(400, 2))
    assert max(map(len, label_sets(model.predict(MIXED, threshold=0.01)))) == 2
    assert max(map(len, label_sets(model.predict(MIXED, min_labels=2)))) == 2
    assert set().union(*label_sets(model.predict(MIXED, exclude=["L000"]))) == {"L001"}


def test_documents_with_several_labels_end_it(caplog):
    single, several = classes(400, 12), corpus(400, seed=2)
    model = mlnb.train(*single)
    assert max(map(len, label_sets(model.update(*classes(50, 12, seed=3)).predict(MIXED)))) == 1
    for other in (
        model.update(*several),
        mlnb.merge([model, mlnb.train(*several)]),
        mlnb.train(*single, dev=several),
    ):
        assert max(map(len, label_sets(other.predict(corpus(200, seed=6)[0])))) > 1
    assert "fitted without documents that have several labels" in caplog.text
