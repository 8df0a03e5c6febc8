"""A pipe's rows are those of a file, however they arrive; a live pipe's are answered at once."""

import gzip
import os
import queue
import select
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from formats.reading import rows

import mlnb

# Only a failing test waits so long.
TIMEOUT = 120
ARFF = "% trees\n@relation 'a: -C 1'\n@attribute x {0,1}\n@attribute text string\n@data\n"
# What comes before the rows, two rows, and options.
STREAMS = {
    "lines": ("", "oak bark\n", "\n", {}),
    "blank first": ("", "\n", "oak\n", {"format": "lines"}),
    "tsv": ("\n", "oak bark\ttree\n", "cod\tfish\r\n", {}),
    "tsv with a header": ("id\ttext\n", "a\toak\n", "b\tcod\n", {}),
    "csv": ("\nid,text\n", 'a,"oak\nbark"\n', f'b,"{"cod " * 50}\nfin"\n', {}),
    "jsonl": ("\ufeff\n", '{"text": "oak"}\n', '{"text": "cod é"}\n', {}),
    "late accent": ("", "oak bark\n", "森 cod\n", {}),
    "fasttext": ("", "__label__tree oak\n", "__label__fish cod\n", {}),
    "libmultilabel": ("", "a\ttree\toak\n", "b\tfish\tcod\n", {"format": "libmultilabel"}),
    "sparse": ("2 9 9\n", "1 3:1\n", "2 4:1\n", {}),
    "arff": (ARFF, "1,'oak'\n", "0,'cod'\n", {}),
}


@pytest.fixture(scope="module")
def models(write):
    counts = write("counts.svm", "1 3:1\n2 4:1\n")
    return {
        "text": mlnb.train(["oak bark", "cod fin"], ["tree", "fish"], preset="fast"),
        "counts": mlnb.train(counts, preset="fast"),
    }


@pytest.fixture
def feed(monkeypatch):
    """feed(parts) makes standard input a pipe that gets its next part only when the reader waits for it."""
    read_end, write_end = os.pipe()
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:

        def start(parts):
            parts = iter(parts)

            def poll(timeout=None):
                """The system's, except that a wait with a timeout ends at once, and one without is fed."""
                is_ready = bool(select.select([read_end], [], [], 0)[0])
                if not is_ready and timeout is None:
                    part = next(parts, None)
                    writer.close() if part is None else writer.write(part)
                return [(read_end, select.POLLIN)] * (is_ready or timeout is None)

            monkeypatch.setattr(select, "poll", lambda: SimpleNamespace(register=lambda *_: None, poll=poll))
            monkeypatch.setattr(sys, "stdin", stdin)

        yield start


def live(**options):
    return replace(mlnb.read("-", **options), live=True)


def bytewise(data):
    return [data[place : place + 1] for place in range(len(data))]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("split", [bytewise, lambda data: data.splitlines(keepends=True)])
@pytest.mark.parametrize("name", STREAMS)
def test_each_row_is_answered_before_the_next_is_sent(name, split, threads, feed, models, corpus):
    header, first, second, options = STREAMS[name]
    model, answers = models["counts" if name == "sparse" else "text"], []

    def conversation():
        yield from split((header + first).encode())
        assert len(answers) == 1
        yield from split(second.encode())
        assert len(answers) == 2

    feed(conversation())
    for _, predictions, _ in model.predict_batches(live(**options), {"threads": threads}):
        answers += predictions
    assert answers == list(model.predict(corpus("rows", header + first + second, **options)))


@pytest.mark.parametrize(
    "data",
    [
        b"oak\ncod",
        b"oak\r\ncod\r\n\x1a",
        b"oak\rcod\r",
        b"sep=;\r\nid;text\r\n1;oak\r\n2;cod\r\n",
        b'[\n{"text": "oak"},\n{"text": "cod"}]',
        "oak\ncod\n".encode("utf-16"),
        gzip.compress(b"oak\n", mtime=10) + gzip.compress(b"cod\n", mtime=10),
    ],
)
def test_pauses_change_no_row(data, feed):
    feed(bytewise(data))
    assert rows(live(), purpose="predict") == [("oak", []), ("cod", [])]


def test_a_pipe_that_is_not_live_is_judged_as_a_file_is(feed):
    feed([b"Trees of the park\n", b"id,text\n", b"a,oak\n"])
    assert rows(mlnb.read("-"), purpose="predict") == [("oak", [])]


def test_a_pause_in_a_non_blocking_pipe_is_not_its_end(feed):
    feed([b"oak\ttree\n", b"cod\tfish\n"])
    os.set_blocking(sys.stdin.fileno(), False)
    assert rows("-") == [("oak", ["tree"]), ("cod", ["fish"])]


def test_the_command_answers_line_by_line(models, tmp_path):
    models["text"].save(tmp_path / "model")
    command = [sys.executable, "-m", "mlnb", "predict", tmp_path / "model", "--to", "lshtc", "--threads", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        answers = queue.Queue()
        reader = threading.Thread(target=lambda: list(map(answers.put, process.stdout)))
        reader.start()
        try:
            for text, label in [(b"oak", b"tree"), (b"cod", b"fish"), (b"bark", b"tree")]:
                process.stdin.write(text + b"\n")
                assert answers.get(timeout=TIMEOUT) == label + b"\n"
        finally:
            process.stdin.close()
            reader.join()
    assert process.returncode == 0
