import functools

import numpy as np
import pytest
import scipy.sparse
from corpora import corpus, label_sets, shared_model

import mlnb
from mlnb.settings import DESCRIPTIONS

FIVE = (
    ["oak bark", "elm bark", "cat fur", "dog fur", "trout fin"],
    [["tree"], ["tree"], ["pet"], ["pet"], ["fish"]],
)


@pytest.fixture(params=["paper", "fast", "accurate"])
def preset(request):
    return request.param


@pytest.fixture
def train(preset, tmp_path):
    """Each model also has to pass the loader's checks."""

    def train(*data, **settings):
        mlnb.train(*data, preset=preset, **settings).save(tmp_path / "model")
        return mlnb.load(tmp_path / "model")

    return train


@pytest.fixture
def file(tmp_path):
    def file(content):
        (path := tmp_path / f"{hash(content)}.txt").write_bytes(content.encode())
        return path

    return file


def test_five_documents(train, preset, caplog):
    assert label_sets(train(*FIVE).predict(["Bark", "cat", "trout"])) == [{"tree"}, {"pet"}, {"fish"}]
    assert ("too little data" in caplog.text) == (preset != "paper")


@pytest.mark.parametrize("documents", [1, 300])
def test_one_label(train, documents):
    texts = corpus(documents)[0]
    assert label_sets(train(texts, [["only"]] * documents).predict([texts[0], "unseen"])) == [{"only"}, set()]


def test_a_label_on_every_document(train):
    texts, labels = corpus(400)
    chosen = label_sets(train(texts, [[*each, "all"] for each in labels]).predict(corpus(100, seed=1)[0]))
    assert sum("all" in each and len(each) > 1 for each in chosen) >= 90


def test_every_label_on_every_document(train):
    texts = corpus(300)[0]
    assert label_sets(train(texts, [["a", "b"]] * 300).predict(texts[:5])) == [{"a", "b"}] * 5


def test_one_text_many_times(train):
    assert label_sets(train(["oak bark"] * 300, [["tree"]] * 300, held_out=200).predict(["oak"])) == [
        {"tree"}
    ]


def test_a_label_of_its_own_for_each_document(train):
    texts = [f"shared word{row}" for row in range(300)]
    model = train(texts, [[str(row)] for row in range(300)])
    assert [each.labels for each in model.predict(texts[:9])] == [[str(row)] for row in range(9)]


def test_a_book_against_a_model_of_titles(preset):
    texts, labels = corpus(2000, seed=1)
    chapter = " ".join(text for text, own in zip(texts, labels, strict=True) if own == ["L005"])
    book = chapter * 300 + " ".join(f"unseen{word}" for word in range(20_000))
    # Eq. 8 gives a book no more weight than a title, so the paper's whole prior would decide.
    weak_prior = {"prior_exponent": 0.05} if preset == "paper" else {}
    (prediction,) = shared_model(preset).predict([book], **weak_prior)
    assert prediction.labels[0] == "L005"
    assert len(prediction.labels) <= 3


def test_a_text_with_more_known_words_than_the_budget(train):
    words = [f"w{word}" for word in range(9000)]
    model = train([" ".join(words[:8000]), " ".join(words[8000:])], [["long"], ["short"]], prune_threshold=0)
    assert model.predict([" ".join(words[:8000])], posting_budget=3000, neighbour_budget=3000)[0].labels == [
        "long"
    ]


def test_texts_without_known_words_get_empty_rows(train, file):
    model = train(["oak", "elm", "", "?!"], [["a"], ["b"], ["c"], ["d"]])
    for options in ({}, {"top_k": 1}, {"max_labels": 1, "reverse_index": False, "prior_exponent": 0}):
        predictions = model.predict(file("oak\n\nzzqx\nelm\n"), **options)
        assert [(each.id, each.labels) for each in predictions] == [
            ("1", ["a"]),
            ("2", []),
            ("3", []),
            ("4", ["b"]),
        ]


