"""A file's fragments give the rows, ids and errors of the whole file, or the file is left whole."""

import json

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlnb
from mlnb.cli.app import run
from mlnb.io.batches import batches
from mlnb.io.inputs import Fragment, number_fragments, plan_fragments, scan
from mlnb.io.text_stream import BLOCK_BYTES

COUNT, LATE = 3500, 2500
TEXTS = [f"Text {row} of the set {'é' * (row > 2000)}{'.' * 1000}" for row in range(COUNT)]
LABELS = [[str(row % 7), str(row % 5)] for row in range(COUNT)]
FORMS = {
    "plain.tsv": ("", lambda row, text, labels: f"{text}\t{' '.join(labels)}\n" + "\n" * (row % 9 == 0)),
    "header.tsv": ("\ufefflabels\ttext\r\n", lambda row, text, labels: f"{'|'.join(labels)}\t{text}\r\n"),
    "ids.csv": (
        "id;text;tags\n",
        lambda row, text, labels: f'{("x" + str(row)) * (row % 2)};"{text}";{",".join(labels)}\n',
    ),
    "rows.jsonl": ("", lambda row, text, labels: json.dumps({"text": text, "labels": labels}) + "\n"),
    "fasttext.txt": ("", lambda row, text, labels: f"__label__{labels[0]} {text}\n"),
    "counts.txt": (f"{COUNT} 9 9\n", lambda row, text, labels: f"{labels[0]} {row}:2{' 12345:1' * 130}\n"),
}


def written(path, changes=()):
    header, line = FORMS[path.name]
    lines = [line(row, *each).encode() for row, each in enumerate(zip(TEXTS, LABELS, strict=True))]
    for row, data in dict(changes).items():
        lines[row] = data
    path.write_bytes(header.encode() + b"".join(lines).removesuffix(b"\n"))
    return path


def contents(stream):
    """Batch by batch: even their ends must agree, since a reader judges a batch as a whole."""
    return [
        (
            list(batch.row_ids()),
            getattr(batch.content, "keys", getattr(batch.content, "data", None)).tobytes(),
            batch.label_offsets.tolist(),
            list(batch.labels),
        )
        for batch in stream
    ]


def fragments_of(corpus, purpose="train"):
    """Empty if the file has to stay whole."""
    whole = Fragment(corpus, corpus.paths[0], purpose)
    cuts = plan_fragments(whole, BLOCK_BYTES)
    surveys = [scan(fragment) for fragment in cuts.fragments]
    return number_fragments(whole, cuts.fragments, surveys)[0] if cuts.is_confirmed_by(surveys) else []


def assert_fragments_make_the_whole(corpus, purpose="train"):
    fragments = fragments_of(corpus, purpose)
    assert len(fragments) > 2
    parts = (batch for fragment in fragments for batch in fragment.batches())
    assert contents(parts) == contents(batches(corpus, purpose=purpose))


@pytest.mark.parametrize("purpose", ["train", "predict"])
@pytest.mark.parametrize("name", FORMS)
def test_fragments_make_the_whole(tmp_path, name, purpose):
    assert_fragments_make_the_whole(mlnb.read(written(tmp_path / name)), purpose)


@pytest.mark.parametrize("name", FORMS)
def test_a_bad_row_has_the_line_that_it_has_in_the_whole(tmp_path, name):
    path = written(tmp_path / name, {LATE: "é".encode() * 2000 + b"\xff\n"})
    with pytest.raises(mlnb.DataError, match=r"line 2\d\d\d") as whole:
        list(batches(path, purpose="train"))
    errors = [str(error) for fragment in fragments_of(mlnb.read(path)) if (error := scan(fragment).error)]
    assert errors == [str(whole.value)]
    assert_fragments_make_the_whole(mlnb.read(path, skip_bad_rows=True))


def test_a_line_longer_than_a_fragment_is_not_cut(tmp_path):
    assert_fragments_make_the_whole(
        mlnb.read(written(tmp_path / "plain.tsv", {1500: b"long " * 600_000 + b"\t1\n"}))
    )


def test_parquet_is_cut_by_row_groups(tmp_path):
    # Only the first rows show that bars, not spaces, separate the labels.
    labels = ["a b|c" if row < 400 else "a b" for row in range(COUNT)]
    pq.write_table(pa.table({"text": TEXTS, "labels": labels}), tmp_path / "rows.parquet", row_group_size=400)
    assert_fragments_make_the_whole(mlnb.read(tmp_path / "rows.parquet"))


WHOLE = {
    "breaks.csv": lambda: "text,labels\n" + ('"' + "a line,x\n" * 5000 + '",a\n') * 80,
    "array.json": lambda: json.dumps([{"text": text, "labels": ["a"]} for text in TEXTS], indent=1),
    "separator.tsv": lambda: "".join(f"{text}\ta{';b' * (row > LATE)}\n" for row, text in enumerate(TEXTS)),
    "flags.csv": lambda: "text,a,b\n" + "".join(f"{t},1,{'oak' * (r > LATE)}\n" for r, t in enumerate(TEXTS)),
    "old-mac.tsv": lambda: "".join(f"{text}\ta\r" for text in TEXTS),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_whose_fragments_might_be_misread_stays_whole(tmp_path, name):
    (tmp_path / name).write_bytes(WHOLE[name]().encode())
    corpus = mlnb.read(tmp_path / name, label_column=["a", "b"] if name == "flags.csv" else ())
    assert sum(map(len, batches(corpus, purpose="train"))) in (80, COUNT)
    assert fragments_of(corpus) == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_in_another_encoding_stays_whole(tmp_path, encoding):
    path = written(tmp_path / "plain.tsv")
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    assert fragments_of(mlnb.read(path)) == []


def test_a_file_whose_other_encoding_shows_late_stays_whole(tmp_path):
    path = tmp_path / "late.tsv"
    path.write_bytes(b"the old oak\ta\n" * 200_000 + "café au lait\ta\n".encode("cp1252"))
    assert fragments_of(mlnb.read(path)) == []


def test_a_file_that_shrinks_is_an_error(tmp_path):
    path = written(tmp_path / "plain.tsv")
    last = fragments_of(mlnb.read(path))[-1]
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(mlnb.DataError, match="got shorter"):
        list(last.batches())


def test_urls_are_read_and_cut_like_files(tmp_path):
    path = written(tmp_path / "ids.csv")
    fsspec.filesystem("memory").pipe("/ids.csv", path.read_bytes())
    for url in (f"file://{path}", "memory://ids.csv"):
        assert contents(batches(url, purpose="train")) == contents(batches(path, purpose="train"))
        assert_fragments_make_the_whole(mlnb.read(url))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("memory://absent.tsv", "no such file"),
        ("file:///absent/file.tsv", "no such file"),
        ("memory://folder", "a folder cannot be read from a URL"),
        ("nonsense://file.tsv", "cannot read: .*nonsense"),
    ],
)
def test_a_bad_url_is_named(url, cause):
    fsspec.filesystem("memory").pipe("/folder/one.txt", b"text")
    with pytest.raises(mlnb.DataError, match=f"^{url}: {cause}"):
        list(batches(url, purpose="train"))


def test_an_output_is_never_an_input_named_by_its_url(tmp_path, capfd):
    path = tmp_path / "train.tsv"
    path.write_text("cod\tfish\n")
    assert run(["train", f"file://{path}", "-o", str(path)]) == 2
    assert "would overwrite the input" in capfd.readouterr().err
    assert run(["train", str(path), "-o", "memory://model.mlnb"]) == 2
    assert "only inputs may be URLs" in capfd.readouterr().err
