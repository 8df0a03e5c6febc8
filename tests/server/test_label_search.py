"""Finding labels by name."""

import pytest
from server.serving import TEA, refusal, running_here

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
        ("", ["1", "2", "3", "4", "5", "6", "7", "pop-art"]),
    ],
)
def test_whole_names_come_first_then_starts_then_words_then_parts(servers, text, found):
    whole, less = servers
    assert labels_found(whole, text, 10) == found
    assert labels_found(less, text, 2) == found[:2]


def test_the_route_gives_names_and_has_limits(client):
    assert client.get("/labels?model=kitchen&q=krauter").json() == {
        "labels": [{"label": TEA, "name": "Tee & Kräuter"}]
    }
    assert client.get("/labels?model=tiny.v2&limit=1").json() == {
        "labels": [{"label": "fish", "name": "fish"}]
    }
    for query in ("model=kitchen&limit=101", f"model=kitchen&q={'a' * 201}", "q=tea"):
        assert refusal(client.get(f"/labels?{query}"), 422)
