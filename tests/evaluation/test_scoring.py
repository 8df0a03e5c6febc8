import pytest

from mlnb.errors import DataError, UsageError
from mlnb.evaluation.evaluator import evaluate
from mlnb.model import merge, train


@pytest.fixture(scope="module")
def model():
    return train(
        ["oak bark", "oak acorn", "cod fin"],
        [["a"], ["a"], ["<c>&"]],
        preset="fast",
        hierarchy=[("plants", "a"), ("plants", "b")],
        label_names={"a": "<script>Oak"},
    )


def test_a_label_unseen_in_training_is_missed_and_counted(model, caplog):
    scores = evaluate(model, ["oak"], [["a", "b", "a"]])
    assert (scores["micro_recall"], scores["micro_precision"]) == (0.5, 1)
    assert (scores["labels"], scores["unseen_labels"]) == (2, 1)
    assert scores["hierarchical_recall"] == pytest.approx(2 / 3)
    assert "unknown" not in caplog.text


def test_a_label_that_has_only_a_name_is_unseen(caplog):
    named = train(["oak", "cod"], [["b"], ["c"]], preset="fast", label_names={"a": "Ash", "d": "Dace"})
    assert evaluate(named, ["oak"], [["a", "b", "e"]])["unseen_labels"] == 2
    assert "67% of the true labels, such as 'a'" in caplog.text


def test_a_missing_calibration_error_is_explained(model, caplog):
    assert "calibration_error" not in evaluate(model, ["zzqx"], [["a"]])
    assert "no document was given a label, so calibration_error is left out" in caplog.text


def test_mostly_unknown_labels_warn(model, caplog):
    evaluate(model, ["oak", "cod"], [["a", "A"], ["A"]])
    assert "67% of the true labels, such as 'A', are unknown" in caplog.text


def test_the_set_and_the_ranking_are_judged_apart(model):
    scores = evaluate(model, ["oak cod"], [["a", "<c>&"]], max_labels=1)
    assert (scores["micro_recall"], scores["r@3"]) == (0.5, 1)


def test_unlabelled_documents_are_scored_with_a_warning(model, caplog):
    scores = evaluate(model, ["oak", "cod"], [["a"], []])
    assert (scores["micro_precision"], scores["unlabelled_documents"]) == (0.5, 1)
    assert "1 of 2 documents have no label" in caplog.text
    with pytest.raises(DataError, match="no document has a label"):
        evaluate(model, ["oak"], [[]])


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 0},
        {"top_k": "5"},
        {"propensity": (0.5, 0)},
        {"shortlst": 3},
        {"per_label": "a.csv"},
        {"report": True},
        {"against": 3},
    ],
)
def test_bad_options_are_refused(model, options):
    with pytest.raises(UsageError):
        evaluate(model, ["oak"], [["a"]], **options)


def test_arguments_of_the_wrong_kind(model):
    with pytest.raises(UsageError, match="path of a file to write, not NoneType"):
        model.save(None)
    with pytest.raises(UsageError, match="collection of models"):
        merge(None)
    with pytest.raises(UsageError, match="expected a model"):
        evaluate(None, ["oak"], ["a"])
    with pytest.raises(UsageError, match=r"path of a TOML file.* not dict"):
        train(["oak"], ["a"], config={"seed": 1})
