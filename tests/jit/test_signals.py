import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from corpora import corpus, shared_model

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
PRELUDE = "import os, signal, sys, time\nimport mlnb.cli, mlnb.cli.app\n"


def with_default_handlers():
    """Shells start background jobs, such as a CI run, with some signals ignored."""
    for number in STOPS:
        signal.signal(number, signal.SIG_DFL)


def command_that_runs(source, prepare=with_default_handlers):
    script = f"{PRELUDE}{source}\nmlnb.cli.app.run = run\nmlnb.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script], preexec_fn=prepare, capture_output=True, text=True, timeout=120
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_an_interrupt_of_prediction_is_always_a_keyboard_interrupt(tmp_path, preset):
    shared_model(preset).save(tmp_path / "model.mlnb")
    command = [sys.executable, Path(__file__).with_name("interrupting.py"), tmp_path / "model.mlnb", "200"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout, done.stderr) == (0, "400\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("stop", STOPS)
def test_a_signal_ends_prediction_on_one_thread_and_leaves_no_file(tmp_path, stop):
    shared_model("accurate").save(tmp_path / "model.mlnb")
    (tmp_path / "texts.txt").write_text("\n".join(corpus(2000)[0]))
    before = set(tmp_path.iterdir())
    command = [sys.executable, "-m", "mlnb", "predict", "model.mlnb", *["texts.txt"] * 2000]
    with subprocess.Popen(
        [*command, "-o", "out.jsonl", "--threads", "1", "--quiet"],
        cwd=tmp_path,
        preexec_fn=with_default_handlers,
        stderr=subprocess.PIPE,
    ) as process:
        while process.poll() is None and not has_written(process, tmp_path):
            time.sleep(0.01)
        process.send_signal(stop)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + stop)
    assert set(tmp_path.iterdir()) == before


def has_written(process, folder):
    """Whether it has put something in a new file there, which may have no name yet."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            target = link.readlink()
            if target.parent == folder and target.suffix not in (".mlnb", ".txt") and link.stat().st_size:
                return True
    return False


def test_a_repeated_signal_does_not_stop_the_cleaning_up():
    source = """
def run(_):
    try:
        signal.raise_signal(signal.SIGHUP)
    finally:
        signal.raise_signal(signal.SIGHUP)
        print("cleaned")
"""
    assert command_that_runs(source) == (129, "cleaned\n", "")


def test_a_signal_that_comes_during_a_finaliser_is_not_lost():
    source = """
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def run(_):
    Garbage()
    time.sleep(100)
"""
    assert command_that_runs(source) == (143, "", "")


def test_a_signal_ends_a_command_without_waiting_for_the_compiler():
    source = """
from mlnb.jit.signals import run_shielded
def compile_slowly():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1000)
def run(_):
    run_shielded(compile_slowly)
"""
    assert command_that_runs(source) == (130, "", "")


def test_a_hang_up_stays_ignored_under_nohup():
    source = "def run(_): signal.raise_signal(signal.SIGHUP); return 0"
    assert command_that_runs(source, lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) == (0, "", "")
