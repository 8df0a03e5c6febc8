import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import pytest

import mlnb
from mlnb.jit.compiler import compile_signatures, run_workloads
from mlnb.jit.kernel_cache import scratch_folder

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

# It compiles at once.
QUICK = json.dumps(["jit.tiny_kernels:doubled", ["int64"]], separators=(",", ":"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MLNB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The system's folder for temporary files."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def started(monkeypatch):
    """The processes that are started."""
    found, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: found.append(start(*a, **k)) or found[-1])
    return found


def test_a_stale_manifest_does_no_harm_and_nothing_is_compiled_twice(cache, temporary, started):
    manifest = [
        QUICK,
        QUICK.replace("tiny_kernels", "gone"),
        QUICK.replace("doubled", "gone"),
        QUICK.replace('"int64"', '"int64","int64"'),
        QUICK.replace('"int64"', '{"jit.tiny_kernels:Rows":["int64"]}'),
    ]
    assert compile_signatures(manifest, 1) == compile_signatures([QUICK], 1) == {QUICK}
    assert (len(list(cache.rglob("*.nbc"))), len(started), list(temporary.iterdir())) == (1, 1, [])


@pytest.mark.slow
def test_kernels_are_compiled_ahead_with_an_untested_numba_too(cache, untested_numba):
    program = (
        "import logging, sys\n"
        "logging.basicConfig()\n"
        "from jit.tiny_kernels import doubled\n"
        "from mlnb.jit.compiler import compile_signatures\n"
        "print(len(compile_signatures(sys.argv[1:], 1)), doubled(1), flush=True)\n"
        "doubled(0.5)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, QUICK, QUICK.replace('"int64"', '"int64","int64"')],
        cwd=Path(__file__).parents[1],
        env=os.environ | untested_numba,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    # The warning comes when a kernel has to be compiled.
    answer, warning = done.stdout.splitlines()
    assert (answer, "not tested with Numba 9.0.0" in warning) == ("1 2", True)


def test_a_cache_that_cannot_be_written_is_an_error(cache):
    cache.touch()
    with pytest.raises(mlnb.OutputError, match="set MLNB_CACHE_DIR"):
        compile_signatures([QUICK], 1)


def test_a_worker_that_fails_is_reported_with_its_cause(cache):
    with pytest.raises(mlnb.MlnbError, match=r"failed: .*JSONDecodeError"):
        run_workloads(1, ["no such workload"])


def test_an_interrupt_leaves_no_worker_and_no_folder_behind(cache, temporary, started, caplog):
    def interrupt_once_begun(record):
        if record.progress[1]:
            raise KeyboardInterrupt

    caplog.set_level(logging.DEBUG, "mlnb.progress")
    logging.getLogger("mlnb.progress").addFilter(interrupt_once_begun)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_workloads(1, [QUICK, "accurate", "best"])
    finally:
        logging.getLogger("mlnb.progress").removeFilter(interrupt_once_begun)
    assert ([each.returncode for each in started], list(temporary.iterdir())) == ([-signal.SIGKILL], [])


def test_a_worker_whose_parent_is_gone_removes_its_folder(temporary):
    subprocess.run([sys.executable, "-m", "mlnb.jit.warm_up", temporary], input=b"", check=True)
    assert not temporary.exists()


def test_the_folders_of_killed_compiles_are_removed_once_they_are_old(temporary, tmp_path):
    names = ["mlnb-compiling-aaaaaaaa", "mlnb-compiling-bbbbbbbb", "mlnb-compiling-notes"]
    old, in_use, unrelated = (temporary / name for name in names)
    for folder in (old, in_use, unrelated, linked := tmp_path / "linked"):
        folder.mkdir()
        (folder / "file").touch()
        os.utime(folder, (time.time() - (60 if folder == in_use else 2 * 86400),) * 2)
    (link := temporary / "mlnb-compiling-cccccccc").symlink_to(linked)
    with scratch_folder() as own:
        assert set(temporary.iterdir()) == {own, in_use, unrelated, link}
    assert (linked / "file").exists()


@pytest.mark.parametrize("quiet", [False, True])
def test_a_terminal_shows_each_kernel_and_is_left_clean(cache, quiet):
    pty = pytest.importorskip("pty")
    program = (
        f"import sys; sys.path.append({os.path.dirname(__file__)!r})\n"
        "from mlnb.cli import messages\n"
        "from tiny_kernels import doubled\n"
        "with messages.reporting():\n"
        f"    {quiet} and messages.be_quiet()\n"
        "    doubled(1)\n"
        "    print('result', file=sys.stderr)"
    )
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", program], stderr=terminal, check=True)
    shown = b""
    while b"result" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    if quiet:
        assert shown.split() == [b"result"]
    else:
        *_, status, blank, _ = shown.rstrip().split(b"\r")
        assert b"`mlnb compile`" in shown
        assert status.startswith(b"compiling kernel 1, ")
        assert blank == b" " * len(status)
