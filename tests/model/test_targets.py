"""Several questions in one model."""

import csv
import json
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlnb
from mlnb.cli.app import run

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
    options = {"unlabelled": "negative"} | options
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
    assert bool(answers(model, "azure tiny warm wool coat cowl")["damage"]) != model.settings.ranker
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
    strongest = {each.label: each.words[0].word.split() for each in explanations}
    assert "azure" in strongest["colour=blue"]
    assert "ripped" in strongest["damage=torn"]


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
    for name in TARGETS if preset == "accurate" else set(TARGETS) - {"damage"}:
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


def test_long_rankings_sum_to_at_most_one_and_leave_the_best_alone():
    rows = [
        {"text": f"item kind{number % 80} lot{number}", "kind": f"k{number % 80}"} for number in range(400)
    ]
    model = mlnb.train(pa.Table.from_pylist(rows), target_column="kind")
    (usual,), (long,) = model.predict(["item kind7"]), model.predict(["item kind7"], top_k=80)
    assert len(long.labels) == 80
    assert sum(long.scores) <= 1 + 1e-5
    assert (long.labels[0], long.scores[0]) == ("kind=k7", pytest.approx(usual.scores[0], abs=0.01))


def test_a_threshold_may_leave_a_target_unanswered(accurate):
    found = answers(accurate, "azure wool cowl", threshold=0.9)
    assert (found["colour"], found["size"]) == (["blue"], [])


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_each_target_holds_a_precision_by_a_threshold_of_its_own(preset):
    def half_told(rows):
        sizes = list(WORDS["size"].values())
        for row in rows[::2]:
            row["text"] = " ".join(word for word in row["text"].split() if word not in sizes)
        return rows

    model = trained(half_told(garments(600)), preset=preset, precision=0.95)
    scores = mlnb.evaluate(model, pa.Table.from_pylist(half_told(garments(400, 1))))["targets"]
    assert min(each["micro_precision"] for each in scores.values()) > 0.9
    assert 0.4 < scores["size"]["answered_share"] < 0.65
    assert scores["colour"]["answered_share"] > 0.95


def test_a_correction_of_one_target_leaves_the_required_ones_to_the_model(accurate):
    text = "azure tiny ripped wool cowl"
    corrected = accurate.update([text], [["colour=green"]], replace=True)
    rebuilt = corrected.update(pa.Table.from_pylist(garments(100, 3)))
    assert (corrected.describe()["pending"], rebuilt.describe()["pending"]) == (1, 0)
    for model in (corrected, rebuilt):
        found = by_target(model.predict([text])[0])
        assert found["colour"] == {"green": 1}
        assert (len(found["size"]), found["damage"]) == (1, {})
        assert model.describe()["targets"]["size"]["answers"] == "exactly one"


def test_an_update_brings_new_values(model, tmp_path):
    rows = [
        row | {"text": row["text"].replace("crimson", "amber"), "colour": "yellow"}
        for row in garments(60, 4)
        if row["colour"] == "red"
    ]
    for count in (8, len(rows)):
        model.update(pa.Table.from_pylist(rows[:count])).save(tmp_path / f"{count}.mlnb")
        updated = mlnb.load(tmp_path / f"{count}.mlnb")
        assert answers(updated, "amber tiny cowl")["colour"] == ["yellow"]
        assert answers(updated, "azure tiny cowl")["colour"] == ["blue"]


def test_a_value_is_its_labels_name_and_the_target_is_not(accurate):
    patched = accurate.update(["ochre tiny cowl"], [["colour=yellow", "size=small", "extras=hood"]])
    names = {
        each.label: (each.matched_name, each.partial_name)
        for each in patched.explain("yellow large", top_k=9)
    }
    assert (names["colour=yellow"], names["size=large"]) == (("yellow", None), ("large", None))
    assert not any(each.matched_name or each.partial_name for each in patched.explain("colour size", top_k=9))


def test_a_forgotten_value_leaves_no_trace(accurate, tmp_path):
    row = garments(1, 5)[0] | {"colour": "vermilion"}
    model = accurate.update(pa.Table.from_pylist([row])).update(forget=[row["id"]])
    assert "vermilion" not in answers(model, row["text"], top_k=9)["colour"]
    model.save(tmp_path / "model.mlnb")
    assert b"vermilion" not in (tmp_path / "model.mlnb").read_bytes()


def test_a_target_that_comes_to_have_several_values_gives_sets(accurate):
    rows = [row | {"colour": [row["colour"], "striped"]} for row in garments(40, 6)]
    model = accurate.update(pa.Table.from_pylist(rows))
    assert model.describe()["targets"]["colour"]["answers"] == "one or more"
    assert set(answers(model, "azure tiny cowl")["colour"]) <= {"blue", "striped"}