@pytest.mark.parametrize("documents", [1, 200])
def test_training_texts_without_any_word(train, documents, caplog):
    assert label_sets(train(["..."] * documents, [["1"]] * documents).predict(["oak", ""])) == [set(), set()]
    assert "no document has any word" in caplog.text


def test_pruning_that_leaves_nothing(train, caplog):
    assert label_sets(train(*FIVE, prune_threshold=1e6).predict(["unseen"])) == [set()]
    assert "pruning left no counts" in caplog.text


def test_nothing_to_learn_from(train):
    for data in (([], []), (["oak"], [[]])):
        with pytest.raises(mlnb.DataError, match="no row has a label"):
            train(*data)


@pytest.mark.parametrize("weighting", ["log", "bm25", "online_tfidf", "none"])
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e12, 3e38])
def test_huge_and_tiny_values(train, weighting, scale):
    rows = scipy.sparse.csr_array(np.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 2) * scale)
    predictions = train(rows, [["a"], ["b"]] * 2, weighting=weighting, prune_threshold=0).predict(rows)
    assert [each.labels[0] for each in predictions] == ["a", "b"] * 2
    assert all(0 < score <= 1 for each in predictions for score in each.scores)


def test_feature_0_is_a_feature_and_ids_may_be_huge(train, file):
    model = train(file("1 0:1\n2 1:1\n3 9000000000:1\n"))
    assert label_sets(model.predict(file("0 1:1\n0 0:1\n0 9000000000:1\n"))) == [{"2"}, {"1"}, {"3"}]
    assert model.describe()["bytes"] < 100_000


def test_repeated_features_add_up_and_repeated_labels_count_once(train, file):
    messy, clean = train(file("9,2,9 8:1 2:1 8:2 5:0\n3 2:1\n")), train(file("2,9 2:1 8:3\n3 2:1\n"))
    rows = file("0 8:1 2:4\n0 5:1\n")
    assert messy.predict(rows, top_k=3) == clean.predict(rows, top_k=3)
    scores = messy.predict(file("0 8:1\n"), top_k=2)[0].scores
    assert scores[0] == pytest.approx(scores[1], rel=0.3)


def test_rows_without_labels_are_counted_and_reported(train, file, caplog):
    assert train(file("5 1:1\n7 3:1\n 2:3 6:1\n")).describe()["documents"] == 2
    assert "left out 1 of the rows" in caplog.text


def test_labels_are_kept_as_typed(train):
    labels = ["NA", "null", "007", "7", "1.0", "Trees, old", "é語"]
    texts = [f"line\nw{row}" for row in range(len(labels))]
    assert [each.labels[0] for each in train(texts, [[label] for label in labels]).predict(texts)] == labels


def test_a_true_label_unseen_in_training_is_missed_and_counted(train):
    measures = mlnb.evaluate(train(["oak"], [["a"]]), ["oak"], [["a", "b"]])
    assert (measures["micro_recall"], measures["unseen_labels"]) == (0.5, 1)


@functools.cache
def numeric_limits(stages):
    numeric = [name for name, value in vars(mlnb.Settings()).items() if type(value) in (int, float)]
    return [
        {name: limit}
        for name in numeric
        for limit in (DESCRIPTIONS[name].low, DESCRIPTIONS[name].high)
        if DESCRIPTIONS[name].stage in stages and name != "min_labels"
    ]


@pytest.mark.slow
def test_every_setting_at_its_limits(train, preset):
    texts, labels = corpus(30)
    outcomes = [
        (limit, train(texts, labels, **limit).predict(texts))
        for limit in numeric_limits(("text", "count", "index", "fit"))
    ] + [(limit, shared_model(preset).predict(texts, **limit)) for limit in numeric_limits(("decode",))]
    for limit, predictions in outcomes:
        scores = [score for row in predictions for score in row.scores]
        assert all(0 < score <= 1 for score in scores), limit
        assert scores or limit.keys() & {"prune_threshold", "min_matched_weight", "precision", "threshold"}, (
            limit
        )
