"""A model's file, its journal, and all who write them: servers, checkpoints, updates and retrainings."""

import errno
import os
import random
import shutil
import time
from pathlib import Path

import httpx
import pytest
from corpora import corpus, micro_f1, shared_model
from server.serving import refusal, running
from storage.released import record

import mlnb
from benchmarks import kills
from mlnb.cli.app import run
from mlnb.corrections import Correction
from mlnb.server.app import make_app
from mlnb.server.limits import CheckpointWaits
from mlnb.server.live_model import CheckpointSchedule, LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry
from mlnb.update.store import ids_of, live_rows
from mlnb.update.store import labels_of as labels_of_rows

TRAINING = "id,text,labels\no,oak bark,tree\np,pike fin,fish\nr,robin song,bird\ne,elm leaf,tree\n"
QUERIES = [*corpus(60, seed=2)[0], "quince w1", "medlar w20"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.csv").write_text(TRAINING)
    retrain()


def retrain(*flags, output="tags.mlnb"):
    return run(["train", "train.csv", "-o", output, *flags])


def server(learns=True, path="tags.mlnb", metrics=None, **waits):
    return LiveModel("tags", path, {}, metrics or Metrics(), learns, CheckpointWaits(**waits))


def teach(live, key, text, *labels, names=None):
    return live.learn([Correction(text, list(labels), key)], [], names or {})[0]


def forget(live, *ids):
    return live.learn([], ids, {})[0]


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


def test_a_checkpoint_keeps_what_comes_meanwhile_and_is_no_swap(monkeypatch, caplog):
    def save(*arguments):
        teach(live, "b", "oak fin", "bird")
        write(*arguments)
        teach(live, "c", "elm fin", "bird")
        assert labels_of(polled(live), "oak song") == [["fish"]]

    live, write = server(), mlnb.Model.save
    teach(live, "a", "oak song", "fish")
    assert count(alone()) == 4
    monkeypatch.setattr(mlnb.Model, "save", save)
    live.checkpoint()
    assert count(alone()) == 5
    for model in (polled(live), mlnb.load("tags.mlnb")):
        assert labels_of(model, "oak song", "oak fin", "elm fin") == [["fish"], ["bird"], ["bird"]]
        assert count(model) == 7
    assert "swapped" not in caplog.text


def test_a_retrained_model_takes_over_saved_and_unsaved_corrections(capfd):
    live = server()
    teach(live, "a", "first draft", "moss", names={"moss": "Mosses"})
    teach(live, "a", "oak song", "moss")
    teach(live, "o", "oak bark", "fish")
    forget(live, "e")
    live.checkpoint()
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
    live.learn(twins, [], {})
    before = Path("tags.mlnb.journal").read_bytes().splitlines()[1:]
    live.checkpoint()
    assert count(alone()) == 6
    assert Path("tags.mlnb.journal").read_bytes().splitlines()[1:] == before


def test_an_update_in_place_and_a_server_lose_nothing_of_each_other():
    live = server()
    teach(live, "a", "oak song", "fish")
    Path("more.csv").write_text("id,text,labels\nm,moss spore,moss\n")
    assert run(["update", "tags.mlnb", "more.csv"]) == 0
    # The server has not seen the new file yet.
    teach(live, "b", "oak fin", "bird")
    live.checkpoint()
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


def test_saving_a_model_that_was_loaded_before_a_checkpoint_loses_nothing():
    live = server()
    teach(live, "a", "oak song", "fish")
    earlier = mlnb.load("tags.mlnb")
    teach(live, "b", "oak fin", "bird")
    forget(live, "a")
    live.checkpoint()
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
    other.checkpoint()
    teach(one, "b", "oak fin", "bird")
    one.checkpoint()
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
    live.checkpoint()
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
    live.checkpoint()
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


@pytest.mark.parametrize("failing", ["tags.mlnb", "tags.mlnb.journal"])
def test_a_failed_checkpoint_loses_nothing_and_is_tried_again_later(monkeypatch, caplog, failing):
    def replace(source, target, real=os.replace, **folders):
        if Path(target).name == failing:
            disk_is_full()
        real(source, target, **folders)

    live = server(after_forgetting=(0, 0))
    teach(live, "a", "oak song", "fish")
    teach(live, "b", "quuxitis", "fish")
    forget(live, "b")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        live.checkpoint_if_due()
        live.checkpoint_if_due()
    assert caplog.text.count("No space left") == 1
    assert count(live.served.model) == count(mlnb.load("tags.mlnb")) == 5
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 60)
    # As a killed checkpoint leaves it.
    shutil.copy("tags.mlnb.journal", ".tags.mlnb.journal.0123abcd.tmp")
    live.checkpoint_if_due()
    assert b"quuxitis" not in on_disk()
    assert count(alone()) == 5


def test_a_larger_model_gets_its_checkpoint_later():
    schedule = CheckpointSchedule(CheckpointWaits(), megabytes=400, last_correction=0)
    schedule.note(100, forgets=False)
    assert [schedule.is_due(now, False) for now in (559, 560)] == [False, True]
    assert schedule.is_due(100, is_urgent=True)
    schedule.note(200, forgets=True)
    schedule.note(230, forgets=True)
    assert [schedule.is_due(now, False) for now in (240, 241)] == [False, True]


