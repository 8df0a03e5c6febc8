"""A model's file, its journal, and all who write them: servers, folds, updates and retrainings."""

import errno
import os
import random
import shutil
from pathlib import Path

import httpx
import pytest
from mlnb.model.corrections import Correction, Corrections, stored_labels
from server.serving import refusal

import mlnb
from benchmarks import kills
from mlnb.cli.app import run
from mlnb.server import live_model
from mlnb.server import live_model as fold_schedule
from mlnb.server.app import make_app
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry
from mlnb.storage import journal as journal_file

TRAINING = "id,text,labels\no,oak bark,tree\np,pike fin,fish\nr,robin song,bird\ne,elm leaf,tree\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAINING)
    retrain()


def retrain(*flags, output="tags.mlnb"):
    return run(["train", "train.csv", "-o", output, *flags])


def server(learns=True, path="tags.mlnb"):
    return live_model.LiveModel("tags", path, {}, Metrics(), learns)


def teach(live, key, text, *labels, names=None):
    return live.learn(Corrections([Correction(text, list(labels), key)], (), names or {}), [])


def forget(live, *ids):
    return live.learn(Corrections(), ids)


def polled(live):
    live.poll()
    live.poll()
    return live.served.model


def labels_of(model, *texts):
    return [sorted(each.labels) for each in model.predict(texts)]


def count(model):
    return model.describe()["documents"]


def on_disk():
    return b"".join(each.read_bytes() for each in Path().iterdir() if "mlnb" in each.name)


def alone():
    """The model file without its journal."""
    return mlnb.load(shutil.copy("tags.mlnb", "copy"))


def test_a_fold_keeps_what_comes_meanwhile_and_is_no_swap(monkeypatch, caplog):
    def save(*arguments):
        teach(live, "b", "oak fin", "bird")
        write(*arguments)
        teach(live, "c", "elm fin", "bird")
        assert labels_of(polled(live), "oak song") == [["fish"]]

    live, write = server(), mlnb.Model.save
    teach(live, "a", "oak song", "fish")
    assert count(alone()) == 4
    monkeypatch.setattr(mlnb.Model, "save", save)
    live.fold()
    assert count(alone()) == 5
    for model in (polled(live), mlnb.load("tags.mlnb")):
        assert labels_of(model, "oak song", "oak fin", "elm fin") == [["fish"], ["bird"], ["bird"]]
        assert count(model) == 7
    assert "swapped" not in caplog.text


def test_a_retrained_model_takes_over_folded_and_unfolded_corrections(capfd):
    live = server()
    teach(live, "a", "first draft", "moss", names={"moss": "Mosses"})
    teach(live, "a", "oak song", "moss")
    teach(live, "o", "oak bark", "fish")
    forget(live, "e")
    live.fold()
    assert b"draft" not in on_disk()
    teach(live, None, "pike song", "tree")
    capfd.readouterr()
    assert retrain() == 0
    assert "to start afresh without them, delete that file" in capfd.readouterr().err
    for model in (polled(live), mlnb.load("tags.mlnb")):
        assert labels_of(model, "oak song", "oak bark", "pike song") == [["moss"], ["fish"], ["tree"]]
        assert (model.predict(["oak song"])[0].names, count(model)) == (["Mosses"], 5)
    os.remove("tags.mlnb.journal")
    assert count(mlnb.load("tags.mlnb")) == 4


def test_twins_that_an_undo_restored_keep_their_own_labels_in_the_journal():
    live = server()
    twins = [Correction("oak song", [label], None, False) for label in ("tree", "bird")]
    live.learn(Corrections(twins), [])
    before = Path("tags.mlnb.journal").read_bytes().splitlines()[1:]
    live.fold()
    assert count(alone()) == 6
    assert Path("tags.mlnb.journal").read_bytes().splitlines()[1:] == before


