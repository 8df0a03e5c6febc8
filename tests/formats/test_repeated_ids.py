"""Rows that share an id: one record's are joined wherever they lie, and others are asked about."""

import os
import random
import resource
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from formats.reading import rows

import mlnb
from mlnb.cli.app import run
from mlnb.io.batches import batches
from mlnb.io.repeated_ids import has_repeats

KEYWORDS = (
    "ID,key,text,labels\nGROWTH,k1,Rye dough rose,bread\n,k2,Oaks were pruned,trees\n"
    "GROWTH,k3,Salmon climbed,fish\n"
)


def long_table(records, order):
    """A row for each of a record's three labels."""
    cells = [
        {"id": f"r{number}", "text": f"word{number % 50} " * 60 + str(number), "label": f"{kind}{number % 5}"}
        for number in range(records)
        for kind in "abc"
    ]
    if order == "by label":
        cells.sort(key=lambda row: row["label"])
    if order == "shuffled":
        random.Random(0).shuffle(cells)
    return pa.Table.from_pylist(cells)


def labels_by_id(documents, purpose="train"):
    found = []
    for batch in batches(documents, purpose=purpose):
        labels, offsets = list(batch.labels), batch.label_offsets
        found += [
            (name, sorted(labels[offsets[at] : offsets[at + 1]])) for at, name in enumerate(batch.row_ids())
        ]
    return found


@pytest.mark.parametrize("order", ["by id", "by label", "shuffled"])
@pytest.mark.parametrize("purpose", ["train", "evaluate"])
def test_a_records_rows_are_joined_wherever_they_lie(order, purpose, tmp_path):
    table = long_table(3000, order)
    expected = [
        (name, [f"{kind}{int(name[1:]) % 5}" for kind in "abc"]) for name in table["id"].unique().to_pylist()
    ]
    pa.csv.write_csv(table, tmp_path / "all.csv")
    for part in range(2):
        pa.csv.write_csv(table.slice(part * 4501, 4501), tmp_path / f"{part}.csv")
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    threading.Thread(target=pipe.write_bytes, args=[(tmp_path / "all.csv").read_bytes()], daemon=True).start()
    for documents in (table, tmp_path / "all.csv", [tmp_path / "0.csv", tmp_path / "1.csv"], pipe):
        assert labels_by_id(documents, purpose) == expected


@pytest.mark.slow
def test_more_rows_than_are_compared_at_once_are_joined_too():
    numbers = np.tile(np.arange(400_000), 3)
    table = pa.table(
        {
            "id": numbers,
            "text": pa.array(numbers).cast("string"),
            "label": np.repeat(["a", "b", "c"], 400_000),
        }
    )
    read = list(batches(table, purpose="train"))
    assert [name for batch in read for name in batch.row_ids()] == list(map(str, range(400_000)))
    assert all(list(batch.labels) == ["a", "b", "c"] * len(batch) for batch in read)
    last = pa.table({"id": [5], "text": ["another"], "label": ["a"]})
    with pytest.raises(mlnb.DataError, match="'5' stands for different records, such as '5' and 'another'"):
        next(batches([mlnb.read(table), mlnb.read(last)], purpose="train"))


def test_a_repeat_is_found_however_far_apart():
    parts = np.split(np.arange(5_000_000, dtype=np.uint64), 10)
    assert not has_repeats(parts)
    assert has_repeats([*parts, parts[0][7:8]])


def test_a_repeated_row_counts_once_if_it_has_an_id(corpus):
    content = "id,text,labels\ncafé,Old oaks,a|b\n,Rye,c\n,Rye,c\ncafe\u0301,Old  oaks,a|b\n"
    assert [text for text, _ in rows(corpus("a.csv", content))] == ["Old oaks", "Rye", "Rye"]
    assert len(rows(corpus("a.csv", content, id_column="none"))) == 4


def test_a_column_that_repeats_over_different_records_is_asked_about(corpus):
    with pytest.raises(
        mlnb.DataError, match=r"'ID'.*'GROWTH'.*'Rye dough rose' and 'Salmon climbed'.*--id-column"
    ):
        mlnb.train(corpus("a.csv", KEYWORDS))
    fix = "ID,key,text,labels\nGROWTH,k1,Rye dough rose,rye\n"
    for column, left in (("key", 3), ("none", 3), ("ID", 2)):
        model = mlnb.train(corpus("a.csv", KEYWORDS, id_column=column))
        assert mlnb.evaluate(model, corpus("a.csv", KEYWORDS))["documents"] == 3
        assert model.update(corpus("fix.csv", fix), replace=True).describe()["documents"] == left


def test_predictions_for_every_row_are_scored_by_the_record(tmp_path):
    pa.csv.write_csv(long_table(40, "shuffled"), gold := tmp_path / "gold.csv")
    model = mlnb.train(gold, preset="fast")
    model.save(tmp_path / "m.mlnb")
    assert run(["predict", str(tmp_path / "m.mlnb"), str(gold), "-o", str(tmp_path / "answers.jsonl")]) == 0
    scores, expected = mlnb.score(gold, tmp_path / "answers.jsonl"), mlnb.evaluate(model, gold)
    assert (scores["documents"], scores["micro_f1"]) == (expected["documents"], expected["micro_f1"])
    assert scores["documents"] == 40


@pytest.mark.slow
def test_a_temporary_folder_without_room_is_named(tmp_path):
    pa.csv.write_csv(long_table(20_000, "by id"), tmp_path / "a.csv")
    result = subprocess.run(
        [sys.executable, "-m", "mlnb", "train", "a.csv", "-o", "m.mlnb"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "cannot keep the documents in" in result.stderr
    assert "Traceback" not in result.stderr
