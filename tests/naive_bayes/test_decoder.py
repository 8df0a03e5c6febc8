import functools

import numpy as np
import pytest
import scipy.sparse
from corpora import PLAIN, corpus, label_sets, plain_model
from reference import Reference
from sklearn.naive_bayes import MultinomialNB

import mlnb

TEXTS = [*corpus(80, seed=9, length=20)[0], "w3 unseen unseen", "unseen", ""]
EVERY_DEVICE = {"order": "matched_weight", "iteration_pruning": True, "rejection": True, "removal": True}


@functools.cache
def trained(**settings):
    data = corpus(250)
    model = plain_model(*data, **settings)
    return model, Reference(*data, model.settings)


def reference_sets(reference, texts):
    return [reference.egia(reference.query(text))[0] for text in texts]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weighting": "online_tfidf", "mass_smoothing": 0, "prior_exponent": 1},
        {"weighting": "online_tfidf", "prune_period": 60, "prune_threshold": 0.0617, "prune_discount": 0.9},
        {"weighting": "bm25", "query_power": 0.9},
        {"weighting": "none", "label_weight": 0.01},
        {"lead_words": 3, "lead_weight": 4, "idf_smoothing": 9},
        {"background_share": 0, "frequency_weight": -0.3},
        {"background_share": 0.999, "size_prior": 0, "uniform_prior": 1},
        {"reverse_index": False},
        {"shortlist": 4},
        {"shortlist": 4, "order": "matched_weight"},
    ],
    ids=str,
)
def test_scores_and_sets(settings):
    model, reference = trained(**settings)
    texts = TEXTS[-25:]
    for text, ranking in zip(texts, model.predict(texts, threshold=0), strict=True):
        expected = reference.probabilities(reference.query(text))
        assert dict(zip(ranking.labels, ranking.scores, strict=True)) == pytest.approx(expected, rel=2e-3)
        assert ranking.scores == sorted(ranking.scores, reverse=True)
    assert label_sets(model.predict(texts)) == reference_sets(reference, texts)


def test_the_paper_preset_as_it_stands():
    data = corpus(250)
    model = mlnb.train(*data, preset="paper")
    assert label_sets(model.predict(TEXTS)) == reference_sets(Reference(*data, model.settings), TEXTS)


@pytest.mark.parametrize(
    ("without", "device"),
    [
        ({}, {"removal": True}),
        ({}, {"rejection": True, "rejection_margin": 0}),
        ({"rejection": True}, {"rejection_margin": 0.3}),
        ({"order": "matched_weight"}, {"iteration_pruning": True, "iteration_threshold": 0.3}),
        ({"iteration_pruning": True, "iteration_threshold": 0.1}, {"order": "matched_weight"}),
        ({}, {"min_matched_weight": 0.77}),
        ({}, {"label_bonus": 1.5}),
        ({}, {"frequency_weight": 0.5}),
        ({}, {"prior_exponent": 0}),
        ({}, {"max_labels": 2}),
        ({"removal": True, "rejection": True}, {"min_labels": 3}),
        ({}, EVERY_DEVICE | {"iteration_threshold": 0.5, "rejection_margin": 0.1}),
    ],
    ids=str,
)
def test_each_device_changes_sets_as_the_reference_does(without, device):
    # A strong prior makes the greedy path matter.
    base = {"prior_exponent": 0.6, "label_weight": 0.9, "query_power": 0.1} | without
    model, reference = trained(**(base | device))
    texts = corpus(150, seed=4)[0]
    expected = reference_sets(reference, texts)
    assert label_sets(model.predict(texts, caching=True)) == expected
    assert label_sets(model.predict(texts, caching=False)) == expected
    assert label_sets(trained(**base)[0].predict(texts)) != expected


def test_order_none_changes_nothing_when_rounds_are_whole():
    model, _ = trained()
    assert label_sets(model.predict(TEXTS, order="none")) == label_sets(model.predict(TEXTS))


@pytest.mark.parametrize("rejection", [False, True])
def test_without_pruning_egia_ends_at_a_local_optimum(rejection):
    model, reference = trained(removal=True, rejection=rejection)
    for text, chosen in zip(TEXTS[:80], label_sets(model.predict(TEXTS[:80])), strict=True):
        query = reference.query(text)
        movable = set(reference.ordered_list(query)) - reference.egia(query)[1]
        nearby = [chosen ^ {label} for label in movable if chosen != {label}]
        score = reference.score(query, chosen)
        assert all(reference.score(query, other) <= score + 1e-4 for other in nearby)


@pytest.mark.parametrize("prior_exponent", [0.2, 1])
def test_how_often_egia_finds_the_best_set(prior_exponent):
    """benchmarks/paper/README.md quotes these rates: `pytest -s -k how_often` prints them."""
    data, texts = corpus(300, labels=7), corpus(200, labels=7, seed=5, length=8)[0]
    model = plain_model(*data, label_weight=0.9, prior_exponent=prior_exponent)
    reference = Reference(*data, model.settings)
    best = [reference.best_set(reference.query(text)) for text in texts]
    for name, options in {
        "GIA": {},
        "removal": {"removal": True},
        "removal and rejection": {"removal": True, "rejection": True},
        "every device": EVERY_DEVICE | {"iteration_threshold": 1},
    }.items():
        found = label_sets(model.predict(texts, **options))
        rate = sum(map(set.__eq__, found, best)) / len(texts)
        print(f"prior_exponent {prior_exponent}, {name}: {rate:.1%}")
        assert rate >= 0.7


def test_abstaining_when_the_smoothing_alone_fits_better():
    model, reference = trained(label_weight=0.9)
    texts = [*TEXTS[:10], " ".join(f"w{word}" for word in range(0, 80, 3))]
    expected = []
    for query in map(reference.query, texts):
        best = {reference.ordered_list(query)[0]}
        alone = sum(weight * np.log(reference.smoothing(word) / 0.1) for word, weight in query.items())
        expected.append(best if reference.score(query, best) - reference.log_prior(best) >= alone else set())
    assert label_sets(model.predict(texts, min_labels=0, max_labels=1)) == expected
    assert 0 < expected.count(set()) < len(texts)


def test_single_label_mode_is_multinomial_naive_bayes():
    chance, labels, words, length, alpha = np.random.default_rng(0), 8, 60, 600, 0.7
    # Interpolation equals additive smoothing when every label has the same mass, here `length`.
    topics, sizes = chance.dirichlet(np.full(words, 0.3), labels), [2, 3, 4, 5, 6, 10, 12, 20]
    truth = np.repeat(np.arange(labels), sizes)
    counts = np.array([chance.multinomial(length // sizes[label], topics[label]) for label in truth])
    assert counts.sum(axis=0).all()
    settings = PLAIN | {
        "weighting": "none",
        "mass_smoothing": 0,
        "label_weight": length / (length + alpha * words),
        "background_share": 0,
        "size_prior": 0,
        "uniform_prior": 1e-12,
        "prior_exponent": 1,
        "reverse_index": False,
        "max_labels": 1,
    }
    model = mlnb.train(scipy.sparse.csr_array(counts), [[str(label)] for label in truth], **settings)
    dense = MultinomialNB(alpha=alpha).fit(counts, truth)
    queries = chance.multinomial(6, np.full(words, 1 / words), 200)
    rows = scipy.sparse.csr_array(queries)
    scores = model.predict(rows, top_k=labels).to_sparse().toarray()
    assert scores == pytest.approx(dense.predict_proba(queries), abs=1e-4)
    assert [each.labels for each in model.predict(rows)] == [[str(label)] for label in dense.predict(queries)]
