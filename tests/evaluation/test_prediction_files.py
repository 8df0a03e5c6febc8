import json

import pytest

from mlnb.errors import DataError
from mlnb.evaluation.prediction_files import score
from mlnb.io.corpus import read

GOLD = "oak bark\t1 2\nelm leaf\t2\ncod fin\t3\n"
ANSWERS = "1\n2 4 2\n2 3\n"


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def json_lines(*rows):
    return "".join(json.dumps({"id": name, "text": "oak", "labels": labels}) + "\n" for name, labels in rows)


def test_the_worked_example(file):
    scores = score(read(file("gold.tsv", GOLD)), file("answers", ANSWERS))
    expected = {"accuracy": 0.5, "example_f1": 0.6667, "micro_f1": 0.6667, "macro_f1": 0.8333, "p@1": 0.6667}
    assert {name: round(scores[name], 4) for name in expected} == expected
    assert not {"psp@1", "unseen_labels", "calibration_error", "hierarchical_f1"} & set(scores)


def test_training_counts_and_a_hierarchy_add_measures(file):
    train = read(file("train.tsv", "oak bark\t1\n" * 10 + "elm leaf\t2 2\n" * 90))
    scores = score(
        read(file("gold.tsv", GOLD)), file("answers", ANSWERS), train=train, hierarchy=file("tree", "2 4\n")
    )
    one, two, unseen = 2.55743, 1 + 5.96753 * 91.5**-0.55, 1 + 5.96753 * 1.5**-0.55
    assert scores["psp@1"] == pytest.approx((one + two) / (one + two + unseen), abs=1e-4)
    assert (scores["unseen_labels"], scores["hierarchical_precision"]) == (1, 0.6)


def test_scores_give_a_calibration_error(file):
    answers = file("answers", "__label__1 0.75\n__label__2 0.75\n__label__9 0.75\n")
    assert score(read(file("gold.tsv", GOLD)), answers)["calibration_error"] == pytest.approx(0.75 - 2 / 3)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ("1\n2\n", "has 2 rows, but .* has 3"),
        ("1\n2\n3\n4\n", "has 4 rows, but .* has 3"),
        ("Id,Predicted\n2,2\n1,1\n3,3\n", "row 1: the id is '2', but .* has '1'"),
    ],
)
def test_rows_that_do_not_pair_up_are_refused(file, answers, cause):
    with pytest.raises(DataError, match=cause):
        score(read(file("gold.tsv", GOLD)), file("answers", answers))


def test_ids_must_agree_where_both_files_have_them(file):
    gold = read(file("gold.jsonl", json_lines(("x", ["1"]), ("y", ["2"]))))
    assert score(gold, file("answers", "1\n2\n"))["micro_f1"] == 1
    with pytest.raises(DataError, match="same order"):
        score(gold, file("answers.jsonl", json_lines(("y", ["2"]), ("x", ["1"]))))


def test_a_skipped_row_does_not_shift_the_others(file):
    gold = read(file("gold.tsv", "oak bark\t1\nbroken row\nelm leaf\t2\ncod fin\t3\n"), skip_bad_rows=True)
    scores = score(gold, file("answers", "1\n9\n2\n3\n"))
    assert (scores["documents"], scores["micro_f1"]) == (3, 1)


def test_labels_of_another_kind_warn(file, caplog):
    assert score(read(file("gold.tsv", GOLD)), file("answers", "a\nb\nc\n"))["micro_f1"] == 0
    assert "no predicted label occurs" in caplog.text
