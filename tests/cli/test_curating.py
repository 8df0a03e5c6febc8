"""`audit` and `pick` as commands, and the way of their rows through a spreadsheet back to `update`."""

import csv
import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from mlnb import load

FISH = "salmon trout fillet scales brine cod"
CELL_CHARACTERS = 32_767


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def training_rows(names=None):
    """Rows with one label each, which `names` may rename."""
    pairs = (line.split("\t") for line in Path("train.tsv").read_text().splitlines())
    rows = [{"text": text, "labels": [(names or {}).get(own, own)]} for text, own in pairs if " " not in own]
    return rows[:80]


def accept_in_a_spreadsheet(path, respell=str):
    """Accepts each suggestion, and saves as Excel does where the comma is the decimal mark."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for cell in (cell for row in rows for cell in row.values()):
        assert len(cell.encode("utf-16-le")) <= 2 * CELL_CHARACTERS
        assert not cell.startswith(("=", "+", "-", "@"))
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"id": respell(row["id"]), "labels": row["suggested"], "checked": "x"} for row in rows
        )
    return rows


def check_corrected(outcome, rows, wrong, label):
    assert outcome.status == 0, outcome.err
    # One test has a label with a bar, which the readers rightly ask about.
    # And topics that share no word give a ranker too few wrong candidates to be fitted on.
    warnings = [line for line in outcome.err.splitlines() if "warning" in line]
    assert [line for line in warnings if "|" not in line and "to fit a ranker on" not in line] == []
    model = load("m.mlnb")
    assert model.describe()["documents"] == len(rows)
    assert set(model.labels) == {own for row in rows for own in row["labels"]}
    answers = model.predict([row["text"] for row in wrong])
    assert [(each.labels, each.scores) for each in answers] == [([label], [1.0])] * len(wrong)


@pytest.mark.parametrize("names", [{}, {"fish": "=Fish, fresh|smoked", "tea": "Green tea", "soup": "007"}])
def test_rows_without_ids_come_back_from_a_spreadsheet(mlnb, corpus, names):
    texts = [
        "=SUM(salmon trout fillet)",
        '- "smörgås"; cod scales brine\r\nsecond line',
        "trout brine -salmon " * 4000,
        "fillet cod trout 🐟🐟🐟🐟🐟🐟 " * 1300,
        "scales,salmon,cod," * 2000,
    ]
    wrong = [{"text": text, "labels": ["bread"]} for text in texts]
    write_rows("rows.jsonl", rows := training_rows(names) + wrong)
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    assert mlnb("audit", "rows.jsonl", "-n", len(wrong), "-o", "a.csv").status == 0
    assert {row["id"] for row in accept_in_a_spreadsheet("a.csv")} == {"81", "82", "83", "84", "85"}
    for _ in range(2):
        check_corrected(
            mlnb("update", "m.mlnb", "a.csv", "--replace"), rows, wrong, names.get("fish", "fish")
        )


def test_ids_that_a_spreadsheet_respells_still_replace(mlnb, corpus):
    saved = {"007": "7", "'-a": "'-a", "1234567890123456": "1,23457E+15"}
    wrong = [{"id": id.lstrip("'"), "text": f"{FISH} {id}", "labels": ["tea"]} for id in saved]
    write_rows("rows.jsonl", rows := [*training_rows(), *wrong])
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    mlnb("audit", "rows.jsonl", "-o", "a.csv")
    accept_in_a_spreadsheet("a.csv", saved.__getitem__)
    check_corrected(mlnb("update", "m.mlnb", "a.csv", "--replace"), rows, wrong, "fish")


@pytest.mark.parametrize("name", ["a.jsonl", "a.tsv.gz"])
def test_a_row_number_does_not_replace_the_document_with_that_id(mlnb, corpus, name):
    wrong = [{"text": f'"{FISH}"\tand\nmore', "labels": ["tea"]}]
    write_rows(
        "rows.jsonl", rows := [*wrong, {"id": "1", "text": "kettle cup", "labels": ["tea"]}, *training_rows()]
    )
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    mlnb("audit", "rows.jsonl", "-o", name)
    check_corrected(
        mlnb("update", "m.mlnb", name, "--replace", "--label-column", "suggested"), rows, wrong, "fish"
    )


def test_duplicates_that_disagree_are_settled(mlnb, corpus):
    twins = [{"text": FISH, "labels": ["tea"]}, {"text": FISH.upper(), "labels": ["fish"]}]
    write_rows("rows.jsonl", rows := twins + training_rows())
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    assert "2 have a duplicate with other labels" in mlnb("audit", "rows.jsonl", "-o", "a.csv").err
    assert [(row["id"], row["duplicates"]) for row in accept_in_a_spreadsheet("a.csv")] == [
        ("1", "2"),
        ("2", "1"),
    ]
    check_corrected(mlnb("update", "m.mlnb", "a.csv", "--replace"), rows, twins, "fish")


def test_old_rows_that_outvote_a_correction_are_listed_and_corrected(mlnb):
    shops = {"Hill Bakery": "food", "Park Kiosk": "books", "Quay Garage": "car"}
    rows = [(f"Paid at {shop} {shop[0]}x{row}", label) for shop, label in shops.items() for row in range(6)]
    write_rows("rows.jsonl", [{"text": text, "labels": [label]} for text, label in rows])
    write_rows("fix.jsonl", [{"text": "Paid at Park Kiosk 77", "labels": ["food"]}])
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    assert "6 of the older records" in mlnb("update", "m.mlnb", "fix.jsonl", "--replace").err
    assert mlnb("audit", "--model", "m.mlnb", "-o", "a.csv").status == 0
    assert sorted(int(row["id"]) for row in accept_in_a_spreadsheet("a.csv")) == list(range(7, 13))
    settled = mlnb("update", "m.mlnb", "a.csv", "--replace").err
    assert "0 added, 6 replaced" in settled
    assert "older records" not in settled
    assert "or --model" in mlnb("audit").err
    Path("new.txt").write_text("Kiosc\n")
    assert (
        "Kiosc (read as kiosk)"
        in mlnb("predict", "m.mlnb", "new.txt", "--explain", "--top-k", 1, "--to", "table").out
    )


def test_picked_rows_are_labelled_and_learnt(mlnb, model):
    assert mlnb("pick", model, "test.tsv", "-n", 5, "-o", "p.csv").status == 0
    texts = [line.split("\t")[0] for line in Path("test.tsv").read_text().splitlines()]
    picked = accept_in_a_spreadsheet("p.csv")
    assert [(row["text"], row["labels"]) for row in picked] == [
        (texts[int(row["id"]) - 1], "") for row in picked
    ]
    mlnb("update", model, "p.csv")
    assert load(model).describe()["documents"] == 305
    again = mlnb("pick", model, "test.tsv")
    assert len(again.rows()) == 55
    assert "left out 5 of the 60" in again.err


@pytest.mark.parametrize("name", ["p.tsv", "p.csv", "p.jsonl"])
def test_a_worksheet_has_no_formula_and_reads_back_as_it_was(mlnb, corpus, name):
    def record(id, text, **more):
        return {"id": id, "text": text, "@site": "-1.2.5", "+group": f"={id}", **more}

    rows = [record(f"t{n}", **row) for n, row in enumerate(training_rows({"fish": "=fish"}))]
    write_rows("rows.jsonl", [row | {"@site": f"-1.2.{len(row['labels'][0])}"} for row in rows])
    new = [record(f"{sign}a", f"{sign[-1]}SUM({FISH} {n})") for n, sign in enumerate([*"=+-@", "'="])]
    write_rows("new.jsonl", new)
    columns = ["--field-column", "@site", "--group-column", "+group"]
    assert mlnb("train", "rows.jsonl", "-o", "m.mlnb", *columns).status == 0
    assert mlnb("pick", "m.mlnb", "new.jsonl", "-o", name).status == 0
    if name != "p.jsonl":
        with open(name, newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=",\t"[name == "p.tsv"]) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    back = mlnb("predict", "m.mlnb", name, "--explain").rows()
    same = mlnb("predict", "m.mlnb", "new.jsonl", "--explain").rows()
    assert len(back) == len(new)
    assert {row["id"]: row for row in back} == {row["id"]: row for row in same}
    assert "@site = -1.2.5" in str(back)


@pytest.mark.parametrize("saved_as", ["a.csv", "a.xlsx", "a.jsonl"])
def test_only_the_rows_that_were_changed_or_checked_are_corrections(mlnb, corpus, saved_as):
    rows = training_rows()
    for row in rows[:6]:
        row.update(text=f"-{row['text']} 1.50 é", labels=["fish" if row["labels"] == ["tea"] else "tea"])
    write_rows("rows.jsonl", rows)
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    mlnb("audit", "rows.jsonl", "-o", "a.csv")
    sheet = pd.read_csv("a.csv")
    save = {
        "a.csv": lambda: sheet.to_csv(saved_as, sep=";", index=False, encoding="cp1252"),
        "a.xlsx": lambda: sheet.to_excel(saved_as, index=False),
        "a.jsonl": lambda: sheet.to_json(saved_as, orient="records", lines=True),
    }[saved_as]
    sheet.loc[3:, "text"] = sheet["text"].str.replace("1.50", "1,5")
    sheet["fingerprint"] = " " + sheet["fingerprint"]
    sheet.loc[len(sheet) - 1, "fingerprint"] = None
    save()
    unedited = mlnb("update", "m.mlnb", saved_as, "--replace").err
    assert f"left out {len(sheet)} of the {len(sheet)} rows" in unedited
    assert "0 added, 0 replaced" in unedited
    sheet = sheet.astype({"checked": object})
    sheet.loc[0, "labels"], sheet.loc[1, "checked"], sheet.loc[2, "checked"] = "new", "x", "no"
    save()
    edited = mlnb("update", "m.mlnb", saved_as, "--replace").err
    assert f"left out {len(sheet) - 2} of the" in edited
    assert "0 added, 2 replaced" in edited
    answers = load("m.mlnb").predict([text.removeprefix("'") for text in sheet["text"][:3]])
    assert [set(each.scores) == {1} for each in answers] == [True, True, False]


@pytest.mark.parametrize("flags", [[], ["--replace"]])
def test_a_pick_that_was_left_empty_is_not_learnt_unless_it_was_checked(mlnb, model, flags):
    mlnb("pick", model, "test.tsv", "-n", 9, "-o", "p.csv")
    sheet = pd.read_csv("p.csv", dtype=str)
    sheet.loc[0, "labels"], sheet.loc[1, "checked"] = "tea", "yes"
    sheet.to_csv("p.csv", index=False)
    assert "left out 7 of the 9 rows" in mlnb("update", model, "p.csv", *flags).err
    assert load(model).describe()["documents"] == 302


def edit_sheet(path, drop=(), **columns):
    """Fills in the first cells of these columns."""
    sheet = pd.read_csv(path, dtype=str)
    for name, cells in columns.items():
        sheet.loc[: len(cells) - 1, name] = cells
    sheet.drop(columns=list(drop)).to_csv(path, index=False)
    return sheet


@pytest.mark.parametrize(("command", "saved"), [("audit", "{}"), ("audit", "{}.0"), ("pick", "{}")])
def test_a_row_number_never_acts_as_an_id(mlnb, corpus, command, saved):
    rows = [{"text": FISH, "labels": ["tea"]}, *training_rows()]
    write_rows("rows.jsonl", [row | {"key": len(rows) - at} for at, row in enumerate(rows)])
    mlnb("train", "rows.jsonl", "--id-column", "key", "-o", "m.mlnb")
    mlnb(command, *(["rows.jsonl"] if command == "audit" else ["m.mlnb", "test.tsv"]), "-o", "s.csv")
    number = pd.read_csv("s.csv")["id"][0]
    edit_sheet("s.csv", labels=["new"], id=[saved.format(number)])
    assert "1 added, 0 replaced" in mlnb("update", "m.mlnb", "s.csv", "--replace", "-o", "new.mlnb").err
    assert load("new.mlnb").describe()["documents"] == len(rows) + 1
    edit_sheet("s.csv", id=[str(number % len(rows) + 1)])
    assert "0 added, 1 replaced" in mlnb("update", "m.mlnb", "s.csv", "--replace").err
    edit_sheet("s.csv", drop=["fingerprint"], checked=["x"])
    assert mlnb("update", "m.mlnb", "s.csv", "--replace").failed(1, "lost its column fingerprint")
    assert mlnb("update", "m.mlnb", "s.csv", "--replace", "--id-column", "none").status == 0


def test_a_worksheet_without_fingerprints_replaces_only_the_records_that_it_shows(mlnb, corpus):
    rows = [row | {"id": str(at)} for at, row in enumerate(training_rows(), 1)]
    write_rows("rows.jsonl", rows)
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    Path("s.csv").write_text(
        f"id,score,labels,suggested,text\n1,0.9,new,tea,{FISH}\n2,0.8,new,tea,{rows[1]['text']}\n"
    )
    assert "1 added, 1 replaced" in mlnb("update", "m.mlnb", "s.csv", "--replace").err


@pytest.mark.parametrize("title", ["notes", " Väinö's  own\nnotes", ""])
def test_a_row_of_several_texts_is_learnt_from_a_worksheet_as_from_its_table(mlnb, corpus, title):
    rows = [{"id": f"r{at}", "title": "notes", **row} for at, row in enumerate(training_rows())]
    rows[0] |= {"title": title, "text": FISH, "labels": ["tea"]}
    write_rows("rows.jsonl", rows)
    write_rows("own.jsonl", [rows[0] | {"labels": ["fish"]}])
    mlnb("train", "rows.jsonl", "-o", "m.mlnb")
    mlnb("audit", "rows.jsonl", "-n", 1, "-o", "s.csv")
    edit_sheet("s.csv", labels=["fish"])
    for name in ("s.csv", "own.jsonl"):
        assert "1 replaced" in mlnb("update", "m.mlnb", name, "--replace", "-o", f"{name}.mlnb").err
    assert load("s.csv.mlnb").predict(rows) == load("own.jsonl.mlnb").predict(rows)
    assert mlnb("train", "s.csv", "-o", "sheet.mlnb").status == 0


@pytest.mark.parametrize("columns", [["score"], ["suggested"], ["score", "suggested"], ["score", "checked"]])
def test_a_worksheet_is_known_without_some_of_its_columns(mlnb, model, columns):
    mlnb("pick", model, "test.tsv", "-n", 4, "-o", "p.csv")
    edit_sheet("p.csv", drop=columns)
    assert "left out 4 of the 4 rows" in mlnb("update", model, "p.csv", "--replace").err


@pytest.mark.parametrize("mark", ["?", "todo", "wrong"])
def test_an_unclear_mark_is_an_error(mlnb, model, mark):
    mlnb("pick", model, "test.tsv", "-n", 4, "-o", "p.csv")
    edit_sheet("p.csv", checked=["x", mark])
    assert mlnb("update", model, "p.csv").failed(1, f"line 3: the column checked holds '{mark}'")


@pytest.mark.parametrize(
    ("trained", "typed", "expected"),
    [
        ("oak", ["Old elm", "Ash, green"], {"Old elm", "Ash, green"}),
        ("oak|fir", ["Old elm | ash", "Red; yew"], {"Old elm", "ash", "Red; yew"}),
        ("oak fir", ["elm ash", "yew|box"], {"elm", "ash", "yew", "box"}),
        ("oak;fir", ["Old elm; ash", "yew|box"], {"Old elm", "ash", "yew", "box"}),
    ],
)
def test_typed_labels_are_split_at_bars_and_as_in_training(mlnb, corpus, trained, typed, expected):
    Path("trees.csv").write_text(f"text,labels\nbark,{trained}\nleaf,oak\nroot,fir\n")
    mlnb("train", "trees.csv", "-o", "m.mlnb")
    mlnb("pick", "m.mlnb", "test.tsv", "-n", 3, "-o", "p.csv")
    edit_sheet("p.csv", labels=typed)
    assert mlnb("update", "m.mlnb", "p.csv").status == 0
    assert {*load("m.mlnb").labels} - {"oak", "fir"} == expected


def test_the_output_options(mlnb, model):
    mlnb("pick", model, "test.tsv", "-n", 3, "-o", "p.jsonl.gz")
    assert (
        gzip.decompress(Path("p.jsonl.gz").read_bytes()).decode()
        == mlnb("pick", model, "test.tsv", "-n", 3).out
    )
    header, *lines = mlnb("pick", model, "test.tsv", "-n", 3, "--to", "table").out.splitlines()
    assert (header.split(), len(lines)) == (["id", "score", "suggested", "text"], 3)
    assert (
        mlnb("pick", model, "train.tsv", "--to", "csv").out
        == "id,score,labels,checked,suggested,text,fingerprint\n"
    )
    assert mlnb("pick", model, "train.tsv", "--to", "table").status == 0
    assert mlnb("pick", model, "test.tsv", "-o", "test.tsv").failed(2, "test.tsv")
    assert mlnb("audit", "train.tsv", "-o", "train.tsv").failed(2, "train.tsv")
    assert mlnb("audit", "train.tsv", "-n", 0).failed(2, "-n")
