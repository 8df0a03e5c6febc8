"""No output replaces or lengthens an input, even one that is not named, or a file of the wrong kind."""

import contextlib
import os
import zipfile
from pathlib import Path

import pytest

ARFF = "@relation r\n@attribute x numeric\n@attribute oak {0,1}\n@data\n1,1\n2,1\n"
LABELS = '<labels><label name="oak"/></labels>'


@pytest.fixture(autouse=True)
def files(mlnb, model):
    for folder in ("docs", "parts"):
        os.mkdir(folder)
    texts = {"a.arff": ARFF, "a.xml": LABELS, "parts/dev.xml": LABELS, "linked": "cod", "only": "tea\n"}
    for name, text in (texts | {"docs/a.TXT": "knead dough", "docs/a.Key": "bread\n"}).items():
        Path(name).write_text(text)
    Path("docs/b.txt").symlink_to("../linked")
    with zipfile.ZipFile("z.zip", "w") as archive:
        archive.write("test.tsv")
    Path("other.mlnb").write_bytes(model.read_bytes())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def appending_standard_output(path):
    saved = os.dup(1)
    with open(path, "ab") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        ("train -o test.tsv train.tsv", 1, "test.tsv: this file is not an mlnb model"),
        ("update model.mlnb train.tsv -o test.tsv", 1, "test.tsv: this file is not an mlnb model"),
        ("merge model.mlnb other.mlnb -o test.tsv", 1, "test.tsv: this file is not an mlnb model"),
        ("slim model.mlnb -o test.tsv", 1, "test.tsv: this file is not an mlnb model"),
        ("update train.tsv model.mlnb", 1, "train.tsv: not an mlnb model"),
        ("tune -o test.tsv train.tsv", 1, "test.tsv: this file is not TOML"),
        ("tune train.tsv -o model.mlnb", 1, "model.mlnb: this file is a model"),
        ("predict model.mlnb test.tsv -o other.mlnb", 1, "other.mlnb: this file is a model"),
        ("train a.arff -o a.xml", 2, "overwrite the input a.xml"),
        ("predict model.mlnb a.arff -o a.xml", 2, "overwrite the input a.xml"),
        ("tune train.tsv --dev a.arff -o a.xml", 2, "overwrite the input a.xml"),
        ("evaluate model.mlnb a.arff --arff-labels parts/dev.xml --report parts/dev.xml", 2, "the input"),
        ("split a.arff --arff-labels parts/dev.xml -o parts", 2, "overwrite the input parts/dev.xml"),
        ("predict model.mlnb docs -o docs/a.TXT", 2, "overwrite the input docs/a.TXT"),
        ("predict model.mlnb docs -o docs/a.Key", 2, "overwrite the input docs/a.Key"),
        ("predict model.mlnb docs -o docs/new.TXT", 2, "a document of the input folder docs"),
        ("predict model.mlnb docs -o linked", 2, "overwrite the input docs/b.txt"),
        ("predict model.mlnb zip://test.tsv::z.zip -o z.zip", 2, "overwrite the input z.zip"),
    ],
)
def test_a_wrong_output_is_refused(mlnb, call, status, cause):
    before = contents()
    outcome = mlnb(*call.split())
    assert outcome.failed(status, cause), outcome
    assert contents() == before


@pytest.mark.parametrize(
    ("call", "output"),
    [
        ("evaluate model.mlnb test.tsv", "test.tsv"),
        ("evaluate model.mlnb test.tsv", "model.mlnb"),
        ("evaluate model.mlnb test.tsv --only only", "only"),
        ("evaluate model.mlnb a.arff", "a.xml"),
        ("inspect model.mlnb", "model.mlnb"),
        ("score test.tsv only", "only"),
        ("score test.tsv only --train train.tsv", "train.tsv"),
        ("predict model.mlnb docs", "docs/a.TXT"),
    ],
)
def test_standard_output_is_not_added_to_an_input(mlnb, call, output):
    before = contents()
    with appending_standard_output(output):
        outcome = mlnb(*call.split())
    assert outcome.failed(2, f"{output}: standard output goes to this input file"), outcome
    assert contents() == before


def test_standard_output_may_go_to_another_file_in_an_input_folder(mlnb):
    with appending_standard_output("docs/answers.tsv"):
        assert mlnb("predict", "model.mlnb", "docs").status == 0


def test_a_model_on_a_descriptor_is_not_updated_in_place(mlnb):
    before = contents()
    with open("model.mlnb", "rb") as file:
        assert mlnb("update", f"/dev/fd/{file.fileno()}", "test.tsv").failed(2, "name a new file with -o")
    assert contents() == before