def test_an_update_in_place_and_a_server_lose_nothing_of_each_other():
    live = server()
    teach(live, "a", "oak song", "fish")
    Path("more.csv").write_text("id,text,labels\nm,moss spore,moss\n")
    assert run(["update", "tags.mlnb", "more.csv"]) == 0
    # The server has not seen the new file yet.
    teach(live, "b", "oak fin", "bird")
    live.fold()
    for model in (mlnb.load("tags.mlnb"), polled(live)):
        assert labels_of(model, "oak song", "oak fin", "moss spore") == [["fish"], ["bird"], ["moss"]]
        assert count(model) == 7


def test_what_an_update_removes_leaves_the_journal_too():
    live = server()
    teach(live, "secret-id", "quuxitis song", "fish")
    teach(live, "b", "oak fin", "bird", "moss")
    assert run(["update", "tags.mlnb", "--forget", "secret-id", "--merge-label", "moss", "tree"]) == 0
    assert b"quuxitis" not in on_disk()
    assert b"secret-id" not in on_disk()
    retrain()
    assert labels_of(mlnb.load("tags.mlnb"), "oak fin") == [["bird", "tree"]]
    assert count(polled(live)) == 5


def test_saving_a_model_that_was_loaded_before_a_fold_loses_nothing():
    live = server()
    teach(live, "a", "oak song", "fish")
    earlier = mlnb.load("tags.mlnb")
    teach(live, "b", "oak fin", "bird")
    forget(live, "a")
    live.fold()
    with pytest.raises(mlnb.OutputError, match="has changed since the model was loaded"):
        earlier.save("tags.mlnb")
    earlier.save("tags.mlnb", force=True)
    assert (labels_of(polled(live), "oak fin"), count(live.served.model)) == ([["bird"]], 5)


def test_servers_share_the_journal():
    one, other, reader = server(), server(), server(learns=False)
    teach(one, "a", "oak song", "fish")
    assert teach(other, "a", "oak song", "bird").changes.replaced == 1
    reader.poll()
    assert labels_of(reader.served.model, "oak song") == [["bird"]]
    other.fold()
    teach(one, "b", "oak fin", "bird")
    one.fold()
    for live in (one, other, reader):
        assert labels_of(polled(live), "oak song", "oak fin") == [["bird"], ["bird"]]
        assert count(live.served.model) == 6


def test_a_model_that_cannot_take_corrections_does_not_get_in_their_way(capfd, caplog):
    live = server()
    teach(live, "a", "oak song", "fish")
    before = on_disk()
    # Before the work: the documents are not even looked for.
    assert run(["train", "missing.csv", "-o", "tags.mlnb", "--preset", "fast"]) == 1
    assert "could not take the corrections in" in capfd.readouterr().err
    with pytest.raises(mlnb.OutputError, match="choose another name, or delete that file first"):
        mlnb.load("tags.mlnb").slim().save("tags.mlnb")
    assert run(["predict", "tags.mlnb", "train.csv", "-o", "tags.mlnb.journal", "--force"]) == 2
    assert on_disk() == before
    retrain("--preset", "fast", output="fast")
    os.replace("fast", "tags.mlnb")
    before = on_disk()
    assert count(mlnb.load("tags.mlnb")) == count(server(learns=False).served.model) == 4
    assert caplog.text.count("its corrections are left out") == 2
    assert labels_of(polled(live), "oak song") == [["fish"]]
    live.fold()
    assert on_disk() == before


def test_a_damaged_journal_stops_readers_but_not_a_running_server(caplog):
    live, reader = server(), server(learns=False)
    teach(live, "a", "oak song", "fish")
    teach(live, "b", "oak fin", "bird")
    file = Path("tags.mlnb.journal")
    file.write_bytes(file.read_bytes().replace(b"song", b"sung"))
    with pytest.raises(mlnb.ModelError, match=r"tags\.mlnb\.journal, line 2: the journal is damaged"):
        mlnb.load("tags.mlnb")
    assert count(polled(reader)) == 4
    assert caplog.text.count("still serving the earlier tags") == 1


