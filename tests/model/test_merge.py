import pickle

import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from model.same_counts import (
    NOISY,
    PRESETS,
    TOPICS,
    answers,
    best_label,
    calibration_of,
    columns,
    counts_of,
    recipes,
    sharded_rows,
    trained,
)

import mlnb

LARGE = recipes(300, topics=("bread", "fish"))
SMALL = recipes(150, seed=1, topics=("tea", "soup"))
TEXTS = [text for text, _ in recipes(40, seed=2)]


@settings(max_examples=30)
@given(sharded_rows, st.data())
def test_merging_in_any_order_and_grouping_equals_training_at_once(shards, data):
    whole = trained([row for shard in shards for row in shard])
    models = [trained(shard) for shard in data.draw(st.permutations(shards))]
    cut = data.draw(st.integers(1, len(models) - 1))
    for merged in (mlnb.merge(models), mlnb.merge([mlnb.merge(models[:cut]), mlnb.merge(models[cut:])])):
        assert counts_of(merged) == counts_of(whole)
        assert answers(merged) == answers(whole)


def test_the_calibration_is_the_largest_models():
    large, small = trained(LARGE, label_weight=0.3), trained(SMALL, label_weight=0.01)
    whole = trained(LARGE + SMALL, **calibration_of(large))
    for merged in (mlnb.merge([large, small]), mlnb.merge([small, large])):
        assert merged.settings == large.settings
        assert answers(merged, TEXTS) == answers(whole, TEXTS)


@pytest.mark.parametrize("preset", PRESETS)
def test_saved_models_with_different_words_and_labels_merge(preset, tmp_path):
    paths = [tmp_path / "large.mlnb", str(tmp_path / "small.mlnb")]
    for rows, path in zip((LARGE, SMALL), paths, strict=True):
        trained(rows, preset).save(path)
    mlnb.merge(paths).save(tmp_path / "both.mlnb")
    merged = mlnb.load(tmp_path / "both.mlnb")
    assert merged.describe()["documents"] == len(LARGE + SMALL)
    assert [best_label(merged, words) for words in TOPICS.values()] == list(TOPICS)
    assert best_label(merged.update(["sponge icing"] * 20, [["cake"]] * 20), "sponge icing") == "cake"


def test_stored_documents_and_linear_weights_are_those_of_training_at_once():
    *shards, whole = (trained(rows, "accurate", calibrate=False) for rows in (LARGE, SMALL, LARGE + SMALL))
    assert answers(mlnb.merge(shards), TEXTS) == answers(whole, TEXTS)


@pytest.mark.parametrize("preset", PRESETS)
def test_one_model_merges_to_itself(preset):
    model = trained(LARGE, preset)
    assert answers(mlnb.merge([model]), TEXTS) == answers(model, TEXTS)


def test_names_and_hierarchies_are_joined_and_the_largest_model_wins():
    large = trained(LARGE, label_names={"fish": "Seafood"}, hierarchy=[("food", "fish")])
    small = trained(SMALL, label_names={"fish": "Pets", "tea": "Infusions"}, hierarchy=[("drink", "tea")])
    merged = mlnb.merge([small, large])
    assert [row.names[0] for row in merged.predict([TOPICS["fish"], TOPICS["tea"]])] == [
        "Seafood",
        "Infusions",
    ]
    assert sorted(merged.state.labels.hierarchy.edges()) == [("drink", "tea"), ("food", "fish")]


@pytest.mark.parametrize("preset", ["accurate", "egia", "fast"])
def test_dev_documents_refit_and_are_not_counted(preset):
    models, dev = [trained(rows, preset, held_out=0) for rows in (LARGE, SMALL)], columns(NOISY)
    plain, refitted = mlnb.merge(models), mlnb.merge(models, dev=dev)
    assert counts_of(refitted) == counts_of(plain)
    assert answers(refitted, TEXTS) != answers(plain, TEXTS)
    # Linear weights cannot be fitted again without the documents.
    if preset != "fast":
        assert answers(refitted, TEXTS) == answers(trained(LARGE + SMALL, preset, held_out=0, dev=dev), TEXTS)


def test_the_largest_models_budget_holds():
    described = mlnb.merge([trained(SMALL), trained(LARGE, max_counts=200)]).describe()
    assert described["counts"] == 200
    assert described["pruned_counts"] > 0


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"stem": "english"}, r"stem \('' and 'english'\)"),
        ({"word_pairs": True}, r"word_pairs \(False and True\)"),
        ({"field_weight": 7, "length_power": 0.25}, "field_weight .*length_power"),
        ({"weighting": "bm25"}, "weighting"),
        ({"preset": "paper"}, "weighting"),
        ({"preset": "accurate"}, "ranker"),
    ],
)
def test_counts_that_mean_different_things_are_refused_by_name(options, named):
    plain = {"word_pairs": False, "stem": "", "calibrate": False}
    with pytest.raises(mlnb.ModelError, match=f"cannot merge models that differ in .*{named}"):
        mlnb.merge([trained(LARGE, **plain), trained(SMALL, **plain | options)])


def test_a_model_that_stores_its_documents_does_not_merge_with_one_that_does_not():
    with pytest.raises(mlnb.ModelError, match="differ in store_documents"):
        mlnb.merge([trained(LARGE, "fast"), trained(SMALL, "fast", store_documents=True)])


@pytest.mark.parametrize("kinds", [("fast", "egia"), ("egia", "fast")])
def test_sums_merge_with_a_ranker_and_without(kinds):
    large, small = (
        trained([*rows, *[("gossip news", [])] * 20], kind, unlabelled="negative")
        for rows, kind in zip((LARGE, SMALL), kinds, strict=True)
    )
    merged = pickle.loads(pickle.dumps(mlnb.merge([small, large])))
    assert (merged.settings.ranker, merged.settings.min_labels) == (
        large.settings.ranker,
        large.settings.min_labels,
    )
    assert [row.labels for row in merged.predict(list(TOPICS.values()))] == [[topic] for topic in TOPICS]


def test_budgets_seeds_and_decoders_may_differ():
    other = trained(SMALL, max_memory="1G", seed=5, shortlist=10, max_postings=3)
    assert counts_of(mlnb.merge([trained(LARGE), other])) == counts_of(trained(LARGE + SMALL))


def test_what_cannot_be_merged_is_refused(tmp_path):
    model = trained(LARGE)
    features = mlnb.train(scipy.sparse.eye_array(3, format="csr"), [["a"], ["b"], ["a"]], preset="fast")
    for models, cause in [
        ([model, trained(SMALL).slim()], "a slim model cannot be merged"),
        ([model, features], "a model of text with one of numbered features"),
        ([model, tmp_path / "absent.mlnb"], "absent.mlnb"),
        ([], "no model to merge"),
        (model, "a collection of models"),
    ]:
        with pytest.raises(mlnb.MlnbError, match=cause):
            mlnb.merge(models)
