"""Sparse linear weights: the solver, the n-grams, what is afforded, and the source in a model."""

import math
import pickle
import random
from collections import Counter, namedtuple

import numpy as np
import pytest
from corpora import corpus, file_bytes, source_of, state_of

import mlnb
from mlnb.checked_arrays import CheckedArrays, DamageError, flattened
from mlnb.model.inspection import counts_of
from mlnb.naive_bayes.decoder import Decoder
from mlnb.naive_bayes.search import Queries
from mlnb.ranking.features import text_features
from mlnb.ranking.source import Dimensions, TrainingData
from mlnb.ranking.sources.linear import Linear
from mlnb.ranking.svm import Solver, SvmProblem, fit_weights, mine_negatives, pairs_of, scores_of
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise
from mlnb.text.terms import terms_of
from mlnb.text.weighting import idf_of
from mlnb.text.words import string_keys

STEMS = {"cats": "kissa", "dogs": "koira", "horses": "hevos", "mice": "мышонок"}


def inflected():
    rows = [
        (f"about {stem}{end}", [label]) for label, stem in STEMS.items() for end in ("", "n", "lle", "sta")
    ]
    return [text for text, _ in rows], [labels for _, labels in rows]


def trained(texts, labels, **settings):
    return mlnb.train(texts, labels, **{"calibrate": False, "threads": 1} | settings)


def linear(model):
    return source_of(model, "linear")


def weighted_labels(model):
    return [model.labels[label] for label in linear(model).model.labels]


Features = namedtuple("Features", Linear.features())


def evidence(model, text):
    """Each candidate's linear features, by label."""
    state = state_of(model)
    terms, _ = terms_of(Strings.of([text]), state.settings)
    candidates, _ = state.sources.gather(Decoder(state.index, state.settings), terms)
    columns = [state.sources.features.index(name) for name in Linear.features()]
    return {
        model.labels[label]: Features(*row[columns].tolist())
        for label, row in zip(candidates.labels, candidates.evidence, strict=True)
    }


def data_of(model):
    state = state_of(model)
    counts, visible = counts_of(state), np.ones(state.store.rows, bool)
    idf = idf_of(counts.frequencies, counts.documents, state.settings.idf_smoothing)
    return TrainingData(
        counts, counts.examples, visible, idf, state.settings, {}, state.labels.hierarchy, True, 1
    )


def random_problem(documents, columns, noise=0.0):
    """A problem, with its vectors and labels as matrices. Each column has five features of its own."""
    chance = np.random.default_rng(0)
    classes = np.arange(documents) % columns
    matrix = (chance.random((documents, 5 * columns)) < 1 / columns).astype(np.float32)
    for _ in range(3):
        matrix[np.arange(documents), 5 * classes + chance.integers(5, size=documents)] += 1
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    classes = np.where(chance.random(documents) < noise, chance.permutation(classes), classes)
    rows, features = np.nonzero(matrix)
    offsets = np.searchsorted(rows, np.arange(documents + 1))
    vectors = Queries(offsets, features.astype(np.int32), matrix[rows, features])
    problem = SvmProblem(vectors, 5 * columns, columns, pairs_of(classes, np.arange(documents)))
    return problem, matrix, np.eye(columns, dtype=bool)[classes]


def exact_scores(matrix, y_true, cost):
    """Gradient descent on the primal, with every document as a negative of every other column."""
    inputs = np.c_[matrix, np.full(len(matrix), 0.3)]
    weights, signs = np.zeros((inputs.shape[1], y_true.shape[1])), np.where(y_true, 1, -1)
    rate = 1 / (1 + 2 * cost * np.linalg.norm(inputs, 2) ** 2)
    for _ in range(1000):
        slacks = np.maximum(1 - signs * (inputs @ weights - 1), 0)
        weights -= rate * (weights - 2 * cost * inputs.T @ (signs * slacks))
    return inputs @ weights


def test_the_solver_finds_the_exact_weights():
    problem, matrix, y_true = random_problem(120, 4, noise=0.2)
    everything = pairs_of(*np.nonzero(np.ones((4, 120))))
    weights, slacks = fit_weights(problem, everything, Solver(0.5, 60, 1e-6), 1)
    exact = exact_scores(matrix, y_true, 0.5)
    assert scores_of(weights, problem.vectors) == pytest.approx(exact, abs=0.03)
    assert slacks == pytest.approx((np.maximum(2 - exact, 0) * y_true).sum(axis=0), rel=0.01)


