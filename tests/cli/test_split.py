import bz2
import csv
import gzip
import io
import json
import lzma
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlnb import MlnbError, read, split, train
from mlnb.io import text_stream as blocks
from mlnb.io.batches import batches

ROWS = [(f"café text {number}", f"l{number % 7}") for number in range(100)]
TSV = "".join(f"{text}\t{label}\n" for text, label in ROWS).encode()
OBJECTS = [{"text": text, "labels": [label], "year": 1999} for text, label in ROWS]
ARFF = "@relation r\n@attribute w numeric\n@attribute a {0,1}\n@data\n"


def spreadsheet_csv():
    file = io.StringIO()
    rows = [
        ("A title",),
        ("Text", "Labels", "Year"),
        *((f"{text}\n;\n", label, 1999) for text, label in ROWS),
    ]
    csv.writer(file, delimiter=";").writerows(rows)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(OBJECTS), file, row_group_size=30)
    return file.getvalue()


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [("A title",), (), ("text", "labels"), *(("=" + text, 7) for text, _ in ROWS)]:
        book.active.append(row)
    for text, label in book.active.iter_rows(min_row=4):
        text.data_type, label.number_format = "s", "000"
    book.save(file)
    return file.getvalue()


FILES = {
    "a.tsv": TSV.replace(b"\n", b"\r\n\r\n")[:-4],
    "a.tsv.gz": gzip.compress(TSV),
    "a.tsv.bz2": bz2.compress(TSV),
    "a.tsv.xz": lzma.compress(TSV),
    "a.tsv.zst": pa.compress(TSV, "zstd", asbytes=True),
    "utf16.csv": spreadsheet_csv().encode("utf-16"),
    "windows.csv": spreadsheet_csv().encode("cp1252"),
    "a.jsonl": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "array.json": json.dumps(OBJECTS).encode(),
    "indented.json": "".join(json.dumps(each, indent=1) for each in OBJECTS).encode(),
    "fasttext": "".join(f"__label__{label} {text}\n" for text, label in ROWS).encode(),
    "xmc.txt": ("100 100 7\n" + "".join(f"{n % 7} {n}:1 3:2\n" for n in range(100))).encode(),
    "mulan.arff": (ARFF + "".join(f"{n + 1},1\n" for n in range(100))).encode(),
    "a.parquet": parquet(),
    "a.xlsx": workbook(),
}


def documents_in(path):
    found = []
    for batch in batches(Path(path), purpose="evaluate"):
        for row in (batch.slice(number, number + 1) for number in range(len(batch))):
            content = row.content
            text = (*content.keys, *content.values) if hasattr(content, "keys") else content[0]
            found.append((text, tuple(row.labels)))
    return found


def parts():
    return [next(path for path in sorted(Path("out").glob(f"{part}*"))) for part in ("train", "dev", "eval")]


@pytest.mark.parametrize("name", FILES)
def test_the_parts_hold_every_document_once_in_order(mlnb, name):
    Path(name).write_bytes(FILES[name])
    Path("mulan.xml").write_text('<labels><label name="a"/></labels>')
    outcome = mlnb("split", name, "-o", "out")
    assert outcome.status == 0, outcome.err
    whole, pieces = documents_in(name), list(map(documents_in, parts()))
    assert list(map(len, pieces)) == [70, 10, 20]
    assert sorted(pieces[0] + pieces[1] + pieces[2]) == sorted(whole)
    assert all(piece == sorted(piece, key=whole.index) for piece in pieces)
    assert parts()[1].suffixes == Path(name).suffixes


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("xmc.txt", b"10 100 7\n"),
        ("windows.csv", b"A title\r\nText;Labels;Year\r\n"),
        ("a.tsv.gz", b"\x1f\x8b"),
        ("array.json", b"[\n{"),
    ],
)
def test_headers_and_compression_are_kept(mlnb, name, start):
    Path(name).write_bytes(FILES[name])
    mlnb("split", name, "-o", "out")
    assert parts()[1].read_bytes().startswith(start)


def test_a_folder_becomes_three(mlnb):
    Path("in").mkdir()
    for text, label in ROWS:
        Path(f"in/{text}.v1.txt").write_text(text)
        Path(f"in/{text}.v1.key").write_text(label)
    assert mlnb("split", "in", "-o", "out").status == 0
    pieces = list(map(documents_in, parts()))
    assert list(map(len, pieces)) == [70, 10, 20]
    assert sorted(pieces[0] + pieces[1] + pieces[2]) == sorted(documents_in("in"))
    assert mlnb("split", "in", "-o", "out").failed(2, "exists")


