"""An output replaces only an empty file or one of its own kind, unless forced, and never an input."""

import contextlib
import gzip
import io
import json
import logging
import os
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlnb import OutputError, UsageError, evaluate, load, split, tune

ARFF = "@relation r\n@attribute x numeric\n@attribute oak {0,1}\n@data\n1,1\n2,1\n"
LABELS = '<labels><label name="oak"/></labels>'
TUNE = "tune train.tsv --preset fast --trials 1"
AUDIT = "audit test.tsv --preset fast"
PICK = "pick model.mlnb test.tsv -n 5"
PREDICT = "predict model.mlnb test.tsv"
# Each call, and the file that it writes.
WRITERS = {
    "train train.tsv --preset fast -o out": "out",
    "update model.mlnb test.tsv -o out": "out",
    "merge model.mlnb other.mlnb -o out": "out",
    "slim model.mlnb -o out": "out",
    f"{TUNE} -o out.toml": "out.toml",
    f"{PREDICT} -o out.tsv": "out.tsv",
    f"{PREDICT} --to lshtc -o out": "out",
    f"{AUDIT} -o out.tsv": "out.tsv",
    f"{PICK} -o out.tsv": "out.tsv",
    "evaluate model.mlnb test.tsv --report out": "out",
    "evaluate model.mlnb test.tsv --per-label out.csv": "out.csv",
    "score test.tsv guesses --per-label out.csv": "out.csv",
    "inspect model.mlnb --plot out.svg": "out.svg",
    "split test.tsv -o parts": "parts/eval.tsv",
}


@pytest.fixture(autouse=True)
def files(mlnb, model):
    for folder in ("docs", "parts", "shards"):
        os.mkdir(folder)
    texts = {"a.arff": ARFF, "a.xml": LABELS, "parts/dev.xml": LABELS, "linked": "cod", "only": "tea\n"}
    for name, text in (texts | {"docs/a.TXT": "knead dough", "docs/a.Key": "bread\n"}).items():
        Path(name).write_text(text)
    Path("guesses").write_text("tea\n" * 60)
    Path("shards/a.jsonl").write_text('{"text": "knead dough", "labels": ["bread"]}\n')
    Path("link").symlink_to("train.tsv")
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


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


@pytest.mark.parametrize(("call", "output"), WRITERS.items())
def test_labelled_documents_are_replaced_only_by_force_and_the_output_then_without(mlnb, call, output):
    Path(output).write_text("oak bark\ttree\n")
    before = contents()
    outcome = mlnb(*call.split())
    assert outcome.failed(1, f"{output}: this file is not ", "--force"), outcome
    assert (len(outcome.err.splitlines()), contents()) == (1, before)
    assert mlnb(*call.split(), "--force").status == 0
    assert Path(output).read_bytes() != before[Path(output)]
    assert mlnb(*call.split()).status == 0


@pytest.mark.parametrize(
    "call",
    [
        *(f"{PREDICT} --to {to} -o out" for to in ("lshtc", "kaggle", "fasttext", "table")),
        *(f"{PREDICT} -o out.{end}" for end in ("jsonl", "csv", "tsv", "parquet", "csv.gz", "parquet.zst")),
        *(f"predict model.mlnb shards/a.jsonl --keep-column text -o out.{end}" for end in ("csv", "parquet")),
        *(f"{PICK} --to {to} -o out" for to in ("jsonl", "csv", "parquet", "table")),
        f"{PICK} -o {'語' * 80}.csv",
    ],
)
def test_each_format_replaces_an_empty_file_and_then_itself(mlnb, call):
    output = Path(call.split()[-1])
    output.touch()
    assert [mlnb(*call.split()).status for _ in range(2)] == [0, 0]
    assert output.stat().st_size


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.tsv.gz", "out.parquet"])
def test_plain_predictions_need_no_checksum_file(mlnb, name):
    before = contents()
    assert mlnb(*PREDICT.split(), "--explain", "-o", name).status == 0
    assert contents().keys() - before.keys() == {Path(name)}
    Path(name).rename("moved")
    assert mlnb(*PREDICT.split(), "-o", "moved").status == 0