def test_models_merge_only_with_the_same_targets(accurate):
    merged = mlnb.merge([accurate, trained(garments(50, 7))])
    assert answers(merged, "azure tiny cowl") == answers(accurate, "azure tiny cowl")
    table = pa.Table.from_pylist(garments(50, 7))
    fewer = mlnb.train(table, target_column=["colour"])
    with pytest.raises(mlnb.ModelError, match="targets"):
        mlnb.merge([accurate, fewer])
    with pytest.raises(mlnb.DataError, match="'size' is not among the model's targets"):
        fewer.update(table, target_column=["colour", "size"])


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_targets_stand_beside_a_column_of_labels(preset):
    table = pa.Table.from_pylist(garments(300))
    model = mlnb.train(table, target_column=["colour", "size"], label_column="extras", preset=preset)
    found = model.predict(["azure tiny wool girdle"])[0].labels
    assert (
        {"belt", "colour=blue", "size=small"} <= set(found) <= {"colour=blue", "size=small", *WORDS["extras"]}
    )
    assert len(model.predict(["xyzzy"])[0].labels) == 2
    assert list(mlnb.evaluate(model, table)["targets"]) == ["colour", "size", "(other labels)"]


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_values_that_never_go_together_are_not_given_together(preset, tmp_path):
    def animals(count, seed):
        draw, rows = random.Random(seed), []
        for _ in range(count):
            kind = draw.choice(["pike", "pike", "pike", "carp", "wren", "crow", "lark", "swan", "rook"])
            words = [*draw.sample(FILLERS, 3), *[kind] * (draw.random() < 0.5)]
            rows.append(
                {
                    "text": " ".join(words),
                    "class": "fish" if kind in ("pike", "carp") else "bird",
                    "kind": kind,
                }
            )
        return pa.Table.from_pylist(rows)

    mlnb.train(animals(600, 0), target_column=["class", "kind"], preset=preset).save(tmp_path / "model.mlnb")
    model, texts = mlnb.load(tmp_path / "model.mlnb"), animals(300, 1)["text"].to_pylist()
    assert model.describe()["targets"]["kind"]["tied_to"] == ["class"]
    found = model.predict(texts)
    assert found == model.predict(texts, top_k=1)
    assert all(
        (row["class"] == "fish") == (row["kind"] in ("pike", "carp")) for row in found.to_arrow().to_pylist()
    )
    assert "class=bird" in model.predict(["pike"], exclude=["class=fish"])[0].labels


def test_unrelated_targets_are_not_tied(accurate):
    assert not any(each["tied_to"] for each in accurate.describe()["targets"].values())


SCORED = [
    {"text": "azure tiny cowl", "colour": "blue", "size": "small", "damage": None, "extras": ["hood"]},
    {
        "text": "azure huge ripped cowl",
        "colour": "red",
        "size": "large",
        "damage": "torn",
        "extras": ["hood"],
    },
    {
        "text": "crimson huge cowl",
        "colour": "pink",
        "size": "large",
        "damage": "torn",
        "extras": ["hood", "zip"],
    },
    {"text": "crimson tiny girdle", "colour": "red", "size": "small", "damage": None, "extras": ["belt"]},
]


def test_evaluate_measures_each_target(accurate):
    table = pa.Table.from_pylist(SCORED)
    scores = mlnb.evaluate(accurate, table, per_label=True)
    accuracies = {name: own["accuracy"] for name, own in scores["targets"].items()}
    assert accuracies == {"colour": 0.5, "size": 1, "damage": 0.75, "extras": 0.875}
    assert (scores["mean_target_accuracy"], scores["all_targets_right"]) == (0.78125, 0.5)
    assert scores["targets"]["damage"]["answered_share"] == 0.25
    (pink,) = (row for row in scores["per_label"].to_pylist() if row["label"] == "colour=pink")
    assert "colour=red" in str(pink)
    (torn,) = (row for row in scores["per_label"].to_pylist() if row["label"] == "damage=torn")
    assert "colour=red" not in str(torn)
    assert mlnb.score(table, accurate.predict(table), target_column=TARGETS)["targets"] == scores["targets"]
    assert mlnb.evaluate(accurate, table, top_k=2)["chosen_labels_per_document"] == 8