@pytest.mark.parametrize("seed", range(3))
def test_replaying_gives_what_the_server_had(seed):
    def state(model):
        store = model.state.store
        rows = live_rows(store)
        identities = (each.tolist() for each in store.identities(rows))
        stored = zip(ids_of(store, rows), labels_of_rows(store, rows), *identities, strict=True)
        return count(model), model.labels, sorted(stored), model.predict(texts, top_k=3)

    draw, live = random.Random(seed), server()
    texts, ids = ["oak bark", "oak song", "elm fin", "pike leaf", "robin bark"], ["o", "a", "b", "c", None]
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
        live.learn(own, draw.sample(ids[:-1], draw.random() < 0.2), {})
        if step % 4 == 3:
            assert state(mlnb.load("tags.mlnb")) == state(live.served.model)
        if step == 20:
            live.checkpoint()


def answers(model):
    return list(model.predict(QUERIES)), list(model.predict(QUERIES, top_k=5))


def correct_a_few(live):
    """A new word, a new label, a training document, and a correction of a correction. Nothing to erase."""
    teach(live, "a", "w1 w7 quince", "L001", "fruit", names={"fruit": "Quince"})
    teach(live, None, corpus(600)[0][4], "L003")
    teach(live, "b", "w20 w21 w3", "moss")
    teach(live, "b", "w20 w21 w3", "L002")


def test_every_reader_gives_the_servers_very_scores():
    shared_model("accurate").save("tags.mlnb")
    live, follower = server(), server(learns=False)
    correct_a_few(live)
    assert answers(live.served.model) != answers(shared_model("accurate"))
    for step in range(2):
        for model in (polled(follower), server().served.model, mlnb.load("tags.mlnb")):
            assert answers(model) == answers(live.served.model), step
        live.checkpoint()
        forget(live, "a", "9")
        teach(live, "c", "w2 w30 medlar", "fruit")


def test_a_checkpoint_that_need_not_erase_changes_no_answer():
    shared_model("accurate").save("tags.mlnb")
    correct_a_few(live := server())
    before = answers(live.served.model)
    live.checkpoint()
    assert answers(live.served.model) == answers(alone()) == before


def test_the_gauge_counts_the_changes_that_the_file_lacks():
    def gauge():
        return metrics.registry.get_sample_value("mlnb_unfolded_changes", {"model": "tags"})

    shared_model("accurate").save("tags.mlnb")
    live = server(metrics=(metrics := Metrics()))
    # The first checkpoint saves pending edits, and the second has to rebuild.
    for change in (lambda: teach(live, "a", "w1 quince", "L001"), lambda: forget(live, "a")):
        assert gauge() == 0
        change()
        assert gauge() == 1
        live.checkpoint()
    assert gauge() == 0


def test_a_model_of_format_1_is_migrated_at_its_first_checkpoint(tmp_path_factory):
    shutil.copy(record.unpack("broad-1", "accurate", tmp_path_factory.mktemp("old")), "tags.mlnb")
    old, live = mlnb.load("tags.mlnb"), server()
    live.checkpoint_if_due()
    assert alone().describe()["format_version"] == 1
    teach(live, "a", "quince jam", "s1", "fruit", names={"fruit": "Fruit"})
    live.checkpoint_if_due()
    teach(live, "b", "medlar jam", "s2")
    assert alone().describe()["format_version"] == 3
    assert alone().describe()["sources"] == shared_model("accurate").describe()["sources"]
    texts, truth = (each[:100] for each in record.Corpus().documents(700)[:2])
    for model in (live.served.model, mlnb.load("tags.mlnb")):
        assert labels_of(model, "quince jam", "medlar jam") == [["fruit", "s1"], ["s2"]]
        assert (count(model), {*model.labels}) == (count(old) + 2, {*old.labels, "fruit"})
        assert micro_f1(model.predict(texts), truth) > micro_f1(old.predict(texts), truth) - 0.05


def stored_ids(model):
    return ids_of(model.state.store, live_rows(model.state.store))


def train_on_copies(before=""):
    Path("train.csv").write_text("text,labels\n" + before + "oak bark,tree\n" * 3 + "pike fin,fish\n")
    assert retrain() == 0


@pytest.mark.parametrize("is_saved", [False, True])
def test_forgetting_a_row_number_removes_one_of_its_copies(is_saved):
    train_on_copies()
    live = server()
    assert [forget(live, "1").changes.forgotten for _ in range(2)] == [1, 0]
    if is_saved:
        live.checkpoint()
    for model in (live.served.model, server().served.model, mlnb.load("tags.mlnb")):
        assert stored_ids(model) == ["2", "3", "4"]
    train_on_copies(before="robin song,bird\n")
    for model in (polled(live), mlnb.load("tags.mlnb")):
        first, *copies, last = stored_ids(model)
        assert (first, len(copies), last) == ("1", 2, "5")


@pytest.mark.slow
def test_a_forgotten_row_number_is_one_row_after_a_kill_too():
    train_on_copies()
    with running("tags.mlnb", "--learn") as client:
        assert client.post("/learn", json={"forget": ["1"]}).json()["forgotten"] == 1
        client.process.kill()
    assert stored_ids(mlnb.load("tags.mlnb")) == ["2", "3", "4"]
    with running("tags.mlnb", "--learn") as client:
        assert client.get("/models").json()["models"][0]["documents"] == 3
        assert client.post("/learn", json={"forget": ["1", "2"]}).json()["forgotten"] == 1


@pytest.mark.slow
def test_kills_lose_nothing(tmp_path):
    (tmp_path / "kills").mkdir()
    counts = kills.run(tmp_path / "kills", kills=2, documents=300, longest=2.5, seed=1)
    assert counts["kills"] == 2
    assert counts["checkpoints finished"] > 0
    assert counts["requests acknowledged"] > 0 < counts["predictions"]
