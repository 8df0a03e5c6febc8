"""Files of every format version must keep opening, and keep their answers.

Run this file as a script to write those of the current version. Never rewrite a released version's.
"""

import json
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import mlnb
from mlnb.storage.container import FORMAT_VERSION

FOLDER = Path(__file__).with_name("released")
# "large" is laid out as a model of many documents is: some counted word pairs are not indexed.
KINDS = ["paper", "fast", "accurate", "large", "slim", "features"]
TEXTS = ["Écorce of an old OAK", "猫 fur", "fish and bark", "unseen"]
FEATURES = scipy.sparse.csr_array(np.arange(60).reshape(3, 20) % 7 // 3)


def answers(model):
    documents = TEXTS if model.describe()["input"] == "text" else FEATURES
    return [dict(zip(each.labels, each.scores, strict=True)) for each in model.predict(documents, top_k=3)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_files(version, kind):
    path = FOLDER / f"{version}-{kind}.mlnb"
    model, expected = mlnb.load(path), json.loads(path.with_suffix(".json").read_text())
    assert [list(each) for each in answers(model)] == [list(each) for each in expected]
    assert answers(model) == [pytest.approx(each, abs=1e-5) for each in expected]
    if kind != "slim":
        new = scipy.sparse.csr_array(np.eye(1, 30, 29)) if kind == "features" else ["wing"]
        assert model.update(new, [["bird"]]).predict(new, top_k=1)[0].labels == ["bird"]


def make_models():
    texts = ["oak écorce bark", "old elm bark", "猫 cat fur", "old dog fur", "trout fin"]
    labels = [["tree"], ["tree", "old"], ["pet"], ["pet", "old"], ["7"]]
    # Enough of them to fit a ranker and linear weights, so that every part of a model is pinned.
    chance, words = random.Random(0), [text.split() for text in texts]
    for _ in range(200):
        first, second = chance.randrange(5), chance.randrange(5)
        noise = [f"w{chance.randrange(30)}" for _ in range(3)]
        texts.append(" ".join([chance.choice(words[first]), *noise, chance.choice(words[second])]))
        labels.append(labels[first])
    extras = {"label_names": {"7": "Fish"}, "hierarchy": [("animal", "pet")]}
    models = {preset: mlnb.train(texts, labels, preset=preset, **extras) for preset in KINDS[:3]}
    with mock.patch("mlnb.training.rare_bigrams._MANY_DOCUMENTS", 100):
        large = mlnb.train(texts, labels, **extras)
    matrix = np.random.default_rng(0).poisson(0.4, (200, 20))
    features = mlnb.train(scipy.sparse.csr_array(matrix), matrix[:, :4].argmax(axis=1))
    return models | {"large": large, "slim": large.slim(), "features": features}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for kind, model in make_models().items():
        model.save(path := FOLDER / f"{FORMAT_VERSION}-{kind}.mlnb")
        path.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
