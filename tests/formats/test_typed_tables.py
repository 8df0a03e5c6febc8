"""Parquet, Arrow files and data frames give the values that a person sees in them."""

import json
import subprocess
import sys
import uuid
from datetime import datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.reading import ids, rows

import mlnb
from mlnb.errors import DataError, UsageError
from mlnb.io.batches import batches

KEY = uuid.UUID(int=2**127 + 5)
CLASSES = {"_type": "ClassLabel", "names": ["Trees, old", "Fresh fish"]}


def with_features(labels, feature):
    noted = json.dumps({"info": {"features": {"label": feature}}})
    return pa.table({"text": ["oak", "pike", "fog"], "label": labels}, metadata={"huggingface": noted})


def saved(table, folder):
    """The table, and the table in each kind of file."""
    pq.write_table(table, folder / "a.parquet")
    for name, new in (("a.feather", pa.ipc.new_file), ("a.arrow", pa.ipc.new_stream)):
        with new(folder / name, table.schema) as writer:
            writer.write_table(table, 2)
    return [table, folder / "a.parquet", folder / "a.feather", folder / "a.arrow"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([Decimal(10), Decimal(0), Decimal("1.50")], pa.decimal128(38, 9)), ["10", "0", "1.5"]),
        (pa.array([9780306406157.0, 0.5, 1e300]), ["9780306406157", "0.5", "1e+300"]),
        (pa.array([KEY.bytes], pa.uuid()), [str(KEY)]),
        (pa.array(pd.period_range("2020-01", periods=2, freq="M")), ["2020-01", "2020-02"]),
    ],
)
def test_values_are_read_as_shown(values, expected, tmp_path):
    for source in saved(pa.table({"id": values, "text": ["oak"] * len(values), "label": values}), tmp_path):
        assert ids(source) == expected
        assert rows(source) == [("oak", [label]) for label in expected]


def test_periods_are_read_before_pandas_is_imported(tmp_path):
    pd.DataFrame({"text": "oak", "label": pd.PeriodIndex(["2020Q1", None], freq="Q")}).to_parquet(
        tmp_path / "a"
    )
    code = "from mlnb.io.batches import batches; print(*next(batches('a', purpose='train')).labels)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "2020Q1\n"


def test_python_objects_in_a_frame():
    frame = pd.DataFrame({"id": [KEY], "text": ["oak"], "label": [Decimal("0E-9")], "other": [object()]})
    assert (ids(frame), rows(frame)) == ([str(KEY)], [("oak", ["0"])])


@pytest.mark.parametrize("other_id", [2, "two"])
def test_dicts_in_a_frame(other_id):
    tags = [[{"id": 1, "name": "tree"}], [{"id": other_id, "name": "fish"}], None]
    frame = pd.DataFrame({"fields": [{"note": text} for text in ("oak", "pike", "fog")], "tags": tags})
    expected = [("oak", ["tree"]), ("pike", ["fish"]), ("fog", [])]
    assert rows(mlnb.read(frame, text_column="fields.note")) == expected
    model = mlnb.train(frame, text_column="fields.note", preset="fast")
    assert model.predict(frame, top_k=1)[1].labels == ["fish"]


def test_128_bit_integers(tmp_path):
    frame = pl.DataFrame({"text": ["oak"], "label": ["tree"], "hash": pl.Series([2**100], dtype=pl.Int128)})
    frame.write_parquet(tmp_path / "a.parquet")
    assert rows(frame) == [("oak", ["tree"])]
    with pytest.raises(DataError, match=r"more than 64 bits.*save it as text"):
        rows(tmp_path / "a.parquet")
    assert ids(mlnb.read(frame, id_column="hash")) == [str(2**100)]


@pytest.mark.parametrize(
    ("labels", "feature"),
    [
        ([0, 1, -1], CLASSES),
        ([[0], [1, -1], None], {"_type": "List", "feature": CLASSES}),
        ([[0], [1], []], [CLASSES]),
        ([{"name": 0}, {"name": 1}, {"name": -1}], {"name": CLASSES}),
    ],
)
def test_classes_are_read_by_name(labels, feature, tmp_path):
    for source in saved(with_features(labels, feature), tmp_path):
        assert rows(source) == [("oak", ["Trees, old"]), ("pike", ["Fresh fish"]), ("fog", [])]


def test_a_class_without_a_name_is_refused():
    with pytest.raises(DataError, match=r"'label'.* class 2 is not among its 2 names"):
        rows(with_features([0, 1, 2], CLASSES))


