import pytest
from server.serving import running_here
from vocabularies import LABELS, TEXTS, TURTLE, K

import mlnb

PROJECT = "/v1/projects/kitchen"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    (folder / "kitchen.ttl").write_text(TURTLE, encoding="utf-8")
    model = mlnb.train(
        TEXTS, LABELS, vocabulary=folder / "kitchen.ttl", closed_vocabulary=True, language="fi"
    )
    model.save(folder / "kitchen.mlnb")
    return folder / "kitchen.mlnb"


@pytest.fixture(scope="module")
def server(path):
    with running_here(path, learns=True) as client:
        yield client


def best(server, **form):
    result = server.post(f"{PROJECT}/suggest", data={"limit": 1, **form}).json()["results"][0]
    return result["uri"].removeprefix(K), result["label"], result["notation"]


def test_the_vocabulary_is_listed(server):
    listed = {"vocab_id": "kitchen", "languages": ["en", "fi", "sv"], "size": 4, "loaded": True}
    assert server.get("/v1/vocabs").json() == {"vocabs": [listed]}
    project = server.get(PROJECT).json()
    assert (project["language"], project["vocab"]) == ("fi", listed)


def test_names_come_in_the_language_asked_for_with_notations(server):
    assert best(server, text="rye dough") == ("bread", "leipä", "64.1")
    assert best(server, text="green leaves", language="sv") == ("tea", "te", None)
    (row,) = server.post("/predict", json={"text": "rye", "language": "sv", "top_k": 1}).json()["predictions"]
    assert (row["names"], row["notations"]) == (["bröd"], ["64.1"])
    assert server.post("/predict", json={"text": "rye", "language": "de"}).status_code == 422
    refused = server.post(f"{PROJECT}/suggest", data={"text": "rye", "language": "de"})
    assert (refused.status_code, refused.headers["content-type"]) == (400, "application/problem+json")


def test_a_model_without_languages_ignores_the_field(client):
    assert client.post(f"{PROJECT}/suggest", data={"text": "cod", "language": "de"}).json()["results"]


def test_metadata_joins_the_text_and_the_limit_may_be_0(server):
    assert best(server, text="", metadata_title="salmon", metadata_author="rye dough yeast")[0] == "fish"
    documents = {"documents": [{"text": "", "metadata": {"title": "salmon", "year": 1999}}]}
    (answer,) = server.post(f"{PROJECT}/suggest-batch?language=en&limit=1", json=documents).json()
    assert [each["label"] for each in answer["results"]] == ["fish"]
    assert server.post(f"{PROJECT}/suggest", data={"text": "salmon", "limit": 0}).json() == {"results": []}


def test_learning_follows_the_vocabulary(server, path):
    subjects = [{"uri": K + "buns"}, {"label": "kala"}, {"uri": K + "supper"}]
    documents = [{"metadata": {"title": "kalakukko"}, "subjects": subjects}]
    assert server.post(f"{PROJECT}/learn", json=documents).status_code == 204
    reply = server.post(
        "/learn", json={"documents": [{"text": "late meal", "labels": [K + "supper"]}]}
    ).json()
    assert reply["added"] == 0
    assert "retired" in reply["warnings"][0]
    refused = server.post("/learn", json={"documents": [{"text": "broth", "labels": [K + "tea", "soup"]}]})
    assert refused.status_code == 422
    assert "lacks 'soup'" in refused.json()["detail"]
    model = mlnb.load(path)
    assert sorted(model.predict(["kalakukko"])[0].labels) == [K + "bread", K + "fish"]
    assert model.describe()["documents"] == 4
