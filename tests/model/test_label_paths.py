"""Labels that are paths, and hierarchies that are given as paths."""

import csv
import pickle

import pytest

import mlnb
from mlnb import DataError, ModelError, UsageError
from mlnb.cli.app import run

ROWS = [
    ("leather laces thick sole", "Men & Boys > Shoes > Boots"),
    ("muddy hiking laces", "Men & Boys>Shoes>Boots"),
    ("red stiletto", "Women >  Shoes > High Heels"),
    ("any footwear", "Women > Shoes"),
    ("silk summer gown", "Women > Dresses > "),
]
BOOTS, DRESSES = "Men & Boys > Shoes > Boots", "Women > Dresses"
SHOES, HEELS = "Women > Shoes", "Women > Shoes > High Heels"
LABELS = (BOOTS, DRESSES, SHOES, HEELS)
EVERY_WORD = " ".join(text for text, _ in ROWS) + " kitten velcro"


def written(path, rows, header=("text", "labels")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def trained(rows=ROWS, **options):
    return mlnb.train([text for text, _ in rows], [[label] for _, label in rows], **options)


def under(model, *nodes):
    return sorted(model.predict([EVERY_WORD], top_k=20, only=nodes)[0].labels)


def copies(model, folder):
    model.save(folder / "model.mlnb")
    return model, mlnb.load(folder / "model.mlnb"), model.slim(), pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module")
def model():
    return trained(label_path=">")


@pytest.mark.parametrize("preset", ["accurate", "fast", "paper"])
def test_paths_give_the_hierarchy_and_the_names(tmp_path, preset):
    model = mlnb.train(written(tmp_path / "shop.csv", ROWS), label_path=">", preset=preset)
    for each in copies(model, tmp_path):
        assert each.labels == LABELS
        assert under(each, "Men & Boys") == under(each, "Men & Boys>Shoes") == [BOOTS]
        assert under(each, SHOES) == [SHOES, HEELS]
        assert each.predict(["red stiletto"], top_k=1)[0].names == ["High Heels"]


@pytest.mark.parametrize(
    ("cells", "separator", "labels"),
    [
        (["Arts > Folk Music", "Arts > Film", "Sport"], ">", ("Arts > Film", "Arts > Folk Music", "Sport")),
        (["Arts>Folk Music; Sport>Golf", "Sport"], ">", ("Arts > Folk Music", "Sport", "Sport > Golf")),
        (["/Fine Arts/Folk Music/", "Fine Arts / Film"], "/", ("Fine Arts/Film", "Fine Arts/Folk Music")),
        (["Fine Arts|Film", "Fine Arts|Opera"], "|", ("Fine Arts|Film", "Fine Arts|Opera")),
        (["Nets / TCP/IP", "Nets / DNS"], " / ", ("Nets / DNS", "Nets / TCP/IP")),
        (["use::edit role::app", "role::app", "use::edit"], "::", ("role::app", "use::edit")),
        (["Tea > Green, Rice > Red", "Tea > Green", "Rice > Red"], ">", ("Rice > Red", "Tea > Green")),
    ],
)
def test_a_cell_is_not_cut_within_a_path(tmp_path, cells, separator, labels):
    path = written(tmp_path / "rows.csv", [("oak", cell) for cell in cells])
    assert mlnb.train(path, label_path=separator, preset="fast").labels == labels


def test_a_comma_that_starts_no_path_asks(tmp_path):
    path = written(tmp_path / "rows.csv", [("oak", "Pots, Pans > Woks"), ("elm", "Pots, Pans > Lids")])
    with pytest.raises(DataError, match=r"line 2: 'Pots, Pans > Woks' .* --label-separator none"):
        mlnb.train(path, label_path=">", preset="fast")
    model = mlnb.train(path, label_path=">", label_separator="none", preset="fast")
    assert model.labels == ("Pots, Pans > Lids", "Pots, Pans > Woks")


def test_a_path_is_matched_by_its_last_step_alone(model):
    (why,) = model.explain("dresses", top_k=1)
    assert (why.label, why.name) == (DRESSES, "Dresses")
    named = trained(label_path=">", label_names={"Women>Dresses": "Frocks"})
    assert (named.labels, named.predict(["frocks"], top_k=1)[0].names) == (LABELS, ["Frocks"])


@pytest.mark.parametrize("rows", [ROWS, [(f"{text} {n}", label) for n in range(20) for text, label in ROWS]])
def test_an_update_brings_paths_and_forgetting_takes_them_away(tmp_path, rows):
    new = [{"id": "x", "text": "kitten velcro", "labels": ["Women>Shoes>Clogs>Sabots"]}]
    model, sabots = trained(rows, label_path=">").update(new), "Women > Shoes > Clogs > Sabots"
    assert bool(model.state.store.pending) == (len(rows) > len(ROWS))
    for each in copies(model, tmp_path):
        assert under(each, SHOES) == [SHOES, sabots, HEELS]
        assert each.predict(["sabots"], top_k=1)[0].names == ["Sabots"]
    model = model.update(forget=["x"])
    assert model.labels == LABELS
    with pytest.raises(UsageError, match="none of these"):
        under(model, "Women > Shoes > Clogs")
    model.save(tmp_path / "model.mlnb")
    assert b"clogs" not in (tmp_path / "model.mlnb").read_bytes().lower()


def test_an_update_takes_paths_in_any_spacing(model, tmp_path):
    assert model.update(["wool gown"], [["Women>Dresses"]], replace=True).labels == LABELS
    moved = model.update(merge_labels={"Women>Dresses": "Girls>Dresses"}, drop_labels=["Women>Shoes"])
    assert (under(moved, "Girls"), under(moved, "Women")) == (["Girls > Dresses"], [HEELS])
    with pytest.raises(UsageError, match="label-path is fixed"):
        trained().update(written(tmp_path / "new.csv", ROWS), label_path=">")


def test_a_targets_values_may_be_paths():
    records = [{"text": text, "shelf": label} for text, label in [*ROWS, ("fun", "Toys")]]
    model = mlnb.train(records, target_column="shelf", label_path=">")
    assert [model.predict([text])[0].labels for text in ("dresses", "toys")] == [
        [f"shelf={DRESSES}"],
        ["shelf=Toys"],
    ]
    assert under(model, "shelf=Men & Boys") == [f"shelf={BOOTS}"]


def test_a_targets_value_that_is_no_path_stays_as_it_is():
    records = [
        {"text": "slow", "shelf": ">Home>Seats", "wait": ">5 days"},
        {"text": "quick", "shelf": "Toys", "wait": "1 day>"},
    ]
    model = mlnb.train(records, target_column=["shelf", "wait"], label_path=">", preset="fast")
    model = model.update(["slower"], [["wait=>9 days"]])
    assert {*model.labels} == {
        "shelf=Home > Seats",
        "shelf=Toys",
        "wait=>5 days",
        "wait=1 day>",
        "wait=>9 days",
    }
    assert model.predict(["slow"], only=["wait=>5 days"])[0].labels == ["wait=>5 days"]
    with pytest.raises(mlnb.DataError, match="rename the target 'a / b'"):
        mlnb.train([{"text": "slow", "a / b": "c"}], target_column="a / b", label_path="/")


def test_merged_models_have_the_paths_of_both():
    first, second = trained(ROWS[:3], label_path=">"), trained(ROWS[3:], label_path=">")
    assert under(mlnb.merge([first, second]), "Women") == [DRESSES, SHOES, HEELS]
    with pytest.raises(ModelError, match="label_path"):
        mlnb.merge([first, trained()])


def test_hierarchical_measures_know_the_paths_of_unseen_labels(model, tmp_path):
    truth = [("red stiletto", "Women>Shoes>Flat>Pumps")]
    evaluated = mlnb.evaluate(model, ["red stiletto"], [[truth[0][1]]], top_k=1)
    scored = mlnb.score(written(tmp_path / "gold.csv", truth), [["Women>Shoes>High Heels"]], label_path=">")
    for scores in evaluated, scored:
        assert (scores["hierarchical_precision"], scores["hierarchical_recall"]) == (2 / 3, 2 / 4)


TAXONOMY = f"# Edition 3, of May\nWomen\n{SHOES}\n{HEELS}\n{DRESSES}\nMen & Boys\nMen & Boys>Shoes\n{BOOTS}\n"


@pytest.mark.parametrize(
    ("lines", "mark"),
    [
        (TAXONOMY, ">"),
        (f"{HEELS}\n{BOOTS}\n", ">"),
        ("Women/Shoes\nMen/Shoes\n", "/"),
        ("Pots, Pans\nPots, Pans » Woks\n", "»"),
        ("Fine Arts->Film Noir\nFine Arts->Folk Music\n", "->"),
    ],
)
def test_a_file_of_paths_asks_for_their_separator(tmp_path, lines, mark):
    (tmp_path / "tree.txt").write_text(lines, encoding="utf-8")
    with pytest.raises(DataError, match=rf"tree\.txt, line \d: .* --label-path '{mark}'"):
        trained(hierarchy=tmp_path / "tree.txt")


def test_a_file_of_paths_also_places_labels_that_are_last_steps(tmp_path):
    (tmp_path / "tree.txt").write_text(TAXONOMY)
    rows = [ROWS[0], ("red stiletto", "High Heels"), ("silk summer gown", "Dresses")]
    model = trained(rows, label_path=">", hierarchy=tmp_path / "tree.txt")
    assert (under(model, "Women"), under(model, SHOES)) == (["Dresses", "High Heels"], ["High Heels"])
    assert under(model, "Men & Boys") == [BOOTS]


def test_the_command_takes_paths_in_every_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "shop.csv", ROWS, ("text", "category"))
    for name, content in {
        "tree.txt": TAXONOMY,
        "only.txt": "Men & Boys>Shoes\n",
        "new.txt": EVERY_WORD,
    }.items():
        (tmp_path / name).write_text(content)
    assert run(["train", "shop.csv", "-o", "m.mlnb", "--hierarchy", "tree.txt", "--label-path", ">"]) == 0
    assert "hierarchy" not in capfd.readouterr().err
    assert run(["predict", "m.mlnb", "new.txt", "--only", "only.txt", "--top-k", "5", "--to", "jsonl"]) == 0
    out = capfd.readouterr().out
    assert BOOTS in out
    assert "Women" not in out


