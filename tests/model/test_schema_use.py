"""Every use of a model reads records as its training did."""

import json
import pickle
from dataclasses import replace

import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import mlnb
from mlnb.cli.app import run
from mlnb.io.batches import batches
from mlnb.records import Schema
from mlnb.sklearn import MLNBClassifier

WORDS = {"tree": "oak", "fish": "pike", "bird": "robin"}
TICKETS = pd.DataFrame(
    [(f"T{n}{queue}", f"{word} w{n}", n % 2, queue) for n in range(12) for queue, word in WORDS.items()],
    columns=["no", "summary", "by", "queue"],
)
NAMES = {"text_column": "summary", "field_column": "by", "label_column": "queue", "id_column": "no"}
# The usual names, on columns that would mislead.
DECOYS = TICKETS.assign(description="oak", category="other", id="x")


@pytest.fixture(scope="module")
def model():
    return mlnb.train(TICKETS, **NAMES)


def schema_of(model):
    return {name: value for name, value in model.describe()["schema"].items() if value}


def best(model, documents, **options):
    return [each.labels[0] for each in model.predict(documents, top_k=1, **options)]


def test_new_columns_overrule_nothing(model, tmp_path):
    DECOYS.to_csv(path := tmp_path / "a.csv", index=False)
    for given in (DECOYS, DECOYS.to_dict("records"), path):
        assert model.predict(given) == model.predict(TICKETS)
        assert mlnb.evaluate(model, given)["micro_f1"] == 1
        assert model.update(given, replace=True).labels == model.labels
    assert model.predict(tmp_path.glob("*.csv")) == model.predict(TICKETS)
    assert mlnb.evaluate(model, (DECOYS, DECOYS["queue"]))["micro_f1"] == 1
    assert (
        mlnb.merge([model], dev=DECOYS).describe()["validation"]
        == (mlnb.merge([model], dev=TICKETS).describe()["validation"])
    )


def test_detected_columns_bind_dev_and_later_tables():
    usual = TICKETS.rename(columns={"summary": "title", "queue": "label"})
    dev = usual.assign(description="oak oak oak", category="other")
    model = mlnb.train(usual, dev=dev, preset="fast")
    assert pickle.dumps(model) == pickle.dumps(mlnb.train(usual, dev=usual, preset="fast"))
    assert schema_of(model) == {"texts": ["title"], "labels": ["label"]}
    assert mlnb.evaluate(model, dev)["micro_f1"] == 1
    assert mlnb.tune(usual, dev=dev, preset="fast", trials=1).score == 1


def test_text_and_labels_are_accepted_by_a_model_with_another_label_column():
    table = TICKETS[["summary", "queue"]].set_axis(["text", "category"], axis=1)
    model, usual = mlnb.train(table, preset="fast"), table.rename(columns={"category": "labels"})
    assert mlnb.evaluate(model, usual)["micro_f1"] == 1
    assert mlnb.evaluate(model, table.assign(labels="other"))["micro_f1"] == 1
    updated = model.update(usual.assign(labels="other"))
    assert "other" in updated.labels
    assert schema_of(updated) == schema_of(model)


def test_options_overrule_the_schema(model):
    assert set(best(model, DECOYS, text_column="description")) == {"tree"}
    assert mlnb.evaluate(model, DECOYS, label_column="category")["micro_f1"] == 0
    renamed = TICKETS.rename(columns={"by": "author", "summary": "body"})
    options = {"text_column": "body", "field_column": "author"}
    assert model.predict(renamed, **options) == model.predict(TICKETS)
    assert schema_of(model.update(renamed, **options)) == schema_of(model)
    with pytest.raises(mlnb.DataError, match="'id' is not among the model's fields"):
        model.update(DECOYS, field_column="id")


@pytest.mark.parametrize(("column", "flag"), [("summary", "text"), ("by", "field"), ("queue", "label")])
def test_a_missing_column_is_named(model, column, flag):
    lacking = DECOYS.drop(columns=column)
    for given in (lacking, lacking.to_dict("records")):
        for use in (model.update, lambda table: mlnb.evaluate(model, table)):
            with pytest.raises(mlnb.DataError, match=f"'{column}', which is missing.* --{flag}-column"):
                use(given)


def test_what_prediction_can_do_without(model, tmp_path):
    assert best(model, [{"Summary": "pike", "by": None}, {"summary": "oak"}]) == ["fish", "tree"]
    (tmp_path / "a.txt").write_text("pike\n")
    (tmp_path / "a.tsv").write_text("pike\tfish\n")
    for bare in (["pike"], [{"text": "pike"}], tmp_path / "a.txt", tmp_path / "a.tsv"):
        assert best(model, bare) == ["fish"]
    assert mlnb.evaluate(model, [{"text": "pike", "labels": ["fish"]}])["micro_f1"] == 1
    with pytest.raises(mlnb.DataError, match="'queue', which is missing"):
        mlnb.evaluate(model, [{"text": "pike", "category": "fish"}])


