import numpy as np
import pytest
from corpora import corpus, plain_model

from mlnb.arrays import offsets_of
from mlnb.naive_bayes.hierarchy import Hierarchy, Subtrees
from mlnb.naive_bayes.postings import build_postings
from mlnb.naive_bayes.table import Table
from mlnb.strings import Strings
from mlnb.text.words import string_keys


@pytest.mark.parametrize("columns", [1000, 1024, 1025, 1_000_000])
@pytest.mark.parametrize("most", [0, 1, 50])
def test_each_word_keeps_its_strongest_postings_in_order(columns, most):
    chance = np.random.default_rng(most)
    rows = [chance.choice(columns, length, replace=False) for length in (0, 1, 50, 51, 0, 1000, 0)]
    amounts = [np.exp(chance.uniform(3, 20, len(row))).astype(np.uint64) for row in rows]
    cells = np.concatenate(rows).astype(np.uint64) << np.uint64(40) | np.concatenate(amounts)
    table, scales = Table(offsets_of(list(map(len, rows))), cells), chance.uniform(1e-10, 1e-9, columns)
    postings = build_postings(table, np.ones(len(rows), np.float32), scales.astype(np.float32), most, 1)
    for word, (row, own) in enumerate(zip(rows, amounts, strict=True)):
        values = dict(zip(row.tolist(), own * scales[row], strict=True))
        kept = postings.entries[postings.offsets[word] : postings.offsets[word + 1]] & postings.column_mask
        assert len(set(kept.tolist())) == len(kept)
        # A million columns leave a value seven bits.
        assert [values[column] for column in kept.tolist()] == pytest.approx(
            sorted(values.values(), reverse=True)[: most or None], rel=2**-7
        )


def test_max_postings_bounds_each_word():
    model = plain_model(*corpus(300), max_postings=2)
    assert len(model.predict(["x1"], top_k=12)[0].labels) == 2


def test_descendants_survive_cycles_and_several_parents():
    subtrees = Subtrees.of(Hierarchy.of(["ab", "ac", "bd", "cd", "db", "ea"]))
    for nodes, expected in ("c", "bcd"), ("az", "abcdz"):
        found = subtrees.with_descendants(string_keys(Strings.of(nodes)))
        assert set(found) == set(string_keys(Strings.of(expected)))


def test_parent_smoothing_lends_a_label_its_siblings_words():
    data = ["acorn bark", "samara", "whisker"], [["oak"], ["elm"], ["cat"]]
    hierarchy = [("tree", "oak"), ("tree", "elm"), ("pet", "cat")]
    for smoothing, expected in ((0, ["oak"]), (1, ["oak", "elm"])):
        model = plain_model(*data, hierarchy=hierarchy, parent_smoothing=smoothing)
        assert model.predict(["bark"], top_k=3)[0].labels == expected
