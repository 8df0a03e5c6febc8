"""`mlnb history --current` exports the corrections that stand, and they read back as the same records."""

import csv

import pytest
from model.same_counts import counts_of, recipes, trained
from server.serving import TICKET_COLUMNS, running_here, tickets
from vocabularies import LABELS, TEXTS, TURTLE, K

import mlnb
from mlnb.cli.app import run
from mlnb.update.history.versions import stored_at
from mlnb.update.store import live_rows

FORMATS = ["jsonl", "csv", "tsv", "parquet"]
FORMULAS = ["=1+1 oak", '-elm, "ash"\tand\nyew', "'@box größe", "+44 fir"]


def notes(**labels):
    return [
        {"id": f"n{row}", "text": f"note on topic{row}"}
        | {name: own[row % 3] for name, own in labels.items()}
        for row in range(9)
    ]


def corrected(*labels, **document):
    return {"labels": list(labels), **document}


TICKET = {"summary": "=Cable", "details": "two\nlines", "reporter": -7, "sites": ["Oslo", "a|b"]}
# For each kind of schema: the training rows, their columns, and documents for /learn.
CASES = {
    "plain": (
        notes(labels=[["a"], ["b"], ["a", "c"]]),
        {},
        [
            corrected("b", "new, with|marks", id="n1", text="another text"),
            corrected("=cmd", "007", text="no id at all"),
            corrected(id="n2", text="corrected to none"),
            corrected("a", id="7", text="a number for an id"),
            corrected("c", id="long", text="木" * 40_000),
            *(corrected("a", text=text) for text in FORMULAS),
            corrected("b", id="-x", text="an id like a formula"),
        ],
    ),
    "records": (
        tickets(12),
        TICKET_COLUMNS,
        [
            corrected(
                "queue=billing",
                "team=far, away",
                record=TICKET
                | {"key": "T1", "opened": "2024-03-01 10:11:12", "votes": 0.3, "customer": "@c"},
            ),
            corrected("queue=network", record=TICKET | {"summary": "", "sites": [], "reporter": None}),
            corrected(record=TICKET | {"key": "T2", "details": ""}),
        ],
    ),
    "flags": (
        notes(a=[1, 0, 0], b=[0, 1, 1]),
        {"label_column": ["a", "b"]},
        [corrected("a", "b", id="n1", text="both"), corrected(id="n2", text="neither")],
    ),
    "flags and a new label": (
        notes(a=[1, 0, 0], b=[0, 1, 1]),
        {"label_column": ["a", "b"]},
        [corrected("a", "c", id="n1", text="both"), corrected("b", id="n2", text="one")],
    ),
    "marks": (
        notes(a=["Ja", "", ""], b=["", "Ja", "Ja"]),
        {"label_column": ["a", "b"], "label_mark": "Ja"},
        [corrected("a", "b", id="n1", text="both"), corrected(id="n2", text="neither")],
    ),
    "one label a cell": (
        notes(kind=["green tea", "rye, dark", "cod"]),
        {"label_column": "kind", "label_separator": "none"},
        [corrected("rye, dark", id="n0", text="one"), corrected("green tea", "cod", id="n2", text="both")],
    ),
    "nested": (
        [
            {"data": {"body": row["text"]}, "meta": {"tags": row["tags"]}}
            for row in notes(tags=[["a"], ["b"], ["c"]])
        ],
        {"text_column": "data.body", "label_column": "meta.tags"},
        [corrected("a", "b", text="note on topic1")],
    ),
}


def corrections_in(model):
    """All that the model stores about each pinned record but its snippet."""
    stored = stored_at(model.state.store, live_rows(model.state.store))
    return sorted(record_of(each) for each in stored if each.document.is_exact)


def record_of(stored):
    document = stored.document
    named = document.id if stored.keys.has_id else ""
    return named, stored.keys.content_key, sorted(document.labels), document.time, document.weight


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    (rows, columns, documents), folder = CASES[request.param], tmp_path_factory.mktemp("case")
    original = mlnb.train(rows, **columns, calibrate=False, threads=1)
    original.save(folder / "m.mlnb")
    with running_here(folder / "m.mlnb", learns=True, warm=False) as client:
        client.registry.is_ready = True
        reply = client.post("/learn", json={"documents": documents})
        assert reply.status_code == 200, reply.text
        client.registry.close()
    return folder / "m.mlnb", original, columns, len(documents)


