"""`mlnb history`, `mlnb revert` and `mlnb update --dry-run`."""

import contextlib
import csv
import datetime
import getpass
import io
import json
import lzma
import os
import random
import sqlite3
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from model.same_counts import TOPICS, counts_of, recipes
from server.teachers import live_model
from storage.released import record
from vocabularies import LABELS, TEXTS, TURTLE, K

import mlnb as library
from mlnb.corrections import Correction
from mlnb.server.teaching import Teaching
from mlnb.storage.journal import read_journal
from mlnb.update.history.versions import stored_at
from mlnb.update.store import live_rows

ROWS = [{"id": name, "text": f"{name} as trained", "labels": [name.upper()]} for name in "abc"]


@pytest.fixture
def teach(mlnb, monkeypatch):
    """Makes m.mlnb, and corrects its records in the name of a user. The login is `boss`."""
    monkeypatch.setenv("LOGNAME", "boss")
    library.train(ROWS, calibrate=False, threads=1).save("m.mlnb")

    def call(user, **labels):
        rows = [
            {"id": name, "text": f"{name} as taught", "labels": own.split()} for name, own in labels.items()
        ]
        library.load("m.mlnb").update(rows, replace=True, user=user, threads=1).save("m.mlnb")

    return call


def files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().iterdir()}


def records_of(path):
    store = library.load(path).state.store
    stored = stored_at(store, live_rows(store))
    return sorted((each.keys, each.document._replace(labels=sorted(each.document.labels))) for each in stored)


def labels_now():
    return {document.id: " ".join(document.labels) for _, document in records_of("m.mlnb")}


def numbers(outcome):
    return [row["number"] for row in outcome.rows()]


def test_changes_are_listed_with_names_and_notations_in_every_format(mlnb):
    Path("v.ttl").write_text(TURTLE, encoding="utf-8")
    model = library.train(TEXTS, LABELS, vocabulary="v.ttl", calibrate=False)
    model = model.update(TEXTS[:1], [["fish", "tea"]], replace=True, user="=ada")
    model.update(["@cod"], [[]], replace=True, user="bo").save("m.mlnb")

    first, second = rows = mlnb("history", "m.mlnb").rows()
    assert (first["before"], first["after"]) == ([K + "bread"], [K + "fish", K + "tea"])
    assert (first["after_names"], first["after_notations"]) == (["fish", "tea"], ["64.2", ""])
    assert (first["suggested_names"], len(first["scores"]), first["snippet"]) == (["bread"], 1, TEXTS[0])
    assert (second["before"], second["before_names"], second["after"]) == (None, None, [])
    assert library.history("m.mlnb").to_pylist() == rows
    assert mlnb("history", "m.mlnb", "-o", "h.parquet").status == 0
    assert pq.read_table("h.parquet").to_pylist() == rows
    for format, delimiter in ("csv", ","), ("tsv", "\t"):
        cells = list(
            csv.DictReader(io.StringIO(mlnb("history", "m.mlnb", "--to", format).out), delimiter=delimiter)
        )
        assert [(row["user"], row["after_names"], row["reverts"]) for row in cells] == [
            ("'=ada", "fish|tea", ""),
            ("bo", "", ""),
        ]
        assert cells[1]["snippet"] == "'@cod"
    _, *lines = mlnb("history", "m.mlnb", "--to", "table").out.splitlines()
    assert lines[0].endswith("64.1 bread -> 64.2 fish; tea")
    assert lines[1].endswith("(no record) -> (no label)")

    summary = {
        (row["by"], row["name"] or row["key"]): row for row in mlnb("history", "m.mlnb", "--summary").rows()
    }
    assert (summary["label", "bread"]["notation"], summary["user", "=ada"]["added"]) == ("64.1", 2)
    assert "64.2 fish" in mlnb("history", "m.mlnb", "--summary", "--to", "table").out
    assert "64.2|" in mlnb("history", "m.mlnb", "--current", "--to", "table").out


