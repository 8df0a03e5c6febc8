"""Dated records: fitting on the newest, and the half-life of the old."""

import logging
import pickle
from dataclasses import replace

import numpy as np
import pytest
from training.weighted_records import answers, records, table_of, topics

import mlnb
from mlnb.strings import Strings

PRESETS = ["accurate", "fast"]


def drifting(count=900, since=600):
    """A record a day. From one day on, the first topic has another label."""
    texts, labels, _ = topics(count)
    labels = ["renamed" if label == "l0" and day >= since else label for day, label in enumerate(labels)]
    return records(texts, labels, times=np.arange(count, dtype=np.float64))


def best(model, text="t0w1 t0w2 t0w3"):
    return model.predict([text], top_k=1)[0].labels[0]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_half_life_is_chosen_where_labels_drift(preset, caplog, tmp_path):
    with caplog.at_level(logging.INFO, "mlnb"):
        model = mlnb.train(drifting(), preset=preset)
    assert 0 < model.settings.half_life < 400
    assert f"half-life: {model.settings.half_life:g} days" in caplog.text
    assert best(model) == "renamed"
    assert bool(model.state.store.examples) == (preset == "accurate")
    model.save(tmp_path / "model")
    texts = topics(50, seed=1)[0]
    for same in (mlnb.load(tmp_path / "model"), model.slim(), pickle.loads(pickle.dumps(model))):
        assert answers(same, texts) == answers(model, texts)


@pytest.mark.parametrize("preset", PRESETS)
def test_none_is_chosen_where_dates_tell_nothing(preset, caplog):
    shuffled = replace(drifting(), times=np.random.RandomState(0).permutation(900).astype(np.float64))
    with caplog.at_level(logging.INFO, "mlnb"):
        model = mlnb.train(shuffled, preset=preset)
    assert model.settings.half_life == 0
    assert "half-life: none" in caplog.text
    assert table_of(model) == table_of(mlnb.train(replace(shuffled, times=None), preset=preset))


@pytest.mark.parametrize("preset", [*PRESETS, "paper"])
def test_the_setting_overrules_the_choice(preset):
    assert best(mlnb.train(drifting(since=750), preset=preset, half_life=0)) == "l0"
    model = mlnb.train(drifting(), preset=preset, half_life=50)
    assert (model.settings.half_life, best(model)) == (50, "renamed")


def test_a_weight_halves_with_each_half_life_and_an_undated_record_counts_as_new():
    dated = records(
        ["a", "b", "c", "d"], "abcd", times=np.array([0, 10, 30, np.nan]), weights=[2, 1, 0.5, 0.5]
    )
    assert mlnb.train(dated, half_life=10).state.index.label_weights.tolist() == [0.25, 0.25, 0.5, 0.5]


def test_a_half_life_without_dates_is_reported(caplog):
    mlnb.train(["oak"], [["tree"]], half_life=30)
    assert "half_life has no effect" in caplog.text


@pytest.mark.parametrize("preset", PRESETS)
def test_validation_is_on_the_newest_records_by_a_model_of_the_older(preset):
    # Only the newest sixth has the new label, so a model of the others cannot give it.
    dated = drifting(since=750)
    validation = mlnb.train(dated, preset=preset).state.validation
    assert (validation.documents, validation.on_dev) == (150, False)
    assert 0.9 < validation.first_right / (150 - list(dated.labels).count("renamed")) <= 1


@pytest.mark.parametrize("preset", PRESETS)
def test_the_newest_records_are_judged_without_their_groups_older_ones(preset):
    random = np.random.RandomState(0)
    authors = random.randint(40, size=2400)
    texts = [" ".join(f"a{own}w{word}" for word in random.randint(40, size=8)) for own in authors]
    dated = records(texts, [f"l{own % 4}" for own in authors], times=np.arange(2400.0))
    grouped, apart = (
        mlnb.train(each, preset=preset, held_out=400).state.validation
        for each in (replace(dated, groups=Strings.of(map(str, authors))), dated)
    )
    assert apart.scores(0)["p@1"] > 0.9 > 0.5 > grouped.scores(0)["p@1"]


def test_later_development_records_shift_labels_until_newer_records_are_learnt():
    whole = drifting(1200, since=800)
    older, dev, newer = whole.slice(0, 830), whole.slice(830, 1000), whole.slice(1000, 1200)
    model = mlnb.train(older, dev=dev, half_life=2000)
    biases = dict(zip(model.labels, model.state.ranker.label_biases, strict=True))
    assert biases["renamed"] > 0 > biases["l0"]
    assert len(model.update(forget=list(older.ids)[:100]).state.ranker.label_biases) == len(biases)
    assert not len(model.update(newer).state.ranker.label_biases)


def test_updating_merging_and_forgetting_give_the_counts_of_training():
    whole = drifting(300, 200)
    first, second = whole.slice(0, 150), whole.slice(150, 300)
    both, one = mlnb.train(whole, half_life=40), mlnb.train(first, half_life=40)
    merged = mlnb.merge([one, mlnb.train(second, half_life=7)])
    assert table_of(one.update(second)) == table_of(merged) == table_of(both)
    forgotten = both.update(forget=list(second.ids)).state
    assert forgotten.store.segments[0].scale == one.state.store.segments[0].scale
    np.testing.assert_array_equal(forgotten.index.label_weights[:5], one.state.index.label_weights)


def test_sums_alone_age_when_newer_records_come():
    whole = drifting()
    both, one = (mlnb.train(each, preset="fast", half_life=100) for each in (whole, whole.slice(0, 600)))
    updated = one.update(whole.slice(600, 900))
    assert (best(one), best(updated)) == ("l0", "renamed")
    np.testing.assert_allclose(updated.state.index.label_weights, both.state.index.label_weights, rtol=0.05)
    with pytest.raises(mlnb.ModelError, match=r"differ in half_life \(100.0 and 7.0\)"):
        mlnb.merge([both, mlnb.train(whole.slice(0, 200), preset="fast", half_life=7)])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("times", [None, np.array([np.nan]), np.array([50_000.0])])
def test_an_undated_or_later_record_counts_as_new_and_ages_no_other(preset, times):
    model = mlnb.train(drifting(), preset=preset, half_life=100)
    patched = model.update(records(["pike"], ["z"], 900, times=times))
    for state in (patched.state, patched.update(hierarchy=[("all", "z")]).state):
        np.testing.assert_allclose(
            state.index.label_weights, [*model.state.index.label_weights, 1], rtol=0.02
        )


def test_the_order_of_the_records_does_not_change_the_choice():
    whole = drifting()
    forwards, backwards = (mlnb.train(each) for each in (whole, whole.take(np.arange(900)[::-1])))
    assert table_of(forwards) == table_of(backwards)


def test_a_half_life_that_cannot_be_applied_is_named(caplog):
    model = mlnb.train(drifting(4000, 2500), preset="fast", max_memory="16M")
    assert model.settings.half_life == 0
    assert "train with the setting half_life=" in caplog.text


def test_tuning_judges_on_the_newest_records_and_keeps_the_half_life():
    assert mlnb.tune(drifting(since=750), preset="fast", trials=1).score < 0.85
    assert mlnb.tune(drifting(since=450), preset="fast", trials=1).settings.half_life > 0


def test_validation_does_not_count_what_the_ranker_learnt_from_the_same_period():
    whole = drifting(1000, since=780)
    older, dev = whole.slice(0, 830), whole.slice(830, 1000)
    model = mlnb.train(older, dev=dev, half_life=2000)
    assert model.state.validation.scores(0)["p@1"] < 0.9 < mlnb.evaluate(model, dev)["p@1"]