LEAVES = [("leather laces", "Oxfords"), ("red stiletto", "Pumps"), ("any footwear", "Shoes")]


def test_nodes_of_one_name_in_rows_of_steps_stay_apart(tmp_path):
    (tmp_path / "tree.tsv").write_text("Men\tShoes\tFormal\tOxfords\nWomen\tShoes\tFormal\tPumps\n")
    model = trained(LEAVES, hierarchy=tmp_path / "tree.tsv")
    assert (under(model, "Men"), under(model, "Women")) == (["Oxfords", "Shoes"], ["Pumps", "Shoes"])
    assert under(model, "Women > Shoes") == ["Pumps"]


@pytest.mark.parametrize(
    "lines",
    [
        "Men Shoes\nWomen Shoes\nShoes Oxfords\nShoes Pumps\n",
        "Men Shoes Oxfords\nMen Shoes Pumps\nWomen Shoes Oxfords\nWomen Shoes Pumps\n",
    ],
)
def test_one_node_may_still_have_two_parents(tmp_path, lines):
    (tmp_path / "tree.txt").write_text(lines)
    model = trained(LEAVES, hierarchy=tmp_path / "tree.txt")
    assert under(model, "Men") == under(model, "Shoes") == ["Oxfords", "Pumps", "Shoes"]


def test_a_path_has_a_limit_of_steps():
    with pytest.raises(DataError, match="more than 100 steps"):
        trained([("oak", ">".join("a" * 101))], label_path=">")
