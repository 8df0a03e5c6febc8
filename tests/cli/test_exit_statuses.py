"""A command exits with 0, with 1 for bad data or files, with 2 for bad usage, or with 128 plus a signal."""

import contextlib
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mlnb.cli.app import run

FILES = {
    "train.tsv": "oak bark\t1 2\noak leaf\t1 2\ncod fin\t3\n" * 4,
    "more.tsv": "".join(f"oak{row} bark\t1\n" for row in range(20)),
    "names.tsv": "1\tOak\n2\tTree\n3\tFish\n",
    "bad.jsonl": '{"text": "oak", "labels": ["1"]}\n{"text": \n',
    "empty.tsv": "",
}
# These write what the others read.
PREPARATIONS = [
    "train train.tsv -o model.mlnb --label-names names.tsv",
    "train train.tsv -o fast.mlnb --preset fast",
    "slim model.mlnb -o slim.mlnb",
    "predict model.mlnb train.tsv -o predicted.jsonl",
    "update model.mlnb more.tsv -o updated.mlnb",
]
STATUSES = {
    "merge model.mlnb updated.mlnb -o merged.mlnb": 0,
    "split more.tsv -o parts": 0,
    "train bad.jsonl -o new.mlnb --skip-bad-rows": 0,
    "train missing.tsv -o new.mlnb": 1,
    "train bad.jsonl -o new.mlnb": 1,
    "train empty.tsv -o new.mlnb": 1,
    "train train.tsv -o missing/new.mlnb": 1,
    "predict missing.mlnb --text oak": 1,
    "predict train.tsv --text oak": 1,
    "score more.tsv predicted.jsonl": 1,
    "update slim.mlnb train.tsv": 1,
    "merge model.mlnb fast.mlnb -o new.mlnb": 1,
    "no-such-command": 2,
    "train train.tsv": 2,
    "train train.tsv -o new.mlnb --no-such-flag": 2,
    "train train.tsv -o new.mlnb --set no_such_setting=1": 2,
    "train train.tsv -o new.mlnb --set shortlist=-1": 2,
    "train train.tsv -o train.tsv": 2,
    "predict model.mlnb --text oak --top-k 0": 2,
    "update model.mlnb": 2,
    "inspect model.mlnb --label no-such-label": 2,
}
STOPS = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("prepared")):
        for name, content in FILES.items():
            Path(name).write_text(content, encoding="utf-8")
        for command in PREPARATIONS:
            assert run(command.split()) == 0, command
    return folder


@pytest.mark.parametrize(("command", "status"), STATUSES.items())
def test_the_status_tells_the_kind_of_fault(mlnb, prepared, tmp_path, command, status):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    outcome = mlnb(*command.split())
    assert outcome.status == status, outcome.err


def heed_signals():
    # A job in the background inherits some as ignored.
    for each in STOPS:
        signal.signal(each, signal.SIG_DFL)


@pytest.mark.parametrize("stop", [*STOPS, signal.SIGPIPE], ids=lambda stop: stop.name)
def test_a_stopped_command_gives_128_plus_the_signal(prepared, tmp_path, stop):
    # More answers than a pipe holds, so that the command is still at work when it is stopped.
    (texts := tmp_path / "many.txt").write_text("oak bark\n" * 100_000, encoding="utf-8")
    command = [sys.executable, "-m", "mlnb", "predict", prepared / "fast.mlnb", texts]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_signals) as process:
        process.stdout.readline()
        if stop == signal.SIGPIPE:
            process.stdout.close()
        else:
            process.send_signal(stop)
            process.stdout.read()
    # A shell reports the same whether the program handles the signal or dies of it.
    assert process.returncode in (128 + stop, -stop)
