"""Finding labels by name."""

import pytest
from server.serving import TEA, refusal, running_here
from vocabularies import LABELS, TEXTS, TURTLE, K, short

import mlnb

NAMES = {
    "1": "Smart art",
    "2": "Cartography",
    "3": ["Kunst", "Ärt"],
    "4": "Artists of the world",
    "5": "Artist",
    "6": "C++ (language)",
    "7": "Łódź Straße",
    "pop-art": "Warhol",
    "food_safety": "Email",
}
DROPPED = ["0", "art"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Two servers with these labels, of which the second also had two better matches that it has dropped."""
    folder = tmp_path_factory.mktemp("names")
    (folder / "train.csv").write_text(
        "id,text,labels\n" + "".join(f"{x},about{x},{x}\n" for x in [*NAMES, *DROPPED])
    )
    mlnb.train(label_names=NAMES).save(folder / "whole.mlnb")
    mlnb.train(folder / "train.csv", label_names=NAMES).save(folder / "less.mlnb")
    with (
        running_here(folder / "whole.mlnb") as whole,
        running_here(folder / "less.mlnb", learns=True) as less,
    ):
        assert less.post("/learn", json={"forget": DROPPED}).json()["dropped_labels"] == DROPPED
        yield whole, less


def labels_found(server, text, limit):
    return [
        each["label"] for each in server.get("/labels", params={"q": text, "limit": limit}).json()["labels"]
    ]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (" ART ", ["3", "5", "4", "pop-art", "1", "2"]),
        ("c++ (", ["6"]),
        ("lodz\nstrasse", ["7"]),
        ("artist art", []),
        (".*", []),
        ("", ["1", "2", "3", "4", "5", "6", "7", "food_safety", "pop-art"]),
        ("food safety", ["food_safety"]),
        ("Safety, foo", ["food_safety"]),
        ("e-mail", ["food_safety"]),
        ("world art", ["4"]),
    ],
)
def test_whole_names_come_first_then_starts_then_words_then_parts(servers, text, found):
    whole, less = servers
    assert labels_found(whole, text, 10) == found
    assert labels_found(less, text, 2) == found[:2]


def test_the_route_gives_names_and_has_limits(client):
    assert client.get("/labels?model=kitchen&q=krauter").json() == {
        "labels": [{"label": TEA, "name": "Tee & Kräuter"}],
        "exact": None,
    }
    assert client.get("/labels?model=tiny.v2&limit=1").json() == {
        "labels": [{"label": "fish", "name": "fish"}],
        "exact": None,
    }
    for query in ("model=kitchen&limit=101", f"model=kitchen&q={'a' * 201}", "q=tea"):
        assert refusal(client.get(f"/labels?{query}"), 422)


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    more = """k:ale a skos:Concept ; skos:prefLabel "ale"@en ; skos:notation "33.44" .
        k:beer a skos:Concept ; skos:prefLabel "beer"@en ; skos:notation "3.3" .
        k:drinks a skos:Concept ; skos:prefLabel "drinks"@en ; skos:notation "33" ."""
    (folder / "kitchen.ttl").write_text(TURTLE + more, encoding="utf-8")
    mlnb.train(TEXTS, LABELS, vocabulary=folder / "kitchen.ttl", language="en").save(folder / "kitchen.mlnb")
    with running_here(folder / "kitchen.mlnb", learns=True) as client:
        yield client


def test_notations_are_found_and_the_exact_one_comes_first(catalogue):
    assert short(labels_found(catalogue, "33", 10)) == ["drinks", "ale"]
    assert short(labels_found(catalogue, "3.3", 10)) == ["beer"]
    assert short(labels_found(catalogue, "64", 10)) == ["bread", "fish"]


def test_a_label_is_found_by_its_notation_and_name_together(catalogue):
    for text in "64.1 bread", "bread 64.1", "64.1 br":
        assert short(labels_found(catalogue, text, 10)) == ["bread"]
    assert labels_found(catalogue, "64.2 bread", 10) == []
    (found,) = catalogue.get("/labels", params={"q": "64.1 bröd", "language": "sv"}).json()["labels"]
    assert found["label"] == K + "bread"


def test_labels_are_found_and_described_in_a_language(catalogue):
    bread = {"label": K + "bread", "name": "bröd", "notation": "64.1", "broader": ["mat"]}
    assert catalogue.get("/labels?q=brod&language=sv").json() == {"labels": [bread], "exact": None}
    assert catalogue.get("/labels?q=loaves&language=sv").json()["labels"] == [bread]
    assert catalogue.get("/labels?q=brod").json()["labels"] == []
    asked = {"label": [K + "fish", "gone", K + "bread"], "language": "sv"}
    fish = {"label": K + "fish", "name": "fish", "notation": "64.2", "broader": ["mat"]}
    described = catalogue.get("/labels", params=asked).json()["labels"]
    assert described == [fish, {"label": "gone", "name": "gone"}, bread]
    assert "only in en, fi, sv" in refusal(catalogue.get("/labels?q=a&language=de"), 422)
    (model,) = catalogue.get("/models").json()["models"]
    assert (model["languages"], model["closed_vocabulary"]) == (["en", "fi", "sv"], False)


def test_names_in_every_matched_language_are_found_unasked(start, tmp_path):
    (tmp_path / "kitchen.ttl").write_text(TURTLE, encoding="utf-8")
    mlnb.train(TEXTS, LABELS, vocabulary=tmp_path / "kitchen.ttl").save(tmp_path / "kitchen.mlnb")
    (found,) = start(tmp_path / "kitchen.mlnb").get("/labels?q=brod").json()["labels"]
    assert (found["label"], found["name"]) == (K + "bread", "bread")


@pytest.mark.parametrize(
    ("spelling", "exact"),
    [
        ("Fish ", "fish"),
        ("kala", "fish"),
        ("64.1", "bread"),
        ("buns", "bread"),
        (f"<{K}tea>", "tea"),
        ("fis", None),
    ],
)
def test_exact_is_the_label_that_a_correction_gets(catalogue, spelling, exact):
    found = catalogue.get("/labels", params={"q": spelling}).json()
    assert found["exact"] == (exact and K + exact)
    reply = catalogue.post("/learn", json={"documents": [{"text": "a treat", "labels": [spelling]}]}).json()
    (answer,) = catalogue.post("/predict", json={"text": "a treat"}).json()["predictions"]
    assert (answer["labels"], bool(reply["new_labels"])) == ([found["exact"] or spelling], not exact)
    assert catalogue.post("/learn", json=reply["undo"]).is_success


def test_a_path_is_exact_in_any_spelling_and_has_its_parent(start, tmp_path):
    paths = [["Home > Seats > Stools"], ["Garden > Tools"]]
    mlnb.train(["three legs", "sharp spade"], paths, label_path=">").save(tmp_path / "shop.mlnb")
    found = start(tmp_path / "shop.mlnb").get("/labels", params={"q": "Home>Seats>Stools"}).json()
    stools = {"label": paths[0][0], "name": "Stools", "broader": ["Seats"]}
    assert found == {"labels": [stools], "exact": paths[0][0]}
