"""What `audit` finds and what `pick` chooses."""

import random
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import mlnb
from mlnb.model.inspection import stored_text_keys

TOPICS = {
    "bread": "dough yeast flour loaf crust knead",
    "fish": "salmon trout fillet scales brine cod",
    "tea": "kettle leaves steep oolong brew cup",
    "soup": "broth ladle simmer stock leek bowl",
}
PRESETS = ["accurate", "best", "fast", "paper"]


def recipes(count, sizes=(1,)):
    draw = random.Random(0)
    labels = [sorted(draw.sample(sorted(TOPICS), draw.choice(sizes))) for _ in range(count)]
    words = ([word for label in own for word in draw.sample(TOPICS[label].split(), 4)] for own in labels)
    return [f"{' '.join(own)} dish{number}" for number, own in enumerate(words)], labels


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*recipes(120))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_wrong_label_comes_first_with_its_change_and_similar_rows(preset):
    texts, labels = recipes(100)
    (row, *_) = mlnb.audit([*texts, TOPICS["fish"]], [*labels, ["tea"]], preset=preset).to_pylist()
    assert (row["id"], row["labels"], row["suggested"]) == ("101", ["tea"], ["fish"])
    assert (row["add"], row["remove"]) == (["fish"], ["tea"])
    assert [each["labels"] for each in row["similar"]] == [["fish"]] * 3
    assert all(each["text"] == texts[int(each["id"]) - 1] for each in row["similar"])


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_missing_and_wrong_labels_among_several(preset):
    texts, labels = recipes(200, sizes=(1, 2))
    texts += [
        "dough yeast flour loaf kettle leaves steep oolong",
        "salmon trout fillet cod",
        "broth leek stock bowl",
    ]
    found = mlnb.audit(texts, [*labels, ["bread"], ["tea"], []], n=3, preset=preset).to_pylist()
    assert {row["id"]: row["add"] for row in found} == {"201": ["tea"], "202": ["fish"], "203": ["soup"]}
    if preset == "accurate":
        assert [row["remove"] for row in found if row["remove"]] == [["tea"]]


@pytest.mark.parametrize("sizes", [(1,), (1, 2)])
def test_a_label_is_not_suspect_for_being_rare(sizes):
    texts, labels = recipes(150, sizes)
    texts += [*(f"{words} sample" for words in TOPICS.values()), "salmon trout fillet", "dough yeast loaf"]
    labels += [*([f"rare{row}"] for row in range(4)), ["tea"], ["soup"]]
    assert set(mlnb.audit(texts, labels, n=2)["id"].to_pylist()) == {"155", "156"}


def test_nor_for_having_all_its_rows_in_one_fold():
    texts, labels = recipes(150)
    texts += ["quince medlar sloe rowan"] * 20 + ["salmon trout fillet"]
    labels += [["fruit"]] * 20 + [["tea"]]
    found = mlnb.audit(texts, labels, n=30).to_pylist()
    assert [row["id"] for row in found if row["score"] > 0.1] == ["171"]


def test_a_label_too_many():
    texts, labels = recipes(200, sizes=(1, 2))
    found = mlnb.audit([*texts, "salmon trout fillet cod"], [*labels, ["fish", "tea"]], n=1)
    assert found.select(["id", "add", "remove"]).to_pylist() == [{"id": "201", "add": [], "remove": ["tea"]}]


def test_no_model_sees_the_row_that_it_judges_or_a_duplicate():
    def leaks(twins):
        """How many rows are offered the label of their twin, which no other row has."""
        labels = [[f"{side}-{row}"] for side in "ab" for row in range(40)] + [["a-0"]] * 30
        found = mlnb.audit(texts + twins + texts[:1] * 30, labels, n=110, preset="fast").to_pylist()
        return sum(label[2:] == row["labels"][0][2:] for row in found for label in row["add"])

    texts = [" ".join(f"w{row}x{word}" for word in range(6)) for row in range(40)]
    assert leaks([text.upper() + "!" for text in texts]) == 0
    assert leaks([f"{text.split()[0]} other{row}" for row, text in enumerate(texts)]) > 30


def test_duplicates_that_disagree_are_listed_among_many_worse_rows():
    texts, labels = recipes(200)
    labels[:20] = [["tea" if own == ["fish"] else "fish"] for own in labels[:20]]
    found = mlnb.audit(
        texts + ["dough yeast kettle brew"] * 2, [*labels, ["bread"], ["tea"]], n=8, preset="fast"
    )
    assert len(found) == 8
    assert {row["id"]: row["duplicates"] for row in found.to_pylist() if row["duplicates"]} == {
        "201": ["202"],
        "202": ["201"],
    }