def test_a_label_that_is_a_columns_name_makes_no_header(tmp_path):
    flags = pd.DataFrame({"text": ["oak", "pike"], "tree": [1, 0], "fish": [0, 1]})
    model = mlnb.train(flags, label_column=["tree", "fish"], preset="fast")
    (tmp_path / "a.tsv").write_text("oak\ttree\npike\tfish\n")
    assert mlnb.evaluate(model, tmp_path / "a.tsv")["documents"] == 2


def test_a_model_of_plain_texts_takes_the_usual_columns():
    model = mlnb.train(TICKETS["summary"], TICKETS["queue"], preset="fast")
    assert schema_of(model) == {}
    assert mlnb.evaluate(model, [{"abstract": "pike", "tags": ["fish"]}])["micro_f1"] == 1


def test_a_record_is_explained(model):
    row = DECOYS[1:2]
    expected = model.explain(row)
    assert expected[0].label == "fish"
    assert model.explain(row.to_dict("records")[0]) == model.explain(row.iloc[0]) == expected
    assert model.explain({"body": "pike w0", "by": 0}, text_column="body") == expected


@pytest.mark.parametrize(
    ("trained", "options", "cell", "expected"),
    [
        ("oak|old elm", {}, "green ash", ["green ash"]),
        ("oak|old elm", {}, "ash, green", ["ash, green"]),
        ("oak;elm", {}, "ash|elm", ["ash", "elm"]),
        ("oak elm", {}, "ash|elm", ["ash", "elm"]),
        ("oak/elm", {"label_separator": "/"}, "ash/green elm", ["ash", "green elm"]),
    ],
)
def test_the_separator_is_kept(trained, options, cell, expected):
    table = pd.DataFrame({"text": ["bark", "leaf", "root"], "labels": [trained, "oak", "elm"]})
    model = pickle.loads(pickle.dumps(mlnb.train(table, preset="fast", **options)))
    new = pd.DataFrame({"text": ["twig"], "labels": [cell]})
    assert sorted(model.update(new).predict(["twig"], top_k=len(expected))[0].labels) == expected


def test_files_that_differ_leave_the_choice_open(tmp_path):
    (tmp_path / "a.csv").write_text("title,labels\nbark,oak|elm\n")
    (tmp_path / "b.csv").write_text("title,abstract,tags\nfin,scale,cod;eel\n")
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    model = mlnb.train(paths, preset="fast")
    assert schema_of(model) == {"texts": ["title", "abstract"], "labels": ["labels", "tags"]}
    assert mlnb.evaluate(model, paths, top_k=2)["micro_f1"] == 1


def test_a_text_that_first_occurs_late_is_in_the_schema():
    records = [{"text": f"oak w{n}", "labels": ["tree"]} for n in range(300)]
    model = mlnb.train([*records, {"title": "pike", "text": "", "labels": ["fish"]}], preset="fast")
    assert schema_of(model)["texts"] == ["title", "text"]
    assert best(model, [{"title": "pike"}]) == ["fish"]


def test_merged_models_read_the_columns_of_each(model):
    other = mlnb.train([{"note": "rose", "by": 0, "kind": "plant"}], text_column="note", label_column="kind")
    merged = mlnb.merge([other, model])
    assert schema_of(merged)["texts"] == ["summary", "note"]
    assert best(merged, [{"note": "rose", "by": None, "description": "oak"}]) == ["plant"]
    assert mlnb.evaluate(merged, DECOYS)["micro_f1"] == 1
    leaking = mlnb.train(TICKETS, text_column="summary", field_column="queue", label_column="by")
    with pytest.raises(mlnb.ModelError, match=r"one reads the column '(by|queue)' and one predicts it"):
        mlnb.merge([model, leaking])


def test_compared_models_each_read_their_own_texts(model):
    other = mlnb.train(TICKETS.rename(columns={"summary": "note"}), text_column="note", label_column="queue")
    scores = mlnb.evaluate(model, TICKETS.assign(note="oak"), against=other)
    assert (scores["micro_f1"], scores["against_micro_f1"]) == (1, pytest.approx(1 / 3))
    with pytest.raises(mlnb.UsageError, match="cannot be a stream"):
        mlnb.evaluate(model, "-", against=other)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_a_worksheet_reads_back_as_its_records(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"on": "2024-02-03 10:00", "w": 0.1, "team": "a", "score": [["=1", "a; b"]] * len(TICKETS)}
    table = TICKETS.assign(**columns, size="large one")
    roles = {"time_column": "on", "weight_column": "w", "group_column": "team", "target_column": "size"}
    options = NAMES | roles | {"field_column": ["by", "score"], "label_separator": "none"}
    model = mlnb.train(table, preset="fast", **options)
    model.save("model")
    table[:1].drop(columns=["queue", "size"]).to_parquet("inbox.parquet")
    assert run(["pick", "model", "inbox.parquet", "-o", f"sheet.{suffix}"]) == 0
    corpus = mlnb.read(f"sheet.{suffix}")
    [found] = batches(replace(corpus, model_schema=model.state.schema), purpose="evaluate")
    [given] = batches(mlnb.read(table[:1], **options), purpose="train")
    for name in ("content", "ids", "times", "weights", "groups"):
        assert list(getattr(found, name)) == list(getattr(given, name))
    assert list(found.fields.values) == ["by=0", "score==1", "score=a; b"]
    sheet = mlnb.pick(model, table[:1]).to_pandas().assign(labels="a|b", size="small")
    assert {*model.update(sheet).labels} - {*model.labels} == {"a", "b", "size=small"}


