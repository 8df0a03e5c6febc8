"""What a saved model may replace, and how rival writers take turns."""

import errno
import fcntl
import io
import os
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from corpora import file_bytes, shared_model

import mlnb
from mlnb.cli.app import run
from mlnb.io.outputs import is_model_file
from mlnb.storage.model_file import update_lock


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new.tsv").write_text("sponge icing\tcake\n")
    shared_model("fast").save(path := Path("model.mlnb"))
    return path


@pytest.fixture
def waiting(monkeypatch):
    """An event that is set when a writer waits for the lock."""
    event, flock = threading.Event(), fcntl.flock

    def watched(file, operation):
        if operation == fcntl.LOCK_EX:
            event.set()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", watched)
    return event


def during_update(monkeypatch, action):
    """Run `mlnb update` in place, with `action` between its work and its save."""
    update = mlnb.Model.update

    def interrupted(*arguments, **options):
        model = update(*arguments, **options)
        action()
        return model

    monkeypatch.setattr(mlnb.Model, "update", interrupted)
    return run(["update", "model.mlnb", "new.tsv"])


def tar_of_a_model():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add("model.mlnb", "m", filter=lambda member: member.replace(mtime=0))
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        lambda: b"\n",
        lambda: b"oak\ttree\n",
        lambda: b'{"text": "a model", "format": "mlnb", "labels": ["a file format of some note"]}\n',
        lambda: safetensors.numpy.save({"weights": np.ones(9)}, {"checksum": "12345678"}),
        tar_of_a_model,
    ],
    ids=["blank line", "tsv", "json", "safetensors", "tar"],
)
def test_a_model_replaces_no_other_kind_of_file(path, content):
    Path("other.mlnb").write_bytes(before := content())
    with pytest.raises(mlnb.OutputError, match=r"other\.mlnb: this file is not an mlnb model"):
        shared_model("fast").save("other.mlnb")
    assert Path("other.mlnb").read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda content: b"",
        lambda content: content[:20],
        lambda content: content[:-9],
        lambda content: content[:100] + bytes(5000) + content[5100:],
        lambda content: content.replace(b'"format_version":"2"', b'"format_version":"9"'),
    ],
    ids=["empty", "20 bytes", "cut short", "zeroed", "later format"],
)
def test_a_model_replaces_an_empty_file_or_an_unusable_model(path, change):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(mlnb.ModelError):
        mlnb.load(path)
    shared_model("paper").save(path)
    assert mlnb.load(path).settings.preset == "paper"


def test_no_flipped_bit_hides_a_model(path):
    head = path.read_bytes()[:600]
    for bit in range(8 * 150):
        path.write_bytes(head[: bit // 8] + bytes([head[bit // 8] ^ 1 << bit % 8]) + head[bit // 8 + 1 :])
        assert is_model_file(path), bit


def test_a_file_that_appears_during_training_is_not_replaced(path, monkeypatch):
    def train(*_, **__):
        Path("late").write_text("notes")
        return shared_model("fast")

    monkeypatch.setattr("mlnb.model.train", train)
    assert run(["train", "new.tsv", "-o", "late"]) == 1
    assert (Path("late").read_text(), len(os.listdir())) == ("notes", 3)


def test_a_save_waits_for_an_update_and_has_the_last_word(path, waiting, monkeypatch):
    saves, model = [], shared_model("paper")
    with ThreadPoolExecutor(1) as pool:

        def start_saving():
            saves.append(pool.submit(model.save, path))
            assert waiting.wait(60)

        assert during_update(monkeypatch, start_saving) == 0
        saves[0].result()
    assert file_bytes(mlnb.load(path)) == file_bytes(model)


@pytest.mark.parametrize("call", ["train new.tsv", "update other new.tsv", "merge other other", "slim other"])
def test_every_command_that_writes_a_model_waits(path, waiting, call):
    shared_model("paper").save("other")
    before = path.read_bytes()
    with ThreadPoolExecutor(1) as pool, update_lock(path):
        command = pool.submit(run, [*call.split(), "-o", "model.mlnb"])
        assert waiting.wait(300)
        assert path.read_bytes() == before
    assert command.result() == 0
    assert path.read_bytes() != before


@pytest.mark.parametrize(
    "change",
    [
        lambda path: Path("other").replace(path),
        lambda path: path.write_bytes(Path("other").read_bytes()),
        lambda path: path.unlink(),
    ],
    ids=["mv", "cp", "rm"],
)
def test_an_update_does_not_undo_a_change_beneath_it(path, change, monkeypatch, capfd):
    shared_model("paper").save("other")
    left = {}

    def action():
        change(path)
        left.update({each: each.read_bytes() for each in Path().iterdir()})

    assert during_update(monkeypatch, action) == 1
    assert "model.mlnb: another program changed or removed this file" in capfd.readouterr().err
    assert {each: each.read_bytes() for each in Path().iterdir()} == left


def test_without_locks_a_model_can_be_saved_but_not_updated_in_place(path, monkeypatch, capfd):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    shared_model("paper").save(path)
    assert run(["update", "model.mlnb", "new.tsv"]) == 1
    assert "cannot lock: No locks available; name a new file with -o" in capfd.readouterr().err
    assert file_bytes(mlnb.load(path)) == file_bytes(shared_model("paper"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_update_keeps_owner_group_and_permissions(path):
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    assert run(["update", "model.mlnb", "new.tsv"]) == 0
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
    assert "cake" in mlnb.load(path).labels


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second group")
def test_the_group_is_kept_where_the_owner_cannot_be(path, monkeypatch):
    fchown = os.fchown

    def as_ordinary_user(descriptor, owner, group):
        if owner != -1:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        fchown(descriptor, owner, group)

    os.chown(path, 1234, 5678)
    monkeypatch.setattr(os, "fchown", as_ordinary_user)
    shared_model("paper").save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (0, 5678)
