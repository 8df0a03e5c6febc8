"""The history's file: its access, damage, a full disk, and what an erasure leaves in it."""

import contextlib
import os
import random
import resource
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from file_systems import acl_of, mode_of, needs_acls, set_acl
from server.teachers import changes_of, forget, live_model, on_disk, teach

import mlnb
from mlnb.corrections import Correction
from mlnb.server.teaching import Teaching
from mlnb.storage.history import History

HISTORY = Path("tags.mlnb.history")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]]).save("tags.mlnb")


@pytest.mark.parametrize(("model_mode", "mode"), [(0o640, 0o640), (0o600, 0o600), (0o444, 0o644)])
def test_its_files_have_the_models_permissions(model_mode, mode):
    os.chmod("tags.mlnb", model_mode)
    with contextlib.closing(live_model()) as live:
        teach(live, "a", "elm leaf", "tree")
        assert set(map(mode_of, Path().glob("*.history*"))) == {mode}


@needs_acls
def test_its_texts_are_under_the_models_access_control_list():
    set_acl("tags.mlnb", "u::rw,u:1234:rw,g::-,o::-")
    with contextlib.closing(live_model()) as live:
        teach(live, "a", "elm leaf", "tree")
        holders = [each for each in Path().glob("*.history*") if each.suffix != ".history-shm"]
        assert list(map(acl_of, holders)) == [acl_of("tags.mlnb")] * len(holders)


def test_the_file_is_whole_without_its_log_soon_and_alone_after_a_stop():
    live = live_model()
    teach(live, "a", "elm leaf", "tree")
    live.poll()
    shutil.copy(HISTORY, "copy.history")
    assert [each.id for each in changes_of("copy")] == ["a"]
    live.close()
    assert list(Path().glob("tags.mlnb.*")) == [HISTORY]
    # The two bytes that tell a write-ahead log, which a read-only folder would stand in the way of.
    assert HISTORY.read_bytes()[18:20] == b"\1\1"


@pytest.mark.parametrize("is_database", [False, True])
def test_another_file_of_that_name_is_left_alone(is_database):
    if is_database:
        with contextlib.closing(sqlite3.connect(HISTORY)) as other:
            other.execute("CREATE TABLE diary (day)")
    else:
        HISTORY.write_text("Dear diary" * 100)
    before = HISTORY.read_bytes()
    for use in (live_model, lambda: mlnb.load("tags.mlnb")):
        with pytest.raises(mlnb.ModelError, match="not an mlnb history"):
            use()
    assert HISTORY.read_bytes() == before


def test_a_newer_history_is_refused():
    live_model().close()
    with contextlib.closing(sqlite3.connect(HISTORY)) as newer:
        newer.execute("PRAGMA user_version=99")
    with pytest.raises(mlnb.ModelError, match="upgrade mlnb"):
        mlnb.load("tags.mlnb")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE versions SET body = '{'",
        "UPDATE versions SET body = json_set(body, '$.labels', json('[1]'))",
        "UPDATE versions SET keys = '[true, -1, 0, 0]'",
        "UPDATE changes SET withdrawn = '[7]'",
        "UPDATE changes SET added = '7'",
        "DROP TABLE names",
    ],
)
def test_damaged_rows_are_an_error_that_names_the_file(damage):
    original = Path("tags.mlnb").read_bytes()
    with contextlib.closing(live_model()) as live:
        teach(live, "a", "elm leaf", "tree")
    Path("tags.mlnb").write_bytes(original)
    with contextlib.closing(sqlite3.connect(HISTORY, isolation_level=None)) as database:
        database.execute(damage)
    with pytest.raises(mlnb.ModelError, match=r"tags\.mlnb\.history: "):
        mlnb.load("tags.mlnb")


@contextlib.contextmanager
def files_limited_to(size):
    """Writes past this size fail, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_refuses_a_change_whole_and_loses_no_earlier_one():
    with contextlib.closing(live_model()) as live:
        teach(live, "a", "elm leaf", "tree")
        before = live.served
        with files_limited_to(1 << 20), pytest.raises(mlnb.OutputError, match="cannot write the history"):
            teach(live, "b", "ash key " * 300_000, "moss", forget=["a"])
        assert live.served is before
        assert mlnb.load("tags.mlnb").describe()["documents"] == 3
        teach(live, "c", "yew berry", "tree")
    assert [each.id for each in changes_of()] == ["a", "c"]


def test_a_server_begins_its_log_while_another_writer_is_at_work(monkeypatch):
    with (
        contextlib.closing(History.made_beside("tags.mlnb")) as first,
        contextlib.closing(History.made_beside("tags.mlnb")) as second,
    ):
        first.run("BEGIN IMMEDIATE")
        monkeypatch.setattr("mlnb.storage.database.is_on_local_disk", lambda _: True)
        clock = SimpleNamespace(monotonic=float, sleep=lambda _: first.run("COMMIT"))
        monkeypatch.setattr("mlnb.storage.database.time", clock)
        second.use_log()
        assert second.run("PRAGMA journal_mode").fetchone() == ("wal",)


def test_writers_at_once_lose_nothing():
    def write(writer):
        for number in range(10):
            teach(servers[writer], f"{writer}-{number}", f"oak {writer} {number}", "tree")

    servers = [live_model() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert [each.number for each in changes_of()] == list(range(1, 31))
    assert mlnb.load("tags.mlnb").describe()["documents"] == 32


def test_an_erasure_leaves_nothing_in_free_pages_or_the_log():
    draw, live = random.Random(0), live_model()
    ids = [f"name{number}q" for number in range(300)]
    for _ in range(2):
        texts = (f"word{name} " * draw.choice([1, 20, 600]) for name in ids)
        live.teach(
            Teaching([Correction(text, ["tree"], name) for text, name in zip(texts, ids, strict=True)])
        )
    forget(live, *(erased := draw.sample(ids, 150)))
    live.checkpoint()
    left = on_disk()
    assert {name for name in ids if name.encode() not in left} == set(erased)
