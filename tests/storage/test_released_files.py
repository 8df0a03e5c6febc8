"""Files of every format version must keep opening, and keep their answers.

Run this file as a script to write those of the current version. Never rewrite a released version's.
"""

import json
import random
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
    assert [list(each) for each in answers(model)] == [list(each) for each in expected]
    assert answers(model) == [pytest.approx(each, abs=1e-5) for each in expected]
    assert model.update(["wing"], [["bird"]]).predict(["wing"], top_k=1)[0].labels == ["bird"]


if __name__ == "__main__":
    texts = ["oak écorce bark", "old elm bark", "猫 cat fur", "old dog fur", "trout fin"]
    labels = [["tree"], ["tree", "old"], ["pet"], ["pet", "old"], ["7"]]
    # Enough of them to fit a ranker and linear weights, so that every part of a model is pinned.
    chance, words = random.Random(0), [text.split() for text in texts]
    for _ in range(200):
        first, second = chance.randrange(5), chance.randrange(5)
        noise = [f"w{chance.randrange(30)}" for _ in range(3)]
        texts.append(" ".join([chance.choice(words[first]), *noise, chance.choice(words[second])]))
        labels.append(labels[first])
    FOLDER.mkdir(exist_ok=True)
    for preset in PRESETS:
        model = mlnb.train(
            texts, labels, preset=preset, label_names={"7": "Fish"}, hierarchy=[("animal", "pet")]
        )
        model.save(path := FOLDER / f"{FORMAT_VERSION}-{preset}.mlnb")
        path.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