@pytest.fixture
def helsinki(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2EEST,M3.5.0/3,M10.5.0/4")
        time.tzset()
        yield
    time.tzset()


def test_times_are_local_and_until_includes_its_day(mlnb, teach, helsinki):
    teach("ada", a="x", b="x", c="x", d="x")
    # The clocks go forward on the 29th, which so has 23 hours.
    moments = ["03-28T23:59:59.5+02", "03-29T00:00:00+02", "03-29T23:59:59.5+03", "03-30T00:00:00+03"]
    with contextlib.closing(sqlite3.connect("m.mlnb.history")) as database, database:
        for number, moment in enumerate(moments, 1):
            seconds = datetime.datetime.fromisoformat(f"2026-{moment}").timestamp()
            database.execute("UPDATE changes SET time = ? WHERE number = ?", [seconds, number])
    assert mlnb("history", "m.mlnb").rows()[2]["time"] == "2026-03-29T23:59:59+03:00"
    for options, expected in {
        "--since 2026-03-29 --until 2026-03-29": [2, 3],
        "--until 2026-03-28T23:59:59": [1],
        "--since 2026-03-29T21:00Z": [4],
        "--since 2026-W13 --until 2026-W13": [1, 2, 3],
        "--since 2026-03-29 --id c --user ada": [3],
    }.items():
        assert numbers(mlnb("history", "m.mlnb", *options.split())) == expected
    assert library.history("m.mlnb", since=datetime.date(2026, 3, 30))["number"].to_pylist() == [4]
    weeks = [row for row in mlnb("history", "m.mlnb", "--summary").rows() if row["by"] == "week"]
    assert [(row["key"], row["corrections"]) for row in weeks] == [("2026-W13", 3), ("2026-W14", 1)]


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ("history m.mlnb --since 31.3.2026", 2, "since takes an ISO date"),
        ("history m.mlnb --until 9999-12-31", 2, "until takes an ISO date"),
        ("history m.mlnb --since 2026-02-02 --until 2026-02-01", 2, "lies before"),
        ("history m.mlnb --id \udcff", 2, "Unicode"),
        ("history m.mlnb --current --summary", 2, "not both"),
        ("history m.mlnb -o m.mlnb.history --force", 2, "would overwrite the input"),
        ("history m.mlnb.history", 1, "not an mlnb model"),
        ("revert m.mlnb", 2, "say which changes"),
        ("revert m.mlnb --user eda", 2, "no change is by 'eda'; the users are 'ada'"),
        ("revert m.mlnb --until 2001-01-01", 2, "no change meets"),
        ("revert m.mlnb --change 1-2", 2, "there is no change 2; the last is 1"),
        ("revert m.mlnb --change 2-1", 2, "neither a number nor a range"),
        ("revert m.mlnb --change 1-99999999999", 2, "1,000,000 numbers"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(mlnb, teach, arguments, status, phrase):
    teach("ada", a="x")
    before = files()
    assert mlnb(*arguments.split()).failed(status, phrase)
    assert files() == before


def test_an_export_replaces_only_an_unchanged_export(mlnb, teach):
    teach("ada", a="x")
    assert [mlnb("history", "m.mlnb", "--current", "-o", "out.csv").status for _ in range(2)] == [0, 0]
    Path("out.csv").write_text("id,text,labels\nmine,my work,x\n")
    assert mlnb("history", "m.mlnb", "-o", "out.csv").failed(1, "--force")


def test_a_model_without_a_history_lists_nothing(mlnb, teach):
    before, outcome = files(), mlnb("history", "m.mlnb")
    assert (outcome.rows(), outcome.err) == ([], "m.mlnb: this model has no history yet\n")
    assert mlnb("history", "m.mlnb", "--summary", "--to", "csv").out.startswith("by,key,corrections")
    assert mlnb("revert", "m.mlnb", "--change", 1).failed(2, "no history")
    assert files() == before


@pytest.mark.parametrize("kind", ["journal", "journal-forgets", "old-journal"])
def test_a_released_journal_is_listed_and_exported_without_writing(mlnb, kind, tmp_path):
    path = record.unpack("0.2.0", kind, tmp_path)
    before, listing, current = files(), mlnb("history", path), mlnb("history", path, "--current")
    assert len({row["request"] for row in listing.rows()}) == len(read_journal(path).entries)
    assert record.SECRET not in listing.out + current.out
    recorded = json.loads(lzma.decompress((record.FOLDER / "0.2.0" / f"{kind}.json.xz").read_bytes()))
    pinned = {text: sorted(labels) for text, labels in recorded["inputs"]["corrected"].items()}
    inexact = {"donim bufap bufap": ["s2"], "tofak tofak tofak bonub tanibing mufom dofop": ["s0"]}
    assert {row["text"]: row["labels"] for row in current.rows()} == pinned | inexact
    assert mlnb("revert", path, "--change", 1, "--dry-run").status == 0
    assert files() == before


def test_an_erasure_that_the_model_owes_hides_the_record_and_is_not_written(mlnb, teach):
    teach("ada", secret="hush", a="x")
    assert mlnb("update", "m.mlnb", "--forget", "secret", "-o", "new.mlnb").status == 0
    os.replace("new.mlnb", "m.mlnb")
    Path("more.tsv").write_text("a new text\tx\n")
    before = files()
    for command in (
        "history m.mlnb",
        "history m.mlnb --current",
        "history m.mlnb --summary",
        "revert m.mlnb --user ada --dry-run",
        "update m.mlnb more.tsv --dry-run",
    ):
        status, out, err = mlnb(*command.split())
        assert (status, "secret" in out + err, "hush" in out + err) == (0, False, False)
    assert [row["id"] for row in mlnb("history", "m.mlnb").rows()] == [None, "a", None]
    assert files() == before


def test_a_link_shows_and_reverts_the_history_of_its_file(mlnb, teach):
    teach("ada", a="x")
    os.symlink("m.mlnb", "link.mlnb")
    assert numbers(mlnb("history", "link.mlnb")) == [1]
    assert [row["id"] for row in mlnb("history", "link.mlnb", "--current").rows()] == ["a"]
    assert mlnb("revert", "link.mlnb", "--change", 1).status == 0
    assert (labels_now()["a"], os.path.islink("link.mlnb")) == ("A", True)


def test_the_history_of_another_model_is_not_listed(mlnb, teach):
    teach("ada", a="x")
    library.train(["oak", "pike"], [["tree"], ["fish"]], calibrate=False).save("other.mlnb")
    os.replace("other.mlnb", "m.mlnb")
    assert mlnb("history", "m.mlnb").failed(1, "a model with other labels")


def test_a_revert_says_what_it_left_alone_and_how_to_undo_it(mlnb, teach):
    teach("bob", a="bad", b="bad", d="bad")
    teach("ada", b="good")
    taught, before = labels_now(), files()
    rehearsed = mlnb("revert", "m.mlnb", "--user", "bob", "--dry-run")
    assert "would take back 2 of 3 chosen changes; 1 left alone; nothing was written" in rehearsed.err
    assert files() == before

    status, out, err = mlnb("revert", "m.mlnb", "--user", "bob")
    assert (status, out) == (0, rehearsed.out.replace("would be ", ""))
    assert out.splitlines()[-1].endswith("[left alone: 'ada' has changed its record since, in change 4]")
    assert labels_now() == {"a": "A", "b": "good", "c": "C"}
    assert numbers(mlnb("history", "m.mlnb", "--user", getpass.getuser())) == [5, 6]
    assert err.splitlines()[-1] == "to undo this: mlnb revert m.mlnb --change 5-6"
    assert mlnb("revert", "m.mlnb", "--change", "5-6").status == 0
    assert labels_now() == taught


@pytest.mark.parametrize("chosen", [["--user", "boss"], ["--since", "2001-01-01"]])
def test_a_second_run_changes_nothing_though_it_chooses_the_first(mlnb, teach, chosen):
    teach("boss", a="x", d="x")
    teach("boss", a="y")
    assert "took back 3 of 3" in mlnb("revert", "m.mlnb", *chosen).err
    model = Path("m.mlnb").read_bytes()
    assert mlnb("revert", "m.mlnb", *chosen) == (
        0,
        "",
        "took back 0 of 6 chosen changes; 6 taken back already\n",
    )
    assert (Path("m.mlnb").read_bytes(), len(mlnb("history", "m.mlnb").rows())) == (model, 6)
    assert labels_now() == {"a": "A", "b": "B", "c": "C"}


def test_a_users_own_undo_stays_and_their_revert_of_another_goes(mlnb, teach, monkeypatch):
    teach("ada", a="good")
    teach("bob", b="bad")
    with monkeypatch.context() as patch:
        patch.setenv("LOGNAME", "bob")
        library.revert("m.mlnb", change=range(1, 3))
    table = library.revert("m.mlnb", user="bob").select(["number", "outcome", "reverted_by"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (2, "settled", 3),
        (3, "settled", None),
        (4, "reverted", 5),
    ]
    assert labels_now() == {"a": "good", "b": "B", "c": "C"}


def test_a_dry_run_of_an_update_says_what_would_change(mlnb, teach):
    teach("ada", a="x")
    Path("new.csv").write_text("id,text,labels\nb,b again,y\nd,all new,x\n")
    before = files()
    for output in [], ["-o", "new.mlnb"]:
        status, _, err = mlnb(
            "update", "m.mlnb", "new.csv", "--replace", "--forget", "a", "--dry-run", *output
        )
        assert status == 0
        assert "1 added, 1 replaced, 1 forgotten; labels: 1 new ('y')" in err
        assert "nothing was written" in err
    assert files() == before


def afternoon():
    """Training rows, 400 good corrections and 400 bad ones, mixed. No good one follows a bad one's record."""
    draw, topics = random.Random(1), sorted(TOPICS)
    rows = [
        {"id": f"r{row}" if row % 2 else None, "text": f"{text} row{row}", "labels": labels}
        for row, (text, labels) in enumerate(recipes(500))
    ]
    # Copies, with other labels and without ids.
    training = rows + [row | {"id": None, "labels": [draw.choice(topics)]} for row in rows[::7]]

    def correction(row, mark):
        document = dict(
            row, labels=draw.sample([*topics, f"{mark}1", f"{mark}2", "shared"], draw.randrange(3))
        )
        match draw.randrange(6):
            case 0:
                document["text"] += f" {mark}word{draw.randrange(50)}"
            case 1:
                document |= {"id": row["id"] and f"{mark}{row['id']}", "text": f"{mark} {row['text']}"}
            case 2:
                document["id"] = row["id"] or f"{mark}{draw.randrange(1 << 30)}"
        return document | {"exact": draw.random() < 0.9}

    work = [("ada", correction(draw.choice(rows[:250]), "good")) for _ in range(400)]
    work += [("bob", correction(draw.choice(rows[250:]), "bad")) for _ in range(320)]
    draw.shuffle(work)
    return training, work + [("bob", correction(draw.choice(rows[:250]), "bad")) for _ in range(80)]


@pytest.mark.slow
def test_a_bad_afternoon_is_taken_back_after_a_checkpoint(mlnb):
    training, work = afternoon()
    model = library.train(training, calibrate=False, threads=1)
    for name, users in {"all": ("ada", "bob"), "good": ("ada",)}.items():
        model.save(f"{name}.mlnb")
        live = live_model(f"{name}.mlnb")
        for user, document in (each for each in work if each[0] in users):
            live.teach(Teaching([Correction.of(document)], user=user))
        live.checkpoint()
        live.close()
    taught = records_of("all.mlnb")
    assert "took back 400 of 400" in mlnb("revert", "all.mlnb", "--user", "bob").err
    # The file alone is whole.
    Path("alone.mlnb").write_bytes(Path("all.mlnb").read_bytes())
    assert records_of("alone.mlnb") == records_of("good.mlnb") != taught
    assert counts_of(library.load("alone.mlnb")) == counts_of(library.load("good.mlnb"))
    assert library.load("alone.mlnb").labels == library.load("good.mlnb").labels
    assert mlnb("revert", "all.mlnb", "--change", "801-1200").status == 0
    assert records_of("all.mlnb") == taught