@pytest.mark.parametrize("format", FORMATS)
def test_the_export_gives_an_update_and_a_training_the_same_records(case, format, tmp_path):
    (path, original, columns, count), file = case, tmp_path / f"current.{format}"
    assert run(["history", str(path), "--current", "-o", str(file)]) == 0
    taught, updated = mlnb.load(path), original.update(file, replace=True, threads=1)
    assert len(corrections_in(taught)) == count
    assert corrections_in(updated) == corrections_in(taught)
    assert counts_of(updated) == counts_of(taught)

    anew = mlnb.train(file, **columns, unlabelled="negative", calibrate=False, threads=1)
    stored = stored_at(anew.state.store, live_rows(anew.state.store))
    assert sorted(record_of(each)[:3] for each in stored) == [each[:3] for each in corrections_in(taught)]
    if format in ("csv", "tsv"):
        with open(file, encoding="utf-8-sig", newline="") as lines:
            cells = [cell for row in csv.reader(lines, delimiter=",\t"[format == "tsv"]) for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@")) and not cell[1:].isdigit()] == []


@pytest.mark.parametrize("format", FORMATS)
def test_columns_that_go_by_number_keep_their_places(format, tmp_path):
    (tmp_path / "rows.csv").write_text(
        "".join(f"n{row},a note {row},unused,f{row % 2},L{row % 2}\n" for row in range(9))
    )
    (tmp_path / "new.csv").write_text("n1,other words,,f0,L0\nn20,more other words,,f1,L1\n")
    columns = {"id_column": "1", "text_column": "2", "field_column": "4", "label_column": "5"}
    original = mlnb.train(tmp_path / "rows.csv", **columns, calibrate=False, threads=1)
    taught, file = original.update(tmp_path / "new.csv", replace=True, user="ada"), tmp_path / f"out.{format}"
    taught.save(tmp_path / "m.mlnb")
    assert run(["history", str(tmp_path / "m.mlnb"), "--current", "-o", str(file)]) == 0
    # Unless columns are named, a TSV file without a known header is taken for text<TAB>labels.
    flags = columns if format == "tsv" else {}
    assert corrections_in(original.update(file, replace=True, **flags)) == corrections_in(taught)


def test_a_record_is_exported_in_the_models_own_columns(tmp_path):
    model = mlnb.train(rows := tickets(12), **TICKET_COLUMNS, calibrate=False, threads=1)
    model.update([rows[1] | {"queue": "new"}], replace=True, user="ada").save(tmp_path / "m.mlnb")
    spelt = {"queue": "new", "reporter": str(rows[1]["reporter"]), "sites": ""}
    assert mlnb.history(tmp_path / "m.mlnb", current=True).to_pylist() == [rows[1] | spelt]


def table_of(**labels):
    return [{"id": name, "text": f"the text of {name}", "labels": own} for name, own in labels.items()]


def standing(path, **chosen):
    return {row["id"]: row["labels"] for row in mlnb.history(path, current=True, **chosen).to_pylist()}


def test_only_what_stands_in_the_model_is_exported(tmp_path):
    path, training = tmp_path / "m.mlnb", {"a": ["x"], "b": ["y"], "c": ["z"], "d": ["w"], "e": ["x"]}
    mlnb.train(table_of(**training), calibrate=False).save(path)
    for user, rows in (
        ("ada", table_of(a=["y"], b=["z"], c=["w"])),
        ("bo", table_of(a=["w", "z"], d=["x"], e=["y"])),
    ):
        mlnb.load(path).update(rows, replace=True, user=user).save(path)
    mlnb.revert(path, change=6)
    assert standing(path) == {"b": ["z"], "c": ["w"], "a": ["w", "z"], "d": ["x"]}
    assert standing(path, user="ada") == {"b": ["z"], "c": ["w"]}

    # Newer training data overrules the correction of `d`.
    mlnb.train(table_of(**training | {"d": ["y", "w"]}), calibrate=False).save(path)
    assert standing(path) == {"b": ["z"], "c": ["w"], "a": ["w", "z"]}
    mlnb.load(path).update(merge_labels={"z": "x"}, drop_labels=["w"]).save(path)
    assert standing(path) == {"b": ["x"], "a": ["x"]}


def test_no_cut_text_is_exported(tmp_path, caplog):
    rows = [{"id": "long", "text": "oak " * 100, "labels": ["x"]}, *table_of(short=["y"])]
    mlnb.train(rows, calibrate=False).save(path := tmp_path / "m.mlnb")
    with running_here(path, learns=True, warm=False) as client:
        client.registry.is_ready = True
        documents = [corrected("y", id="long"), corrected("x", id="short")]
        client.post("/learn", json={"documents": documents}).raise_for_status()
        assert mlnb.history(path, current=True).to_pylist() == table_of(short=["x"])
        client.registry.close()
    assert "left out 1 of the corrections ('long')" in caplog.text
    assert mlnb.history(path, id="long")["after"].to_pylist() == [["y"]]


def test_the_export_has_names_and_notations_which_training_passes_over(tmp_path):
    (tmp_path / "v.ttl").write_text(TURTLE, encoding="utf-8")
    model = mlnb.train(TEXTS, LABELS, vocabulary=tmp_path / "v.ttl", calibrate=False)
    model.update(["cod and tea"], [["fish", "tea"]], replace=True, user="ada").save(tmp_path / "m.mlnb")
    table = mlnb.history(tmp_path / "m.mlnb", current=True)
    record = {"id": None, "text": "cod and tea", "labels": [K + "fish", K + "tea"]}
    assert table.to_pylist() == [record | {"label_names": ["fish", "tea"], "label_notations": ["64.2", ""]}]
    assert mlnb.train(table).labels == (K + "fish", K + "tea")


def test_a_model_without_a_history_has_no_corrections(tmp_path):
    trained(recipes(10)).save(tmp_path / "m.mlnb")
    assert mlnb.history(tmp_path / "m.mlnb", current=True).to_pydict() == {"id": [], "text": [], "labels": []}
