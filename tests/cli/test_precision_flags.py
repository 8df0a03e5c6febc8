import json

import pytest


def test_a_precision_is_reported_kept_and_shown(mlnb, corpus):
    trained = mlnb("train", "train.tsv", "-o", "m.mlnb", "--precision", 0.9)
    assert "expect precision" in trained.err
    assert "held-out documents" in trained.err
    facts = json.loads(mlnb("inspect", "m.mlnb", "--json").out)
    assert facts["rule"].endswith("chosen for a precision of 0.9")
    assert facts["validation"]["micro_precision"] >= 0.9
    assert "naive_bayes" in facts["sources"]
    assert f"scores at least {facts['settings']['threshold']:g}" in mlnb("inspect", "m.mlnb").out


def test_update_sets_a_threshold_outright(mlnb, model):
    assert mlnb("update", model, "--threshold", 1).status == 0
    assert mlnb("predict", model, "--text", "yeast").rows()[0]["labels"] == []
    assert mlnb("predict", model, "--text", "yeast", "--threshold", 0).rows()[0]["labels"]


@pytest.mark.parametrize("command", [("train", "train.tsv", "-o", "m.mlnb"), ("update", "model.mlnb")])
def test_a_precision_and_a_threshold_are_refused_together(mlnb, model, command):
    assert mlnb(*command, "--precision", 0.9, "--threshold", 0.5).failed(2, "not both")


def test_inspect_lists_labels_and_finds_one_by_its_name(mlnb, model, tmp_path):
    (tmp_path / "names.tsv").write_text("tea\tHot drinks\nsoup\tStarters\nfish\tStarters\n")
    assert mlnb("update", model, "--label-names", "names.tsv").status == 0
    listed = json.loads(mlnb("inspect", model, "--json", "--all-labels").out)["commonest_labels"]
    rows = (tmp_path / "train.tsv").read_text()
    assert {"label": "tea", "name": "Hot drinks", "documents": rows.count("tea")} in listed
    assert mlnb("inspect", model, "--label", "hot DRINKS").out == mlnb("inspect", model, "--label", "tea").out
    assert mlnb("inspect", model, "--label", "Starters").failed(2, "fish, soup")
    assert mlnb("inspect", model, "--label", "Puddings").failed(2, "no label 'Puddings'")
