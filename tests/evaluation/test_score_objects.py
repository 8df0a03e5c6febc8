"""`mlnb.score` on what a program holds in memory."""

import numpy as np
import pyarrow as pa
import pytest

import mlnb

TEXTS, GOLD, GIVEN = ["oak", "cod", "elm"], [["1", "2"], ["2"], ["3"]], [["1"], ["2", "4"], ["2", "3"]]


def test_every_form_of_the_truth_gives_the_same(tmp_path):
    (path := tmp_path / "gold.tsv").write_text("oak\t1 2\ncod\t2\nelm\t3\n")
    table = pa.table({"text": TEXTS, "labels": GOLD})
    expected = mlnb.score(GOLD, GIVEN, train=GOLD)
    assert expected["macro_f1"] == pytest.approx(5 / 6)
    for gold in (path, str(path), mlnb.read(path), table, table["labels"], (TEXTS, GOLD), [[1, 2], [2], [3]]):
        assert mlnb.score(gold, GIVEN, train=gold) == expected


def test_one_label_a_document():
    assert mlnb.score(["a", "b", "c", "d"], np.array(["a", "b", "c", "a"]))["accuracy"] == 0.75


def test_a_models_predictions_score_as_in_evaluate():
    model = mlnb.train(TEXTS, GOLD, preset="fast", label_names={"1": "One"})
    scored = mlnb.score(GIVEN, model.predict(TEXTS, top_k=10), train=GOLD, top_k=1, per_label=True)
    evaluated = mlnb.evaluate(model, TEXTS, GIVEN, top_k=1, per_label=True)
    table = scored.pop("per_label")
    assert table == evaluated.pop("per_label").drop_columns("cause")
    assert table["name"][0].as_py() == "One"
    assert scored == pytest.approx(evaluated)


@pytest.mark.parametrize(
    ("gold", "given", "options", "message"),
    [
        (GOLD, GIVEN[:2], {}, "predictions has 2 rows, but gold has 3"),
        (GOLD, None, {}, "not NoneType"),
        ({"a": 1}, GIVEN, {}, "not dict"),
        (GOLD, pa.table({"labels": GIVEN}), {}, "give its column"),
        (GOLD, GIVEN, {"top_k": 0}, "top_k"),
        ([], [], {}, "no document"),
    ],
)
def test_bad_arguments_are_named(gold, given, options, message):
    with pytest.raises(mlnb.MlnbError, match=message):
        mlnb.score(gold, given, **options)