@pytest.mark.parametrize(
    "content",
    [
        b"id,labels,text\n1,tree,oak\n",
        b"id,labels\n1,tree\n",
        b"id\tlabels\tscores\ttext\n1\ttree\t1.0\toak\n",
        gzip.compress(b"id,labels,scores,text\n1,tree,1.0,oak\n", mtime=0),
        b'{"id": "1", "labels": ["tree"], "scores": [1.0], "text": "oak"}\n',
        b'{"id": "1", "labels": ["tree"]}\n',
        parquet(id=["1"], labels=[["tree"]], scores=[[1.0]], text=["oak"]),
        b"Id,Predicted\n1,tree\n",
        b"__label__tea 0.5\n",
        b"bread\ntea\n",
        b"PAR1 is a gene\tbiology\n",
        b"\x1f\x8b cut short",
        b'{"a": ' * 5000,
    ],
    ids=lambda content: repr(content[:24]),
)
def test_a_file_that_resembles_predictions_is_kept(mlnb, content):
    Path("mine").write_bytes(content)
    assert mlnb(*PREDICT.split(), "-o", "mine").failed(1, "mine: this file is not predictions")
    assert Path("mine").read_bytes() == content


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (f"{AUDIT} -o out.csv", "out.csv"),
        (f"{PICK} -o out.jsonl", "out.jsonl"),
        ("predict model.mlnb shards/a.jsonl --keep-column text -o out.csv", "out.csv"),
        ("split test.tsv -o parts", "parts/dev.tsv"),
    ],
)
@pytest.mark.parametrize(
    "edit",
    [lambda text: text[:-2] + "~\n", lambda text: text + text.splitlines(keepends=True)[-1]],
    ids=["a letter", "a row"],
)
def test_an_output_that_a_person_has_edited_is_kept(mlnb, call, output, edit):
    assert mlnb(*call.split()).status == 0
    Path(output).write_text(edit(Path(output).read_text()))
    before = contents()
    assert mlnb(*call.split()).failed(1, output, "as mlnb wrote")
    assert contents() == before


def test_an_output_may_not_take_the_name_of_a_history(mlnb):
    assert mlnb("predict", "model.mlnb", "test.tsv", "-o", "model.mlnb.history").failed(
        2, "a model's history"
    )
    assert not Path("model.mlnb.history").exists()


def test_a_worksheet_that_is_filled_in_during_the_next_run_is_kept(mlnb):
    assert mlnb(*PICK.split(), "-o", "next.jsonl").status == 0
    filled = Path("next.jsonl").read_text().replace('"labels": []', '"labels": ["tea"]')

    def fill_in(_record):
        Path("next.jsonl").write_text(filled)

    logging.getLogger("mlnb.progress").addFilter(fill_in)
    try:
        assert mlnb(*PICK.split(), "-o", "next.jsonl").failed(1, "next.jsonl: this file is not a worksheet")
    finally:
        logging.getLogger("mlnb.progress").removeFilter(fill_in)
    assert json.loads(Path("next.jsonl").read_text().splitlines()[0])["labels"] == ["tea"]


def test_an_output_of_another_kind_is_kept(mlnb):
    assert mlnb("split", "test.tsv", "-o", "parts").status == 0
    Path("pyproject.toml").write_text('[project]\nname = "mine"\n')
    before = contents()
    for call in (
        f"{PREDICT} -o parts/dev.tsv",
        f"{PICK} -o parts/dev.tsv",
        f"{PREDICT} -o other.mlnb",
        f"{TUNE} -o pyproject.toml",
    ):
        assert mlnb(*call.split()).failed(1, f"{call.split()[-1]}: this file is not ")
    assert contents() == before


def test_a_split_replaces_the_last_one_whatever_has_changed_in_its_input(mlnb):
    assert mlnb("split", "test.tsv", "-o", "parts").status == 0
    assert mlnb("split", "train.tsv", "-o", "parts", "--seed", 1, "--dev", 7).status == 0
    assert len(Path("parts/dev.tsv").read_text().splitlines()) == 7


