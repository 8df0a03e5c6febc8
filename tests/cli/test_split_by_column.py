"""`split` by time and by group."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest

from mlnb import DataError, split

PARTS = ("train", "dev", "eval")


def write(rows):
    with open("all.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "key"), *rows])


def keys():
    return [
        pd.read_csv(f"out/{part}.csv", dtype=str, keep_default_na=False)["key"].tolist() for part in PARTS
    ]


def shuffled(values):
    values = list(values)
    random.Random(0).shuffle(values)
    return [(f"text {row}", "oak", value) for row, value in enumerate(values)]


def test_train_is_oldest_and_eval_newest(mlnb):
    days = [(date(2024, 1, 1) + timedelta(row // 7)).strftime("%d/%m/%Y") for row in range(700)]
    write([*shuffled(days), ("no time", "oak", ""), ("no label", "", days[-1])])
    outcome = mlnb("split", "all.csv", "-o", "out", "--time-column", "key", "--dev", 72, "--eval", 138)
    assert "1 of the labelled documents have no time" in outcome.err
    expected = ["", *days[:490]], days[490:560], [*days[560:], days[-1]]
    assert list(map(sorted, keys())) == list(map(sorted, expected))


def test_the_newest_of_a_long_table_are_found(tmp_path):
    seconds = list(range(1_700_000_000, 1_700_030_000))
    frame = pd.DataFrame(shuffled(seconds), columns=["text", "label", "key"])
    parts = split(frame, tmp_path, time_column="key", dev=10, eval=20)
    found = [sorted(pd.read_parquet(part)["key"]) for part in parts]
    assert found == [seconds[:-30], seconds[-30:-20], seconds[-20:]]


@pytest.mark.parametrize(
    ("dev", "evaluation", "expected"),
    [
        (1, 1, [{"2021", "2022"}, {"2023"}, {"2024"}]),
        (1, 98, [{"2021"}, {"2022"}, {"2023", "2024"}]),
        (0, 50, [{"2021", "2022"}, set(), {"2023", "2024"}]),
        (25, 0, [{"2021", "2022", "2023"}, {"2024"}, set()]),
    ],
)
def test_each_part_gets_whole_moments(mlnb, dev, evaluation, expected):
    write(shuffled(["2021", "2022", "2023", "2024"] * 25))
    mlnb("split", "all.csv", "-o", "out", "--time-column", "key", "--dev", dev, "--eval", evaluation)
    assert list(map(set, keys())) == expected


def test_a_group_stays_whole(mlnb):
    groups = [f"author {row}" for row in range(4000) for _ in range(1 + row % 4)]
    write(shuffled([*groups, *[""] * 500]))
    drawn = []
    for seed in (0, 1):
        mlnb(
            "split",
            "all.csv",
            "-o",
            "out",
            "--group-column",
            "key",
            "--dev",
            100,
            "--eval",
            200,
            "--seed",
            seed,
        )
        assert list(map(len, keys())) == [10_200, 100, 200]
        train, dev, evaluation = map(set, keys())
        assert train & dev == train & evaluation == dev & evaluation == {""}
        drawn.append(dev)
    assert drawn[0] != drawn[1]


@pytest.mark.parametrize(
    "groups", ["a" * 50 + "b" * 40 + "c" * 30, "a" * 100 + "bc", "a" * 100 + "b" * 15 + "c" * 5]
)
def test_each_part_gets_a_group_however_large(mlnb, groups):
    write(shuffled(groups))
    assert mlnb("split", "all.csv", "-o", "out", "--group-column", "key").status == 0
    train, *held = map(set, keys())
    assert (train, sorted(map(sorted, held))) == ({"a"}, [["b"], ["c"]])


def test_what_cannot_be_split_so_is_refused(mlnb):
    write(shuffled(["2023", "2024"] * 20))
    with pytest.raises(DataError, match=r"3 parts need as many different times, but .* have 2"):
        split("all.csv", "out", time_column="key")
    with pytest.raises(DataError, match="3 parts need as many groups"):
        split("all.csv", "out", group_column="key")
    both = mlnb("split", "all.csv", "-o", "out", "--time-column", "key", "--group-column", "key")
    assert both.failed(2, "by time or by group")
    Path("all.txt").write_text("__label__oak bark\n" * 20)
    with pytest.raises(DataError, match="no column"):
        split("all.txt", "out", time_column="key")
    assert not list(Path("out").iterdir())
