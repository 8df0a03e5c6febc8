"""The old records that disagree with a correction."""

import pyarrow as pa
import pytest

import mlnb

SHOPS = {"Corner Books": "books", "Hill Bakery": "food", "Quay Garage": "car", "Park Kiosk": "books"}
FIXES = [f"Purchase at Park Kiosk no {number}" for number in (901, 902, 903)], [["food"]] * 3
NEW = [f"Purchase at Park Kiosk no {number}" for number in range(950, 960)]


def records():
    return [
        {"text": f"Purchase at {shop} no {100 * place + row}", "labels": [label]}
        for place, (shop, label) in enumerate(SHOPS.items(), 1)
        for row in range(7)
    ]


def accepted(sheet):
    return sheet.set_column(sheet.column_names.index("labels"), "labels", sheet["suggested"])


def test_they_are_named_and_listed_and_correcting_them_ends_it(caplog):
    model = mlnb.train(records()).update(*FIXES, replace=True)
    assert "7 of the older records are like the corrected ones" in caplog.text
    sheet = mlnb.audit(model=model)
    assert sorted(map(int, sheet["id"].to_pylist())) == list(range(22, 29))
    assert {(*row["remove"], *row["add"]) for row in sheet.to_pylist()} == {("books", "food")}
    assert all(row["similar"][0]["text"] in FIXES[0] for row in sheet.to_pylist())
    assert len(mlnb.audit(model=model, n=2)) == 2
    caplog.clear()
    mended = model.update(accepted(sheet), replace=True)
    assert "older records" not in caplog.text
    assert (mended.describe()["documents"], len(mlnb.audit(model=mended))) == (31, 0)
    assert {tuple(each.labels) for each in mended.predict(NEW)} == {("food",)}


def test_a_correction_that_agrees_with_its_like_names_nothing(caplog):
    rows = records()
    rows[0]["labels"] = ["car"]
    model = mlnb.train(rows).update([rows[0]["text"]], [["books"]], replace=True)
    assert "older records" not in caplog.text
    assert len(mlnb.audit(model=model)) == len(mlnb.audit(model=mlnb.train(rows))) == 0


def test_a_correction_that_confirms_the_answer_gives_no_warning(caplog):
    text = "Purchase at Park Kiosk no 7"
    model = mlnb.train(records()).update([text], [["food"]], replace=True)
    assert "older records" in caplog.text
    caplog.clear()
    confirmed = model.update([text, "Purchase at Quay Garage no 7"], [["food"], ["car"]], replace=True)
    assert "older records" not in caplog.text
    assert len(mlnb.audit(model=confirmed)) == 7
    model.update([text], [["car"]], replace=True)
    assert "older records" in caplog.text


@pytest.mark.parametrize("settings", [{"snippets": 20}, {"field_column": "till"}])
def test_what_the_model_does_not_store_comes_from_the_training_data(caplog, settings):
    table = pa.Table.from_pylist(
        [row | {"id": f"r{number}", "till": number // 7} for number, row in enumerate(records())]
    )
    fixes = [{"text": text, "labels": ["food"], "till": 3} for text in FIXES[0]]
    model = mlnb.train(table, **settings).update(fixes, replace=True)
    with pytest.raises(mlnb.DataError, match="has no text"):
        model.update(accepted(mlnb.audit(model=model)), replace=True)
    assert "give audit the training files" in caplog.text
    sheet = mlnb.audit(table, model=model)
    assert set(sheet["text"].to_pylist()) == set(table["text"].to_pylist()[21:])
    mended = model.update(accepted(sheet), replace=True)
    assert (mended.describe()["documents"], len(mlnb.audit(model=mended))) == (31, 0)


def test_what_cannot_be_audited_is_refused():
    model = mlnb.train(records())
    with pytest.raises(mlnb.UsageError, match="takes no preset"):
        mlnb.audit(model=model, preset="fast")
    with pytest.raises(mlnb.UsageError, match="or a model"):
        mlnb.audit()
    with pytest.raises(mlnb.ModelError, match="slim"):
        mlnb.audit(model=model.slim())
