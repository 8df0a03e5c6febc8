import subprocess
import sys

import numpy as np
import pytest
from corpora import corpus, file_bytes

import mlnb
from mlnb.memory import MemoryBudget, is_tight
from mlnb.settings import Settings

TEXTS, LABELS = corpus(1000, labels=100, length=40)
# VmHWM starts anew with a program, whereas getrusage's peak can be that of the parent process.
MEASURE_PEAK = """
import pathlib, re, sys, mlnb
mlnb.train(sys.argv[1], preset=sys.argv[2], max_memory=sys.argv[3], threads=2, held_out=500)
print(re.search(r"VmHWM:\\s*(\\d+) kB", pathlib.Path("/proc/self/status").read_text())[1])
"""


def write_documents(path, count):
    """Words and labels are drawn apart, so that nearly every pair of them is a new count."""
    draw = np.random.default_rng(0)
    with path.open("w") as file:
        for _ in range(count):
            words = " ".join(f"w{word}" for word in draw.integers(50_000, size=100).tolist())
            labels = " ".join(f"L{label}" for label in draw.integers(20_000, size=10).tolist())
            file.write(f"{words}\t{labels}\n")
    return path


def peak_megabytes(path, preset, max_memory):
    command = [sys.executable, "-c", MEASURE_PEAK, path, preset, max_memory]
    return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) / 1024


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_the_peak_stays_within_the_budget(preset, tmp_path):
    # Compiling takes memory too, so first fill the kernel cache, pruning's kernels included.
    peak_megabytes(write_documents(tmp_path / "few.tsv", 1000), preset, "20M")
    path = write_documents(tmp_path / "many.tsv", 40_000)
    assert peak_megabytes(path, preset, "600M") <= 1.15 * 600 < peak_megabytes(path, preset, "4G")


def test_words_take_room_from_the_counts_up_to_a_half():
    none, some, many = (MemoryBudget.of(Settings(), words).counts_kept for words in (0, 10**6, 10**9))
    assert none > some > many == none // 2


@pytest.mark.slow
def test_more_words_than_the_budget_holds_are_reported(caplog):
    options = {"preset": "fast", "calibrate": False, "max_memory": "500M"}
    mlnb.train(TEXTS, LABELS, **options)
    assert "distinct words" not in caplog.text
    mlnb.train([" ".join(f"w{row}x{word}" for word in range(1500)) for row in range(1000)], LABELS, **options)
    assert "max_memory may have been exceeded" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_memory_is_tight_by_what_the_process_holds():
    assert is_tight(1 << 20)
    assert not is_tight(1 << 40)


def test_tight_memory_changes_no_result(monkeypatch):
    models = []
    for tight in (False, True):
        for module in ("mlnb.memory", "mlnb.training.fit_sources"):
            monkeypatch.setattr(f"{module}.is_tight", lambda _limit, tight=tight: tight)
        models.append(file_bytes(mlnb.train(TEXTS, LABELS, threads=2)))
    assert models[0] == models[1]
