"""Finding labels by name."""

import pytest
from server.serving import TEA, refusal

import mlnb
from mlnb.server.label_search import LabelSearch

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


@pytest.fixture(scope="module")
def parts():
    return mlnb.train(label_names=NAMES)._parts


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
def test_whole_names_come_first_then_starts_then_words_then_parts(parts, text, found):
    search = LabelSearch(parts)
    assert [each["label"] for each in search.find(parts, (), text, 10)] == found
    assert [each["label"] for each in search.find(parts, {2}, text, 2)] == [x for x in found if x != "3"][:2]


def test_the_route_gives_names_and_has_limits(client):
    assert client.get("/labels?model=kitchen&q=krauter").json() == {
        "labels": [{"label": TEA, "name": "Tee & Kräuter"}]
    }
    assert client.get("/labels?model=tiny.v2&limit=1").json() == {
        "labels": [{"label": "fish", "name": "fish"}]
    }
    for query in ("model=kitchen&limit=101", f"model=kitchen&q={'a' * 201}", "q=tea"):
        assert refusal(client.get(f"/labels?{query}"), 422)
