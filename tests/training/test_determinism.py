import random

import pytest
from corpora import corpus, file_bytes, micro_f1, plain_model, stored_counts

import mlnb
from mlnb.io.batches import batches
from mlnb.memory import MemoryBudget

TEXTS, LABELS = corpus(3000, labels=200, length=40)
NEW_TEXTS, NEW_LABELS = corpus(500, labels=200, seed=1, length=40)


def in_batches(sizes):
    for batch in batches(TEXTS, LABELS, purpose="train"):
        first = 0
        while first < len(batch):
            yield batch.slice(first, first := first + sizes())


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper", "prune_period": 700, "max_counts": 20_000},
        {"preset": "fast", "held_out": 300},
        {"preset": "accurate", "held_out": 300},
        {"preset": "accurate", "held_out": 300, "max_memory": "6M"},
    ],
    ids=str,
)
def test_threads_and_batches_change_nothing(settings):
    chance = random.Random(0)
    model = mlnb.train(TEXTS, LABELS, threads=1, **settings)
    other = mlnb.train(in_batches(lambda: chance.choice([1, 7, 400])), threads=3, **settings)
    assert file_bytes(other) == file_bytes(model)
    predictions = model.predict(NEW_TEXTS, threads=1)
    assert model.predict(NEW_TEXTS, threads=3) == predictions
    for text, together in zip(NEW_TEXTS[::20], predictions[::20], strict=True):
        alone = model.predict([text])[0]
        assert (alone.labels, alone.scores) == (together.labels, together.scores)


def test_the_order_of_documents_changes_no_count_and_no_answer():
    forwards, backwards = plain_model(TEXTS[:400], LABELS[:400]), plain_model(TEXTS[399::-1], LABELS[399::-1])
    assert stored_counts(forwards) == stored_counts(backwards)
    assert forwards.predict(NEW_TEXTS) == backwards.predict(NEW_TEXTS)


def test_the_seed_matters():
    first, second = (mlnb.train(*corpus(300), seed=seed).predict(NEW_TEXTS) for seed in (0, 1))
    assert first != second


@pytest.mark.parametrize("preset", ["paper", "fast", "accurate"])
def test_a_small_max_memory_prunes_and_still_learns(preset):
    small = mlnb.train(TEXTS, LABELS, preset=preset, max_memory="3M", calibrate=False)
    whole = mlnb.train(TEXTS, LABELS, preset=preset, calibrate=False)
    assert (
        small.describe()["counts"] <= MemoryBudget.of(small.settings).counts_kept < whole.describe()["counts"]
    )
    assert small.describe()["documents"] == len(TEXTS)
    scores = [micro_f1(model.predict(NEW_TEXTS, top_k=2), NEW_LABELS) for model in (small, whole)]
    assert scores[0] > 0.8 * scores[1] > 0.3
