"""Rows count by their weights, and rows of one group are held out together."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from training.weighted_records import answers, records, table_of, topics

import mlnb
from mlnb.strings import Strings

PRESETS = ["accurate", "fast", "paper"]


def disputed(heavy):
    """Half of the texts on pike are labelled `fish` and half `weapon`. Those labelled `heavy` weigh more."""
    texts, labels, _ = topics(200)
    texts += [f"pike w{row} w{row + 50}" for row in range(40)]
    labels += ["fish", "weapon"] * 20
    return records(texts, labels, weights=[8 if label == heavy else 1 for label in labels])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("heavy", ["fish", "weapon"])
def test_the_heavier_rows_prevail(preset, heavy):
    assert mlnb.train(disputed(heavy), preset=preset).predict(["pike"], top_k=1)[0].labels == [heavy]


@pytest.mark.parametrize("preset", PRESETS)
def test_only_the_ratios_of_weights_matter(preset):
    texts, labels, weights = topics(200)
    models = [
        mlnb.train(records(texts, labels, weights=weights * by), preset=preset) for by in (1, 3e9, 1e-9)
    ]
    assert answers(models[0], texts) == answers(models[1], texts) == answers(models[2], texts)
    equal = mlnb.train(records(texts, labels, weights=[0.3] * 200), preset=preset)
    assert answers(equal, texts) == answers(mlnb.train(records(texts, labels), preset=preset), texts)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_row_of_weight_0_leaves_no_trace(preset):
    texts, labels, weights = topics(200)
    more = records([*texts, "t0w1 secret"], [*labels, "other"], weights=[*weights, 0])
    models = [mlnb.train(each, preset=preset) for each in (more, records(texts, labels, weights=weights))]
    assert pickle.dumps(models[0]) == pickle.dumps(models[1])


@pytest.mark.parametrize("preset", PRESETS)
def test_weights_survive_saving_and_slimming_with_pending_edits(preset, tmp_path):
    texts, labels, weights = topics(210)
    model = mlnb.train(records(texts[:200], labels[:200], weights=weights[:200]), preset=preset)
    model = model.update(records(texts[200:], labels[200:], 200, weights=weights[200:]))
    model.save(tmp_path / "model")
    loaded = mlnb.load(tmp_path / "model")
    assert answers(model, texts) == answers(loaded, texts) == answers(model.slim(), texts)
    more = records(*topics(100, seed=1)[:2], 300, weights=[2] * 100)
    assert answers(model.update(more), texts) == answers(loaded.update(more), texts)


def test_updating_merging_and_forgetting_give_the_counts_of_training():
    texts, labels, weights = topics(300)
    weights[150:] *= 7
    whole, first, second = (
        records(texts[own], labels[own], own.start, weights=weights[own])
        for own in (slice(0, 300), slice(0, 150), slice(150, 300))
    )
    both, one = mlnb.train(whole), mlnb.train(first)
    assert table_of(one.update(second)) == table_of(mlnb.merge([one, mlnb.train(second)])) == table_of(both)
    assert table_of(both.update(forget=list(second.ids))) == table_of(one)


def test_sums_alone_are_rescaled_when_they_are_merged():
    texts, labels, weights = topics(300)
    weights[150:] *= 1000
    parts = [slice(0, 300), slice(0, 150), slice(150, 300)]
    both, *halves = (
        mlnb.train(records(texts[own], labels[own], weights=weights[own]), preset="fast") for own in parts
    )
    merged = mlnb.merge(halves).state.index
    np.testing.assert_allclose(merged.label_weights, both.state.index.label_weights, rtol=1e-3)
    np.testing.assert_allclose(merged.word_mass, both.state.index.word_mass, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_a_patched_row_counts_by_its_weight_and_without_one_as_the_mean(preset):
    texts, labels, _ = topics(200)
    model = mlnb.train(records(texts, labels, weights=[50] * 200), preset=preset)
    for columns, expected in [({"weights": [150]}, 3), ({}, 1)]:
        state = model.update(records(["pike"], ["fish"], 200, **columns)).state
        assert state.store.pending == 1
        assert state.index.label_weights[state.labels.find("fish")] == expected


def test_a_correction_cannot_weigh_nothing():
    model = mlnb.train(disputed("fish"))
    with pytest.raises(mlnb.DataError, match="row 'r0': a correction cannot weigh 0"):
        model.update(records(["pike"], ["fish"], weights=[0]), replace=True)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_validation_counts_by_the_weights(preset):
    texts, labels, _ = topics(400)
    # Half of the rows have labels that nothing can foresee.
    labels[200:] = np.random.RandomState(1).permutation(labels[200:]).tolist()
    first_right = [
        mlnb.train(
            records(texts, labels, weights=np.repeat(pair, 200)), preset=preset
        ).state.validation.scores(0)["p@1"]
        for pair in ([50, 1], [1, 50])
    ]
    assert first_right[0] > 0.8 > 0.5 > first_right[1]


def by_authors():
    """Each author has words of their own and one label, so only an author's other rows give a row's away."""
    random = np.random.RandomState(0)
    authors = np.repeat(np.arange(12), 30)
    texts = [" ".join(f"a{own}w{word}" for word in random.randint(40, size=8)) for own in authors]
    return records(texts, [f"l{own % 3}" for own in authors], groups=Strings.of(map(str, authors)))


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_a_group_is_held_out_whole(preset):
    grouped, apart = (
        mlnb.train(each, preset=preset).state.validation
        for each in (by_authors(), replace(by_authors(), groups=None))
    )
    assert grouped.documents == apart.documents == 360
    assert apart.scores(0)["p@1"] > 0.9 > 0.5 > grouped.scores(0)["p@1"]


def test_tuning_holds_a_group_out_whole():
    grouped, apart = (
        mlnb.tune(each, preset="fast", trials=1).score
        for each in (by_authors(), replace(by_authors(), groups=None))
    )
    assert apart > 0.9 > 0.6 > grouped
