import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from corpora import corpus
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlnb
from mlnb.sklearn import MLNBClassifier

TEXTS, LABELS = corpus(240)
NEW_TEXTS, NEW_LABELS = corpus(60, seed=1)
BINARIZER = MultiLabelBinarizer().fit(LABELS)


def plain(**parameters):
    return MLNBClassifier("fast", settings={"calibrate": False}, **parameters)


@parametrize_with_checks([MLNBClassifier(), MLNBClassifier("fast")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("preset", ["accurate", "fast", "paper"])
def test_label_lists_give_the_librarys_answers(preset):
    classifier, model = MLNBClassifier(preset).fit(TEXTS, LABELS), mlnb.train(TEXTS, LABELS, preset=preset)
    assert classifier.predict(NEW_TEXTS) == [each.labels for each in model.predict(NEW_TEXTS)]
    assert tuple(classifier.classes_) == model.labels
    scores = model.predict(NEW_TEXTS, threshold=0).to_sparse().toarray()
    np.testing.assert_array_equal(classifier.predict_proba(NEW_TEXTS), scores)
    passing = classifier.set_params(threshold=0.3).predict(NEW_TEXTS)
    np.testing.assert_array_equal(BINARIZER.transform(passing), scores >= 0.3)


@pytest.mark.parametrize("column", [np.array, pd.Series, pl.Series, tuple])
def test_columns_of_texts_and_of_label_lists(column):
    labels = pd.Series(LABELS) if column is np.array else column(LABELS)
    expected = plain().fit(TEXTS, LABELS).predict(NEW_TEXTS)
    assert plain().fit(column(TEXTS), labels).predict(column(NEW_TEXTS)) == expected


@pytest.mark.parametrize(
    "form", [np.array, sparse.csr_matrix, sparse.csc_array, pd.DataFrame, np.ndarray.tolist]
)
def test_an_indicator_matrix_keeps_its_columns(form):
    # Twelve columns and an unused one: as strings, 10 sorts before 2.
    def matrix(labels):
        return np.pad(BINARIZER.transform(labels), ((0, 0), (0, 1)))

    y = form(matrix(LABELS))
    given = plain().fit(TEXTS, y).predict(NEW_TEXTS)
    assert type(given) is (type(y) if sparse.issparse(y) else np.ndarray)
    expected = matrix(plain().fit(TEXTS, LABELS).predict(NEW_TEXTS))
    np.testing.assert_array_equal(sparse.csr_array(given).toarray(), expected)


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize(
    ("scoring", "measure"), [("roc_auc", roc_auc_score), ("average_precision", average_precision_score)]
)
def test_scorers_see_every_label_column(scoring, measure, width):
    y, truth = (BINARIZER.transform(labels)[:, :width] for labels in (LABELS, NEW_LABELS))
    for estimator in (plain(), make_pipeline(CountVectorizer(), plain())):
        expected = measure(truth, estimator.fit(TEXTS, y).predict_proba(NEW_TEXTS))
        assert get_scorer(scoring)(estimator, NEW_TEXTS, truth) == pytest.approx(expected)


def test_roc_auc_of_two_single_labels():
    classifier = plain().fit(["oak bark", "pike fin"], ["tree", "fish"])
    assert get_scorer("roc_auc")(classifier, ["oak", "fin"], ["tree", "fish"]) == 1


@pytest.mark.parametrize(
    "table",
    [
        lambda texts: pd.DataFrame({"title": texts}),
        lambda texts: pl.DataFrame({"title": texts}),
        lambda texts: np.array(texts)[:, None],
        lambda texts: [[text] for text in texts],
    ],
)
def test_a_table_with_one_column_of_texts(table):
    expected, classifier = plain().fit(TEXTS, LABELS).predict(NEW_TEXTS), plain().fit(table(TEXTS), LABELS)
    assert classifier.predict(table(NEW_TEXTS)) == classifier.predict(NEW_TEXTS) == expected


@pytest.mark.parametrize(
    "missing",
    [
        [None],
        [float("nan"), None],
        pd.Series([None], dtype="string"),
        pd.DataFrame({"title": [np.nan]}),
        pl.Series([None]),
        [],
    ],
)
def test_a_batch_of_only_missing_texts(missing):
    assert plain().fit(["oak", "pike"], [["tree"], ["fish"]]).predict(missing) == [[]] * len(missing)
    classifier = plain().fit(["oak", "elm", "pike"], ["tree", "tree", "fish"])
    assert classifier.predict(missing).tolist() == ["tree"] * len(missing)
    assert classifier.predict_proba(missing).shape == (len(missing), 2)


def test_single_labels_always_get_one_class():
    classifier = plain().fit(["oak bark", "elm bark", "pike fin"], [10, 10, 2])
    assert classifier.predict(["fin", "oak", "zzqx", None]).tolist() == [2, 10, 10, 10]
    np.testing.assert_allclose(classifier.predict_proba(["fin", "zzqx"]), [[1, 0], [1 / 3, 2 / 3]])


def test_equally_long_label_lists_are_not_a_matrix():
    assert plain().fit(["oak", "pike"], [[7], [9]]).predict(["pike", "zzqx"]) == [[9], []]
    assert sorted(plain().fit(["oak", "pike"], [["a", "b"], ["c", "d"]]).classes_) == ["a", "b", "c", "d"]


def test_score_is_micro_f1_or_accuracy():
    weights, truth = np.arange(60), [[*NEW_LABELS[0], "unseen", "unseen"], *NEW_LABELS[1:]]
    classifier, binarizer = plain().fit(TEXTS, LABELS), MultiLabelBinarizer().fit([*LABELS, ["unseen"]])
    matrices = binarizer.transform(truth), binarizer.transform(classifier.predict(NEW_TEXTS))
    for weight in (None, weights):
        expected = f1_score(*matrices, average="micro", sample_weight=weight)
        assert classifier.score(NEW_TEXTS, truth, weight) == pytest.approx(expected)
    firsts = [own[0] for own in NEW_LABELS]
    classifier.fit(TEXTS, [own[0] for own in LABELS])
    assert classifier.score(NEW_TEXTS, firsts) == pytest.approx(
        accuracy_score(firsts, classifier.predict(NEW_TEXTS))
    )


def test_partial_fit_takes_new_classes_and_equals_fit():
    labels = [*LABELS[:-1], ["A newcomer"]]
    stepwise = plain().partial_fit(TEXTS[:100], labels[:100]).partial_fit(TEXTS[100:], labels[100:])
    whole = plain().fit(TEXTS, labels)
    assert stepwise.classes_.tolist() == whole.classes_.tolist() == ["A newcomer", *BINARIZER.classes_]
    np.testing.assert_allclose(stepwise.predict_proba(NEW_TEXTS), whole.predict_proba(NEW_TEXTS), atol=1e-6)


def test_only_classes_get_names():
    names = {"tree": "Trees", "fish": "Fishes", "bird": "Birds"}
    classifier = MLNBClassifier(label_names=names).partial_fit(["oak", "pike"], [["tree"], ["fish"]])
    assert classifier.model_.labels == ("fish", "tree")
    classifier.partial_fit(["wren"], [["bird"]])
    assert classifier.model_.predict(["wren"])[0].names[0] == "Birds"


def test_pipeline_search_clone_and_joblib(tmp_path):
    pipeline = make_pipeline(CountVectorizer(), plain())
    grid = {"mlnbclassifier__settings__max_labels": [1, 3], "mlnbclassifier__preset": ["fast", "accurate"]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(
        TEXTS, BINARIZER.transform(LABELS)
    )
    assert len(set(search.cv_results_["mean_test_score"])) > 2
    assert search.score(NEW_TEXTS, BINARIZER.transform(NEW_LABELS)) > 0.35
    assert pipeline[-1].settings == {"calibrate": False}
    joblib.dump(search.best_estimator_, tmp_path / "pipeline")
    for mode in (None, "r"):
        loaded = joblib.load(tmp_path / "pipeline", mmap_mode=mode)
        np.testing.assert_array_equal(loaded.predict(NEW_TEXTS), search.predict(NEW_TEXTS))
    assert not hasattr(clone(loaded[-1]), "model_")
    assert cross_val_score(plain(), TEXTS, LABELS, cv=KFold(2), error_score="raise").min() > 0.35


@pytest.mark.parametrize(
    ("texts", "y", "phrase"),
    [
        ("oak", ["a"], "not one string"),
        (["oak", "elm"], ["a"], "inconsistent numbers of samples"),
        (["oak", "elm"], [["a"], "b"], "mixes lists"),
        (["oak", "elm"], [["a"], [1]], "all strings or all numbers"),
        (["oak", "elm"], ["a", 1], "all strings or all numbers"),
        (["oak", "elm"], ["a", float("nan")], "all strings or all numbers"),
        (["oak", "elm"], ["a", " a"], "the same label"),
        (["oak", "elm"], ["a", ""], "blank"),
        (["oak", "elm"], [[], []], "no row has a label"),
        (["oak", "elm"], np.array([[0, 2], [1, 0]]), "only 0 and 1"),
    ],
)
def test_what_could_be_misread_is_refused(texts, y, phrase):
    with pytest.raises(ValueError, match=phrase):
        plain().fit(texts, y)


def test_later_calls_must_agree_with_the_first():
    classifier = plain().fit(["oak", "pike"], np.eye(2))
    with pytest.raises(mlnb.DataError, match="was an indicator matrix"):
        classifier.partial_fit(["elm"], [["tree"]])
    with pytest.raises(mlnb.DataError, match="3 columns"):
        classifier.score(["elm"], np.ones((1, 3)))
    with pytest.raises(mlnb.DataError, match="learns from text"):
        classifier.predict(np.eye(2))
