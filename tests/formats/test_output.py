"""Writing predictions, and reading them back."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnb.arrays import offsets_of
from mlnb.errors import DataError, OutputError, UsageError
from mlnb.io.outputs import OUTPUT_FORMATS
from mlnb.io.readers.predictions import read_predictions
from mlnb.io.tables.labels import clean_label
from mlnb.io.writers import Writer
from mlnb.predictions import Explanation, Predicted, PredictionBatch, WordEvidence
from mlnb.records import Documents
from mlnb.strings import Strings


def written(format, answers, names=None, kept=None, explanations=None, **options):
    """`answers` has a {label: score} for each document."""
    labels = [label for answer in answers for label in answer]
    predictions = PredictionBatch(
        offsets_of(list(map(len, answers))),
        np.arange(len(labels), dtype=np.int32),
        np.array([score for answer in answers for score in answer.values()], np.float32),
        Strings.of(labels),
        names and Strings.of(names),
    )
    columns = {name: Strings.of(cells) for name, cells in (kept or {}).items()}
    documents = replace(Documents.unlabelled(Strings.blank(len(answers))), kept_columns=columns)
    writer = Writer(
        file := io.BytesIO(), format, keep_column=list(columns), explain=bool(explanations), **options
    )
    writer.write(Predicted(documents, predictions, explanations))
    writer.finish()
    return file.getvalue().decode()


EXPECTED = {
    "jsonl": '{"id": "1", "labels": ["12", "345"], "scores": [1.0, 0.61]}\n'
    '{"id": "2", "labels": [], "scores": []}\n',
    "tsv": "id\tlabels\tscores\n1\t12 345\t1.0 0.61\n2\t\t\n",
    "csv": "id,labels,scores\n1,12|345,1.0|0.61\n2,,\n",
    "lshtc": "12 345\n\n",
    "kaggle": "Id,Predicted\n1,12 345\n2,\n",
    "fasttext": "__label__12 1.0 __label__345 0.61\n\n",
}


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_layout(format):
    assert written(format, [{"12": 1, "345": 0.61}, {}]) == EXPECTED[format]


def test_no_documents_still_give_a_header():
    assert written("csv", []) == "id,labels,scores\n"


@pytest.mark.parametrize("format", ["tsv", "lshtc", "kaggle", "fasttext"])
def test_a_format_that_cannot_hold_a_label_says_so(format):
    with pytest.raises(OutputError, match="cannot hold the label 'Trees, old'; use --to jsonl or --to csv"):
        written(format, [{"Trees, old": 1}])


@pytest.mark.parametrize("options", [{"explain": True}, {"keep_column": ["year"]}])
def test_a_format_without_columns_says_so_at_once(options):
    with pytest.raises(UsageError, match="cannot hold"):
        Writer(io.BytesIO(), "kaggle", **options)


def test_formulas_are_neutralised_unless_allowed():
    arguments = ("csv", [{"=1+1": 1}, {"-3": 1}], ["@x", "+y"], {"=h": ["\t=2", "a;=3"]})
    assert (
        written(*arguments)
        == "id,labels,scores,names,'=h\n1,'=1+1,1.0,'@x,\"'\t=2\"\n2,-3,1.0,'+y,\"a;=3\"\n"
    )
    assert "'" not in written(*arguments, neutralise_formulas=False)


@pytest.mark.parametrize("format", ["csv", "tsv", "kaggle"])
def test_no_table_has_a_formula_and_each_reads_back(write, format):
    labels = ["=1+1", "+a", "-a", "@a", "'=a", "'a"]
    text = written(format, [{label: 1} for label in labels])
    rows = list(csv.reader(io.StringIO(text), delimiter="\t" if format == "tsv" else ","))
    assert [row[1] for row in rows[1:]] == ["'=1+1", "'+a", "'-a", "'@a", "''=a", "'a"]
    assert [row.labels for row in read_predictions(write("out", text))] == [[label] for label in labels]
    assert "'=1" not in written(format, [{"=1+1": 1}], neutralise_formulas=False)


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv"])
def test_names_kept_columns_and_explanations(format):
    reasons = [[Explanation("a", 0.5, "Oak", [WordEvidence("bark", 1.5, [(0, 4)])], [], None)]]
    cell = 'two\r\n"lines",\t\\'
    text = written(format, [{"a": 0.5}], ["Oak"], {"note": [cell], "labels": ["gold"]}, reasons)
    if format == "jsonl":
        row = json.loads(text)
    else:
        (row,) = csv.DictReader(io.StringIO(text, newline=""), delimiter="," if format == "csv" else "\t")
        row |= {"names": [row["names"]], "explanations": json.loads(row["explanations"])}
    assert (row["note"], row["input_labels"], row["names"]) == (cell, "gold", ["Oak"])
    assert row["explanations"][0]["words"] == [
        {"word": "bark", "weight": 1.5, "spans": [[0, 4]], "read_as": None}
    ]


LABELS = st.text("ab1'=-,;|\" \n\\é\u00a0", max_size=4).map(clean_label).filter(bool)
SCORES = st.floats(0, 1, width=32, exclude_min=True)


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
@given(st.lists(st.dictionaries(LABELS, SCORES, max_size=3), max_size=4))
def test_what_is_written_is_read_back(write, format, answers):
    try:
        text = written(format, answers)
    except OutputError:
        assert format != "jsonl"
        assert any(set(label) & set(' ,|"\n') for answer in answers for label in answer)
        return
    found = read_predictions(write("out", text))
    assert [row.labels for row in found] == list(map(list, answers))
    if format not in ("lshtc", "kaggle"):
        scores = [score for answer in answers for score in answer.values()]
        assert found.scores.tolist() == pytest.approx(scores, rel=1e-3, abs=0)


def test_predictions_of_other_tools(write):
    assert read_predictions(write("out", "\n__label__a __label__b\n")).rows(1, 2)[0].labels == ["a", "b"]
    assert read_predictions(write("out", "Run 3\n\nLabels;ID\na|b;8\n")).rows(0, 1)[0].labels == ["a", "b"]
    assert read_predictions(write("out", "7, 21,7\r\n")).rows(0, 1)[0].labels == ["7", "21"]
    assert read_predictions(write("out", '{"id": 8, "labels": [3]}')).rows(0, 1)[0].id == "8"


@pytest.mark.parametrize(
    "content",
    [
        '{"labels": []}\n{"text": "oak"}',
        '{"labels": []}\n{"labels": ["a"], "scores": []}',
        "__label__a 1\n__label__a high",
        "Id,Predicted\n1,2,3",
        'id,labels\n1,"a',
        "a\noak\ta",
        "A title\nid,scores\n1,0.5",
    ],
)
def test_bad_predictions(content, write):
    with pytest.raises(DataError, match="out, line 2"):
        read_predictions(write("out", content))


def test_kaggle_columns_in_the_other_order(write):
    (row,) = read_predictions(write("out", "Predicted,Id\n12 345,7\n"))
    assert (row.id, row.labels) == ("7", ["12", "345"])
