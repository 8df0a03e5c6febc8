import json
import os
import signal
import subprocess
import sys

import numba
import pytest

import mlnb
from mlnb.cli.app import run
from mlnb.jit.compiling import compiler, signatures, workers

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

# It compiles at once.
QUICK = json.dumps(["mlnb.ranking.network:probabilities_of", ["float32 1 C"]], separators=(",", ":"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MLNB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    """Sets what is foreseen. The rehearsal is the one quick kernel."""
    monkeypatch.setattr(signatures, "FORECAST", tmp_path / "forecast.jsonl")
    monkeypatch.setattr(compiler, "SCENES", [QUICK])
    return lambda *lines: signatures.FORECAST.write_text("\n".join(lines))


def test_a_stale_forecast_does_no_harm(cache, forecast, capfd):
    forecast(
        QUICK.replace("network", "gone"),
        QUICK.replace("probabilities_of", "gone"),
        QUICK.replace('"float32 1 C"', '"float32 1 C","int64"'),
        QUICK.replace('"float32 1 C"', '{"mlnb.naive_bayes.search:Queries":["int64"]}'),
    )
    assert run(["compile", "--threads", "1"]) == 0
    assert signatures.is_cached(QUICK)
    assert len(list(cache.rglob("*.nbc"))) == 1
    assert f"ready in {cache}" in capfd.readouterr().err


def test_a_cache_that_cannot_be_written_is_an_error(cache, forecast):
    forecast()
    cache.touch()
    with pytest.raises(mlnb.OutputError, match="set MLNB_CACHE_DIR"):
        mlnb.compile(threads=1)


def test_a_worker_that_fails_is_reported_with_its_cause(cache):
    with workers.Workers(1) as pool, pytest.raises(mlnb.MlnbError, match=r"failed: .*JSONDecodeError"):
        list(pool.carry_out(["no such scene"]))


def test_an_interrupt_leaves_no_worker_behind(cache, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])

    def interrupted():
        with workers.Workers(1) as pool:
            for _ in pool.carry_out([QUICK, "accurate", "best"]):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [each.returncode for each in started] == [-signal.SIGKILL]


@pytest.mark.parametrize("quiet", [False, True])
def test_a_terminal_shows_each_kernel_and_is_left_clean(cache, quiet):
    pty = pytest.importorskip("pty")
    program = (
        "import numpy, sys\n"
        "from mlnb.cli import messages\n"
        "from mlnb.ranking.network import probabilities_of\n"
        "with messages.reporting():\n"
        f"    {quiet} and messages.be_quiet()\n"
        "    probabilities_of(numpy.zeros(1, 'float32'))\n"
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
