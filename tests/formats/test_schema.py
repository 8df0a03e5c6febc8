"""Records are read by a schema, which the model keeps."""

import numpy as np
import pandas as pd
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
