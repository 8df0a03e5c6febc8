"""Records are read by a schema, which the model keeps."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mlnb
from mlnb.io.batches import batches, documents_of
from mlnb.records import Documents, Schema

RECORDS = [
    {"no": "a", "summary": "oak", "by": 58, "parts": ["x", "y"], "kind": "tree", "on": "1970-01-03", "w": 2},
    {"no": "b", "summary": "pike", "by": None, "parts": [], "kind": "fish", "on": None, "w": None},
]
OPTIONS = {
    "text_column": "summary",
    "field_column": ["by", "parts"],
    "target_column": "kind",
    "id_column": "no",
    "time_column": "on",
    "weight_column": "w",
    "group_column": "by",
}
SCHEMA = Schema(("summary",), ("by", "parts"), (), ("kind",), "no", "on", "w", "by")


@pytest.mark.parametrize("kind", ["dicts", "frame", "csv", "jsonl", "parquet"])
def test_every_role_is_read(kind, tmp_path):
    frame = pd.DataFrame(RECORDS)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    if kind == "dicts":
        read = documents_of(RECORDS, SCHEMA, "train")
    else:
        [read] = batches(
            mlnb.read(frame if kind == "frame" else tmp_path / f"a.{kind}", **OPTIONS), purpose="train"
        )
    for documents in (read, Documents.join([read.slice(0, 1), read.take(np.array([1]))])):
        assert documents.schema == SCHEMA
        assert list(documents.fields.values) == ["by=58", "parts=x", "parts=y"]
        assert documents.fields.offsets.tolist() == [0, 3, 3]
        assert list(documents.labels) == ["kind=tree", "kind=fish"]
        np.testing.assert_array_equal(documents.times, [2, np.nan])
        assert documents.weights.tolist() == [2, 1]
        assert list(documents.groups) == ["58", ""]


def test_a_model_keeps_its_schema(tmp_path):
    mlnb.train(pd.DataFrame(RECORDS), **OPTIONS).save(tmp_path / "model")
    model = mlnb.load(tmp_path / "model")
    assert model.state.schema == SCHEMA
    record = {"summary": "pike", "description": "oak", "by": 1, "parts": []}
    assert model.predict([record], top_k=1)[0].labels == ["kind=fish"]
    assert mlnb.evaluate(model, RECORDS)["micro_f1"] == 1
    assert model.update([RECORDS[0] | {"no": "c", "kind": "bush"}]).state.schema == SCHEMA
    with pytest.raises(mlnb.DataError, match="'by', 'parts', which are missing"):
        model.predict([{"summary": "pike"}])


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ([58, 58.0, "58", " 58.00", np.int8(58), Decimal("58.0"), [58], "[58]"], ["58"]),
        ([0.1, "0.10", "0,1", "\uff10\uff0e\uff11", np.float32(0.1), "1e-1"], ["0.1"]),
        ([10**16, 1e16, "10000000000000000"], ["10000000000000000"]),
        ([True, "True", "TRUE", np.True_], ["true"]),
        ([None, "", " ", float("nan"), pd.NA, pd.NaT, "NaN", "NA", [], [None], "[]"], []),
        (["2024-02-03", datetime.date(2024, 2, 3), pd.Timestamp("2024-02-03")], ["2024-02-03"]),
        (["2024-02-03T10:30:00", datetime.datetime(2024, 2, 3, 10, 30)], ["2024-02-03 10:30:00"]),
        (["a|b c", "a; b c", ["a", "b c"], ("a", "b c"), np.array(["a", "b c"])], ["a", "b c"]),
        ([{"a": 1}, {"a": 1.0}], ["a:1"]),
        ([{"a": 2, "b": True, "c": False}], ["a:2", "b"]),
        ([{"city": "Oulu", "floor": 3}], ["city:Oulu", "floor:3"]),
        ([["[s.l.]"]], ["[s.l.]"]),
        ([np.array([1, 2]), [1.0, 2.0]], ["1", "2"]),
        (["Ha\u0308me, Eva", "H\xe4me, Eva"], ["H\xe4me, Eva"]),
    ],
)
def test_a_value_has_one_spelling_from_any_source(spellings, expected, tmp_path):
    for value in spellings:
        records = [{"text": "oak", "by": value}]
        frame = pd.DataFrame(records)
        frame.to_csv(tmp_path / "a.csv", index=False)
        frame.to_parquet(tmp_path / "a.parquet")
        frame.to_excel(tmp_path / "a.xlsx", index=False)
        (tmp_path / "a.jsonl").write_text(json.dumps(records[0], default=as_json) + "\n")
        for source in (records, frame, pl.read_parquet(tmp_path / "a.parquet"), *tmp_path.iterdir()):
            if isinstance(value, np.float32) and str(source).endswith("xlsx"):
                # pandas writes it with the digits of a wider type.
                continue
            [read] = batches(mlnb.read(source, field_column="by"), purpose="predict")
            assert list(read.fields.values) == [f"by={each}" for each in expected], (value, source)


@pytest.mark.parametrize(
    ("moment", "zone", "expected"),
    [
        ("2020-01-02", "UTC", "2020-01-02"),
        ("2020-01-02 10:00", "Europe/Helsinki", "2020-01-02 08:00:00"),
        ("2020-01-02 10:00:00.5", None, "2020-01-02 10:00:00.500000"),
    ],
)
def test_a_timestamp_has_one_spelling(moment, zone, expected, tmp_path):
    frame = pd.DataFrame({"text": ["oak"], "by": [pd.Timestamp(moment, tz=zone)]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, frame.to_dict("records"), tmp_path / "a.csv"):
        [read] = batches(mlnb.read(source, field_column="by"), purpose="predict")
        assert list(read.fields.values) == [f"by={expected}"]


def as_json(value):
    if isinstance(value, np.ndarray | np.integer | np.bool_):
        return value.tolist()
    return None if pd.isna(value) else str(value)


def target_values(cells, **options):
    table = pd.DataFrame({"text": "oak", "kind": cells, "tags": "x y"})
    frame, dicts = (
        [value.removeprefix("kind=") for batch in batches(each, purpose="train") for value in batch.labels]
        for each in (
            mlnb.read(table, target_column="kind", **options),
            mlnb.read(table.to_dict("records"), target_column="kind", **options),
        )
    )
    assert frame == dicts
    return frame


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("a | b", {}, ["a", "b"]),
        ("a|b", {"label_separator": "|"}, ["a", "b"]),
        ("a, b", {"label_separator": ","}, ["a", "b"]),
        ("a b", {"label_separator": "space"}, ["a", "b"]),
        ("a b", {"label_separator": "space", "label_column": "tags"}, ["x", "y", "a b"]),
        ("a|b", {"label_separator": "none"}, ["a|b"]),
        ("a|b", {"label_path": "|"}, ["a|b"]),
        ("a, b", {}, ["a, b"]),
    ],
)
def test_a_targets_cell_is_split_at_bars_or_as_given(cell, options, expected):
    assert target_values([cell], **options) == expected


def test_a_target_whose_pieces_occur_apart_is_asked_about():
    cells = ["a", "b", "a;b", "c", "b;c"]
    with pytest.raises(mlnb.DataError, match="one value of 'kind'; give --label-separator ';' if"):
        target_values(cells)
    assert target_values(cells, label_separator="|") == cells
    table = pd.DataFrame({"text": "oak", "kind": cells})
    model = mlnb.train(table, target_column="kind", label_separator=";", preset="fast")
    assert sorted(model.update(table.assign(kind="c;d")).labels) == [f"kind={each}" for each in "abcd"]
