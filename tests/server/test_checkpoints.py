"""A model's file, its history, and all who write them: servers, checkpoints, updates and retrainings."""

import errno
import os
import random
import shutil
import time
from pathlib import Path

import pytest
from corpora import corpus, micro_f1, shared_model
from model.same_counts import counts_of
from server.serving import running
from server.teachers import changes_of, forget, on_disk, polled, teach, undo
from server.teachers import live_model as server
from storage.released import record

import mlnb
from benchmarks import kills
from mlnb.cli.app import run
from mlnb.corrections import Correction
from mlnb.model.history import revert_changes
from mlnb.server.limits import CheckpointWaits
from mlnb.server.live_model import CheckpointSchedule
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching
from mlnb.storage.history import Selection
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


def labels_of(model, *texts):
    return [sorted(each.labels) for each in model.predict(texts)]


def count(model):
    return model.describe()["documents"]


def alone():
    """The model file without its history."""
    return mlnb.load(shutil.copy("tags.mlnb", "copy"))


def test_a_checkpoint_keeps_what_comes_meanwhile_and_is_no_swap(monkeypatch, caplog):
    def replace(*arguments, real=os.replace, **folders):
        teach(live, "b", "oak fin", "bird")
        real(*arguments, **folders)
        teach(live, "c", "elm fin", "bird")
        assert labels_of(polled(live), "oak song") == [["fish"]]

    live = server()
    teach(live, "a", "oak song", "fish")
    assert count(alone()) == 4
    monkeypatch.setattr(os, "replace", replace)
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
    assert b"draft" not in Path("tags.mlnb").read_bytes()
    teach(live, None, "pike song", "tree")
    capfd.readouterr()
    assert retrain() == 0
    said = capfd.readouterr().err
    assert "corrections carried over: 3; erased documents kept out: 1" in said
    assert "5 documents" in said
    for model in (polled(live), mlnb.load("tags.mlnb")):
        assert labels_of(model, "oak song", "oak bark", "pike song") == [["moss"], ["fish"], ["tree"]]
        assert (model.predict(["oak song"])[0].names, count(model)) == (["Mosses"], 5)
    live.close()
    os.remove("tags.mlnb.history")
    assert (retrain(), count(mlnb.load("tags.mlnb"))) == (0, 4)


def test_copies_in_one_request_keep_their_own_labels():
    live = server()
    live.teach(Teaching([Correction("oak song", [label], None, False) for label in ("tree", "bird")]))
    assert [each.after for each in changes_of()] == [["tree"], ["bird"]]
    assert count(mlnb.load("tags.mlnb")) == 6
    assert (retrain(), count(alone())) == (0, 6)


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


def test_what_an_update_removes_leaves_the_history_too():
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


def test_servers_share_the_history():
    one, other, reader = server(), server(), server(learns=False)
    teach(one, "a", "oak song", "fish")
    assert teach(other, "a", "oak song", "bird").replaced == 1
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
    live.poll()
    before = on_disk()
    # Before the work: the documents are not even looked for.
    assert run(["train", "missing.csv", "-o", "tags.mlnb", "--preset", "fast"]) == 1
    assert "could not take the corrections in" in capfd.readouterr().err
    with pytest.raises(mlnb.OutputError, match="choose another name, or delete that file first"):
        mlnb.load("tags.mlnb").slim().save("tags.mlnb")
    assert run(["predict", "tags.mlnb", "train.csv", "-o", "tags.mlnb.history", "--force"]) == 2
    assert on_disk() == before
    retrain("--preset", "fast", output="fast")
    os.replace("fast", "tags.mlnb")
    before = on_disk()
    assert count(mlnb.load("tags.mlnb")) == count(server(learns=False).served.model) == 4
    assert caplog.text.count("its changes are left out") == 2
    assert labels_of(polled(live), "oak song") == [["fish"]]
    live.checkpoint()
    assert on_disk() == before


def test_a_damaged_history_stops_readers_but_not_a_running_server(caplog):
    reader = server(learns=False)
    Path("tags.mlnb.history").write_text("Dear diary" * 100)
    with pytest.raises(mlnb.ModelError, match=r"tags\.mlnb\.history: this is not an mlnb history"):
        mlnb.load("tags.mlnb")
    assert count(polled(reader)) == 4
    assert caplog.text.count("still serving the earlier tags") == 1