def test_repointing_a_link_says_that_the_corrections_stay_behind(caplog):
    os.symlink("tags.mlnb", "link")
    live = server(path="link")
    teach(live, "a", "oak song", "fish")
    live.fold()
    assert os.path.islink("link")
    assert count(alone()) == 5
    retrain(output="next.mlnb")
    os.remove("link")
    os.symlink("next.mlnb", "link")
    assert count(polled(live)) == 4
    assert "its corrections stay with the file that link led to before" in caplog.text


def disk_is_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
async def test_a_full_disk_refuses_a_request_and_changes_nothing(monkeypatch):
    registry = ModelRegistry(["tags.mlnb"], {}, Metrics(), learns=True)
    registry.warm_up()
    body = {"documents": [{"text": "oak song", "labels": ["moss"]}], "forget": ["o"]}
    transport = httpx.ASGITransport(make_app(registry, None, Metrics(), None))
    async with httpx.AsyncClient(transport=transport, base_url="http://mlnb") as client:
        before = registry.find(None), on_disk()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", disk_is_full)
            assert "No space left" in refusal(await client.post("/learn", json=body), 507)
        assert (registry.find(None), on_disk()) == before
        assert (await client.post("/learn", json=body)).json()["forgotten"] == 1


@pytest.mark.parametrize("failing", [(os, "fsync"), (journal_file, "atomic_write")], ids=["model", "journal"])
def test_a_failed_fold_loses_nothing_and_is_tried_again_later(monkeypatch, caplog, failing):
    monkeypatch.setattr(fold_schedule, "AFTER_FORGETTING", (0, 0))
    live = server()
    teach(live, "a", "oak song", "fish")
    teach(live, "b", "quuxitis", "fish")
    forget(live, "b")
    with monkeypatch.context() as patch:
        patch.setattr(*failing, disk_is_full)
        live.checkpoint_if_due()
        live.checkpoint_if_due()
    assert caplog.text.count("No space left") == 1
    assert count(live.served.model) == count(mlnb.load("tags.mlnb")) == 5
    monkeypatch.setattr(fold_schedule, "SECONDS_AFTER_FAILURE", 0)
    # As a killed fold leaves it.
    shutil.copy("tags.mlnb.journal", ".tags.mlnb.journal.0123abcd.tmp")
    live.checkpoint_if_due()
    assert b"quuxitis" not in on_disk()
    assert count(alone()) == 5


def test_a_larger_model_is_folded_later():
    schedule = fold_schedule.CheckpointSchedule(megabytes=400, last_correction=0)
    schedule.note(100, forgets=False)
    assert [schedule.is_due(now, False) for now in (559, 560)] == [False, True]
    assert schedule.is_due(100, is_urgent=True)
    schedule.note(200, forgets=True)
    schedule.note(230, forgets=True)
    assert [schedule.is_due(now, False) for now in (240, 241)] == [False, True]


@pytest.mark.parametrize("seed", range(3))
def test_replaying_gives_what_the_server_had(seed):
    def state(model):
        return count(model), model.labels, [stored_labels(model._snapshot, [each]) for each in documents]

    draw, live = random.Random(seed), server()
    texts, ids = ["oak bark", "oak song", "elm fin", "pike leaf", "robin bark"], ["o", "a", "b", "c", None]
    documents = [Correction(text, [], key) for text in texts for key in ids]
    for step in range(40):
        own = [
            Correction(
                draw.choice(texts),
                draw.sample(["tree", "fish", "moss"], 2),
                draw.choice(ids),
                draw.random() < 0.8,
            )
            for _ in range(draw.randrange(3))
        ]
        live.learn(Corrections(own), draw.sample(ids[:-1], draw.random() < 0.2))
        if step % 4 == 3:
            assert state(mlnb.load("tags.mlnb")) == state(live.served.model)
        if step == 20:
            live.fold()


def test_kills_lose_nothing(tmp_path):
    (tmp_path / "kills").mkdir()
    counts = kills.run(tmp_path / "kills", kills=2, documents=300, longest=2.5, seed=1)
    assert counts["kills"] == 2
    assert counts["folds finished"] > 0
    assert counts["requests acknowledged"] > 0 < counts["predictions"]
