"""Several questions in one model."""

import pickle
import random

import pyarrow as pa
import pytest

import mlnb

TARGETS = ["colour", "size", "damage", "extras"]
WORDS = {
    "colour": {"red": "crimson", "green": "emerald", "blue": "azure"},
    "size": {"small": "tiny", "large": "huge"},
    "damage": {"torn": "ripped", "stained": "spotted"},
    "extras": {"hood": "cowl", "belt": "girdle", "zip": "fastener"},
}
FILLERS = ["coat", "shirt", "warm", "winter", "wool", "cotton", "sale", "new", "old", "fine", "soft", "plain"]
PRESETS = ["accurate", "fast", "paper"]


def garments(count, seed=0):
    """Each has one colour and size, sometimes a damage, and any number of extras. Most are red."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        row = {
            "colour": draw.choice(["red", "red", "red", "green", "blue"]),
            "size": draw.choice(list(WORDS["size"])),
            "damage": draw.choice([None, None, *WORDS["damage"]]),
            "extras": draw.sample(list(WORDS["extras"]), draw.randint(1, 2)),
        }
        words = [WORDS[name][row[name]] for name in TARGETS[:3] if row[name]] + draw.sample(FILLERS, 4)
        words += [WORDS["extras"][each] for each in row["extras"]]
        draw.shuffle(words)
        rows.append({"id": f"{seed}-{number}", "text": " ".join(words), **row})
    return rows


def trained(rows, **options):
    return mlnb.train(pa.Table.from_pylist(rows), target_column=TARGETS, threads=1, **options)


@pytest.fixture(scope="module", params=PRESETS)
def model(request):
    # The paper's weights are made for long texts, and are not fitted.
    settings = {"prior_exponent": 0.0} if request.param == "paper" else {}
    return trained(garments(300), preset=request.param, **settings)


@pytest.fixture(scope="module")
def accurate():
    return trained(garments(300))


def by_target(prediction):
    found = {name: {} for name in TARGETS}
    for label, score in zip(prediction.labels, prediction.scores, strict=True):
        name, value = label.split("=")
        found[name][value] = score
    return found


def answers(model, text, **options):
    return {name: list(own) for name, own in by_target(model.predict([text], **options)[0]).items()}


def test_each_target_gets_as_many_answers_as_its_training_data_has(model):
    found = answers(model, "azure tiny ripped wool cowl")
    assert (found["colour"], found["size"], found["damage"]) == (["blue"], ["small"], ["torn"])
    assert found["extras"][0] == "hood"
    assert answers(model, "azure tiny warm wool coat cowl")["damage"] == []
    torn = answers(model, "azure emerald tiny huge ripped spotted")
    assert len(torn["colour"]) == len(torn["size"]) == 1 >= len(torn["damage"])


@pytest.mark.parametrize("text", ["", "xyzzy"])
def test_a_text_without_a_known_word_gets_the_required_answers(model, text):
    found = answers(model, text)
    assert found["colour"] == ["red"]
    assert len(found["size"]) == 1 <= len(found["extras"])


def test_top_k_counts_within_a_target_whose_probabilities_sum_to_at_most_one(model):
    for prediction in model.predict([row["text"] for row in garments(20, 1)], top_k=2):
        assert prediction.scores == sorted(prediction.scores, reverse=True)
        found = by_target(prediction)
        assert [len(own) for own in found.values()] == [2] * 4
        assert all(sum(found[name].values()) <= 1 + 1e-6 for name in TARGETS[:3])
        assert sum(found["size"].values()) > 0.9


def test_only_and_exclude_take_values_and_whole_targets(model):
    text = "azure tiny ripped wool cowl"
    assert answers(model, text, only=["size"]) == {
        "colour": [],
        "size": ["small"],
        "damage": [],
        "extras": [],
    }
    found = answers(model, text, exclude=["size=small", "extras"])
    assert found == {"colour": ["blue"], "size": ["large"], "damage": ["torn"], "extras": []}
    assert model.predict(["xyzzy"], only=["colour=green"])[0].labels == ["colour=green"]


def test_explanations_follow_the_labels(model):
    text = "azure tiny ripped wool cowl"
    explanations = model.explain(text)
    assert [each.label for each in explanations] == model.predict([text])[0].labels
    strongest = {each.label: each.words[0].word for each in explanations}
    assert (strongest["colour=blue"], strongest["damage=torn"]) == ("azure", "ripped")


def test_saving_slimming_and_pickling_change_no_answer(model, tmp_path):
    texts = [row["text"] for row in garments(30, 2)] + [""]
    model.save(tmp_path / "whole.mlnb")
    model.slim().save(tmp_path / "slim.mlnb")
    copies = [*map(mlnb.load, sorted(tmp_path.glob("*.mlnb"))), pickle.loads(pickle.dumps(model))]
    for copy in copies:
        assert copy.predict(texts) == model.predict(texts)
        assert copy.predict(texts, top_k=3) == model.predict(texts, top_k=3)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_targets_of_every_kind_are_learnt(preset):
    model, rows = trained(garments(300), preset=preset), garments(200, 1)
    found = list(map(by_target, model.predict([row["text"] for row in rows])))
    for name in TARGETS:
        truths = [row[name] if name == "extras" else filter(None, [row[name]]) for row in rows]
        assert sum(set(own[name]) == set(truth) for own, truth in zip(found, truths, strict=True)) >= 180


def test_the_paper_scores_a_target_as_a_model_of_its_own_would():
    rows, texts = garments(200), [row["text"] for row in garments(20, 1)]
    alone = mlnb.train(
        [row["text"] for row in rows], [[f"size={row['size']}"] for row in rows], preset="paper"
    )
    shared = mlnb.train(pa.Table.from_pylist(rows), target_column=["colour", "size"], preset="paper")
    for own, other in zip(
        shared.predict(texts, only=["size"], top_k=2), alone.predict(texts, top_k=2), strict=True
    ):
        assert own.labels == other.labels
        assert own.scores == pytest.approx(other.scores, abs=1e-3)
