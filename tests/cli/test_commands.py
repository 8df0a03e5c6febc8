"""Each command's main work, end to end."""

import json
import shlex
import sysconfig
from pathlib import Path

import pyarrow as pa
import pytest

from mlnb.model import load


def test_train_reports_on_standard_error_only(mlnb, corpus):
    outcome = mlnb("train", "train.tsv", "test.tsv", "-o", "m", "--preset", "fast", "--set", "shortlist=7")
    assert (outcome.status, outcome.out) == (0, "")
    assert "360 documents, 4 labels" in outcome.err
    facts = mlnb("inspect", "m", "--json").rows()[0]
    assert (facts["preset"], facts["settings"]["shortlist"]) == ("fast", 7)
    assert mlnb("train", "train.tsv", "-o", "m", "--preset", "fast", "--quiet") == (0, "", "")


def test_train_says_what_was_pruned(mlnb, corpus):
    outcome = mlnb("train", "train.tsv", "-o", "m", "--preset", "fast", "--set", "max_counts=50")
    assert f"pruning dropped {load('m').describe()['pruned_counts']:,} " in outcome.err


def test_flags_overrule_the_config_file(mlnb, corpus):
    Path("c.toml").write_text('preset = "fast"\nseed = 3\nshortlist = 9\n')
    assert mlnb("train", "train.tsv", "-o", "m", "--config", "c.toml", "--seed", 4).status == 0
    settings = load("m").settings
    assert (settings.preset, settings.seed, settings.shortlist) == ("fast", 4, 9)


def test_reader_flags_reach_every_file(mlnb):
    Path("a.csv").write_text("Key,Story,Kind\nk1,oak bark,old tree/plant\nk2,cod fin,fish\n")
    flags = [
        "--text-column",
        "Story",
        "--label-column",
        "Kind",
        "--label-separator",
        "/",
        "--id-column",
        "Key",
    ]
    assert mlnb("train", "a.csv", "--dev", "a.csv", "-o", "m", "--preset", "fast", *flags).status == 0
    assert sorted(load("m").labels) == ["fish", "old tree", "plant"]
    row = mlnb("predict", "m", "a.csv", "--keep-column", "Kind", *flags).rows()[1]
    assert (row["id"], row["labels"][0], row["Kind"]) == ("k2", "fish", "fish")


def test_predict_writes_a_row_for_each_line(mlnb, model):
    Path("new.txt").write_text("knead the dough\n\nzzqx\nsteep oolong leaves\n")
    rows = mlnb("predict", model, "new.txt").rows()
    expected = [("1", ["bread"]), ("2", []), ("3", []), ("4", ["tea"])]
    assert [(row["id"], row["labels"][:1]) for row in rows] == expected


def test_predict_flags_decide_the_labels(mlnb, model):
    def labels(*flags):
        return mlnb(
            "predict", model, "--text", "dough yeast flour loaf salmon trout cod brine", *flags
        ).rows()[0]["labels"]

    Path("list.txt").write_text("fish\n")
    assert sorted(labels()) == ["bread", "fish"]
    assert len(labels("--max-labels", 1)) == len(labels("--set", "max_labels=1")) == 1
    assert len(labels("--top-k", 3)) == 3
    assert labels("--only", "list.txt") == ["fish"]
    assert "fish" not in labels("--exclude", "list.txt")


def test_the_table_explains(mlnb, model):
    outcome = mlnb(
        "predict", model, "--text", "salmon fillet", "--text", "zzqx", "--to", "table", "--explain"
    )
    header, first, *_, last = outcome.out.splitlines()
    assert header.split() == ["id", "text", "score", "label", "why"]
    assert first[header.index("label") :].startswith("fish")
    assert "salmon" in first[header.index("why") :]
    assert last.split() == ["2", "zzqx", "(no", "label)"]


def test_the_name_of_the_output_picks_its_format(mlnb, model):
    assert mlnb("predict", model, "test.tsv", "-o", "out.csv").out == ""
    assert Path("out.csv").read_text(encoding="utf-8-sig").startswith("id,labels")
    for packing in ("gz", "zst"):
        assert mlnb("predict", model, "test.tsv", "-o", f"out.csv.{packing}").status == 0
        assert pa.input_stream(f"out.csv.{packing}").read() == Path("out.csv").read_bytes()
    assert mlnb("predict", model, "test.tsv", "-o", "out.xlsx").failed(2, ".csv")


