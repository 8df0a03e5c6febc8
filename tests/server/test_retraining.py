"""Corrections and erasures in a model whose rows have moved, or that reads other columns or words."""

import shutil

import pytest
from server.teachers import forget, live_model, on_disk, polled, teach, undo
from storage.released import record

import mlnb
from mlnb.corrections import Correction
from mlnb.server.teaching import Teaching
from mlnb.update.store import ids_of, labels_of, live_rows

ROWS = [
    {"text": text, "labels": label, "shelf": f"s{place}", "note": f"note{place}"}
    for place, (text, label) in enumerate(
        [("oak bark", "tree"), ("pike fin", "fish"), ("robin song", "bird"), ("elm leaf", "tree")]
    )
]
FIRST = {"text": "carp pond", "labels": "fish", "shelf": "s9", "note": "note9"}
COLUMNS = {"text_column": "text", "label_column": "labels"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(rows, **options):
    mlnb.train(rows, calibrate=False, threads=1, **COLUMNS | options).save("tags.mlnb")


def update(*rows, **options):
    mlnb.load("tags.mlnb").update(list(rows) or None, user="ada", **options).save("tags.mlnb")


def stored():
    """Each document's id, first word and labels."""
    store = mlnb.load("tags.mlnb").state.store
    rows = live_rows(store)
    words = [store.id_and_snippet(row)[1].split()[0] for row in rows.tolist()]
    return sorted(zip(ids_of(store, rows), words, map(" ".join, labels_of(store, rows)), strict=True))


def words():
    return sorted(word for _, word, _ in stored())


@pytest.mark.parametrize("is_reverted", ["never", "before", "after"])
def test_a_corrected_row_has_its_new_number_and_can_be_erased_by_it(is_reverted):
    train(ROWS)
    update(ROWS[2] | {"labels": "fish"}, replace=True)
    if is_reverted == "before":
        mlnb.revert("tags.mlnb", change=1)
    train([FIRST, *ROWS])
    if is_reverted == "after":
        mlnb.revert("tags.mlnb", change=1)
    label = "fish" if is_reverted == "never" else "bird"
    assert stored()[2:] == [("3", "pike", "fish"), ("4", "robin", label), ("5", "elm", "tree")]
    update(forget=["4"])
    assert b"robin" not in on_disk()


def test_a_correction_whose_row_has_gone_leaves_its_number_to_the_row_that_has_it_now():
    train(ROWS)
    update(ROWS[2] | {"labels": "fish"}, replace=True)
    train([*ROWS[:2], ROWS[3]])
    update(forget=["3"])
    assert words() == ["oak", "pike", "robin"]


def test_an_older_model_with_other_row_numbers_gets_later_erasures_and_reverts():
    train(ROWS)
    update(ROWS[0] | {"labels": "fish"}, replace=True)
    shutil.copy("tags.mlnb", "older")
    train([FIRST, *ROWS])
    update(forget=["4"])
    mlnb.revert("tags.mlnb", change=1)
    shutil.copy("older", "tags.mlnb")
    assert stored() == [("1", "oak", "tree"), ("2", "pike", "fish"), ("4", "elm", "tree")]


@pytest.mark.parametrize("is_erased", [False, True])
def test_a_model_that_was_moved_in_is_read_as_its_server_has_it(is_erased):
    train(ROWS)
    taught = teach(live := live_model(), "R", "robin song", "fish")
    mlnb.train([FIRST, *ROWS], **COLUMNS).save("next")
    shutil.move("next", "tags.mlnb")
    polled(live)
    # There is no checkpoint, as after a kill.
    forget(live, "R") if is_erased else undo(live, taught)
    assert words() == ["carp", "elm", "oak", "pike", "robin"][: 5 - is_erased]


def test_an_erased_row_stays_out_until_it_is_added_again():
    train(ROWS)
    update(forget=["3"])
    train([*ROWS, ROWS[2]])
    assert words() == ["elm", "oak", "pike"]
    update(ROWS[2])
    train(ROWS)
    assert words() == ["elm", "oak", "pike", "robin"]


@pytest.mark.parametrize(
    ("has_ids", "more"),
    [
        (True, {"field_column": "shelf"}),
        (True, {"text_column": ["text", "note"]}),
        (False, {"field_column": "shelf"}),
    ],
)
def test_one_more_column_keeps_corrections_in_and_erased_records_out(has_ids, more):
    rows = [row | {"id": str(number)} if has_ids else row for number, row in enumerate(ROWS, 1)]
    train(rows)
    update(rows[0] | {"labels": "fish"}, rows[1] | {"labels": "bird"}, replace=True, forget=["3"])
    train([rows[0], rows[1] | {"labels": "tree"}, *rows[2:]], **more)
    assert stored() == [("1", "oak", "fish"), ("2", "pike", "tree"), ("4", "elm", "tree")]


def with_ids(rows):
    return [row | {"id": f"r{number}"} for number, row in enumerate(rows, 1)]


@pytest.mark.parametrize("had_ids", [False, True])
def test_an_erased_record_stays_out_when_the_ids_come_or_go(had_ids):
    train(with_ids(ROWS) if had_ids else ROWS)
    update(forget=["r3" if had_ids else "3"])
    for _ in range(2):
        train(ROWS if had_ids else with_ids(ROWS))
        assert words() == ["elm", "oak", "pike"]
        assert b"robin" not in on_disk()


@pytest.mark.parametrize("is_retrained_first", [False, True])
@pytest.mark.parametrize("had_ids", [False, True])
def test_an_erased_record_that_is_added_again_with_or_without_an_id_stays(had_ids, is_retrained_first):
    before, after = (with_ids(ROWS), ROWS) if had_ids else (ROWS, with_ids(ROWS))
    train(before)
    update(forget=["r2", "r3"] if had_ids else ["2", "3"])
    if is_retrained_first:
        train(after)
    update(after[2])
    for rows in after, before:
        train(rows)
        assert words() == ["elm", "oak", "robin"]
    update(forget=["r3" if had_ids else "3"])
    train(after)
    assert words() == ["elm", "oak"]


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("had_ids", [False, True])
def test_an_erased_record_that_is_added_to_a_copy_stays_once_that_is_moved_in(had_ids, has_id):
    before, after = (with_ids(ROWS) if each else ROWS for each in (had_ids, has_id))
    train(before)
    update(forget=["r2", "r3"] if had_ids else ["2", "3"])
    mlnb.load("tags.mlnb").update([after[2]]).save("new.mlnb")
    shutil.move("new.mlnb", "tags.mlnb")
    train(after)
    assert words() == ["elm", "oak", "robin"]


def test_a_text_without_an_id_brings_back_no_erased_id_and_only_one_copy():
    train(with_ids(rows := [*ROWS, ROWS[2]]))
    update(forget=["r3", "r5"])
    update(ROWS[2])
    train(with_ids(rows))
    assert words() == ["elm", "oak", "pike"]
    train(rows)
    assert words() == ["elm", "oak", "pike", "robin"]


def test_an_erasure_takes_only_its_own_copy_when_the_ids_go():
    train(with_ids(rows := [*ROWS, ROWS[2]]))
    update(forget=["r3"])
    train(rows)
    assert words() == ["elm", "oak", "pike", "robin"]


def test_erasing_a_taught_text_spares_the_record_with_an_id_and_that_content():
    train(with_ids(ROWS))
    taught = teach(live := live_model(), None, "robin song", "fish")
    forget(live, *taught.ids)
    live.close()
    train(with_ids(ROWS))
    assert ("r3", "robin", "bird") in stored()


def test_a_correction_replaces_its_record_when_the_ids_go():
    train(with_ids(ROWS))
    update(with_ids(ROWS)[2] | {"labels": "fish"}, replace=True)
    train(ROWS)
    assert [each for each in stored() if "robin" in each] == [("r3", "robin", "fish")]
    mlnb.revert("tags.mlnb", change=1)
    assert [each for each in stored() if "robin" in each] == [("r3", "robin", "bird")]


@pytest.mark.parametrize("rows", [[FIRST, *ROWS], [*ROWS[:2], ROWS[3]]], ids=["moved", "gone"])
def test_the_id_that_the_history_lists_erases_that_record_after_rows_have_moved(rows):
    train(ROWS)
    update(ROWS[2] | {"labels": "fish"}, replace=True)
    assert mlnb.history("tags.mlnb")["id"].to_pylist() == ["3"]
    train(rows)
    before, (name,) = words(), mlnb.history("tags.mlnb")["id"].to_pylist()
    assert mlnb.history("tags.mlnb", id=name)["number"].to_pylist() == [1]
    update(forget=[name])
    assert words() == [word for word in before if word != "robin"]
    assert b"robin" not in on_disk()
    assert not mlnb.history("tags.mlnb", id=name).num_rows


def test_an_erased_correction_stays_out_although_its_row_had_moved_and_a_copy_was_spared():
    train(ROWS)
    update(ROWS[2] | {"labels": "fish"}, replace=True)
    train([FIRST, *ROWS])
    update(ROWS[2])
    update(forget=["4"])
    train([FIRST, *ROWS])
    assert "fish" not in [labels for _, word, labels in stored() if word == "robin"]


def test_training_warns_of_records_that_it_cannot_find_under_other_columns(caplog):
    train(ROWS)
    update(ROWS[0] | {"labels": "fish"}, replace=True, forget=["3"])
    train(ROWS, field_column="shelf")
    assert "cannot find" not in caplog.text
    train(ROWS, text_column=["text", "note"])
    assert "cannot find 2 erased or corrected records" in caplog.text


def test_changes_hold_between_a_released_model_and_its_retraining(tmp_path):
    released = record.unpack("0.2.0", "accurate", tmp_path).rename("released")
    shutil.copy(released, "tags.mlnb")
    store = mlnb.load("tags.mlnb").state.store
    texts = [store.id_and_snippet(row)[1] for row in range(store.rows)]
    labels = labels_of(store, live_rows(store))
    # Their snippets are their whole texts.
    corrected, erased, later, *_ = (str(number) for number, text in enumerate(texts, 1) if len(text) < 150)
    live = live_model()
    live.teach(Teaching([Correction("", ["quince"], corrected)], relabels=True))
    live.close()
    mlnb.train(texts, labels, calibrate=False, threads=1).save("tags.mlnb")
    assert len(stored()) == len(texts)
    update({"text": texts[int(later) - 1], "labels": "medlar"}, replace=True, forget=[erased])
    shutil.copy(released, "tags.mlnb")
    found = {name: own for name, _, own in stored()}
    assert (found[corrected], found[later], found.get(erased)) == ("quince", "medlar", None)
    assert len(stored()) == len(texts) - 1
