"""A released journal: reading it after a crash or damage, and moving it into a history."""

import json
import lzma
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from server.teachers import changes_of, forget, live_model, on_disk, teach
from storage.journals import write_journal
from storage.released import record

import mlnb
from mlnb.cli.app import run
from mlnb.corrections import Correction, batch_of
from mlnb.errors import ModelError
from mlnb.model.history import revert_changes
from mlnb.records import NO_SCHEMA
from mlnb.settings import Settings
from mlnb.storage.history import Selection
from mlnb.storage.journal import read_journal
from mlnb.strings import Strings
from mlnb.text.words import string_keys
from mlnb.training.blocks import block_of
from mlnb.update.history.journal import replayed
from mlnb.update.history.versions import stored_at
from mlnb.update.store import live_rows

ENTRIES = [{"documents": [Correction(f"entry {number} ä", ["tree"])]} for number in (1, 2, 3)]
ROWS = [{"id": "o", "text": "oak bark", "label": "tree"}, {"id": "p", "text": "pike fin", "label": "fish"}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tags.mlnb"


def sequences(path):
    return [each.sequence for each in read_journal(path).entries]


def test_a_journal_cut_anywhere_keeps_its_whole_entries(path):
    content = (file := write_journal(path, *ENTRIES)).read_bytes()
    for length in range(len(content)):
        file.write_bytes(content[:length])
        assert sequences(path) == [1, 2, 3][: max(content[:length].count(b"\n") - 1, 0)]


def test_damage_is_an_error_with_its_line_unless_it_is_in_the_last_entry(path, caplog):
    content = (file := write_journal(path, *ENTRIES)).read_bytes()
    for place in range(len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        if (line := content[:place].count(b"\n") + 1) < 4:
            with pytest.raises(ModelError, match=f"tags.mlnb.journal, line {line}: "):
                read_journal(path)
        else:
            assert sequences(path) == [1, 2]
    assert "the last entry is torn or damaged" in caplog.text


def test_zeros_from_a_power_cut_are_dropped(path):
    file = write_journal(path, *ENTRIES)
    file.write_bytes(file.read_bytes() + bytes(5000))
    assert sequences(path) == [1, 2, 3]
    file.write_bytes(bytes(5000))
    assert read_journal(path).id is None


def pinned(model, texts):
    return [sorted(each.labels) if set(each.scores) <= {1} else None for each in model.predict(list(texts))]


@pytest.mark.parametrize("kind", ["journal", "journal-folded", "journal-forgets", "old-journal"])
def test_a_released_journal_moves_into_the_history_whole(kind, tmp_path):
    path = record.unpack("0.2.0", kind, tmp_path)
    entries, before = read_journal(path).entries, mlnb.load(path)
    assert sorted(os.listdir(tmp_path)) == [path.name, f"{path.name}.journal"]
    live = live_model(path)
    # A kill at this moment leaves both.
    assert mlnb.load(path).describe()["documents"] == before.describe()["documents"]
    live.checkpoint_if_due()
    live.close()
    assert sorted(os.listdir(tmp_path)) == [path.name, f"{path.name}.history"]
    changes = changes_of(path)
    assert len({each.request for each in changes}) == len(entries)
    assert (record.SECRET.encode() in on_disk(tmp_path)) == (kind == "journal")

    corrected = record_of(kind)["inputs"]["corrected"]
    expected, documents = list(map(sorted, corrected.values())), before.describe()["documents"]
    for model in (mlnb.load(path), mlnb.load(shutil.copy(path, tmp_path / "alone"))):
        assert (pinned(model, corrected), model.describe()["documents"]) == (expected, documents)
    corpus = record.Corpus()
    mlnb.train(*corpus.documents(299, record.LABEL_COUNT), calibrate=False).save(path)
    assert pinned(mlnb.load(path), corrected) == expected


def record_of(kind):
    return json.loads(lzma.decompress((record.FOLDER / "0.2.0" / f"{kind}.json.xz").read_bytes()))


def journalled_model(path):
    mlnb.train(ROWS).save(path)
    key = int(string_keys(Strings.of(["gone"]))[0])
    drafts = [Correction("oak bark", [label], "o") for label in ("fish", "moss")]
    secret = Correction("quuxitis", ["tree"], "gone")
    write_journal(
        path,
        *({"documents": [each], "names": {"moss": "Mosses"}} for each in (*drafts, secret)),
        {"forget": [key]},
    )


def test_a_retraining_takes_a_journal_over_and_deletes_it(path):
    journalled_model(path)
    mlnb.train(ROWS).save(path)
    (answer,) = mlnb.load(path).predict(["oak bark"])
    assert (answer.labels, answer.names) == (["moss"], ["Mosses"])
    assert not Path(f"{path}.journal").exists()
    assert b"quuxitis" not in on_disk(path.parent)
    assert b"gone" not in on_disk(path.parent)


def test_a_record_known_only_by_its_words_stays_erased_through_retrainings(path):
    data = path.with_name("train.tsv")
    data.write_text("oak bark\ttree\npike fin\tfish\nquuxitis at age < 18\tfish\n")
    old = mlnb.train(data, tokeniser=1)
    old.save(path)
    write_journal(path, {"forget": [int(old.state.store.examples[0].identities.text_keys[2])]})
    for _ in range(2):
        assert run(["train", str(data), "-o", str(path)]) == 0
        assert mlnb.load(path).describe()["documents"] == 2
        assert b"quuxitis" not in path.read_bytes()
    assert run(["train", str(data), "-o", str(path), "--set", "tokeniser=2"]) == 0
    assert mlnb.load(path).settings.tokeniser == 2


def test_a_journals_change_is_reverted_only_where_it_says_what_that_replaced(path):
    journalled_model(path)
    outcomes = revert_changes(path, Selection([1, 2]), "ada", False, 1)
    assert [each.reason[:33] for each in outcomes] == ["", "what it replaced was not recorded"]
    assert pinned(mlnb.load(path), ["oak bark"]) == [["fish"]]


def test_a_journals_erasure_ends_once_the_id_is_added_again(path):
    journalled_model(path)
    live = live_model(path)
    teach(live, "a", "elm leaf", "tree")
    forget(live, "a")
    live.close()
    again = [{"id": "gone", "text": "ash key", "label": "tree"}]
    mlnb.load(path).update(again).save(path)
    mlnb.train(ROWS + again).save(path)
    assert mlnb.load(path).describe()["documents"] == 3


@pytest.mark.parametrize("is_served_first", [False, True])
def test_an_entry_that_a_copy_of_the_model_has_forgotten_is_erased(path, is_served_first):
    mlnb.train(ROWS).save(path)
    taught = [Correction("quuxitis", ["tree"], "gone"), Correction("elm leaf", ["tree"])]
    write_journal(path, {"documents": taught})
    # As version 0.2.0 left it: the model has had the entry, and owes nothing.
    state = mlnb.load(path).update(forget=["gone"]).state
    marks = {name: mark._replace(owed=()) for name, mark in state.history_marks.items()}
    mlnb.Model(replace(state, history_marks=marks)).save(path.with_name("new"))
    os.replace(path.with_name("new"), path)
    assert "quuxitis" not in mlnb.history(path)["snippet"].to_pylist()
    if is_served_first:
        live_model(path).close()
    mlnb.train(ROWS).save(path)
    assert mlnb.load(path).describe()["documents"] == 3
    assert b"quuxitis" not in on_disk(path.parent)


def test_loading_erases_from_the_journal_what_the_model_forgot_under_another_name(path):
    mlnb.train(ROWS).save(path)
    write_journal(
        path, {"documents": [Correction("quuxitis", ["tree"], "gone"), Correction("elm", ["tree"])]}
    )
    mlnb.load(path).update(forget=["gone"]).save(path.with_name("new"))
    os.replace(path.with_name("new"), path)
    for _ in range(2):
        assert mlnb.load(path).describe()["documents"] == 3
        assert b"quuxitis" not in on_disk(path.parent)
    assert [each["text"] for each in mlnb.history(path, current=True).to_pylist()] == ["elm"]


def texts_and_labels(path):
    store = mlnb.load(path).state.store
    rows = stored_at(store, live_rows(store))
    return [store.id_and_snippet(each.row)[1] for each in rows], [each.document.labels for each in rows]


@pytest.mark.parametrize("is_served_first", [False, True])
@pytest.mark.parametrize("has_id", [False, True])
def test_an_entry_without_an_id_is_erased_through_its_released_model(has_id, is_served_first, tmp_path):
    path = record.unpack("0.2.0", "accurate", tmp_path)
    texts, labels = texts_and_labels(path)
    named = [Correction("Quuxitis spreads", labels[0], "q")] * has_id
    write_journal(path, {"documents": [*named, Correction("quuxitis spreads", labels[1])]})
    if is_served_first:
        live_model(path).close()
    mlnb.load(path).update(forget=mlnb.history(path)["id"].to_pylist()[-1:]).save(path)
    assert b"uuxitis" not in on_disk(tmp_path)
    mlnb.train(texts, labels, calibrate=False, threads=1).save(path)
    assert mlnb.load(path).describe()["documents"] == len(texts)


@pytest.mark.parametrize("is_moved_in", [False, True])
@pytest.mark.parametrize("secret", ["quuxitis costs $5, e.g. if age < 9", "quuxitis in ward 12, " * 20])
def test_what_a_release_erased_stays_out_under_the_new_tokeniser(secret, is_moved_in, path):
    texts, labels = ["oak bark", secret, "pike fin 5%"], [["tree"], ["tree"], ["fish"]]
    (released := mlnb.train(texts, labels, tokeniser=1)).save(path)
    write_journal(path, {"forget": [int(released.state.store.examples[0].identities.text_keys[1])]})
    assert mlnb.load(path).describe()["documents"] == 2
    mlnb.train(texts, labels).save(new := path.with_name("new") if is_moved_in else path)
    os.replace(new, path)
    assert texts_and_labels(path)[0] == [texts[0], texts[2]]


def test_a_deleted_models_journal_stays_out_of_another_model(path, caplog):
    journalled_model(path)
    path.unlink()
    mlnb.train(["red", "green"], [["warm"], ["cold"]]).save(path)
    assert mlnb.load(path).labels == ("cold", "warm")
    assert "was the history of another model" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [False, True])
def test_a_long_journal_with_many_forgets_leaves_what_its_entries_leave_one_by_one(is_released, tmp_path):
    path = record.unpack("0.2.0", "journal", tmp_path)
    if not is_released:
        Path(f"{path}.journal").unlink()
        path.unlink()
        mlnb.train(ROWS).save(path)
    draw, texts, ids = random.Random(1), [f"sage {number}" for number in range(60)], list("abcdefghijklmnop")
    block = block_of(batch_of([Correction(text, ()) for text in texts], NO_SCHEMA), Settings(), True)
    entries = []
    for stretch in range(8):
        keys = (string_keys(Strings.of(ids)), block.identities.text_keys)[stretch % 2].tolist()
        for _ in range(14):
            name = draw.choice([None, *draw.sample(ids, 1 + stretch // 4)])
            document = Correction(draw.choice(texts), [draw.choice("xyz")], name, draw.random() < 0.8)
            entries += [{"documents": [document]}, {"forget": [draw.choice(keys)]}]

    def documents(state):
        return sorted((each.keys, each.document) for each in stored_at(state.store, live_rows(state.store)))

    write_journal(path)
    one_by_one = first = mlnb.load(path).state
    write_journal(path, *entries)
    journal = read_journal(path)
    for end in (50, 100, 150, 200, len(entries)):
        one_by_one = replayed(one_by_one, journal._replace(entries=journal.entries[:end], sequence=end), 1)
    assert documents(mlnb.load(path).state) == documents(one_by_one) != documents(first)