def test_clean_rows_give_an_empty_table_with_the_same_columns():
    found = mlnb.audit(*recipes(60), preset="fast")
    assert (len(found), found.column_names[:3]) == (0, ["id", "score", "labels"])


def test_numbered_features_have_no_text():
    draw = np.random.default_rng(0)
    counts = np.repeat(np.eye(2), 30, axis=0).repeat(4, axis=1) * draw.integers(1, 9, (60, 8))
    labels = ["a"] * 31 + ["b"] * 29
    found = mlnb.audit(counts, labels, n=1, preset="fast")
    picked = mlnb.pick(
        mlnb.train(counts, labels, preset="fast"), np.vstack([counts[[0, -1]], np.ones(8)]), n=1
    )
    assert (found["id"].to_pylist(), picked["id"].to_pylist()) == (["31"], ["3"])
    assert "text" not in found.column_names + picked.column_names


@pytest.mark.parametrize(
    ("texts", "labels"),
    [([], []), (["oak"] * 3, ["a", "b", "a"]), (["", "?"], ["a", "b"]), (["oak", "elm"], [[], []])],
)
def test_too_little_to_audit(texts, labels):
    with pytest.raises(mlnb.DataError, match=r"no documents|too few"):
        mlnb.audit(texts, labels)


@pytest.mark.parametrize("n", [0, True, 1.5, 10**6])
def test_a_bad_number_of_rows(model, n):
    with pytest.raises(mlnb.UsageError, match="n must be"):
        mlnb.audit(*recipes(5), n=n)
    with pytest.raises(mlnb.UsageError, match="n must be"):
        mlnb.pick(model, ["cod"], n=n)


@pytest.mark.parametrize("preset", PRESETS)
def test_picks_are_uncertain_and_unlike_each_other(preset):
    texts, labels = recipes(120)
    model = mlnb.train(texts, labels, preset=preset).slim()
    pool = [
        *texts[:30],
        "",
        *(f"dough kettle yeast steep one{number}" for number in range(9)),
        "cod leek trout bowl",
    ]
    picked = mlnb.pick(model, pool, n=2)["text"].to_pylist()
    assert sorted(text.split()[0] for text in picked) == ["cod", "dough"]


def test_two_sure_labels_are_no_uncertainty():
    model = mlnb.train(*recipes(200, sizes=(1, 2)))
    found = mlnb.pick(model, ["dough yeast flour loaf kettle leaves steep oolong", "xyzzy"]).to_pylist()
    assert [(row["id"], sorted(row["suggested"])) for row in found] == [("2", []), ("1", ["bread", "tea"])]
    assert found[1]["score"] < 0.5


def test_copies_and_learnt_texts_are_not_picked(model):
    updated = model.update(["cod kettle"], [["fish"]])
    pool = [recipes(120)[0][0], "Cod, kettle", "leek loaf", "Leek loaf!"]
    assert mlnb.pick(updated, pool)["id"].to_pylist() == ["3"]


def test_picking_takes_the_same_memory_for_more_documents():
    model = mlnb.train(*recipes(60), preset="fast")

    def peak(count):
        pool = (f"cod {'brew' * 250} number{number}" for number in range(count))
        tracemalloc.start()
        try:
            assert len(mlnb.pick(model, pool, n=1, threads=1)) == 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(3000)
    assert peak(30_000) < 1.5 * peak(6000)


def test_a_precision_in_the_config_changes_no_finding():
    texts, labels = recipes(100)
    rows = [*texts, TOPICS["fish"]], [*labels, ["tea"]]
    assert mlnb.audit(*rows, threshold=1) == mlnb.audit(*rows)


def test_a_picked_row_replaces_only_by_an_id_of_its_own(model):
    with_id = model.update(pa.table({"id": ["1"], "text": ["rye loaf"], "labels": ["bread"]}))
    for pool, added in ((pa.table({"id": ["1"], "text": ["dough or cod"]}), 0), (["dough or cod"], 1)):
        sheet = mlnb.pick(with_id, pool).to_pandas().assign(labels="fish")
        updated = with_id.update(sheet, replace=True)
        assert updated.describe()["documents"] == with_id.describe()["documents"] + added


def test_a_model_of_the_first_release_knows_its_texts_too():
    old = mlnb.load(Path(__file__).parents[1] / "storage/released/1-accurate.mlnb")
    assert len(stored_text_keys(old.state)) == old.describe()["documents"]