def test_an_audit_has_a_column_for_each_target():
    wrong = TICKETS.assign(queue=["fish", *TICKETS["queue"][1:]])
    options = NAMES | {"label_column": None, "target_column": "queue"}
    sheet = mlnb.audit(wrong, n=1, **options).to_pandas()
    assert sheet[["id", "queue", "by"]].to_numpy().tolist() == [["T0tree", "fish", "0"]]
    assert "labels" not in sheet
    corrected = mlnb.train(wrong, **options).update(sheet.assign(queue="tree"), replace=True)
    assert mlnb.evaluate(corrected, TICKETS)["micro_f1"] == 1


def test_inspect_shows_the_schema(model, tmp_path, capfd):
    model.save(tmp_path / "model")
    assert run(["inspect", str(tmp_path / "model")]) == 0
    assert "schema texts summary fields by labels queue id no" in " ".join(capfd.readouterr().out.split())
    assert run(["inspect", str(tmp_path / "model"), "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["schema"] == model.describe()["schema"]


@pytest.mark.parametrize("weights", [None, [1] * len(TICKETS)])
def test_scikit_learn_takes_a_frame_with_fields(weights):
    table, y = DECOYS.assign(summary="same"), TICKETS["by"]
    classifier = clone(MLNBClassifier(text_column="summary", field_column=["by"]))
    classifier.fit(table, y, sample_weight=weights).partial_fit(table[:2], y[:2], sample_weight=[1, 1])
    assert classifier.score(table, y) == classifier.score(pl.from_pandas(table), y) == 1
    with pytest.raises(mlnb.DataError, match="'by', which is missing"):
        classifier.predict(table[["summary"]])


def test_an_unknown_keyword_is_refused(model):
    with pytest.raises(TypeError, match="'text_columns'"):
        model.update(TICKETS, text_columns="summary")


def test_a_model_that_knows_only_its_named_texts_also_takes_the_usual_ones(model):
    released = mlnb.Model(replace(model.state, schema=Schema(("summary",), is_strict=False)))
    for record in ({"summary": "pike", "description": "oak oak"}, {"title": "pike"}):
        assert mlnb.evaluate(released, [record | {"category": "fish"}], top_k=1)["micro_f1"] == 1


def test_a_new_name_stands_for_the_column_that_is_absent(tmp_path):
    table = TICKETS.assign(site=TICKETS["queue"] + "s", size=TICKETS["by"].map({0: "small", 1: "large"}))
    roles = {"field_column": ["by", "site"], "target_column": ["queue", "size"]}
    model = mlnb.train(table, text_column="summary", **roles)
    renamed = table.rename(columns={"by": "author", "queue": "team"})
    renamed.to_json(path := tmp_path / "a.jsonl", orient="records", lines=True)
    for given in (renamed, renamed.to_dict("records"), path):
        assert model.predict(given, field_column="author") == model.predict(table)
    assert model.predict(table, field_column="site") == model.predict(table)
    options = {"field_column": "author", "target_column": "team"}
    assert mlnb.evaluate(model, renamed, **options)["micro_f1"] == mlnb.evaluate(model, table)["micro_f1"]
    assert model.update(renamed, **options).predict(table) == model.update(table).predict(table)
    with pytest.raises(mlnb.DataError, match="'by', which is missing"):
        model.predict(renamed, field_column="site")
    with pytest.raises(mlnb.DataError, match="'no' is not among the model's fields"):
        model.predict(table, field_column="no")
    with pytest.raises(mlnb.DataError, match=r"'author' is not among .* lacks \('by', 'site'\)"):
        model.predict(renamed.drop(columns="site"), field_column="author")
    with pytest.raises(mlnb.DataError, match="'no' is not among the model's targets"):
        mlnb.evaluate(model, table, target_column="no")


@pytest.mark.parametrize("answer", ["label_column", "target_column"])
@pytest.mark.parametrize(
    "inputs", [{"text_column": ["summary", "Queue"]}, {"text_column": "summary", "field_column": "queue"}]
)
def test_an_answer_is_no_input(inputs, answer):
    with pytest.raises(mlnb.DataError, match="'queue' is both an input and an answer"):
        mlnb.train(TICKETS, **inputs, **{answer: "queue"})


def test_a_row_of_totals_changes_no_model_and_keeps_its_place(model, caplog):
    total = pd.DataFrame([{"no": "Total", "summary": None, "by": 18, "queue": None}])
    table = pd.concat([TICKETS, total], ignore_index=True)
    assert mlnb.train(table, **NAMES).predict(DECOYS) == model.predict(DECOYS)
    assert "left out 1 of the rows" in caplog.text
    assert model.predict(table).to_pandas()["id"].tolist() == table["no"].tolist()
