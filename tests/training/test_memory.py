import sys

import pytest
from corpora import corpus, file_bytes

import mlnb
from mlnb.counting.budget import MemoryBudget
from mlnb.runtime.memory import is_tight
from mlnb.settings import Settings

TEXTS, LABELS = corpus(1000, labels=100, length=40)


def test_words_take_room_from_the_counts_up_to_a_half():
    none, some, many = (MemoryBudget.of(Settings(), words).counts_kept for words in (0, 10**6, 10**9))
    assert none > some > many == none // 2


def test_more_words_than_the_budget_holds_are_reported(monkeypatch, caplog):
    mlnb.train(TEXTS, LABELS, preset="fast", calibrate=False)
    assert "distinct words" not in caplog.text
    monkeypatch.setattr("mlnb.counting.budget._BYTES_PER_WORD", 10**8)
    mlnb.train(TEXTS, LABELS, preset="fast", calibrate=False)
    assert "max_memory may have been exceeded" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_memory_is_tight_by_what_the_process_holds():
    assert is_tight(1 << 20)
    assert not is_tight(1 << 40)


def test_tight_memory_changes_no_result(monkeypatch):
    models = []
    for tight in (False, True):
        for module in ("mlnb.runtime.memory", "mlnb.training.source_fitting"):
            monkeypatch.setattr(f"{module}.is_tight", lambda _limit, tight=tight: tight)
        models.append(file_bytes(mlnb.train(TEXTS, LABELS, threads=2)))
    assert models[0] == models[1]
