"""A file leaves the table of counts out only where the stored documents give it back exactly."""

import random

import pytest
from safetensors.numpy import load_file

import mlnb
from mlnb.model.inspection import counts_of


def documents(count, seed):
    chance = random.Random(seed)
    texts = [" ".join(f"w{chance.randrange(80)}" for _ in range(chance.randrange(12))) for _ in range(count)]
    return texts, [chance.sample("abcdef", chance.randint(1, 3)) for _ in texts]


def trained(seed=0, **settings):
    return mlnb.train(*documents(60, seed), **settings)


def cells(model):
    table = counts_of(model.erased().state).table
    return [
        sorted(table.cells[start:end]) for start, end in zip(table.offsets, table.offsets[1:], strict=False)
    ]


CASES = {
    "trained": (trained, True),
    "bm25": (lambda: trained(weighting="bm25"), True),
    "raw counts": (lambda: trained(weighting="none"), True),
    "negatives": (
        lambda: mlnb.train(["oak", "elm", "pike"], [["a"], ["a", "b"], []], unlabelled="negative"),
        True,
    ),
    "names alone": (lambda: mlnb.train(label_names={"a": "oak"}), True),
    "updated": (lambda: trained().update(*documents(30, 1)), True),
    "pending": (lambda: trained().update(*documents(2, 1)), True),
    "forgotten": (lambda: trained().update(forget=["3"]), True),
    "labels merged": (lambda: trained().update(merge_labels={"a": "b"}), True),
    "merged": (lambda: mlnb.merge([trained(), trained(1)]), True),
    "a label dropped": (lambda: trained().update(drop_labels=["a"]), True),
    "merged with that": (lambda: mlnb.merge([trained(), trained(1).update(drop_labels=["a"])]), True),
    "pruned": (lambda: trained(max_counts=100), False),
    "discounted": (lambda: trained(prune_period=10, prune_discount=0.9), False),
    "online": (lambda: trained(weighting="online_tfidf"), False),
    "sampled": (lambda: mlnb.train(*documents(1500, 0), max_memory="1M"), False),
    "fast": (lambda: trained(preset="fast"), False),
}


@pytest.mark.parametrize(("make", "is_left_out"), CASES.values(), ids=CASES)
def test_a_loaded_model_has_the_same_counts(make, is_left_out, tmp_path):
    model = make()
    model.save(tmp_path / "a.mlnb")
    assert ("counts.table" not in load_file(tmp_path / "a.mlnb")) == is_left_out
    loaded = mlnb.load(tmp_path / "a.mlnb")
    assert cells(loaded) == cells(model)
    loaded.save(tmp_path / "b.mlnb")
    assert (tmp_path / "b.mlnb").read_bytes() == (tmp_path / "a.mlnb").read_bytes()


def test_predicting_correcting_saving_and_describing_do_not_derive_it(tmp_path):
    mlnb.train(*documents(1500, 0)).save(tmp_path / "a.mlnb")
    model = mlnb.load(tmp_path / "a.mlnb")
    model.describe()
    corrected = model.update(["w1 w2"], [["a"]], replace=True)
    corrected.explain("w1 w3")
    corrected.save(tmp_path / "a.mlnb")
    assert "table" not in vars(model.state.store.segments[0].counted)