@pytest.mark.slow
def test_mined_negatives_give_nearly_the_weights_of_all_negatives():
    problem, matrix, y_true = random_problem(600, 60)
    negatives, _ = mine_negatives(problem, 0, 1)
    assert len(negatives) < y_true.size / 2
    scores = scores_of(fit_weights(problem, negatives, Solver(0.5, 10, 0.01), 1)[0], problem.vectors)
    assert np.abs(np.maximum(scores, 0) - np.maximum(exact_scores(matrix, y_true, 0.5), 0)).max() < 0.15


def test_noisy_labels_are_regularised_more():
    clean, noisy = (mine_negatives(random_problem(600, 10, noise)[0], 0, 1)[1] for noise in (0, 0.5))
    assert clean > 2 * noisy


@pytest.mark.parametrize(
    "text", ["kissalle koirista kissalle", "мышонком", "x" * 65 + " kiss", "猫犬 koira", ""]
)
def test_ngrams_are_the_characters_of_distinct_words(text):
    space = linear(trained(*inflected())).model.space
    known = {key: number for number, key in enumerate(space.ngrams.vocabulary.keys.tolist())}
    padded = [f" {word} " for word in set(text.split()) if len(word) <= 64]
    ngrams = [word[at : at + n] for word in padded for n in (2, 3, 4) for at in range(len(word) - n + 1)]
    counts = Counter(known[key] for key in string_keys(Strings.of(ngrams)).tolist() if key in known)
    expected = {number: math.log1p(count) * space.ngrams.idf[number] for number, count in counts.items()}
    length = math.hypot(*expected.values())
    one_word = Queries(np.array([0, 1]), np.zeros(1, np.int32), np.ones(1, np.float32))
    _, features, values = text_features(space, one_word, normalise(Strings.of([text]), mlnb.Settings()))
    assert bool(expected) == bool(text)
    assert dict(zip(features[1:].tolist(), values[1:], strict=True)) == pytest.approx(
        {number: 0.8 * value / length for number, value in expected.items()}, rel=1e-4
    )


@pytest.mark.parametrize("label", STEMS)
def test_an_unknown_word_counts_by_its_ngrams(label):
    found = evidence(trained(*inflected()), f"about super{STEMS[label]}mainenkin")
    own, *others = (found[each] for each in sorted(found, key=label.__ne__))
    assert own.linear_score == own.best_linear_score > 0.5
    assert own.linear_margin == pytest.approx(own.linear_score - max(each.linear_score for each in others))
    for each in others:
        assert each.linear_margin == pytest.approx(each.linear_score - own.linear_score)


@pytest.mark.parametrize("text", ["", "zzki qqssazz oirzzzz"])
def test_nonsense_gets_no_label(text):
    assert trained(*inflected()).predict([text], top_k=3)[0].labels == []


def test_rows_without_labels_are_negatives_and_have_a_score_of_their_own():
    texts, labels = ["hot soup", "cold soup", "hot tea", "cold tea"] * 5, [["soup"]] * 2 + [["tea"]] * 2
    plain = trained(texts, labels * 5)
    model = trained([*texts, *["hot weather"] * 5], labels * 5 + [[]] * 5, unlabelled="negative")
    assert evidence(plain, "hot weather")["tea"].no_label_score == 0
    assert evidence(model, "hot weather")["tea"].no_label_score > 1
    assert evidence(model, "hot tea")["tea"].no_label_score < 0.3
    assert (
        evidence(model, "hot weather")["tea"].linear_score
        < evidence(plain, "hot weather")["tea"].linear_score
    )


def test_head_labels_caps_the_labels_or_turns_weights_off():
    texts, labels = corpus(300)
    sizes = Counter(label for each in labels for label in each)
    assert weighted_labels(trained(texts, labels)) == sorted(sizes)
    assert weighted_labels(trained(texts, labels, head_labels=3)) == sorted(dict(sizes.most_common(3)))
    off = pickle.loads(file_bytes(trained(texts, labels, head_labels=0)))
    assert linear(off).to_arrays() == {}
    assert set(evidence(off, texts[0]).values()) == {(0, 0, 0, 0, 0)}


def test_a_smaller_allowance_drops_ngrams_and_then_documents():
    data = data_of(trained(*corpus(600)))
    plans = [
        Linear.fit(data, Linear.defaults | {"allowance": allowance}).mined.plan
        for allowance in (10**7, 10**6, 5 * 10**5, 10**5)
    ]
    assert [plan.ngram_range and plan.ngram_range[:2] for plan in plans] == [(2, 4), (4, 4), None, None]
    assert [len(plan.rows) == 600 for plan in plans] == [True, True, True, False]


