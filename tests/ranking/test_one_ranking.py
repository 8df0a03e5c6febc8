import json
import lzma
import pickle

import pytest
from corpora import corpus
from storage.released import record

import mlnb


@pytest.mark.parametrize("exclusive", [False, True])
def test_the_first_labels_do_not_depend_on_how_many_are_asked_for(exclusive):
    texts, labels = corpus(1500, labels=300, length=30)
    model = mlnb.train(texts, [own[-1:] if exclusive else own for own in labels])
    asked = [*corpus(150, labels=300, seed=1, length=30)[0], ""]
    few, many = model.predict(asked, top_k=10), model.predict(asked, top_k=150)
    assert max(len(each.labels) for each in many) == 150
    for short, long in zip(few, many, strict=True):
        assert (long.labels[:10], long.scores[:10]) == (short.labels, short.scores)
        assert long.scores == sorted(long.scores, reverse=True)
    assert [each.label for each in model.explain(asked[0], top_k=150)] == many[0].labels


def test_a_model_of_format_1_still_judges_all_of_a_long_ranking_together(tmp_path):
    model = record.open_sample("broad-1", "accurate", tmp_path)
    asked = json.loads(lzma.decompress((record.FOLDER / "broad-1" / "accurate.json.xz").read_bytes()))[
        "inputs"
    ]["queries"]
    few, many = ([each.scores[:10] for each in model.predict(asked, top_k=k)] for k in (10, 60))
    assert few != many
    assert [each.scores[:10] for each in pickle.loads(pickle.dumps(model)).predict(asked, top_k=60)] == many
