"""Files of every format version must keep opening, and keep their answers.

Run this file as a script to write those of the current version. Never rewrite a released version's.
"""

import json
from pathlib import Path

import pytest

import mlnb
from mlnb.storage.container import FORMAT_VERSION

FOLDER = Path(__file__).with_name("released")
PRESETS = ["paper", "fast", "accurate"]
TEXTS = ["Écorce of an old OAK", "猫 fur", "fish and bark", "unseen"]


def answers(model):
    return [dict(zip(each.labels, each.scores, strict=True)) for each in model.predict(TEXTS, top_k=3)]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_files(version, preset):
    path = FOLDER / f"{version}-{preset}.mlnb"
    model, expected = mlnb.load(path), json.loads(path.with_suffix(".json").read_text())
    assert answers(model) == [pytest.approx(each, rel=1e-3) for each in expected]
    assert model.update(["wing"], [["bird"]]).predict(["wing"])[0].labels == ["bird"]


if __name__ == "__main__":
    texts = ["oak écorce bark", "old elm bark", "猫 cat fur", "old dog fur", "trout fin"]
    labels = [["tree"], ["tree", "old"], ["pet"], ["pet", "old"], ["7"]]
    FOLDER.mkdir(exist_ok=True)
    for preset in PRESETS:
        model = mlnb.train(
            texts, labels, preset=preset, label_names={"7": "Fish"}, hierarchy=[("animal", "pet")]
        )
        model.save(path := FOLDER / f"{FORMAT_VERSION}-{preset}.mlnb")
        path.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
