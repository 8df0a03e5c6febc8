"""Documents and labels that are already in memory."""

import enum
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formats.reading import ids, rows, texts
from scipy import sparse

from mlnb.errors import DataError, MlnbError, UsageError
from mlnb.io.batches import batches

Kind = enum.StrEnum("Kind", ["a", "b"])
INDICATORS = np.array([[0, 1, 1], [0, 0, 0]])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["old trees", None], [["old trees"], []]),
        ([{"b", "a"}, ("e\u0301 ", "")], [["a", "b"], ["é"]]),
        ([["NA", "null"], ["007", "1.0"]], [["NA", "null"], ["007", "1.0"]]),
        ([[1, 2], np.array([0, 1])], [["1", "2"], ["0", "1"]]),
        ([Kind.a, [Kind.b]], [["a"], ["b"]]),
        (np.array([3, 0]), [["3"], ["0"]]),
        (np.array([["a", "b"], ["c", ""]]), [["a", "b"], ["c"]]),
        (pd.Series([3, None]), [["3"], []]),
        (pd.Series(["b", None], dtype="category"), [["b"], []]),
        (pd.Series([["a"], float("nan")]), [["a"], []]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), [["b"], ["a"]]),
        (pl.Series([[1, 2], None]), [["1", "2"], []]),
        (INDICATORS, [["1", "2"], []]),
        (sparse.coo_array(INDICATORS.astype(bool)), [["1", "2"], []]),
        (sparse.csr_matrix(([1, 0], [2, 1], [0, 1, 2])), [["2"], []]),
    ],
)
def test_kinds_of_labels(labels, expected):
    assert rows(["oak", "elm"], labels) == list(zip(["oak", "elm"], expected, strict=True))


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_line_breaks_stay_and_a_missing_text_is_empty(column):
    assert texts(column(["oak\nelm", None, ""])) == ["oak\nelm", "", ""]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
def test_matrices_of_counts(kind):
    assert rows(kind(np.array([[0, 2.5], [0, 0], [1, 0]])), list("abc")) == [
        ([(1, 2.5)], ["a"]),
        ([], ["b"]),
        ([(0, 1)], ["c"]),
    ]


def test_long_inputs_are_cut_by_content_alone():
    many = [f"text {number} " * 20 for number in range(12_000)]
    labels = [str(number) for number in range(12_000)]
    sizes = [list(map(len, batches(kind(many), purpose="predict"))) for kind in (list, iter, pa.array)]
    assert sizes[0] == sizes[1] == sizes[2]
    assert len(sizes[0]) > 1
    assert (
        rows(many, pa.array(labels))
        == rows(pa.array(many), labels)
        == list(zip(many, ([x] for x in labels), strict=True))
    )
    assert ids(many)[-1] == "12000"


def test_batches_pass_through():
    ready = list(batches(["oak"], ["a"], purpose="train"))
    assert rows(ready[0]) == rows(iter(ready)) == [("oak", ["a"])]


@pytest.mark.parametrize(
    ("documents", "labels", "error", "cause"),
    [
        ("oak", ["a"], UsageError, "not one string"),
        ({"oak"}, ["a"], UsageError, "not set"),
        (["oak"], "a", UsageError, "an entry per document"),
        (pd.Series(["oak"]), None, UsageError, "their labels"),
        (["an old oak"], None, DataError, "give the labels too"),
        (["oak", "elm"], ["a"], DataError, "more documents"),
        (["oak"], pa.array(["a", "b"]), DataError, "more rows of labels"),
        (["oak", 3], ["a", "b"], DataError, "document 2: expected a text"),
        (["oak", "\ud800"], ["a", "b"], DataError, "document 2: .*surrogate"),
        (["oak"], [["\ud800"]], DataError, "document 1: .*surrogate"),
        (["oak"], [[["a"]]], DataError, "document 1: a label must be"),
        (["oak"], [range(100_001)], DataError, "more than 100,000 labels"),
        (["oak", "elm"], [[0, 1], [1, 0]], DataError, "indicator matrix"),
        (["oak"], pd.Series([[0, 1, 0]]), DataError, "lists of 0 and 1"),
        ((("oak", "a"), ("elm", "b")), None, UsageError, "rows or columns"),
        ([("oak", "a"), ("elm", "b")], None, MlnbError, "text"),
        (["oak"], np.array([[0, 2]]), DataError, "only 0 and 1"),
        (pl.Series([1]), ["a"], DataError, "a column of texts"),
        (sparse.csr_array([[1], [-1]]), ["a", "b"], DataError, "document 2: .*negative"),
        (np.array([[np.nan]]), ["a"], DataError, "document 1: .*not finite"),
    ],
)
def test_refusals(documents, labels, error, cause):
    with pytest.raises(error, match=cause):
        rows(documents, labels)


def test_prediction_refuses_a_bare_string():
    with pytest.raises(UsageError, match="not one string"):
        batches("oak", purpose="predict")


def test_imports_stay_light(write):
    code = """
import sys
from mlnb.io.readers import label_files
from mlnb.io import batches
list(batches.batches(["café"], [["é"]], purpose="train"))
assert not {"pyarrow", "numba"} & set(sys.modules)
list(batches.batches(sys.argv[1:], purpose="train"))
assert not {"pandas", "numba"} & set(sys.modules)
"""
    paths = [write("a.tsv", "oak\ta,b"), write("a.csv", "text,tags\noak,a")]
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


@pytest.mark.parametrize("collection", [list, pa.array])
def test_texts_are_cut_and_held_to_the_limit_alike_in_a_list_and_in_arrow(collection, monkeypatch):
    texts = [*[""] * 40_000, *["é" * 300_000] * 3, None, "oak"]
    found = list(batches(collection(texts), purpose="predict"))
    assert [(batch.first_row, len(batch)) for batch in found] == [(1, 32_768), (32_769, 7234), (40_003, 3)]
    assert [text for batch in found for text in batch.content] == [text or "" for text in texts]
    for module in ("lists", "readers.frames"):
        monkeypatch.setattr(f"mlnb.io.{module}.MAX_DOCUMENT_BYTES", 599_999)
    with pytest.raises(DataError, match="document 40001: it has more than 599,999 bytes"):
        list(batches(collection(texts), purpose="predict"))
