"""What a saved model may replace, and how rival writers take turns."""

import errno
import fcntl
import io
import os
import pickle
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from corpora import file_bytes, shared_model
from file_systems import AWKWARD, as_smb_share, needs_root, refuse

import mlnb
from mlnb.cli.app import run
from mlnb.io.outputs import is_model_file
from mlnb.storage.container import FORMAT_VERSION
from mlnb.storage.model_file import update_lock

CHANGED = "this file has changed since the model was loaded"
SIBLING = "another model made from this file was saved to it"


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
        if operation in (fcntl.LOCK_EX, fcntl.LOCK_SH):
            event.set()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", watched)
    return event


def during_update(action):
    """Run `mlnb update` in place, with `action` while it has the model loaded and reads the documents."""

    def feed():
        with open("pipe.tsv", "w") as pipe:
            os.unlink("pipe.tsv")
            action()
            pipe.write("sponge icing\tcake\n")

    os.mkfifo("pipe.tsv")
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        status = run(["update", "model.mlnb", "pipe.tsv"])
        feeding.result()
    return status


def taught(model, label):
    return model.update([f"all about {label}"], [[label]])


def new_labels(path):
    return set(mlnb.load(path).labels) - set(shared_model("fast").labels)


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
        lambda content: content.replace(b'"format_version":"%d"' % FORMAT_VERSION, b'"format_version":"9"'),
    ],
    ids=["empty", "20 bytes", "cut short", "zeroed", "later format"],
)
def test_a_model_replaces_an_empty_file_or_an_unusable_model(path, change):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(mlnb.ModelError):
        mlnb.load(path)
    shared_model("paper").save(path)
    assert mlnb.load(path).settings.preset == "paper"


@pytest.mark.slow
def test_no_flipped_bit_hides_a_model(path):
    head = path.read_bytes()[:600]
    for bit in range(8 * 150):
        path.write_bytes(head[: bit // 8] + bytes([head[bit // 8] ^ 1 << bit % 8]) + head[bit // 8 + 1 :])
        assert is_model_file(path), bit


def test_a_file_that_appears_during_a_save_is_not_replaced(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: Path("late").write_text("notes"))
    with pytest.raises(mlnb.OutputError, match="late: this file is not an mlnb model"):
        shared_model("fast").save("late")
    assert (Path("late").read_text(), len(os.listdir())) == ("notes", 3)


def test_a_save_waits_for_an_update_and_has_the_last_word(path, waiting):
    saves, model = [], shared_model("paper")
    with ThreadPoolExecutor(1) as pool:

        def start_saving():
            saves.append(pool.submit(model.save, path))
            assert waiting.wait(60)

        assert during_update(start_saving) == 0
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
def test_an_update_does_not_undo_a_change_beneath_it(path, change, capfd):
    shared_model("paper").save("other")
    left = {}

    def action():
        change(path)
        left.update({each: each.read_bytes() for each in Path().iterdir()})

    assert during_update(action) == 1
    assert "model.mlnb: another program changed or removed this file" in capfd.readouterr().err
    assert {each: each.read_bytes() for each in Path().iterdir()} == left


def test_without_locks_a_model_can_be_saved_but_not_updated_in_place(path, monkeypatch, capfd):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    shared_model("paper").save(path)
    assert run(["update", "model.mlnb", "new.tsv"]) == 1
    assert "cannot lock: No locks available; name a new file with -o" in capfd.readouterr().err
    assert file_bytes(mlnb.load(path)) == file_bytes(shared_model("paper"))


@needs_root
def test_an_update_keeps_owner_group_and_permissions(path):
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    assert run(["update", "model.mlnb", "new.tsv"]) == 0
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
    assert "cake" in mlnb.load(path).labels


@needs_root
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


@pytest.mark.parametrize(
    "derive",
    [
        lambda model: model,
        lambda model: taught(taught(model, "jam"), "tea"),
        lambda model: model.slim(),
        lambda model: mlnb.merge([shared_model("fast"), model]),
    ],
    ids=["itself", "update", "slim", "merge"],
)
def test_a_stale_save_is_refused_unless_forced(path, derive):
    stale = derive(mlnb.load(path))
    taught(mlnb.load(path), "cake").save(path)
    with pytest.raises(mlnb.OutputError, match=f"model.mlnb: {CHANGED}"):
        stale.save(path)
    assert (new_labels(path), sorted(os.listdir())) == ({"cake"}, ["model.mlnb", "new.tsv"])
    stale.save(path, force=True)
    stale.save(path)
    assert mlnb.load(path).labels == stale.labels


def test_a_stale_save_does_not_bring_a_forgotten_document_back(path):
    Path("all.csv").write_text("id,text,labels\na,oak bark,tree\nb,pike fin,fish\nc,secret fin,fish\n")
    mlnb.train(Path("all.csv")).save(path)
    stale = mlnb.load(path)
    assert run(["update", "model.mlnb", "--forget", "c"]) == 0
    with pytest.raises(mlnb.OutputError, match=CHANGED):
        taught(stale, "cake").save(path)
    assert b"secret" not in path.read_bytes()


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("loaded", "saved"), [("link", "model.mlnb"), ("model.mlnb", "link")])
def test_a_stale_save_is_refused_under_another_name(path, link, loaded, saved):
    link(path, "link")
    stale = mlnb.load(loaded)
    shared_model("paper").save("other")
    path.write_bytes(Path("other").read_bytes())
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    with pytest.raises(mlnb.OutputError, match=CHANGED):
        stale.save(f"../{saved}")


def test_a_link_that_was_pointed_elsewhere_has_changed(path):
    os.symlink(path, "current")
    stale = mlnb.load("current")
    shared_model("paper").save("newer")
    os.unlink("current")
    os.symlink("newer", "current")
    with pytest.raises(mlnb.OutputError, match=CHANGED):
        stale.save("current")
    taught(stale, "cake").save(path)
    assert (new_labels(path), mlnb.load("current").settings.preset) == ({"cake"}, "paper")


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.utime(path, (1e9, 1e9)),
        lambda path: path.chmod(0o400),
        lambda path: path.write_bytes(path.read_bytes()),
        lambda path: mlnb.load(path).save(path),
        lambda path: path.rename("backup"),
    ],
    ids=["touch", "chmod", "copied back", "saved as it was", "moved away"],
)
def test_a_save_that_undoes_nothing_is_made(path, change):
    model = mlnb.load(path)
    change(path)
    for label in ("cake", "jam"):
        (model := taught(model, label)).save(path)
        model.save(path)
    assert new_labels(path) == {"cake", "jam"}


