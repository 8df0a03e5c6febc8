"""Many small files make few batches, with the rows and ids that they have one by one."""

from dataclasses import replace

import pytest
from formats.reading import ids, rows

import mlnb
from mlnb.io import inputs
from mlnb.io.batches import batches

CONTENTS = {
    "tsv": lambda number: f"oak {number}\ta{number % 3} b\n",
    "svm": lambda number: f"{number % 3} {number + 1}:2 99:1\n4 5:1\n",
    "csv": lambda number: f"id,text,labels\n{'x' * (number > 25)},oak {number},a\n" + "bad\n" * (number == 9),
}


@pytest.mark.parametrize("purpose", ["train", "predict"])
@pytest.mark.parametrize("suffix", CONTENTS)
def test_joined_batches_have_the_same_rows(suffix, purpose, write, monkeypatch):
    paths = [write(f"{number}.{suffix}", CONTENTS[suffix](number)) for number in range(40)]
    corpus = mlnb.read(paths, skip_bad_rows=True)
    assert len(list(batches(corpus, purpose=purpose))) <= 4
    joined = rows(corpus, purpose=purpose), ids(corpus, purpose)
    monkeypatch.setattr(inputs, "_FEW_FILES", 40)
    assert len(list(batches(corpus, purpose=purpose))) == 40
    assert joined == (rows(corpus, purpose=purpose), ids(corpus, purpose))


def test_kept_columns_are_joined_too(write):
    paths = [write(f"{number}.csv", f"text,year\noak,{number}\n") for number in range(20)]
    (batch,) = batches(replace(mlnb.read(paths), keep_column=("year",)), purpose="predict")
    assert list(batch.kept_columns["year"]) == list(map(str, range(20)))
    assert batch.source == f"{paths[0]} to {paths[-1]}"
