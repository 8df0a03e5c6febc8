"""The scores by calendar period."""

import json

import pandas as pd
import pytest
from corpora import corpus

import mlnb
from mlnb.cli.app import run
from mlnb.evaluation.measures import MAIN_MEASURES

TEXTS, LABELS = corpus(600, labels=30, seed=1)


@pytest.fixture(scope="module")
def model():
    return mlnb.train(*corpus(100, labels=30), preset="fast")


def dated(times):
    return pd.DataFrame({"text": TEXTS[: len(times)], "labels": LABELS[: len(times)], "when": times})


def spread(first, last, count=600):
    return dated(pd.date_range(first, last, count))


def periods(model, frame):
    return mlnb.evaluate(model, mlnb.read(frame, time_column="when"))["periods"]


def test_a_period_has_the_scores_of_its_documents(model):
    frame = spread("2023-11-20", "2024-02-10", 250).sample(frac=1, random_state=0, ignore_index=True)
    frame.loc[:9, "when"] = None
    months = frame["when"].dt.strftime("%Y-%m").fillna("no time")
    rows = periods(model, frame)
    assert [row["period"] for row in rows] == ["2023-11", "2023-12", "2024-01", "2024-02", "no time"]
    assert (rows[1]["first_day"], rows[1]["last_day"], rows[-1]["last_day"]) == (
        "2023-12-01",
        "2023-12-31",
        None,
    )
    for row in rows:
        alone = mlnb.evaluate(model, frame[months == row["period"]])
        assert "periods" not in alone
        for name in ("documents", *MAIN_MEASURES):
            assert row[name] == pytest.approx(alone[name])


@pytest.mark.parametrize(
    ("frame", "first", "count"),
    [
        (spread("2024-03-04", "2024-03-08"), "2024-03-04", 5),
        (spread("2024-12-30", "2025-02-09"), "2025-W01", 6),
        (spread("2024-01-01", "2024-12-31"), "2024-01", 12),
        (spread("2024-01-01", "2024-12-31", 200), "2024-Q1", 4),
        (spread("2024-01-01", "2024-12-31", 20), "2024-Q1", 4),
        (spread("2015-06-01", "2024-12-31"), "2015", 10),
        (spread("1961-01-01", "2024-12-31"), "1960–1969", 7),
        (dated([2022, 2023, 2024] * 100), "2022", 3),
        (dated(["2024-03-04"] * 5), "2024-03-04", 1),
    ],
)
def test_the_periods_are_few_and_full(model, frame, first, count):
    rows = periods(model, frame)
    assert (rows[0]["period"], len(rows), sum(row["documents"] for row in rows)) == (first, count, len(frame))


def test_the_command_and_the_report_give_them(model, tmp_path, capfd):
    frame, report = spread("2023-01-01", "2024-12-31", 100), tmp_path / "report.html"
    model.save(tmp_path / "model.mlnb")
    frame.to_json(tmp_path / "test.jsonl", orient="records", lines=True, date_format="iso")
    command = [
        "evaluate",
        str(tmp_path / "model.mlnb"),
        str(tmp_path / "test.jsonl"),
        "--time-column",
        "when",
    ]
    assert run([*command, "--json"]) == 0
    rows = json.loads(capfd.readouterr().out)["periods"]
    assert rows == periods(model, frame)
    assert run([*command, "--report", str(report)]) == 0
    lines = [line.split()[:3] for line in capfd.readouterr().out.splitlines()]
    assert lines[-3:] == [
        ["period", "documents", "micro_f1"],
        *([year, "50", f"{row['micro_f1']:.4f}"] for year, row in zip(("2023", "2024"), rows, strict=True)),
    ]
    assert 'alt="Scores by period"' in report.read_text()
    assert f">2024</td><td>50</td><td>{rows[1]['micro_f1']:.3f}<" in report.read_text()


def test_each_target_has_its_accuracy_in_each_period(tmp_path, capfd):
    names = ["kind", "_price $^$"]
    frame = pd.DataFrame(
        {"text": ["oak", "pike"] * 2, "kind": ["tree", "fish"] * 2, names[1]: ["a", "b"] * 2}
    )
    mlnb.train(frame, target_column=names, preset="fast").save(model := tmp_path / "model.mlnb")
    frame.loc[3, "kind"] = "tree"
    frame.assign(when=[2023, 2023, 2024, 2024]).to_csv(later := tmp_path / "later.csv", index=False)
    rows = mlnb.evaluate(model, later, time_column="when")["periods"]
    assert [[row["targets"][name]["accuracy"] for name in names] for row in rows] == [[1, 1], [0.5, 1]]
    report = tmp_path / "report.html"
    assert run(["evaluate", str(model), str(later), "--time-column", "when", "--report", str(report)]) == 0
    assert capfd.readouterr().out.splitlines()[-1].split() == ["2024", "0.5000", "1.0000"]
    assert ">2024</td><td>0.500</td><td>1.000<" in report.read_text()