def test_models_made_one_from_another_are_saved_in_that_order_only(path):
    first = mlnb.load(path)
    second = taught(first, "cake")
    last = taught(taught(second, "jam"), "tea")
    for model in (first, second, last):
        model.save(path)
    for model in (first, second):
        with pytest.raises(mlnb.OutputError, match=SIBLING):
            model.save(path)
    assert new_labels(path) == {"cake", "jam", "tea"}


def test_of_two_models_made_from_one_only_the_first_is_saved_over_it(path):
    loaded = mlnb.load(path)
    taught(loaded, "cake").save(path)
    with pytest.raises(mlnb.OutputError, match=SIBLING):
        taught(loaded, "jam").save(path)
    assert new_labels(path) == {"cake"}


def test_a_model_replaces_any_model_that_it_did_not_come_from(path):
    loaded, trained = mlnb.load(path), shared_model("paper")
    for label in ("cake", "jam"):
        trained.save("other")
        taught(loaded, label).save("other")
        assert new_labels("other") == {label}
    trained.save(path)
    pickle.loads(pickle.dumps(loaded)).save(path)
    assert mlnb.load(path).settings.preset == "fast"


def test_writers_that_try_again_keep_every_update(path):
    def write(label):
        model = mlnb.load(path)
        all_have_loaded.wait(60)
        while True:
            try:
                return taught(model, label).save(path)
            except mlnb.OutputError:
                model = mlnb.load(path)

    labels, all_have_loaded = {f"new{number}" for number in range(8)}, threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, labels))
    assert new_labels(path) == labels


def test_a_save_removes_the_copies_that_killed_writers_left(path):
    script = """
import os
from mlnb.files import atomic_write
os.O_TMPFILE = 0
with atomic_write("model.mlnb") as file:
    file.write(open("model.mlnb", "rb").read())
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    Path(".model.mlnb.0123abcd.tmp").write_bytes(path.read_bytes()[:5000])
    Path(".model.mlnb.4567abcd.tmp").touch()
    os.utime(".model.mlnb.4567abcd.tmp", (1e9, 1e9))
    assert len(os.listdir()) == 5
    shared_model("paper").save(path)
    assert sorted(os.listdir()) == ["model.mlnb", "new.tsv"]


def test_without_locks_only_old_copies_count_as_abandoned(path, monkeypatch):
    for name in (old := ".model.mlnb.0123abcd.tmp", recent := ".model.mlnb.4567abcd.tmp"):
        Path(name).write_bytes(path.read_bytes())
    os.utime(old, (1e9, 1e9))
    monkeypatch.setattr(fcntl, "flock", refuse)
    shared_model("paper").save(path)
    assert sorted(os.listdir()) == [recent, "model.mlnb", "new.tsv"]


@pytest.mark.parametrize("mount", AWKWARD.values(), ids=AWKWARD)
def test_saves_and_updates_work_on_awkward_file_systems(path, monkeypatch, mount):
    Path(".model.mlnb.0123abcd.tmp").write_bytes(path.read_bytes())
    mount(monkeypatch)
    shared_model("fast").save(path)
    stale = mlnb.load(path)
    taught(mlnb.load(path), "jam").save(path)
    assert run(["update", "model.mlnb", "new.tsv"]) == 0
    with pytest.raises(mlnb.OutputError, match=CHANGED):
        stale.save(path)
    assert (new_labels(path), sorted(os.listdir())) == ({"cake", "jam"}, ["model.mlnb", "new.tsv"])


@pytest.mark.parametrize("call", ["predict model.mlnb --text oak", "update model.mlnb new.tsv"])
def test_on_an_smb_share_a_command_waits_for_an_update(path, waiting, monkeypatch, call):
    as_smb_share(monkeypatch)
    with ThreadPoolExecutor(1) as pool, update_lock(path):
        command = pool.submit(run, call.split())
        assert waiting.wait(60)
    assert command.result() == 0