def test_long_texts_and_numbered_features_have_no_ngrams():
    texts = [" ".join(f"w{row % 2}x{word}" for word in range(400)) for row in range(6)]
    for content in (texts, np.tile(np.eye(2), (3, 1))):
        model = trained(content, [["even"], ["odd"]] * 3)
        assert (weighted_labels(model), len(linear(model).model.space.ngrams.idf)) == (["even", "odd"], 0)
        assert [each.labels for each in model.predict(content[:2], top_k=1)] == [["even"], ["odd"]]


def test_many_rare_labels_get_weights_only_if_all_can_or_the_model_had_them():
    texts = [f"w{row % 1000} x{row}" for row in range(3000)]
    data = data_of(trained(texts, [text.split()[:1] for text in texts], head_labels=1000))
    full, tight = (
        Linear.fit(data, Linear.defaults),
        Linear.defaults | {"allowance": 2 * 10**6},
    )
    assert len(full.model.labels) == 1000
    assert Linear.fit(data, tight).model is None
    assert 256 <= len(Linear(tight, full.model).rebuilt(data, None).model.labels) < 1000


def test_a_fold_learns_nothing_from_its_held_out_documents():
    texts, labels = corpus(200)
    model = trained([*texts, "quiz jazz", "quiz jazz"], [*labels, ["new"], ["new"]])
    data = data_of(model)
    source = Linear.fit(data, Linear.defaults)
    whole, blind = source.model, source.without(data._replace(visible=np.arange(202) < 200)).model
    own_words = data.examples.words[data.examples.offsets[200] :]
    new = list(model.labels).index("new")
    assert whole.columns[new] >= 0 > blind.columns[new]
    assert whole.space.word_numbers[own_words].min() >= 0 > blind.space.word_numbers[own_words].max()
    assert len(blind.labels) == len(whole.labels) - 1


def test_threads_change_nothing():
    """The problem is so large that both mining and fitting take it in several pieces."""
    problem, _, y_true = random_problem(2000, 300)
    everything = pairs_of(*np.nonzero(np.ones_like(y_true.T)))
    alone, together = (
        (mine_negatives(problem, 0, threads), fit_weights(problem, everything, Solver(0.5, 2, 0.01), threads))
        for threads in (1, 3)
    )
    np.testing.assert_equal(together, alone)
    data = corpus(600, labels=40)
    assert file_bytes(trained(*data, calibrate=True, threads=3)) == file_bytes(trained(*data, calibrate=True))


def test_the_evidence_survives_saving_slimming_and_dropping_rare_bigrams():
    texts, labels = corpus(300)
    # Only so many documents make a model drop them.
    model = trained(texts + ["filler"] * 30_000, labels + [["filler"]] * 30_000)
    assert len(state_of(model).index.idf) < len(counts_of(state_of(model)).words)
    for row in random.Random(0).sample(range(300), 5):
        found = evidence(model, texts[row])
        assert max(found, key=lambda label: found[label].linear_score) in labels[row]
        assert evidence(pickle.loads(file_bytes(model.slim())), texts[row]) == found


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("entries", lambda entries: entries + np.uint32(1 << 12)),
        ("entries.offsets", lambda offsets: offsets[1:]),
        ("labels", lambda labels: labels[::-1]),
        ("words", lambda words: words + 1),
        ("biases", lambda biases: biases[1:]),
        ("ngram_range", lambda _: np.int32([4, 2, 40])),
        ("ngram_range", lambda _: np.int32([2, 900, 40])),
    ],
)
def test_damaged_arrays_are_refused(name, change):
    texts, labels = inflected()
    model = trained([*texts, "other"], [*labels, []], unlabelled="negative")
    arrays, sizes = (
        flattened(linear(model).to_arrays()),
        Dimensions.unpatched(len(state_of(model).index.idf), 4, 17),
    )
    assert Linear.from_arrays(CheckedArrays(arrays), sizes, Linear.defaults).model
    with pytest.raises(DamageError):
        Linear.from_arrays(CheckedArrays(arrays | {name: change(arrays[name])}), sizes, Linear.defaults)


@pytest.mark.parametrize("texts", [[""] * 4, ["a"] * 4, ["", "a", "", "b"]])
def test_documents_with_few_words_or_none(texts):
    model = pickle.loads(file_bytes(trained(texts, [["x"], ["y"]] * 2)))
    assert weighted_labels(model) == ["x", "y"]
    assert model.predict(["other"], top_k=1)[0].labels == []
