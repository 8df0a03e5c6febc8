"""Bad input, wrong targets, closed pipes, signals and rival processes."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mlnb.model import load
from mlnb.storage.model_file import update_lock


def start(*arguments, python=(), **streams):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, *python, "-m", "mlnb", *map(str, arguments)], **pipes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("call", "causes"),
    [
        ("train bad.tsv -o model.mlnb", ["bad.tsv, line 3", "tab"]),
        ("train missing.tsv -o model.mlnb", ["missing.tsv", "no such file"]),
        ("train bare.jsonl -o model.mlnb", ["label"]),
        ("update model.mlnb bad.tsv", ["bad.tsv, line 3"]),
        ("update missing.mlnb train.tsv", ["missing.mlnb"]),
        ("predict cut.mlnb --text oak", ["cut.mlnb"]),
        ("predict model.mlnb missing.txt -o test.tsv --force", ["missing.txt"]),
        ("evaluate model.mlnb bare.jsonl", ["bare.jsonl", "label"]),
        ("inspect train.tsv", ["train.tsv"]),
        # The target is reported first, so no work is wasted on it.
        ("train bad.tsv -o nowhere/model.mlnb", ["nowhere/model.mlnb", "cannot write"]),
        ("evaluate model.mlnb bad.tsv --report .", ["folder"]),
    ],
)
def test_bad_input_exits_with_1_and_changes_no_file(mlnb, model, tmp_path, call, causes):
    Path("bad.tsv").write_text("oak bark\ttree\nelm leaf\ttree\nno labels here\ncod fin\tfish\n")
    Path("bare.jsonl").write_text('{"text": "oak", "labels": []}\n')
    Path("cut.mlnb").write_bytes(model.read_bytes()[:-9])
    before = contents(tmp_path)
    outcome = mlnb(*call.split())
    assert outcome.failed(1, *causes), outcome
    assert contents(tmp_path) == before


def test_redirected_streams_count_as_inputs_and_outputs(mlnb, model, tmp_path):
    before = contents(tmp_path)
    with open("test.tsv") as reading, open("test.tsv", "a") as appending:
        for process in (
            start("predict", model, "-o", "test.tsv", stdin=reading),
            start("predict", model, "test.tsv", stdout=appending),
        ):
            assert b"input" in process.communicate()[1]
            assert process.returncode == 2
    assert contents(tmp_path) == before


def test_a_closed_pipe_ends_quietly(mlnb, model):
    Path("many.txt").write_text("knead the dough\n" * 20_000)
    with start("predict", model, "many.txt", "--quiet") as process:
        assert b"bread" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_gives_one_message(mlnb, model):
    with open("/dev/full", "w") as full:
        process = start("inspect", model, stdout=full)
    assert (
        process.communicate()[1] == b"mlnb: error: standard output: cannot write: No space left on device\n"
    )
    assert process.returncode == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_nothing_else(mlnb, model, tmp_path, stop):
    before = contents(tmp_path)
    with start("predict", model, "-o", "test.tsv", "--force", "--quiet", preexec_fn=_obey_ctrl_c) as process:
        # This is more than a pipe holds, so the command is at work when the call returns.
        process.stdin.write((b"dough " * 200 + b"\n") * 3000)
        process.stdin.flush()
        assert (process.poll(), Path("test.tsv").read_bytes()) == (None, before["test.tsv"])
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + stop)
    assert contents(tmp_path) == before


def _obey_ctrl_c():
    """Shells start background jobs, such as a CI run, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_updates_at_once_keep_each_others_work(mlnb, model):
    updates = []
    with update_lock(model):
        for label in ("cake", "jam"):
            Path(f"{label}.tsv").write_text(f"a sweet {label}\t{label}\n")
            updates.append(start("update", model, f"{label}.tsv"))
        assert all(b"waiting" in update.stderr.readline() for update in updates)
    for update in updates:
        message = update.communicate()[1]
        assert update.returncode == 0, message
    assert sorted(load(model).labels) == ["bread", "cake", "fish", "jam", "soup", "tea"]


@pytest.mark.parametrize("flags", [[], ["--to", "csv"]])
def test_a_terminal_gets_labels_as_text(mlnb, flags):
    Path("odd.jsonl").write_text('{"text": "oak", "labels": ["[red]a\\u001b[2Jb"]}\n')
    assert mlnb("train", "odd.jsonl", "-o", "m", "--preset", "fast").status == 0
    screen, terminal = pty.openpty()
    start("predict", "m", "--text", "oak", *flags, stdout=terminal).communicate()
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"id," if flags else b"score  label")
    assert b"[red]a\\u001b[2Jb" in shown


def test_predicting_one_text_imports_no_reader_or_drawing_library(model):
    out, err = start("predict", model, "--text", "knead the dough", python=["-X", "importtime"]).communicate()
    imported = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert b"bread" in out
    assert "numba" in imported
    assert not imported & {"pyarrow", "rich", "matplotlib", "pandas"}