def test_a_truncated_arrow_file_is_refused(tmp_path):
    for path in saved(with_features([0, 1, 1], CLASSES), tmp_path)[2:]:
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(DataError, match="truncated or damaged"):
            rows(path)


def test_split_keeps_an_arrow_files_format_and_class_names(tmp_path):
    for path in saved(with_features([0, 1, 1], CLASSES), tmp_path)[2:]:
        parts = mlnb.split(path, tmp_path / "parts", dev=0, eval=1)
        assert sorted(rows(list(parts))) == sorted(rows(path))


def test_a_folder_of_parts_is_one_table(tmp_path):
    for number in range(11):
        pq.write_table(
            pa.table({"text": [f"t{number}"], "label": ["a"]}), tmp_path / f"part.{number}.parquet"
        )
    for name in ("_SUCCESS", "cache-1f.arrow", ".part.0.parquet"):
        (tmp_path / name).write_text("")
    assert rows(tmp_path) == [(f"t{number}", ["a"]) for number in range(11)]
    assert ids(tmp_path)[-1] == "11"
    for name in ("train-00000.parquet", "test-00000.parquet"):
        (tmp_path / name).write_text("")
    with pytest.raises(DataError, match="several splits"):
        rows(tmp_path)


def test_a_partitions_value_is_a_column(tmp_path):
    pq.write_to_dataset(
        pa.table({"text": ["x", "y", "z"], "label": ["007", "a/b", None]}), tmp_path, ["label"]
    )
    assert sorted(rows(tmp_path)) == [("x", ["007"]), ("y", ["a/b"]), ("z", [])]


def test_a_dataset_is_read_as_filtered_and_shuffled(tmp_path):
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_dict({"text": [f"t{n}" for n in range(9)], "label": [0, 1, -1] * 3})
    whole = whole.cast_column("label", datasets.ClassLabel(names=["Old trees", "Fish"]))
    dataset = whole.filter(lambda row: row["text"] != "t3").shuffle(seed=1)
    expected = [(row["text"], [["Old trees"], ["Fish"], []][row["label"]]) for row in dataset]
    dataset.save_to_disk(tmp_path / "saved", num_shards=2)
    for source in (dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset(), tmp_path / "saved"):
        assert rows(source) == expected
    assert sorted(rows(list(mlnb.split(dataset, tmp_path / "parts", dev=1, eval=1)))) == sorted(expected)
    with pytest.raises(UsageError, match=r"give one, such as dataset\['train'\]"):
        rows(datasets.DatasetDict(train=dataset))


@pytest.mark.parametrize("role", ["field_column", "target_column"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([timedelta(days=1, hours=2), timedelta(seconds=1.5)], ["1 days 02:00:00", "00:00:01.5"]),
        ([timedelta(days=-2), timedelta()], ["-2 days", "0 days"]),
        ([time(9, 30), time()], ["09:30:00", "00:00:00"]),
        ([datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4)], ["2024-01-02", "2024-01-02 03:04:00"]),
    ],
)
def test_a_time_is_the_same_value_from_a_frame_and_its_csv(values, expected, role, tmp_path):
    columns = {"text": ["oak", "elm"], "labels": ["a", "b"], "v": values}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    frames = [pd.DataFrame(columns), pd.DataFrame(columns, dtype=object), pl.DataFrame(columns)]
    for source in [*frames, frames[-1].to_dicts(), tmp_path / "a.csv"]:
        (batch,) = batches(mlnb.read(source, **{role: "v"}), purpose="train")
        assert list(batch.fields.values if batch.fields else batch.labels) == [f"v={own}" for own in expected]


def test_a_fields_value_does_not_depend_on_how_a_spreadsheet_shows_it():
    shown = {
        **dict.fromkeys(["1,250.25", "1.250,25", "1\u00a0250,25", "1'250.25"], "1250.25"),
        **dict.fromkeys(["-1,250,000", "-1.250.000", "-1 250 000"], "-1250000"),
        "New\u00a0York": "New York",
        "1,250": "1,250",
        "10.100.200.100": "10.100.200.100",
    }
    records = [{"text": "oak", "labels": "tree", "v": cell} for cell in shown]
    (batch,) = batches(mlnb.read(records, field_column="v"), purpose="train")
    assert list(batch.fields.values) == [f"v={value}" for value in shown.values()]
