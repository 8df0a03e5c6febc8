"""A new source is one file, toy_source.py, and one line in the registry."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from corpora import corpus, source_of, state_of
from ranking.toy_source import SameLength

import mlnb
from mlnb.naive_bayes.search import Hits, unite, workspace
from mlnb.ranking import sources
from mlnb.ranking.candidates import Sources
from mlnb.ranking.source import Source

LINE = "ranking.toy_source:SameLength"
UNSEEN = ["never seen", "nor were these", "and none of those"]


def documents(lengths, first=0):
    """No word comes twice, so only the toy source can tell the labels."""
    rows = range(first, first + 100 * len(lengths))
    sizes = [lengths[row % len(lengths)] for row in rows]
    texts = [
        " ".join(f"w{row}x{word}" for word in range(size)) for row, size in zip(rows, sizes, strict=True)
    ]
    # A word in common gives the ranker wrong candidates to learn from.
    return [f"{text} all" for text in texts], [[f"{size + 1} words"] for size in sizes]


def best(model, texts=UNSEEN, **options):
    return [each.labels for each in model.predict(texts, top_k=1, **options)]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(sources, "REGISTRY", [*sources.REGISTRY, LINE])


@pytest.fixture
def model(registered):
    return mlnb.train(*documents([1, 2]))


def test_it_proposes_and_the_ranker_learns_its_feature(model):
    assert best(model) == [["2 words"], ["3 words"], []]
    assert best(model, exclude=["2 words"]) == [[], ["3 words"], []]
    assert model.predict(["new all"])[0].labels == ["2 words"]
    assert state_of(model).sources.features[-1] == "share_of_same_length"
    assert state_of(model).ranker.network.hidden_weights[-1].any()


def test_it_is_saved_and_loaded(model, tmp_path):
    model.save(tmp_path / "model")
    for loaded in (mlnb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert loaded.predict(UNSEEN, top_k=1) == model.predict(UNSEEN, top_k=1)


def test_it_updates_and_merges(model):
    more = documents([3], first=1000)
    for grown in (model.update(*more), mlnb.merge([model, mlnb.train(*more)])):
        assert best(grown) == [["2 words"], ["3 words"], ["4 words"]]


def test_it_explains_and_slims(model):
    (neighbour,) = model.explain(UNSEEN[0], top_k=1)[0].neighbours
    assert (neighbour.similarity, len(neighbour.snippet.split())) == (0.25, 2)
    assert best(model.slim()) == best(model)


def test_a_version_without_it_says_so(model, tmp_path):
    model.save(tmp_path / "model")
    sources.REGISTRY.remove(LINE)
    with pytest.raises(
        mlnb.ModelError, match="source of evidence 'same_length', which this mlnb does not know"
    ):
        mlnb.load(tmp_path / "model")


def test_an_older_model_keeps_its_own_sources_and_merges_with_a_newer(monkeypatch):
    old = mlnb.train(*corpus(300))
    monkeypatch.setattr(sources, "REGISTRY", [*sources.REGISTRY, LINE])
    small, large = mlnb.train(*corpus(100, seed=1)), mlnb.train(*corpus(400, seed=1))
    for later in (pickle.loads(pickle.dumps(old)), old.update(["w1"], [["new"]]), mlnb.merge([small, old])):
        assert state_of(later).sources.features == state_of(old).sources.features
    assert state_of(mlnb.merge([old, large])).sources.features == state_of(large).sources.features


def test_a_model_keeps_the_parameters_of_its_source(model, monkeypatch):
    monkeypatch.setattr(SameLength, "defaults", {"least_share": 0.9})
    kept = source_of(pickle.loads(pickle.dumps(model)).update(*documents([3])), "same_length")
    new = source_of(mlnb.train(*documents([3])), "same_length")
    assert (kept.parameters, new.parameters) == ({"least_share": 0.5}, {"least_share": 0.9})


def test_a_model_with_another_version_of_a_source_is_refused(model, monkeypatch):
    saved = pickle.dumps(model)
    monkeypatch.setattr(SameLength, "version", 2)
    with pytest.raises(mlnb.ModelError, match="version 1 of the source of evidence 'same_length'"):
        pickle.loads(saved)


def test_it_searches_once_for_a_long_ranking(model, monkeypatch):
    searches, propose = [], SameLength.propose
    monkeypatch.setattr(SameLength, "propose", lambda *given: searches.append(given) or propose(*given))
    assert model.predict(UNSEEN[:1], top_k=100)[0].labels == ["2 words"]
    assert len(searches) == 1


def test_a_source_must_come_after_the_features_that_it_reads():
    class Reader(Source):
        name, needs = "reader", ("share_of_same_length",)

        class Columns(NamedTuple):
            own: int
            share_of_same_length: int

    toy = SameLength({}, None, None)
    assert Sources([toy, Reader({})]).features == ["constant", "share_of_same_length", "own"]
    with pytest.raises(ValueError, match="needs the feature share_of_same_length"):
        Sources([Reader({}), toy])


@pytest.mark.parametrize("count", range(1, 12))
def test_any_number_of_proposals_is_united_in_order_of_first_mention(count):
    chance = np.random.default_rng(count)
    rows = [[chance.permutation(30)[: chance.integers(5)].tolist() for _ in range(3)] for _ in range(count)]
    lists = [
        Hits(np.cumsum([0, *map(len, own)]), np.int32(flat := [*own[0], *own[1], *own[2]]), np.float32(flat))
        for own in rows
    ]
    offsets, columns, _ = unite(lists, workspace(30))
    expected = [list(dict.fromkeys(label for own in rows for label in own[row])) for row in range(3)]
    assert [each.tolist() for each in np.split(columns, offsets[1:-1])] == expected