@pytest.mark.parametrize("to", ["jsonl", "tsv", "csv", "lshtc", "kaggle", "fasttext"])
def test_scoring_the_predictions_agrees_with_evaluate(mlnb, model, to):
    Path("test.tsv").write_text(Path("test.tsv").read_text() + "dough cup\tsoup cake\nzzqx\ttea\n")
    evaluated = mlnb("evaluate", model, "test.tsv", "--json").rows()[0]
    assert 0.8 < evaluated["micro_f1"] < 1
    for flags, names in [([], ["micro_f1", "macro_f1", "accuracy"]), (["--top-k", 10], ["ndcg@5", "psp@3"])]:
        assert mlnb("predict", model, "test.tsv", "--to", to, "-o", "out", *flags).status == 0
        scored = mlnb("score", "test.tsv", "out", "--train", "train.tsv", "--json").rows()[0]
        for name in [*names, "documents", "unseen_labels"]:
            assert scored[name] == pytest.approx(evaluated[name])


def test_evaluate_prints_every_measure_and_writes_a_report(mlnb, model):
    scores = mlnb("evaluate", model, "test.tsv", "--json").rows()[0]
    words = mlnb("evaluate", model, "test.tsv", "--report", "r.html").out.split()
    assert dict(zip(words[::2], map(float, words[1::2]), strict=True)) == pytest.approx(scores, abs=1e-4)
    assert "model.mlnb on test.tsv" in Path("r.html").read_text(encoding="utf-8")


def test_inspect(mlnb, model):
    assert ["documents", "300"] in map(str.split, mlnb("inspect", model).out.splitlines())
    words = mlnb("inspect", model, "--label", "tea", "--json").rows()[0]["words"]
    assert words[0]["word"] in ["kettle", "leaves", "steep", "oolong", "brew", "cup"]
    assert mlnb("inspect", model, "--plot", "shape.png").status == 0
    assert Path("shape.png").read_bytes().startswith(b"\x89PNG")
    assert mlnb("inspect", model, "--plot", "shape.doc").failed(2, ".png")


def test_update_adds_and_retires_labels(mlnb, model):
    Path("more.tsv").write_text("icing sponge candles\tcake\n")
    before = model.read_bytes()
    assert mlnb("update", model, "more.tsv", "-o", "new").status == 0
    assert model.read_bytes() == before
    assert mlnb("update", "new", "--drop-label", "tea").status == 0
    assert sorted(load("new").labels) == ["bread", "cake", "fish", "soup"]


def test_merge(mlnb, corpus):
    for name in ("train", "test"):
        mlnb("train", f"{name}.tsv", "-o", name, "--preset", "fast")
    assert mlnb("merge", "train", "test", "-o", "both").status == 0
    assert load("both").describe()["documents"] == 360


def test_a_slim_model_predicts_alike_and_refuses_updates(mlnb, model):
    assert mlnb("slim", model, "-o", "small").status == 0
    assert Path("small").stat().st_size < model.stat().st_size
    assert mlnb("predict", "small", "test.tsv").rows() == mlnb("predict", model, "test.tsv").rows()
    assert mlnb("update", "small", "test.tsv").failed(1, "slim")


@pytest.mark.slow
def test_the_demo_learns_and_its_commands_can_be_repeated(mlnb):
    outcome = mlnb("demo", "--dir", "my demo")
    assert outcome.status == 0, outcome.err
    calls = [shlex.split(line)[2:] for line in outcome.out.splitlines() if line.startswith("$ mlnb ")]
    assert [call[0] for call in calls[:3]] == ["train", "evaluate", "predict"]
    assert mlnb(*calls[1], "--json").rows()[0]["micro_f1"] > 0.4
    assert "asyncio" in mlnb(*calls[2]).out
    assert mlnb(*calls[-1]).out in outcome.out
    rows = map(json.loads, Path("my demo/train.jsonl").read_text().splitlines())
    assert ["logging", "logging.handlers", "logging.handlers.SocketHandler"] in (
        row["labels"] for row in rows
    )
    assert mlnb("demo", "--dir", "my demo").status == 0


def test_the_demo_keeps_other_peoples_files(mlnb):
    Path("train.jsonl").write_text('{"text": "mine"}\n')
    assert mlnb("demo", "--dir", ".").failed(1, "train.jsonl", "--force")
    assert Path("train.jsonl").read_text() == '{"text": "mine"}\n'


def test_the_demo_needs_source_files(mlnb, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda _name: tmp_path)
    Path("broken.py").write_text("def (")
    assert mlnb("demo").failed(1, "too few")