@pytest.mark.parametrize(
    "write",
    [
        lambda **force: load("model.mlnb").save("parts/dev.parquet", **force),
        lambda **force: evaluate("model.mlnb", "test.tsv", report="parts/dev.parquet", **force),
        lambda **force: tune("train.tsv", preset="fast", trials=1).save("parts/dev.parquet", **force),
        lambda **force: split(pa.table({"text": list("abcdef"), "label": ["x"] * 6}), "parts", **force),
    ],
    ids=["save", "evaluate", "tune", "split"],
)
def test_python_follows_the_same_rule(write):
    Path("parts/dev.parquet").write_bytes(mine := parquet(text=["oak"], label=["tree"]))
    before = contents()
    with pytest.raises(OutputError, match=r"dev\.parquet: this file is not .*--force"):
        write()
    assert contents() == before
    write(force=True)
    assert Path("parts/dev.parquet").read_bytes() != mine
    write()


def test_python_never_replaces_an_input():
    before = contents()
    with pytest.raises(UsageError, match="overwrite the input"):
        split("train.tsv", ".", force=True)
    with pytest.raises(UsageError, match="overwrite the input"):
        evaluate("model.mlnb", "test.tsv", report="model.mlnb", force=True)
    assert contents() == before


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("train train.tsv -o ./train.tsv", "the input train.tsv"),
        ("train train.tsv -o link", "the input train.tsv"),
        ("train test.tsv --dev link -o train.tsv", "the input link"),
        ("train test.tsv --label-names train.tsv -o train.tsv", "the input train.tsv"),
        ("train test.tsv --encoder parts -o parts/dev.xml", "a file of the input folder parts"),
        ("train a.arff -o a.xml", "the input a.xml"),
        ("tune train.tsv --dev a.arff -o a.xml", "the input a.xml"),
        ("update model.mlnb test.tsv -o test.tsv", "the input test.tsv"),
        ("merge model.mlnb model.mlnb -o model.mlnb", "the input model.mlnb"),
        ("slim model.mlnb -o model.mlnb", "the input model.mlnb"),
        ("inspect model.mlnb --plot model.mlnb", "the input model.mlnb"),
        ("predict model.mlnb test.tsv -o test.tsv", "the input test.tsv"),
        ("predict model.mlnb test.tsv -o model.mlnb", "the input model.mlnb"),
        ("predict other.mlnb test.tsv -o other.mlnb.history", "input other.mlnb.history;"),
        ("predict model.mlnb a.arff -o a.xml", "the input a.xml"),
        ("predict model.mlnb . -o test.tsv", "a document of the input folder ."),
        ("predict model.mlnb docs -o docs/a.TXT", "the input docs/a.TXT"),
        ("predict model.mlnb docs -o docs/a.Key", "the input docs/a.Key"),
        ("predict model.mlnb docs -o docs/new.TXT", "a document of the input folder docs"),
        ("predict model.mlnb docs -o linked", "the input docs/b.txt"),
        ("predict model.mlnb shards -o shards/a.jsonl", "a file of the input folder shards"),
        ("predict model.mlnb zip://test.tsv::z.zip -o z.zip", "the input z.zip"),
        ("evaluate model.mlnb test.tsv --report test.tsv", "the input test.tsv"),
        ("evaluate model.mlnb test.tsv --per-label test.tsv", "the input test.tsv"),
        ("evaluate model.mlnb a.arff --arff-labels parts/dev.xml --report parts/dev.xml", "the input parts/"),
        ("score test.tsv train.tsv --per-label test.tsv", "the input test.tsv"),
        ("split train.tsv -o .", "the input train.tsv"),
        ("split a.arff --arff-labels parts/dev.xml -o parts", "the input parts/dev.xml"),
    ],
)
def test_an_output_never_replaces_an_input(mlnb, call, cause, force):
    Path("other.mlnb.history").touch()
    before = contents()
    outcome = mlnb(*call.split(), *force)
    assert outcome.failed(2, cause), outcome
    assert contents() == before


def test_only_a_model_is_updated_in_place(mlnb):
    before = contents()
    assert mlnb("update", "train.tsv", "model.mlnb", "--force").failed(1, "train.tsv: not an mlnb model")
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
