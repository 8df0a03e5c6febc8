import unicodedata

import pytest
import scipy.sparse
from corpora import PLAIN, corpus, plain_model, shared_model
from hypothesis import given
from hypothesis import strategies as st
from reference import Reference

import mlnb

TEXTS = corpus(10, seed=3)[0]


@pytest.mark.parametrize("settings", [{}, {"weighting": "online_tfidf"}, {"preset": "accurate"}], ids=str)
def test_word_weights_add_up_to_the_naive_bayes_score(settings):
    data = corpus(200)
    model = plain_model(*data, **settings)
    reference = Reference(*data, model.settings)
    for text in TEXTS:
        query, explanations, remainders = reference.query(text), model.explain(text, top_k=4), []
        for each in explanations:
            weights = {word.word: word.weight for word in each.words}
            assert weights == pytest.approx(reference.word_gains(query, each.label), rel=1e-3)
            assert list(weights.values()) == sorted(weights.values(), reverse=True)
            labels = {each.label}
            remainders.append(
                reference.score(query, labels) - reference.log_prior(labels) - sum(weights.values())
            )
        # What is left is the smoothing's score, which is the same for every label.
        assert remainders == pytest.approx(remainders[:1] * 4, abs=1e-3)


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
@pytest.mark.parametrize("options", [{}, {"top_k": 3, "exclude": ["L000"]}], ids=str)
def test_explanations_are_of_the_predicted_labels(preset, options):
    model = shared_model(preset)
    for text, prediction in zip(TEXTS, model.predict(TEXTS, **options), strict=True):
        explained = [(each.label, each.score) for each in model.explain(text, **options)]
        assert explained == list(zip(prediction.labels, prediction.scores, strict=True))
    assert model.explain("") == []


def marked(training_text, text, **settings):
    (explanation,) = plain_model([training_text], [["1"]], **settings).explain(text)
    assert all(word.word == text[slice(*word.spans[0])] for word in explanation.words)
    return [
        text[start:end] for start, end in sorted(span for word in explanation.words for span in word.spans)
    ]


@pytest.mark.parametrize(
    ("known", "text", "expected"),
    [
        ("oak", "😀 é 𝒳 Oak, (OAK)", ["Oak", "OAK"]),
        ("café strasse", "Cafe\u0301! Straße CAFÉ", ["Cafe\u0301", "Straße", "CAFÉ"]),
        ("a\u0323\u0301", "é a\u0301\u0323", ["a\u0301\u0323"]),
        ("fine coop", "\u200bﬁne\u00a0co\u00adop", ["ﬁne", "co\u00adop"]),
        ("京都", "東京都へ", ["京", "京都", "都"]),
        ("タワー", "x ﾀﾜｰ", ["ﾀﾜ", "ﾜｰ"]),
        ("🌳 c++ a", "é🌳C++11 a+b", ["🌳", "C++", "a"]),
        ("2", "é ½ x", ["½"]),
    ],
)
def test_spans_count_characters_of_the_text_as_given(known, text, expected):
    assert marked(known, text) == expected


def test_spans_of_stems_and_pairs():
    assert marked("Haus", "Über Häuser", stem="german") == ["Häuser"]
    assert marked("old oak", "é Old,  Oak old", word_pairs=True) == ["Old", "Old,  Oak", "Oak", "old"]


@given(st.text("ab+# é\u0301\u0323ßﬁ½\u00ad語かﾞ☃ﷺ", max_size=12))
def test_spans_lie_within_any_text(text):
    text = f"oak {text}"
    pieces = marked(unicodedata.normalize("NFKD", text), text, word_pairs=True)
    assert pieces[0] == "oak"
    assert all(piece and piece == piece.strip() for piece in pieces)


def test_features_are_explained_by_their_numbers():
    rows = scipy.sparse.csr_array([[0, 1, 0, 3], [1, 0, 0, 0]])
    (explanation,) = mlnb.train(rows, [["a"], ["b"]], **PLAIN).explain(rows[:1])
    assert [(word.word, word.spans) for word in explanation.words] == [("3", []), ("1", [])]


def test_neighbours_are_the_nearest_documents_with_the_label(tmp_path):
    rows = [
        "id,text,labels",
        "near,Écorce acorn leaf,1",
        "skipped,acorn,",
        "far,leaf twig root,1",
        "other,acorn,2",
    ]
    (path := tmp_path / "train.csv").write_text("\n".join(rows), "utf-8")
    model = mlnb.train(path, snippets=6)
    near, far = model.explain("écorce acorn leaf")[0].neighbours
    assert [(near.id, near.snippet), (far.id, far.snippet)] == [("near", "Écorce"), ("far", "leaf t")]
    assert 0 < far.similarity < near.similarity == pytest.approx(1, abs=1e-3)
    for silent in (model.slim(), mlnb.train(path, snippets=0)):
        assert [(each.id, each.snippet) for each in silent.explain("twig")[0].neighbours] == [("far", "")]


def test_explain_takes_one_text():
    with pytest.raises(mlnb.UsageError, match="one text, not 2"):
        shared_model("fast").explain(["w1", "w2"])