def test_only_the_seed_and_the_texts_decide(mlnb, monkeypatch):
    def drawn(data, *flags):
        Path("a.tsv").write_bytes(data)
        assert mlnb("split", "a.tsv", "-o", "out", "--dev", 3, "--eval", 5, *flags).status == 0
        return [sorted(documents_in(part)) for part in parts()]

    first = drawn(TSV)
    assert drawn(TSV, "--seed", 1) != first
    assert drawn(b"".join(reversed(TSV.splitlines(keepends=True)))) == first
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    assert drawn(TSV) == first


def test_duplicates_stay_together_and_a_flood_of_them_stays_in_training(mlnb):
    again = "".join(f" {text.upper().replace(' ', '  ')}\tother\n" for text, _ in ROWS)
    Path("a.tsv").write_text(TSV.decode() + again + "the same\tx\n" * 500)
    assert mlnb("split", "a.tsv", "-o", "out", "--dev", 60, "--eval", 100).status == 0
    texts = [[" ".join(text.lower().split()) for text, _ in documents_in(part)] for part in parts()]
    assert list(map(len, texts)) == [540, 60, 100]
    assert sum(len(set(each)) for each in texts) == 101


def test_unlabelled_rows_stay_in_training_and_bad_rows_go_nowhere(mlnb):
    Path("a.tsv").write_bytes(TSV + b"broken\n" + b"".join(b"bare %d\t\n" % n for n in range(50)))
    assert mlnb("split", "a.tsv", "-o", "out").failed(1, "line 101")
    assert list(Path("out").iterdir()) == []
    assert mlnb("split", "a.tsv", "-o", "out", "--skip-bad-rows").status == 0
    pieces = list(map(documents_in, parts()))
    assert list(map(len, pieces)) == [120, 10, 20]
    assert all(labels for _, labels in pieces[1] + pieces[2])


def test_no_part_of_a_tiny_file_is_empty(mlnb):
    Path("a.tsv").write_bytes(b"".join(TSV.splitlines(keepends=True)[:4]))
    assert mlnb("split", "a.tsv", "-o", "out").status == 0
    assert [len(documents_in(part)) for part in parts()] == [2, 1, 1]


def test_what_cannot_be_split_is_refused(mlnb):
    Path("a.tsv").write_bytes(TSV)
    assert mlnb("split", "a.tsv", "-o", "out", "--dev", 80).failed(1, "none for training")
    assert mlnb("split", "-", "-o", "out").failed(2, "twice")
    assert mlnb("split", "missing.tsv", "-o", "out").failed(1, "no such file")


def test_python_writes_what_the_command_does(mlnb):
    Path("a.csv").write_text("note,about\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    flags = ["--text-column=note", "--label-column=about", "--dev=5", "--eval=7", "--seed=3"]
    assert mlnb("split", "a.csv", "-o", "out", *flags).status == 0
    paths = split(read("a.csv", text_column="note", label_column="about"), Path("py"), dev=5, eval=7, seed=3)
    assert paths == (Path("py/train.csv"), Path("py/dev.csv"), Path("py/eval.csv"))
    assert [path.read_bytes() for path in paths] == [path.read_bytes() for path in parts()]


@pytest.mark.parametrize(
    ("file", "output", "options", "phrase"),
    [
        ("train.tsv", ".", {}, "would overwrite the input"),
        ("train.tsv", "models", {}, "dev.tsv: this file is not a part of a split"),
        ("train.tsv", "out", {"dev": 0.1}, "dev must be a whole number"),
        ("train.tsv", "out", {"eval": -1}, "eval must be a whole number"),
        ("train.tsv", "out", {"seed": None}, "seed must be a whole number"),
        ("train.tsv", "out", {"dev": 90}, "leaves none for training"),
        ("train.tsv", None, {}, "output is the path of a folder"),
        (["a text", "another"], "out", {}, "one file or the result of read, not list"),
        (read(["train.tsv", "train.tsv"]), "out", {}, "one file, not 2"),
    ],
)
def test_python_refuses_a_bad_call_and_changes_no_file(mlnb, file, output, options, phrase):
    Path("train.tsv").write_bytes(TSV)
    Path("models").mkdir()
    train("train.tsv", preset="paper").save("models/dev.tsv")
    before = {path: path.read_bytes() for path in Path().rglob("*.tsv")}
    with pytest.raises(MlnbError, match=phrase):
        split(file, output, **options)
    assert {path: path.read_bytes() for path in Path().rglob("*.tsv")} == before


def test_rejected_annotations_are_not_held_out(tmp_path):
    path = tmp_path / "answers.csv"
    answers = ["accept", "reject", "ignore"] * 10
    path.write_text("text,label,answer\n" + "".join(f"oak {n},tree,{a}\n" for n, a in enumerate(answers)))
    _, dev, evaluation = split(path, tmp_path / "parts", dev=3, eval=4)
    assert [part.read_text().count("accept") for part in (dev, evaluation)] == [3, 4]
