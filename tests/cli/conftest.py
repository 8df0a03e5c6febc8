import json
import random
from typing import NamedTuple

import pytest

from mlnb.cli.app import run

TOPICS = {
    "bread": "dough yeast flour loaf crust knead",
    "fish": "salmon trout fillet scales brine cod",
    "tea": "kettle leaves steep oolong brew cup",
    "soup": "broth ladle simmer stock leek bowl",
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def failed(self, status, *phrases):
        """True for one line of error that holds every phrase."""
        errors = [line for line in self.err.splitlines() if line.startswith("mlnb: error: ")]
        return self.status == status and len(errors) == 1 and all(phrase in errors[0] for phrase in phrases)


def recipes(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        labels = draw.sample(sorted(TOPICS), draw.choice([1, 1, 2]))
        words = [word for label in labels for word in draw.sample(TOPICS[label].split(), 4)]
        yield f"{' '.join(words)} dish{draw.randrange(500)}\t{' '.join(labels)}\n"


@pytest.fixture
def mlnb(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return Outcome(run(list(map(str, arguments))), *capfd.readouterr())

    return call


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "train.tsv").write_text("".join(recipes(300, seed=1)))
    (tmp_path / "test.tsv").write_text("".join(recipes(60, seed=2)))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "train.tsv").write_text("".join(recipes(300, seed=1)))
    assert run(["train", str(folder / "train.tsv"), "-o", str(folder / "model.mlnb"), "--quiet"]) == 0
    return (folder / "model.mlnb").read_bytes()


@pytest.fixture
def model(trained, corpus, tmp_path):
    """A private copy of a model trained on train.tsv."""
    path = tmp_path / "model.mlnb"
    path.write_bytes(trained)
    return path
