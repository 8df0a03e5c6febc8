"""What an explanation says of a label's name."""

import json

import pytest

import mlnb
from mlnb.cli.app import run
from mlnb.model.spans import mark_names

NAMES = {
    "w8": "Windows 8",
    "bread": ["Sourdough bread", "Sauerteigbrot"],
    "games": "Theory of games",
    "planet": "Mercury (planet)",
    "ice": "氷河時代",
    "cafe": "Café",
    "rice": "Rice",
    "policy": "Fishery policies",
}


@pytest.fixture(scope="module")
def model():
    return mlnb.train(["acorn", "cone"], [["oak"], ["pine"]], label_names=NAMES)


def marks(model, text, label):
    (why,) = model.explain(text, top_k=1, only=[label])
    return why.matched_name, why.partial_name, [text[start:end] for start, end in why.name_spans]


@pytest.mark.parametrize(
    ("text", "label", "name", "typed"),
    [
        ("Is WINDOWS 8 like Windows 11?", "w8", "Windows 8", ["WINDOWS 8"]),
        (
            "😀 Sourdough-breads, sourdough bread",
            "bread",
            "Sourdough bread",
            ["Sourdough-breads", "sourdough bread"],
        ),
        ("Sourdough heißt: Sauerteigbrote", "bread", "Sauerteigbrot", ["Sauerteigbrote"]),
        ("the orbit of mercury", "planet", "Mercury (planet)", ["mercury"]),
        ("最後の氷河時代について", "ice", "氷河時代", ["氷河時代"]),
        ("two CAFE\u0301S", "cafe", "Café", ["CAFE\u0301S"]),
        ("so " * 3000 + "a fisheries policy", "policy", "Fishery policies", ["fisheries policy"]),
    ],
    ids=range(7),
)
def test_a_whole_name_is_marked_as_typed(model, text, label, name, typed):
    assert marks(model, text, label) == (name, None, typed)


@pytest.mark.parametrize(
    ("text", "label", "name", "typed"),
    [
        ("Windows 11", "w8", "Windows 8", ["Windows"]),
        ("Windows 80", "w8", "Windows 8", ["Windows"]),
        ("8 broken windows", "w8", "Windows 8", ["8", "windows"]),
        ("my sourdough", "bread", "Sourdough bread", ["sourdough"]),
        ("Sauerteigbrotrezepte", "bread", "Sauerteigbrot", ["Sauerteigbrotrezepte"]),
        ("of all the kinds of games", "games", "Theory of games", ["of", "games"]),
        ("氷河を見る", "ice", "氷河時代", ["氷河"]),
    ],
)
def test_a_part_of_a_name_is_told_from_the_whole(model, text, label, name, typed):
    assert marks(model, text, label) == (None, name, typed)


def test_a_word_that_only_looks_alike_is_no_match(model):
    assert marks(model, "the rich", "rice") == (None, None, [])


def test_a_label_without_its_name_in_the_text_marks_nothing(model):
    assert marks(model, "acorn", "oak") == (None, None, [])


def test_marks_are_limited_and_run_across_sections(monkeypatch):
    monkeypatch.setattr("mlnb.model.spans.SECTION", 50)
    text = "é rice, " * 150
    whole, partial = mark_names(text, ["rice", "wild rice"], "", mlnb.Settings())
    assert whole.whole == partial.parts == [(8 * place + 2, 8 * place + 6) for place in range(100)]
    assert partial.whole == []


def test_the_command_shows_both_kinds(model, tmp_path, capfd):
    model.save(tmp_path / "model")

    def output(text, to):
        arguments = [
            "predict",
            str(tmp_path / "model"),
            "--text",
            text,
            "--explain",
            "--top-k",
            "1",
            "--to",
            to,
        ]
        assert run(arguments) == 0
        return capfd.readouterr().out

    assert "partly named in the text: Windows 8 (as Windows)\n" in output("Windows 11", "table")
    assert "  named in the text: Windows 8\n" in output("Windows 8", "table")
    (why,) = json.loads(output("Windows 11", "jsonl"))["explanations"]
    assert (why["matched_name"], why["partial_name"], why["name_spans"]) == (None, "Windows 8", [[0, 7]])