def test_a_link_keeps_its_history_and_leaves_no_erased_text_behind():
    os.symlink("tags.mlnb", "link")
    live = server("link")
    teach(live, "a", "oak song", "fish")
    forget(live, "r")
    retrain(output="next.mlnb")
    os.remove("link")
    os.symlink("next.mlnb", "link")
    for model in (polled(live), mlnb.load("link")):
        assert (labels_of(model, "oak song"), stored_ids(model)) == ([["fish"]], ["o", "p", "e", "a"])
    live.checkpoint()
    assert os.path.islink("link")
    assert b"robin" not in on_disk()


def test_a_link_follows_the_history_of_its_file_too():
    teach(server(), "a", "quuxitis song", "fish")
    os.symlink("tags.mlnb", "link.mlnb")
    assert count(mlnb.load("link.mlnb")) == 5
    assert run(["update", "link.mlnb", "--forget", "a"]) == 0
    assert b"quuxitis" not in on_disk()


@pytest.mark.parametrize("is_taught_again", [False, True])
def test_a_server_erases_from_the_history_of_a_links_file_too(is_taught_again):
    teach(direct := server(), "a", "quuxitis song", "fish")
    direct.close()
    os.symlink("tags.mlnb", "link.mlnb")
    forget(live := server("link.mlnb"), "a")
    if is_taught_again:
        teach(live, "a", "quuxitis song", "bird")
    live.close()
    assert (b"quuxitis" in on_disk()) == is_taught_again
    assert count(mlnb.load("link.mlnb")) == count(mlnb.load("tags.mlnb")) == 4 + is_taught_again


@pytest.mark.parametrize("is_link", [False, True])
def test_an_undone_text_is_erased_by_a_command_on_another_name(is_link):
    undo(live := server(), teach(live, "a", "quuxitis song", "fish"))
    live.close()
    if is_link:
        os.symlink("tags.mlnb", "link.mlnb")
        assert run(["update", "link.mlnb", "--forget", "a"]) == 0
    else:
        assert run(["update", "tags.mlnb", "--forget", "a", "-o", "new.mlnb"]) == 0
        mlnb.load(shutil.move("new.mlnb", "tags.mlnb"))
    assert b"quuxitis" not in on_disk()


