"""Models of every format, with hundreds of labels, must answer as they did when released/record.py ran."""

import json
import lzma
import pickle
from typing import NamedTuple

import pytest
from storage.released import record

import mlnb
from mlnb.storage.container import FORMAT_VERSION

TOLERANCE = 1e-4
# Updating and merging fit the linear weights anew, and those are rounded when stored.
REFITTED_TOLERANCE = 1e-3
SAMPLES = [(version, kind) for version in range(1, FORMAT_VERSION + 1) for kind in record.KINDS]
SAMPLES += [(addition, kind) for addition, kinds in record.ADDITIONS.items() for kind in kinds]


class Sample(NamedTuple):
    model: mlnb.Model
    inputs: dict
    expected: dict


@pytest.fixture(scope="module", params=SAMPLES, ids=lambda each: "{}-{}".format(*each))
def sample(request, tmp_path_factory):
    expected = json.loads(lzma.decompress(record.paths_of(*request.param)[1].read_bytes()))
    model = record.open_sample(*request.param, tmp_path_factory.mktemp("sample"))
    return Sample(model, expected["inputs"], expected)


def assert_close(actual, expected, tolerance=TOLERANCE, where=""):
    """Nested lists and dicts must be equal, but for the floats in them."""
    if isinstance(expected, dict):
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{where}: {actual} was {expected}"
        for place, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, tolerance, f"{where}/{place}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance, rel=tolerance), where
    else:
        assert actual == expected, where


def reloaded(model, folder):
    model.save(folder / "again.mlnb")
    return mlnb.load(folder / "again.mlnb")


def test_a_table_that_the_file_leaves_out_is_derived_as_it_was_counted(tmp_path):
    expected = json.loads(lzma.decompress(record.paths_of("2-derived", "derived")[1].read_bytes()))
    assert record.counts_of(record.open_sample("2-derived", "derived", tmp_path)) == expected["counts"]


def test_description(sample):
    assert list(sample.model.labels) == sample.expected["labels"]
    # How a model is laid out in memory is free to change.
    kept = sample.expected["description"].keys() - {"bytes", "format_version"}
    assert_close(sample.model.describe(), {key: sample.expected["description"][key] for key in kept}, 1e-12)


def test_predictions(sample):
    assert_close(record.answers(sample.model, sample.inputs), sample.expected["answers"])


def test_one_document_at_a_time(sample):
    rows = [record.predictions(sample.model, [query])[0] for query in sample.inputs["queries"]]
    assert_close(rows, sample.expected["answers"]["sets"])


def test_explanations(sample):
    assert_close(record.explained(sample.model, sample.inputs), sample.expected["explanations"])


def test_saving_and_pickling_again(sample, tmp_path):
    for model in (reloaded(sample.model, tmp_path), pickle.loads(pickle.dumps(sample.model))):
        assert_close(record.answers(model, sample.inputs), sample.expected["answers"])
        assert_close(record.explained(model, sample.inputs), sample.expected["explanations"])


def test_slimming(sample, tmp_path):
    slim = reloaded(sample.model.slim(), tmp_path)
    assert slim.describe()["slim"]
    assert_close(record.answers(slim, sample.inputs), sample.expected["answers"])


@pytest.mark.parametrize("change", [record.updated, record.merged], ids=["update", "merge"])
def test_learning_more(sample, change, tmp_path):
    if sample.expected["description"]["slim"]:
        with pytest.raises(mlnb.ModelError, match="slim"):
            change(sample.model, sample.inputs)
        return
    for start in (sample.model, reloaded(sample.model, tmp_path)):
        model = change(start, sample.inputs)
        assert "new" in model.labels
        expected = sample.expected.get(change.__name__) or record.brief_answers(model, sample.inputs)
        for each in (model, reloaded(model, tmp_path)):
            assert_close(record.brief_answers(each, sample.inputs), expected, REFITTED_TOLERANCE)
