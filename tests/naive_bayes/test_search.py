import numba
import numpy as np
import pytest
from corpora import corpus, plain_model

from mlnb.naive_bayes.search import workspace
from mlnb.naive_bayes.selection import item_of, score_of, select_scored


@numba.njit
def best_of(scores, wanted, keys, spare, items, found):
    count = select_scored(np.arange(len(scores)).astype(np.uint32), scores, wanted, keys, spare)
    for place in range(count):
        items[place], found[place] = item_of(keys[place]), score_of(keys[place])
    return count


@pytest.mark.parametrize("count", [0, 1, 2, 31, 32, 33, 255, 256, 257, 513, 5000])
def test_selection_agrees_with_sorting(count):
    chance = np.random.default_rng(count)
    spread = chance.normal(size=count)
    for values in (
        spread,
        spread.round() + 0.0,
        np.sort(spread),
        -np.sort(spread),
        np.ones(count),
        spread * 1e30,
        np.where(spread > 2, spread, -np.inf),
    ):
        scores = values.astype(np.float32)
        for wanted in (0, 1, 7, 8, 30, 63, 64, 128, 129, 300, count, count + 5):
            space, items, found = workspace(count), np.empty(count, np.int64), np.empty(count, np.float32)
            size = best_of(scores, wanted, space.keys, space.spare, items, found)
            expected = np.argsort(-scores, kind="stable")[: min(wanted, np.isfinite(scores).sum())]
            assert items[:size].tolist() == expected.tolist()
            assert found[:size].tolist() == scores[expected].tolist()


DATA, TEXTS = corpus(3000, labels=300), corpus(200, labels=300, seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return plain_model(*DATA)


def best_labels(predictions):
    return np.array([prediction.labels[0] for prediction in predictions])


def test_a_budget_that_is_never_reached_changes_nothing(model):
    assert model.predict(TEXTS, posting_budget=10**6) == model.predict(TEXTS, posting_budget=0)


def test_a_budget_approaches_exact_search(model):
    exact = best_labels(model.predict(TEXTS, top_k=1))
    tight, loose = (
        np.mean(best_labels(model.predict(TEXTS, top_k=1, posting_budget=budget)) == exact)
        for budget in (40, 600)
    )
    assert 0.3 < tight < loose
    assert loose > 0.9


def test_a_budget_bounds_the_postings_read(model):
    for text in TEXTS[:20]:
        read = sum(
            len(each.words) for each in model.explain(text, threshold=0, max_labels=999, posting_budget=100)
        )
        # Each word's share is rounded, and is at least one posting.
        assert 50 <= read <= 100 + len(set(text.split()))


def test_a_shortlist_is_the_top_of_the_whole_ranking(model):
    whole, short = model.predict(TEXTS, top_k=300), model.predict(TEXTS, top_k=10, shortlist=10)
    assert [each.labels for each in short] == [each.labels[:10] for each in whole]


def test_top_k_may_exceed_the_shortlist(model):
    assert len(model.predict(TEXTS[:1], top_k=50, shortlist=5)[0].labels) == 50
