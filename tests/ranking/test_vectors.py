import numpy as np
import pytest

from mlnb.ranking import vectors
from mlnb.ranking.vectors import VectorIndex, unit
from mlnb.text.encoder import quantised

CHANCE = np.random.default_rng(0)
TOPICS = CHANCE.normal(size=(60, 24))
STORED, QUERIES = (
    quantised(TOPICS[CHANCE.integers(60, size=n)] + CHANCE.normal(size=(n, 24)) / 2) for n in (5000, 40)
)


def by_brute_force(count, allowed):
    cosines = np.where(allowed, unit(QUERIES).astype(float) @ unit(STORED).T, -2)
    return np.argsort(-cosines, kind="stable")[:, :count], -np.sort(-cosines)[:, :count]


@pytest.mark.parametrize("share", [1, 0.5])
def test_exact_search_finds_the_nearest_allowed_vectors(share):
    allowed = np.random.default_rng(1).random(len(STORED)) < share
    found, (numbers, cosines) = (
        VectorIndex.of(STORED).nearest(QUERIES, 7, allowed),
        by_brute_force(7, allowed),
    )
    assert found.cosines == pytest.approx(cosines, abs=1e-5)
    assert np.array_equal(found.numbers, numbers)


def test_blank_vectors_are_near_nothing():
    blank = np.zeros((1, 24), np.int8)
    found = VectorIndex.of(np.concatenate([blank, STORED[:1]])).nearest(
        np.concatenate([blank, STORED[:1]]), 5
    )
    assert found.numbers.tolist() == [[-1, -1], [1, -1]]
    assert found.cosines == pytest.approx(np.array([[0, 0], [1, 0]]))
    assert VectorIndex.of(STORED[:0]).nearest(QUERIES[:1], 5).numbers.tolist() == [[-1]]


@pytest.mark.parametrize("share", [1, 0.5, 0.01])
def test_many_vectors_are_searched_by_lists(share, monkeypatch):
    pytest.importorskip("faiss", reason="needs the encoder extra")
    monkeypatch.setattr(vectors, "_MOST_EXACT", 1000)
    allowed, index = np.random.default_rng(1).random(len(STORED)) < share, VectorIndex.of(STORED)
    assert len(index.centres) == 70
    found = index.nearest(QUERIES, 7, None if share == 1 else allowed)
    assert allowed[found.numbers].all()
    assert np.mean(found.numbers == by_brute_force(7, allowed)[0]) > 0.95
    assert VectorIndex.of(np.concatenate([STORED, QUERIES]), centres=index.centres).centres is index.centres
