"""Many small files make few batches, with the rows and ids that they have one by one."""

from dataclasses import replace

import pytest
from formats.reading import ids, rows

import mlnb
from mlnb.io.batches import batches

CONTENTS = {
    "tsv": lambda number: f"oak {number}\ta{number % 3} b\n",
    "svm": lambda number: f"{number % 3} {number + 1}:2 99:1\n4 5:1\n",
    "csv": lambda number: (
        f"id,text,labels\n{str(-number) * (number > 25)},oak {number},a\n" + "bad\n" * (number == 9)
    ),
}


def expected_ids(suffix, purpose):
    """A row without an id has its number across the files. The bad row, the 11th, is kept for prediction."""
    if suffix != "csv":
        return list(map(str, range(1, 81 if suffix == "svm" else 41)))
    numbers = [row for row in range(1, 28) if row != 11 or purpose == "predict"]
    return list(map(str, [*numbers, *range(-26, -40, -1)]))


@pytest.mark.parametrize("purpose", ["train", "predict"])
@pytest.mark.parametrize("suffix", CONTENTS)
def test_joined_batches_have_the_same_rows(suffix, purpose, write):
    paths = [write(f"{number}.{suffix}", CONTENTS[suffix](number)) for number in range(40)]
    corpus = mlnb.read(paths, skip_bad_rows=True)
    assert len(list(batches(corpus, purpose=purpose))) <= 4
    alone = [mlnb.read(path, skip_bad_rows=True) for path in paths]
    assert rows(corpus, purpose=purpose) == [row for each in alone for row in rows(each, purpose=purpose)]
    assert ids(corpus, purpose) == expected_ids(suffix, purpose)


def test_kept_columns_are_joined_too(write):
    paths = [write(f"{number}.csv", f"text,year\noak,{number}\n") for number in range(20)]
    (batch,) = batches(replace(mlnb.read(paths), keep_column=("year",)), purpose="predict")
    assert list(batch.kept_columns["year"]) == list(map(str, range(20)))
    assert batch.source == f"{paths[0]} to {paths[-1]}"