def test_frames_have_a_column_for_each_target_and_one_for_its_score(accurate):
    predictions = accurate.predict([row["text"] for row in SCORED[:2]])
    own = [f"{name}{end}" for name in TARGETS for end in ("", "_score")]
    assert predictions.to_arrow().column_names == ["id", "labels", "scores", *own]
    frame, polars = predictions.to_pandas(), predictions.to_polars()
    assert list(frame.columns) == polars.columns == ["id", *own, "labels", "scores"]
    assert frame["size"].tolist() == ["small", "large"]
    assert frame["extras"].tolist() == [["hood"], ["hood"]]
    assert polars["damage"].to_list() == [None, "torn"]
    assert polars["damage_score"].to_list() == [None, by_target(predictions[1])["damage"]["torn"]]
    assert accurate.predict(["azure"], top_k=3).to_pandas()["colour"].tolist() == ["blue"]
    assert accurate.predict([]).to_arrow().schema == predictions.to_arrow().schema


def test_columns_that_would_clash_get_a_prefix():
    table = pa.table(
        {
            "text": ["oak", "pike"],
            "scores": ["a", "b"],
            "a": ["c", "d"],
            "a_score": ["e", "f"],
            "a=b": ["g", "h"],
        }
    )
    model = mlnb.train(table, target_column=["scores", "a", "a_score", "a=b"])
    (row,) = model.predict(["pike"]).to_arrow().to_pylist()
    assert [row[name] for name in ("predicted_scores", "a", "predicted_a_score", "a=b")] == list("bdfh")


@pytest.fixture
def files(accurate, tmp_path):
    accurate.save(tmp_path / "model.mlnb")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in SCORED))
    return [str(tmp_path / "model.mlnb"), str(tmp_path / "rows.jsonl")]


@pytest.mark.parametrize("end", ["jsonl", "csv", "tsv", "parquet"])
def test_files_of_predictions_have_the_targets_columns(files, tmp_path, end):
    output = tmp_path / f"out.{end}"
    # The second run replaces the first one's file, as it may any predictions.
    for more in ([], ["--keep-column", "size"]):
        assert not run(["predict", *files, "-o", str(output), *more])
    if end == "parquet":
        rows = pq.read_table(output).to_pylist()
    elif end == "jsonl":
        rows = list(map(json.loads, output.read_text().splitlines()))
    else:
        rows = list(csv.DictReader(output.read_text().splitlines(), delimiter="," if end == "csv" else "\t"))
    none, hood = ("", "hood") if end.endswith("sv") else (None, ["hood"])
    assert [rows[0][name] for name in (*TARGETS, "damage_score", "input_size")] == [
        "blue",
        "small",
        none,
        hood,
        none,
        "small",
    ]
    assert float(rows[1]["damage_score"]) > 0.5
    assert mlnb.score(files[1], output, target_column=TARGETS)["all_targets_right"] == 0.5


def test_the_commands_and_the_report_show_each_target(files, tmp_path, capfd):
    assert not run(["evaluate", *files, "--report", str(tmp_path / "report.html")])
    lines = [line.split() for line in capfd.readouterr().out.splitlines()]
    assert ["all_targets_right", "0.5000"] in lines
    assert ["damage", "0.7500"] in [line[:2] for line in lines]
    assert "50.0% of the documents have all targets right" in (tmp_path / "report.html").read_text()
    assert not run(["inspect", files[0]])
    assert any("damage" in line and "at most one" in line for line in capfd.readouterr().out.splitlines())


def test_fast_scores_are_about_as_high_as_they_are_right():
    model, rows = trained(garments(300), preset="fast"), garments(100, 1)
    frame = model.predict([row["text"] for row in rows]).to_pandas()
    assert frame["colour"].tolist() == [row["colour"] for row in rows]
    assert frame["colour_score"].mean() > 0.95


def test_a_label_outside_every_target_is_refused(accurate):
    for options in ({}, {"replace": True}):
        with pytest.raises(mlnb.DataError, match=r"'small' belongs to none .* write it as 'size=small'$"):
            accurate.update(["tiny coat"], [["colour=red", "small"]], **options)
    with pytest.raises(mlnb.DataError, match="write it as 'colour=pink' or 'size=pink'"):
        accurate.update(label_names={"pink": "rosy"})
    for new in ("scarlet", "size=scarlet"):
        with pytest.raises(mlnb.UsageError, match="write the new label as 'colour=scarlet'"):
            accurate.update(merge_labels={"colour=red": new})
    assert "colour=scarlet" in accurate.update(merge_labels={"colour=red": "colour=scarlet"}).labels
    mixed = trained([row | {"tags": ["coat"]} for row in garments(30)], label_column="tags", preset="fast")
    assert "shirt" in mixed.update(["tiny shirt"], [["shirt"]]).labels


def of_two_targets(rows, names=("colour", "size"), **options):
    return mlnb.train(pa.Table.from_pylist(rows), target_column=list(names), threads=1, **options)


