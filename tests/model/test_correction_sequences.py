"""Random adds, replacements, removals and label merges, against a plain list of what is left."""

import random
from typing import NamedTuple

import pyarrow as pa
import pytest
from model.same_counts import counts_of

import mlnb
from mlnb.model import updating
from mlnb.update import amending, snapshot

WORDS = [f"{first}{second}" for first in ("oak", "elm", "fir", "größe", "yew") for second in range(12)]
LABELS = ["a", "b", "B", "7", "ö", "two words", "tree", "bush"]


class Row(NamedTuple):
    id: str | None
    text: str
    labels: frozenset
    is_exact: bool = False


def table_of(rows):
    return pa.table(
        {
            "id": pa.array([row.id for row in rows], pa.string()),
            "text": [row.text for row in rows],
            "labels": [sorted(row.labels) for row in rows],
        }
    )


def with_replacement(rows, new):
    def is_twin(row):
        return row.id == new.id if row.id and new.id else row.text == new.text

    inherited = [row.id for row in rows if is_twin(row) and row.id]
    kept = [row for row in rows if not is_twin(row)]
    return [*kept, new._replace(id=new.id or next(iter(inherited), None), is_exact=True)]


class Sequence:
    def __init__(self, seed, **settings):
        self.random, self.settings = random.Random(seed), settings
        self.rows = []
        self.rows += [self.row() for _ in range(25)]
        self.model = mlnb.train(table_of(self.rows), threads=1, **settings)

    def row(self):
        draw = self.random
        words = draw.choices(WORDS, k=draw.randint(1, 7)) + [f"only{draw.random()}"[:12]] * draw.randint(0, 1)
        text = draw.choice(self.rows).text if self.rows and draw.random() < 0.3 else " ".join(words)
        labels = draw.sample([*LABELS, f"rare{draw.randrange(30)}"], draw.randint(1, 3))
        return Row(f"d{draw.randrange(40)}" if draw.random() < 0.7 else None, text, frozenset(labels))

    def step(self):
        draw, options = self.random, {}
        if draw.random() < 0.3 and len(ids := sorted({row.id for row in self.rows if row.id})) > 5:
            options["forget"] = draw.sample(ids, draw.randint(1, 2))
            self.rows = [row for row in self.rows if row.id not in options["forget"]]
        if not options or draw.random() < 0.5:
            new = [self.row() for _ in range(draw.randint(1, 3))]
            options |= {"documents": table_of(new), "replace": draw.random() < 0.6}
            for row in new:
                self.rows = with_replacement(self.rows, row) if options["replace"] else [*self.rows, row]
        if draw.random() < 0.15:
            old = draw.choice(sorted({label for row in self.rows for label in row.labels}))
            target = draw.choice([label for label in [*LABELS, "renamed"] if label != old])
            options["merge_labels"] = {old: target}
            self.rows = [
                row._replace(labels=frozenset(target if label == old else label for label in row.labels))
                for row in self.rows
            ]
        self.model = self.model.update(threads=1, **options)

    def check_answers(self):
        assert self.model.labels == tuple(sorted({label for row in self.rows for label in row.labels}))
        exact = {row.text: row.labels for row in self.rows if row.is_exact}
        texts = [row.text for row in self.rows]
        for text, answer in zip(texts, self.model.predict(texts, threads=1), strict=True):
            assert set(answer.labels) <= set(self.model.labels)
            if text in exact:
                assert dict(zip(answer.labels, answer.scores, strict=True)) == dict.fromkeys(exact[text], 1)


@pytest.mark.parametrize("overlay", ["never", "always", "until due"])
@pytest.mark.parametrize("seed", range(4))
def test_compaction_gives_the_counts_of_training_on_what_is_left(overlay, seed, monkeypatch, tmp_path):
    if overlay != "never":
        monkeypatch.setattr(updating, "_TINY", 0)
        monkeypatch.setattr(snapshot, "_SHARE", 100 if overlay == "always" else 0.5)
    if overlay == "always":
        monkeypatch.setattr(amending, "_MOST_DRIFT", 1e9)
    sequence, pending = Sequence(seed, calibrate=False, weighting=["log", "bm25"][seed % 2]), 0
    for step in range(30):
        sequence.step()
        sequence.check_answers()
        pending = max(pending, sequence.model._snapshot.pending)
        if step % 10 == 9:
            sequence.model.save(tmp_path / "model.mlnb")
            saved = mlnb.load(tmp_path / "model.mlnb")
            at_once = mlnb.train(table_of(sequence.rows), threads=1, **sequence.settings)
            assert counts_of(saved) == counts_of(at_once)
            if step == 9:
                sequence.model = saved
                sequence.check_answers()
    assert (pending > 0) == (overlay != "never")
