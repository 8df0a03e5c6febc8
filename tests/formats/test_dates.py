"""Time, weight and group columns, as spreadsheets, exports and frames have them."""

import csv
import json
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlnb
from mlnb import DataError
from mlnb.io.batches import batches
from mlnb.records import Documents

DAY, MOMENT = "2024-12-31T00:00:00", "2024-12-31T15:05:00"
SPELLINGS = {
    DAY: [
        *("2024-12-31", " 2024/12/31 ", "2024.12.31", "20241231", "31/12/2024", "12/31/2024", "12/31/24"),
        *("31/12/24", "31.12.2024", "31. 12. 2024", "31-12-2024", "31-Dec-24", "31 December 2024"),
        *("31DEC2024", "Dec 31, 2024", "Tuesday, December 31st, 2024", "2024-Dec-31", "2024年12月31日"),
        *("45657", "45657.0", "1735603200", "12/31/2024 12:00 AM", "31/12/2024 0:00", "31-DEC-24"),
    ],
    MOMENT: [
        *("2024-12-31T15:05", "2024-12-31 15:05:00.000", "2024-12-31T15:05:00Z", "2024-12-31T17:05:00+02:00"),
        *("2024-12-31 10:05:00-05", "2024-12-31 16:05:00 +0100", "2024-12-31 15:05:00 UTC"),
        *("2024-12-31T16:05+01:00[Europe/Paris]", "Dec 31, 2024 3:05 PM", "Dec 31, 2024, 3:05\u202fp.m."),
        *("December 31, 2024 at 3:05pm", "31/Dec/24 3:05 PM", "31.12.2024, 15:05", "12/31/24 15:05"),
        *("31/Dec/2024:20:35:00 +0530", "Tue, 31 Dec 2024 15:05:00 GMT", "Tue Dec 31 15:05:00 +0000 2024"),
        *("Tue Dec 31 2024 16:05:00 GMT+0100 (Central European Time)", "2024/12/31 5:05:00 PM GMT+2"),
        *("Tue Dec 31 15:05:00 2024", "45657.6284722222", "45657,6284722222", "20241231150500"),
        *("1735657500", "1735657500.0", "1735657500000", "1735657500000000", "1735657500000000000"),
    ],
    "2024-12-31T12:05:00": ["12/31/2024 12:05 PM"],
    "2024-09-01T00:00:00": ["2024-09", "202409", "9/2024", "09.2024", "Sept. 2024", "2024 Sep"],
    "2024-01-01T00:00:00": ["2024", "2024.0", "1/1/2024"],
    "1887-01-01T00:00:00": ["1887"],
    "1999-12-31T00:00:00": ["12/31/99"],
}


def table(folder, cells, name="when"):
    with open(path := folder / "rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label", name), *(("oak bark", "tree", cell) for cell in cells)])
    return path


def whole(source, **options):
    return Documents.join(list(batches(mlnb.read(source, **options), purpose="train")))


def times(source, **options):
    days = whole(source, time_column="when", **options).times
    start = datetime(1970, 1, 1)
    return [
        None if np.isnan(day) else (start + timedelta(seconds=round(day * 86400))).isoformat() for day in days
    ]


def days(source, **options):
    return [time and time[:10] for time in times(source, **options)]


@pytest.mark.parametrize(("cell", "time"), [(cell, time) for time in SPELLINGS for cell in SPELLINGS[time]])
def test_a_date_is_read_however_it_is_spelt(tmp_path, cell, time):
    assert times(table(tmp_path, [cell])) == [time]


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "soon",
            "2024-02-30",
            "31/02/2024",
            "31 Dec",
            "Dec-24",
            "15:05",
            "12/31/2024 25:00",
            "7",
            "0",
            "-3",
        ),
        *("9999-12-31", "1.73566E+12", "240105", "31 Dez 2024", "2024-12-31 to 2025-01-02", "9" * 400),
        *("9" * 99 + "e+99", "31/12/2024 15:05:61", "12/31/2024 3:05 tomorrow", "2024.5"),
    ],
)
def test_what_is_no_date_is_a_bad_row(tmp_path, cell):
    path = table(tmp_path, ["2024-12-31", cell])
    with pytest.raises(DataError, match=r"rows\.csv, line 3: .* is no date"):
        times(path)
    assert times(path, skip_bad_rows=True) == [DAY]


def test_an_empty_date_is_missing(tmp_path):
    assert times(table(tmp_path, ["", "2024-12-31", " ", "NA", "NULL"])) == [None, DAY, None, None, None]


@pytest.mark.parametrize(
    ("value", "time"),
    [
        (date(2024, 12, 31), DAY),
        (datetime(2024, 12, 31, 15, 5), MOMENT),
        (datetime(2024, 12, 31, 15, 5, tzinfo=UTC), MOMENT),
        (datetime(2024, 12, 31, 10, 5, tzinfo=timezone(timedelta(hours=-5))), MOMENT),
        (pd.Timestamp("2025-01-01 00:05", tz="Asia/Tokyo").as_unit("ns"), MOMENT),
        (1735657500000, MOMENT),
        (1735657500000.25, MOMENT),
        (45657, DAY),
    ],
)
def test_typed_dates_are_the_same_from_any_table(tmp_path, value, time):
    records = [{"text": "oak", "label": "tree", "when": each} for each in (value, None)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(each, default=str) for each in records))
    frames = pd.DataFrame(records), pl.read_parquet(tmp_path / "rows.parquet")
    for source in records, *frames, tmp_path / "rows.parquet", tmp_path / "rows.jsonl":
        assert times(source) == [time, None]


