"""`evaluate` and `score` with --top-k, and on documents without a label."""

import csv
import re
from pathlib import Path

import pytest

GOLD = "oak\ta\nelm\t\ncod\tb c\nash\t\nfir\t\neel\tb\n"
ANSWERS = "__label__a .75 __label__b .25\n\n__label__a .75 __label__b .25\n__label__a .75\n\n\n"


@pytest.fixture
def files(mlnb):
    Path("gold.tsv").write_text(GOLD)
    Path("answers").write_text(ANSWERS)
    return "gold.tsv", "answers"


def test_every_measure_on_documents_without_a_label(mlnb, files):
    scores = mlnb("score", *files, "--train", "gold.tsv", "--json").rows()[0]
    expected = {
        "none_precision": 2 / 3,
        "none_recall": 2 / 3,
        "answered_share": 3 / 6,
        "micro_precision": 2 / 5,
        "micro_recall": 2 / 4,
        "macro_precision": (1 / 3 + 1 / 2 + 0) / 3,
        "example_f1": (2 / 3 + 1 + 1 / 2 + 0 + 1 + 0) / 6,
        "p@1": 1 / 6,
        "labelled_p@1": 1 / 3,
        "f1@5": (2 / 3 + 1 / 2) / 6,
        "labelled_f1@5": (2 / 3 + 1 / 2) / 3,
        # One of three is right at 0.75, and one of two at 0.25.
        "calibration_error": (abs(1 - 2.25) + abs(1 - 0.5)) / 5,
        "unlabelled_documents": 3,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_score_takes_the_first_k_as_the_set(mlnb, files):
    scores = mlnb("score", *files, "--top-k", 1, "--json").rows()[0]
    assert (scores["micro_precision"], scores["micro_recall"], scores["r@3"]) == (1 / 3, 1 / 4, 1.5 / 6)
    assert mlnb("score", *files, "--top-k", 0).failed(2, "--top-k")


def test_every_measure_is_printed_within_80_columns(mlnb, files):
    scores, shown = mlnb("score", *files, "--json").rows()[0], mlnb("score", *files).out
    words = shown.split()
    assert dict(zip(words[::2], map(float, words[1::2]), strict=True)) == pytest.approx(scores, abs=1e-4)
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize("to", ["jsonl", "tsv", "csv", "lshtc", "kaggle", "fasttext"])
def test_empty_answers_are_scored_alike_from_a_file(mlnb, model, to):
    rows = "zzqx\t\n" * 40 + Path("test.tsv").read_text() + "dough oven\t\nzzqx\ttea\nzzqx\t\n"
    Path("gold.tsv").write_text(rows)
    evaluated = mlnb("evaluate", model, "gold.tsv", "--top-k", 2, "--json").rows()[0]
    assert (evaluated["none_precision"], evaluated["none_recall"]) == (41 / 42, 41 / 42)
    assert mlnb("predict", model, "gold.tsv", "--top-k", 10, "--to", to, "-o", "out").status == 0
    scored = mlnb("score", "gold.tsv", "out", "--top-k", 2, "--json").rows()[0]
    assert scored == pytest.approx({key: evaluated[key] for key in scored}, abs=1e-3)


def test_abstention_is_reported_only_where_documents_lack_labels(mlnb, model):
    assert "none_recall" not in mlnb("evaluate", model, "test.tsv", "--report", "all.html").out
    assert "Abstaining" not in Path("all.html").read_text(encoding="utf-8")
    Path("gold.tsv").write_text("dough\tbread\n" * 4 + "zzqx\tbread\n" * 3 + "dough\t\n" * 2 + "zzqx\t\n")
    assert "none_recall" in mlnb("evaluate", model, "gold.tsv", "--report", "some.html").out
    section = Path("some.html").read_text(encoding="utf-8").split("Abstaining")[1].split("</section>")[0]
    assert re.findall(r"<td>(\d+)", section) == ["4", "3", "2", "1"]
    assert "precision 0.250 and recall 0.333" in section


def test_negatives_in_training_leave_the_propensities_alone(mlnb, model):
    Path("both.tsv").write_text(Path("train.tsv").read_text() + "stray words\t\n" * 900)
    Path("gold.tsv").write_text(Path("test.tsv").read_text() + "dough\tbread unseen\n" * 20)
    assert mlnb("train", "both.tsv", "--unlabelled", "negative", "-o", "both.mlnb").status == 0
    assert mlnb("predict", "both.mlnb", "gold.tsv", "--top-k", 10, "-o", "out.jsonl").status == 0
    evaluated = mlnb("evaluate", "both.mlnb", "gold.tsv", "--json").rows()[0]
    for train in ("both.tsv", "train.tsv"):
        scored = mlnb("score", "gold.tsv", "out.jsonl", "--train", train, "--json").rows()[0]
        assert scored["psp@1"] == pytest.approx(evaluated["psp@1"])


def test_every_labels_figures(mlnb, files):
    assert mlnb("score", *files, "--train", "gold.tsv", "--per-label", "labels.csv").status == 0
    assert Path("labels.csv").read_text().splitlines() == [
        "label,name,training_documents,support,predicted,precision,recall,f1,mistaken_for,mistaken_documents",
        "a,a,1,1,3,0.3333,1.0,0.5,,",
        "b,b,2,2,2,0.5,0.5,0.5,(none),1",
        "c,c,1,1,0,,0.0,0.0,a,1",
        "(none),(none),,3,3,0.6667,0.6667,0.6667,a,1",
    ]


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.TSV", "labels.csv.gz"])
def test_the_labels_figures_get_no_misleading_name(mlnb, files, name):
    assert mlnb("score", *files, "--per-label", name).failed(2, "writes plain CSV")
    assert not Path(name).exists()


def test_labels_stay_text_in_a_spreadsheet(mlnb):
    Path("gold.jsonl").write_text('{"text": "x", "labels": ["=1+1", "(none)", "a;\\"b\\""]}\n')
    Path("given.jsonl").write_text('{"labels": ["@c|d", "e"]}\n')
    assert mlnb("score", "gold.jsonl", "given.jsonl", "--per-label", "labels.csv").status == 0
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["(none)", "'=1+1", "'@c|d", 'a;"b"', "e", "((none))"]
    assert (rows[0]["mistaken_for"], rows[0]["training_documents"]) == ("'@c\\|d|e", "")


def test_against_another_model(mlnb, model):
    assert mlnb("update", model, "--drop-label", "tea", "-o", "less.mlnb").status == 0
    arguments = "evaluate", model, "test.tsv", "--against", "less.mlnb"
    scores = mlnb(*arguments, "--json", "--per-label", "labels.csv").rows()[0]
    assert (
        scores["against_micro_f1"]
        == mlnb("evaluate", "less.mlnb", "test.tsv", "--json").rows()[0]["micro_f1"]
    )
    assert (scores["gained"][0]["label"], scores["gained"][0]["against_f1"]) == ("tea", 0)
    shown = mlnb(*arguments).out
    assert shown.startswith(mlnb("evaluate", model, "test.tsv").out)
    assert re.search(r"micro_recall .* better\n", shown)
    assert max(map(len, shown.splitlines())) <= 80
    assert mlnb(*arguments, "--per-label", "less.mlnb").failed(2, "overwrite the input")
    assert mlnb(*arguments, "--per-label", "out", "--report", "./out").failed(2, "a file each")