def test_forgetting_again_finishes_what_a_full_disk_cut_short(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", disk_is_full)
        assert run(["update", "tags.mlnb", "--forget", "r"]) == 1
    assert b"robin" in on_disk()
    assert run(["update", "tags.mlnb", "--forget", "typo"]) == 2
    assert run(["update", "tags.mlnb", "--forget", "r"]) == 0
    assert b"robin" not in on_disk()


def test_a_clean_stop_leaves_the_model_whole():
    live = server()
    teach(live, "a", "oak song", "fish")
    forget(live, "r")
    live.close()
    assert (labels_of(alone(), "oak song"), count(alone())) == ([["fish"]], 4)
    assert b"robin" not in on_disk()


@pytest.mark.slow
def test_sigterm_is_a_clean_stop():
    with running("tags.mlnb", "--learn") as client:
        client.post("/learn", json={"documents": [{"text": "oak song", "labels": ["fish"]}]})
    assert count(alone()) == 5


def test_an_older_model_does_not_bring_an_erased_record_back():
    older = Path("tags.mlnb").read_bytes()
    assert run(["update", "tags.mlnb", "--forget", "r"]) == 0
    Path("tags.mlnb").write_bytes(older)
    assert stored_ids(mlnb.load("tags.mlnb")) == ["o", "p", "e"]
    server(after_forgetting=(0, 0)).checkpoint_if_due()
    assert b"robin" not in on_disk()


def test_an_undo_leaves_later_training_data_alone():
    live = server()
    undo(live, teach(live, "new", "ash key", "fish"))
    undo(live, teach(live, "o", "oak bark", "fish"))
    Path("train.csv").write_text(TRAINING.replace("oak bark,tree", "oak bark,bird") + "new,ash key,tree\n")
    assert retrain() == 0
    model = mlnb.load("tags.mlnb")
    assert (labels_of(model, "oak bark", "ash key"), count(model)) == ([["bird"], ["tree"]], 5)


def test_a_correction_yields_to_a_mended_training_file_and_says_so(capfd):
    teach(server(), "o", "oak bark", "fish")
    Path("train.csv").write_text(TRAINING.replace("oak bark,tree", "oak bark,bird"))
    assert retrain() == 0
    assert "1 of the corrections did not carry over" in capfd.readouterr().err
    assert labels_of(mlnb.load("tags.mlnb"), "oak bark") == [["bird"]]


@pytest.mark.parametrize(
    ("row", "is_added_again", "documents"),
    [("r,robin song,bird", False, 3), ("r,robin song,bird", True, 4), ("r,wren nest,bird", False, 4)],
)
def test_an_erased_record_stays_out_until_it_is_added_again_and_its_id_is_free(
    row, is_added_again, documents
):
    assert run(["update", "tags.mlnb", "--forget", "r"]) == 0
    Path("again.csv").write_text(f"id,text,labels\n{row}\n")
    if is_added_again:
        assert run(["update", "tags.mlnb", "again.csv"]) == 0
    Path("train.csv").write_text(TRAINING.replace("r,robin song,bird", row))
    assert (retrain(), count(mlnb.load("tags.mlnb"))) == (0, documents)


@pytest.mark.parametrize("by_command", [False, True])
def test_a_record_that_only_the_history_has_can_be_erased(by_command):
    live = server(after_forgetting=(0, 0))
    undo(live, teach(live, "secret-id", "quuxitis", "fish"))
    if by_command:
        assert run(["update", "tags.mlnb", "--forget", "secret-id"]) == 0
    else:
        assert forget(live, "secret-id").unknown_ids == []
        live.checkpoint_if_due()
    assert b"quuxitis" not in on_disk()
    assert b"secret-id" not in on_disk()


@pytest.mark.parametrize("next_use", [lambda: mlnb.load("tags.mlnb"), retrain], ids=["load", "retrain"])
def test_what_was_forgotten_elsewhere_leaves_the_history_once_that_model_is_moved_back(next_use):
    live = server()
    teach(live, "a", "quuxitis song", "fish")
    live.close()
    assert run(["update", "tags.mlnb", "--forget", "a", "-o", "new.mlnb"]) == 0
    assert count(mlnb.load("tags.mlnb")) == 5
    os.replace("new.mlnb", "tags.mlnb")
    next_use()
    assert b"quuxitis" not in on_disk()
    assert count(mlnb.load("tags.mlnb")) == 4


@pytest.mark.parametrize("text", ["oak bark", "oak gall"])
def test_a_record_that_was_forgotten_elsewhere_and_added_again_stays(text):
    teach(server(), "a", "elm fin", "fish")
    Path("again.csv").write_text(f"id,text,labels\no,{text},bird\n")
    assert run(["update", "tags.mlnb", "again.csv", "--forget", "o", "-o", "new.mlnb"]) == 0
    os.replace("new.mlnb", "tags.mlnb")
    assert ["o" in stored_ids(mlnb.load("tags.mlnb")) for _ in range(2)] == [True, True]


@pytest.mark.parametrize("labels", [("tree", "fish"), ("warm", "cold")])
def test_a_deleted_models_history_is_set_aside_for_an_unrelated_one(labels, capfd):
    live = server()
    teach(live, "a", "quuxitis song", "fish")
    live.close()
    os.remove("tags.mlnb")
    Path("train.csv").write_text("text,labels\nred,{}\ngreen,{}\n".format(*labels))
    assert (retrain(), count(mlnb.load("tags.mlnb")), changes_of()) == (0, 2, [])
    (aside,) = Path().glob("tags.mlnb.history.*")
    assert aside.name in capfd.readouterr().err
    aside.rename("kept.history")
    assert [each.id for each in changes_of("kept")] == ["a"]
    assert b"quuxitis" not in on_disk()


def test_a_deleted_models_history_goes_to_its_retraining():
    live = server()
    teach(live, "a", "oak song", "fish")
    live.close()
    os.remove("tags.mlnb")
    assert (retrain(), count(alone())) == (0, 5)


def test_a_model_with_other_labels_that_is_moved_in_takes_nothing_over(caplog):
    live = server()
    teach(live, "a", "oak song", "fish")
    mlnb.train(["red", "green"], [["warm"], ["cold"]]).save("other")
    os.replace("other", "tags.mlnb")
    assert count(mlnb.load("tags.mlnb")) == 2
    assert "the history of a model with other labels" in caplog.text
    assert count(polled(live)) == 5


def test_an_update_and_a_server_that_change_one_record_are_entered_in_turn():
    live = server()
    teach(live, "o", "oak bark", "fish", user="ada")
    model = mlnb.load("tags.mlnb").update(
        [{"id": "o", "text": "oak bark", "labels": "moss"}], replace=True, user="bo"
    )
    teach(live, "o", "oak bark", "bird", user="ada")
    teach(live, "a", "oak song", "bird", user="ada")
    for _ in range(2):
        model.save("tags.mlnb")
    changes = [(each.user, each.before, each.after) for each in changes_of() if each.id == "o"]
    assert changes == [("ada", ["tree"], ["fish"]), ("ada", ["fish"], ["bird"]), ("bo", ["bird"], ["moss"])]
    for each in (alone(), polled(live)):
        assert (labels_of(each, "oak bark"), count(each)) == ([["moss"]], 5)


def test_a_model_of_numbered_features_has_a_history_too():
    Path("rows.txt").write_text("7 1:2 2:1\n8 3:1 4:2\n7 1:1 5:1\n")
    Path("fix.txt").write_text("9 3:1 4:2\n8 7:1\n")
    assert run(["train", "rows.txt", "-o", "rows.mlnb"]) == 0
    before = counts_of(mlnb.load("rows.mlnb"))
    assert run(["update", "rows.mlnb", "fix.txt", "--replace"]) == 0
    corrected = counts_of(mlnb.load("rows.mlnb"))
    assert [(each.before, each.after) for each in changes_of("rows.mlnb")] == [(["8"], ["9"]), (None, ["8"])]
    assert run(["train", "rows.txt", "-o", "rows.mlnb"]) == 0
    assert counts_of(mlnb.load("rows.mlnb")) == corrected != before
    revert_changes("rows.mlnb", Selection([1, 2]), "ada", False, 1)
    assert counts_of(mlnb.load("rows.mlnb")) == before


def test_python_begins_a_history_only_for_a_named_user():
    model = mlnb.load("tags.mlnb")
    model.update(["oak song"], [["fish"]], replace=True).save("plain.mlnb")
    model.update(["oak song"], [["fish"]], replace=True, user="ada").save("named.mlnb")
    assert [each.name for each in Path().glob("*.history")] == ["named.mlnb.history"]
    (change,) = changes_of("named.mlnb")
    assert (change.user, list(change.suggested)) == ("ada", model.predict(["oak song"])[0].labels)


def disk_is_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_failed_checkpoint_loses_nothing_and_is_tried_again_later(monkeypatch, caplog):
    live = server(after_forgetting=(0, 0))
    teach(live, "a", "oak song", "fish")
    teach(live, "b", "quuxitis", "fish")
    forget(live, "b")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", disk_is_full)
        live.checkpoint_if_due()
        live.checkpoint_if_due()
    assert caplog.text.count("No space left") == 1
    assert count(live.served.model) == count(mlnb.load("tags.mlnb")) == 5
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 60)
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
    for step in range(25):
        own = [
            Correction(
                draw.choice(texts),
                draw.sample(["tree", "fish", "moss"], 2),
                draw.choice(ids),
                draw.random() < 0.8,
            )
            for _ in range(draw.randrange(3))
        ]
        done, warnings = live.teach(Teaching(own, draw.sample(ids[:-1], draw.random() < 0.2)))
        # Until the checkpoint, a reader lacks what an erased or overruled document did to the scores.
        differs = done.erases or bool(warnings)
        compared = slice(-1 if differs else None)
        assert state(mlnb.load("tags.mlnb"))[compared] == state(live.served.model)[compared]
        if differs or step == 20:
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
    assert [forget(live, "1").forgotten for _ in range(2)] == [1, 0]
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