def test_a_workbooks_dates_need_no_order(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label", "when"])
    for value in date(2024, 2, 1), datetime(2024, 12, 31, 15, 5), 45657, None:
        book.active.append(["oak", "tree", value])
    book.active["C2"].number_format = "dd/mm/yyyy"
    book.save(tmp_path / "rows.xlsx")
    assert times(tmp_path / "rows.xlsx") == ["2024-02-01T00:00:00", MOMENT, DAY, None]


def test_ambiguous_dates_ask_for_their_order(tmp_path):
    path = table(tmp_path, ["01/01/24", "01/02/24", "03/04/24"])
    with pytest.raises(DataError, match=r"line 3: .*'01/02/24'; give --date-order dmy or --date-order mdy"):
        days(path, skip_bad_rows=True)
    assert days(path, date_order="dmy") == ["2024-01-01", "2024-02-01", "2024-04-03"]
    assert days(path, date_order="mdy") == ["2024-01-01", "2024-01-02", "2024-03-04"]


def test_dates_that_may_start_with_the_year_ask_too(tmp_path):
    path = table(tmp_path, ["24-11-03", "24-11-28", "24-12-15"])
    with pytest.raises(DataError, match=r"line 2: .* day or the year .* --date-order ymd"):
        days(path)
    assert days(path, date_order="ymd") == ["2024-11-03", "2024-11-28", "2024-12-15"]
    assert days(table(tmp_path, ["03-11-24", "28-11-24", "15-01-25"])) == [
        "2024-11-03",
        "2024-11-28",
        "2025-01-15",
    ]


@pytest.mark.parametrize(("last", "first"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_a_date_many_batches_later_settles_the_order(tmp_path, last, first):
    path = table(tmp_path, ["2023-05-06"] * 60_000 + ["01/02/2024"] * 250_000 + [last])
    read = list(batches(mlnb.read(path, time_column="when"), purpose="train"))
    assert len(read) > 4
    expected = np.repeat(np.array(["2023-05-06", first, "2024-02-13"], "M8[D]"), [60_000, 250_000, 1])
    assert np.array_equal(Documents.join(read).times, expected.astype(float))


@pytest.mark.parametrize("between", [1, 100_000])
def test_a_column_that_contradicts_itself_names_both_lines(tmp_path, between):
    path = table(tmp_path, ["12/31/2024", *["01/02/2024"] * between, "30/12/2024"])
    cause = f"line {between + 3}: '30/12/2024' has the day first, but '12/31/2024' in line 2 has the month"
    with pytest.raises(DataError, match=cause):
        days(path, skip_bad_rows=True)


def test_the_model_remembers_the_order(tmp_path):
    mlnb.train(table(tmp_path, ["01/02/2024", "13/02/2024"]), time_column="when", preset="fast").save(
        saved := tmp_path / "model.mlnb"
    )
    later = table(tmp_path, ["04/03/2024"])
    assert mlnb.evaluate(saved, later)["periods"][0]["first_day"] == "2024-03-04"
    assert mlnb.evaluate(saved, mlnb.read(later, date_order="mdy"))["periods"][0]["first_day"] == "2024-04-03"
    with pytest.raises(
        DataError, match=r"line 2: '03/14/2024' is no date in the order dmy.*--date-order mdy"
    ):
        mlnb.evaluate(saved, table(tmp_path, ["03/14/2024"]))


def weights(folder, cells, **options):
    return whole(table(folder, cells, "weight"), weight_column="weight", **options).weights.tolist()


def test_weights_may_have_a_decimal_comma(tmp_path):
    assert weights(tmp_path, ["2", " 0.5 ", "", "0", "1e3", "1.250"]) == [2, 0.5, 1, 0, 1000, 1.25]
    assert weights(tmp_path, ["1,250", "0,5", "3"]) == [1.25, 0.5, 3]


@pytest.mark.parametrize("cell", ["-1", "inf", "nan", "1e99", "heavy", "1,250", "1_0", "1.250,5"])
def test_what_is_no_clear_weight_is_a_bad_row(tmp_path, cell):
    with pytest.raises(DataError, match=rf"line 3: the weight '{cell}' "):
        weights(tmp_path, ["2", cell])
    assert weights(tmp_path, ["2", cell], skip_bad_rows=True) == [2]


def test_a_frames_weights_and_groups_are_those_of_its_file():
    frame = pd.DataFrame({"text": "oak", "label": "tree", "w": [0.5, None, 2], "g": [7, None, 8]})
    read = whole(frame, weight_column="w", group_column="g")
    assert (read.weights.tolist(), list(read.groups)) == ([0.5, 1, 2], ["7", "", "8"])


def test_a_group_is_the_same_in_any_spacing_and_normal_form(tmp_path):
    path = table(tmp_path, ["Zoë", " Zoe\u0308 ", ""], "author")
    assert list(whole(path, group_column="author").groups) == ["Zoë", "Zoë", ""]
