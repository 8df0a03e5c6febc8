"""One corpus, in every format and form, gives the same Documents."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import sys
import threading
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.reading import ids, rows, texts

from mlnb.io.corpus import read

CORPUS = [
    ("A tall fern in the shade", ["plants"]),
    ('The "old" oak, and its bark; rough', ["trees", "plants"]),
    ("Crème brûlée for a café", ["pâtisserie", "007"]),
    ("Elm seeds cost 3 € a bag", ["trees"]),
    ("Nobody has labelled this", []),
    ("Is it a tart or a pie?", ["pâtisserie"]),
] * 8
TEXTS, LABELS = map(list, zip(*CORPUS, strict=True))
NAMES = ["pâtisserie", "trees", "plants", "007"]
RECORDS = [{"text": text, "labels": labels} for text, labels in CORPUS]


def table(header, spell, **dialect):
    file = io.StringIO()
    writer = csv.writer(file, **{"lineterminator": "\n", **dialect})
    writer.writerows([*header, *([text, spell(labels)] for text, labels in CORPUS)])
    return file.getvalue()


def lines(spell):
    return "".join(spell(text, labels) + "\n" for text, labels in CORPUS)


HEADER = [["text", "labels"]]
FILES = {
    "plain.tsv": lines(lambda text, labels: f"{text}\t{' '.join(labels)}"),
    "commas.tsv": lines(lambda text, labels: f"{text}\t{', '.join(labels)}"),
    "padded.tsv": lines(lambda text, labels: f"{text}\t{' '.join(labels)}\t\t"),
    "quoted.tsv": table([], " ".join, delimiter="\t", quoting=csv.QUOTE_ALL),
    "header.tsv": table(HEADER, " ".join, delimiter="\t"),
    "raw-header.tsv": "text\tlabels\n" + lines(lambda text, labels: f"{text}\t{' '.join(labels)}"),
    "spaces.csv": table(HEADER, " ".join),
    "commas.csv": table(HEADER, ",".join),
    "semicolons.csv": table(HEADER, "; ".join),
    "bars.csv": table(HEADER, "|".join),
    "european.csv": "sep=;\n" + table(HEADER, ",".join, delimiter=";"),
    "shouting.csv": table([[" TEXT ", "Tags "]], " ".join),
    "titled.csv": table([["Garden notes", ""], ["Exported", "in May"], [], *HEADER], " ".join),
    "json-cells.csv": table(HEADER, json.dumps),
    "python-cells.csv": table(HEADER, repr),
    "numpy-cells.csv": table(HEADER, lambda labels: str(np.array(labels))),
    "printed-cells.csv": table(HEADER, lambda labels: f"[{', '.join(labels)}]"),
    "pandas.csv": pd.DataFrame(RECORDS).to_csv(lineterminator="\n"),
    "records.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS),
    "escaped.jsonl": "".join(f" {json.dumps(record)}\n" for record in RECORDS),
    "annif.jsonl": lines(lambda t, labels: json.dumps({"text": t, "subjects": [{"uri": x} for x in labels]})),
    "array.json": json.dumps(RECORDS, ensure_ascii=False) + "\n",
    "indented.json": json.dumps(RECORDS, indent=2) + "\n",
    "stream.json": "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
    "fasttext.txt": lines(lambda text, labels: "".join(f"__label__{label} " for label in labels) + text),
    "fasttext-last.txt": lines(lambda text, labels: text + "".join(f" __label__{x}" for x in labels)),
}


def zstandard(data):
    return pa.compress(data, "zstd", asbytes=True)


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard}
FORMS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "empty-rows": lambda text: ("\n" + text.replace("\n", "\n\n  \n")).encode(),
    "no-last-newline": lambda text: text[:-1].encode(),
    "decomposed": lambda text: text.replace("pâ", unicodedata.normalize("NFD", "pâ")).encode(),
    **{name: lambda text, pack=pack: pack(text.encode()) for name, pack in COMPRESSORS.items()},
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_text_format(name, write):
    for form, spell in FORMS.items():
        assert rows(write(name, spell(FILES[name]))) == CORPUS, form


@pytest.mark.parametrize("name", FILES)
def test_content_alone_tells_the_format(name, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(FILES[name].encode()))))
    assert rows("-") == CORPUS


@pytest.mark.parametrize("name", FILES)
@pytest.mark.usefixtures("small_blocks")
def test_block_boundaries_change_nothing(name, write):
    for form in ("utf-8", "crlf"):
        path = write(name, FORMS[form](FILES[name]))
        assert rows(path) == CORPUS
        assert texts(path) == TEXTS
        assert ids(path) == [str(number + 1) for number in range(len(CORPUS))]


@pytest.mark.parametrize("name", ["plain.tsv", "spaces.csv", "records.jsonl"])
def test_old_mac_line_ends(name, write):
    assert rows(write(name, FILES[name].replace("\n", "\r"))) == CORPUS


@pytest.mark.parametrize("name", ["plain.tsv", "spaces.csv", "header.tsv", "records.jsonl", "array.json"])
@pytest.mark.parametrize("pack", [bytes, *COMPRESSORS.values()])
def test_files_joined_with_cat(name, pack, write):
    data = FILES[name].encode("utf-8" if name == "array.json" else "utf-8-sig")
    assert rows(write(name, pack(data) * 2)) == CORPUS * 2


def test_several_files_of_different_formats_are_numbered_through(write):
    paths = [write(name, FILES[name]) for name in ("plain.tsv", "bars.csv", "array.json")]
    assert rows(list(map(str, paths))) == CORPUS * 3
    assert ids(paths) == [str(number + 1) for number in range(3 * len(CORPUS))]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_parquet_through_a_pipe(tmp_path):
    data = pl.DataFrame(RECORDS).to_pandas().to_parquet()
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(data,), daemon=True)
    writer.start()
    assert rows(tmp_path / "pipe") == CORPUS
    writer.join()


def test_libmultilabel(corpus):
    two = lines(lambda text, labels: f"{' '.join(labels)}\t{text}")
    three = "".join(f"x{number}\t{line}\n" for number, line in enumerate(two.splitlines()))
    three = corpus("3.txt", three, format="libmultilabel")
    assert rows(corpus("2.txt", two, format="libmultilabel")) == rows(three) == CORPUS
    assert ids(three) == [f"x{number}" for number in range(len(CORPUS))]


def test_columns_by_name_and_by_number(corpus):
    named = corpus("a.csv", table([["Frage", "Fach"]], " ".join), text_column="frage", label_column="FACH")
    numbered = corpus("b.csv", table([], "|".join), text_column="1", label_column="2")
    assert rows(named) == rows(numbered) == CORPUS


def flags():
    return pd.DataFrame({name: [int(name in labels) for labels in LABELS] for name in NAMES})


@pytest.mark.parametrize("kind", [int, bool, float])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_a_column_for_each_label(kind, suffix, tmp_path):
    frame, path = flags().astype(kind).assign(text=TEXTS), tmp_path / f"flags.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path)
    assert rows(read(path, label_column=NAMES)) == CORPUS


@pytest.mark.parametrize("labels", [LABELS, [" ".join(labels) or None for labels in LABELS]])
def test_parquet(labels, tmp_path):
    pq.write_table(pa.table({"Text": TEXTS, "Labels": labels}), tmp_path / "no-suffix", row_group_size=7)
    assert rows(tmp_path / "no-suffix") == CORPUS


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read the next sheet"])
    sheet = book.create_sheet("Notes")
    for cells in (["Garden notes"], [], [None, "Text", "Tags"]):
        sheet.append(cells)
    for text, labels in CORPUS:
        sheet.append([None, text, "; ".join(labels)])
        sheet.append([])
    book.save(tmp_path / "notes.xlsx")
    assert rows(tmp_path / "notes.xlsx") == CORPUS


def test_arff_of_strings(write):
    header = "@RELATION 'notes: -C -4'\n@attribute text string\n"
    header += "".join(f"@attribute '{name}' {{0,1}}\n" for name in NAMES) + "@data\n"
    body = lines(lambda text, labels: f"'{text}'," + ",".join(str(int(name in labels)) for name in NAMES))
    assert rows(write("notes.arff", header + body)) == CORPUS


def test_folder(tmp_path):
    for number, (text, labels) in enumerate(CORPUS):
        (tmp_path / f"{number:02}.txt").write_text(text + "\n", "utf-16" if number % 2 else "utf-8")
        if labels:
            subjects = "".join(f"{label}\tits name\r\n" for label in labels)
            (tmp_path / f"{number:02}.{'tsv' if number % 3 else 'key'}").write_bytes(subjects.encode())
    assert rows(tmp_path) == CORPUS
    assert ids(tmp_path)[:2] == ["00", "01"]


COLUMNS = {
    "list": list,
    "tuple": tuple,
    "generator": lambda values: (value for value in values),
    "numpy": lambda values: np.array(values, dtype=object),
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "pandas-objects": lambda values: pd.Series(values, dtype=object),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow-slice": lambda values: pa.array(values[:3] + values)[3:],
    "arrow-chunks": lambda values: pa.chunked_array([values[:6], values[6:]]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_columns_in_memory(column):
    assert rows(column(TEXTS), column(LABELS)) == CORPUS
    assert rows((column(TEXTS), column(LABELS))) == CORPUS
    assert texts(column(TEXTS)) == TEXTS


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_tables_in_memory(frame):
    assert rows(frame(RECORDS)) == CORPUS
    assert texts(frame(RECORDS)) == TEXTS
    assert rows(TEXTS, frame(flags().to_dict("records"))) == CORPUS