def blanked(rows, name="size"):
    return [row | {name: None} if number % 3 else row for number, row in enumerate(rows)]


@pytest.mark.parametrize(
    "options", [{}, {"unlabelled": "skip"}, {"preset": "fast"}, {"preset": "paper", "prior_exponent": 0.0}]
)
def test_a_partly_labelled_target_still_answers(options, caplog):
    dev = pa.Table.from_pylist([row | {"size": None} for row in garments(120, 2)])
    model, rows = of_two_targets(blanked(garments(300)), dev=dev, **options), garments(100, 1)
    assert "size: left out 200 of the rows" in caplog.text
    for each in (model, model.update(pa.Table.from_pylist(blanked(garments(150, 3))))):
        assert each.describe()["targets"]["size"]["answers"] == "exactly one"
        found = each.predict([row["text"] for row in rows]).to_arrow()["size"].to_pylist()
        assert sum(own == row["size"] for own, row in zip(found, rows, strict=True)) >= 95


def test_blank_cells_in_rows_that_differ_need_the_users_word():
    rows, names = garments(300), ["colour", "damage"]
    with pytest.raises(mlnb.DataError, match=r"damage: the rows with a blank cell differ.*--unlabelled"):
        of_two_targets(rows, names)
    with pytest.raises(mlnb.DataError, match="damage: the rows with a blank cell differ"):
        of_two_targets([row for row in rows if row["damage"]], names).update(
            pa.Table.from_pylist(garments(100, 1))
        )
    for word, kind in (("skip", "exactly one"), ("negative", "at most one")):
        model = of_two_targets(rows, names, unlabelled=word).update(pa.Table.from_pylist(garments(100, 1)))
        assert model.describe()["targets"]["damage"]["answers"] == kind


def test_blank_cells_beside_a_single_value_mean_none_even_once_another_comes():
    rows = [row for row in garments(300) if row["damage"] != "stained"]
    model = of_two_targets(rows, ["colour", "damage"])
    for each in (model, model.update(pa.Table.from_pylist(garments(100, 1)))):
        assert answers(each, "azure tiny warm wool coat cowl")["damage"] == []
        assert answers(each, "azure tiny ripped wool coat cowl")["damage"] == ["torn"]


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_models_without_a_ranker_leave_blank_cells_out(preset, caplog):
    model = trained(garments(40), preset=preset, ranker=False)
    assert model.describe()["targets"]["damage"]["answers"] == "exactly one"
    assert "damage: left out" in caplog.text
    assert "only a model with a ranker learns from such rows" in caplog.text


@pytest.mark.parametrize("text", ["", "xyzzy", "azure", "tiny"])
def test_the_scores_of_a_required_target_sum_to_one(model, text):
    found = by_target(model.predict([text], top_k=3)[0])
    assert [sum(found[name].values()) for name in ("colour", "size")] == pytest.approx([1, 1], abs=1e-3)


def test_audit_judges_each_target_on_its_own():
    rows = garments(150)
    wrong = [row for row in rows if row["colour"] == "blue"][:3]
    for row in wrong:
        row["colour"] = "green"
    found = mlnb.audit(pa.Table.from_pylist(rows), target_column=["colour", "size"], n=3).to_pylist()
    assert {row["id"] for row in found} == {row["id"] for row in wrong}
    assert all((row["add"], row["remove"]) == (["colour=blue"], ["colour=green"]) for row in found)


def test_evaluate_measures_only_the_targets_that_were_read(accurate):
    scores = mlnb.evaluate(
        accurate, pa.Table.from_pylist(SCORED).select(["text", "size"]), target_column="size"
    )
    assert list(scores["targets"]) == ["size"]
    assert scores["mean_target_accuracy"] == scores["all_targets_right"] == scores["micro_f1"] == 1


def test_evaluate_leaves_out_the_blank_cells_of_a_required_target(accurate, tmp_path):
    rows = [row | {"day": f"202{number % 3}-01-01"} for number, row in enumerate(blanked(garments(60, 1)))]
    table, report = pa.Table.from_pylist(rows), tmp_path / "report.html"
    scores = mlnb.evaluate(accurate, table, time_column="day", report=report)
    assert scores["targets"]["size"]["accuracy"] == scores["targets"]["size"]["answered_share"] == 1
    assert scores["all_targets_right"] > 0.9
    assert [row["targets"].get("size") for row in scores["periods"]] == [{"accuracy": 1}, None, None]
    alone = mlnb.evaluate(accurate, table.select(["text", "size"]), target_column="size")
    assert (alone["documents"], alone["micro_f1"]) == (20, 1)
