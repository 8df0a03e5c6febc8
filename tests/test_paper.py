import random
from types import SimpleNamespace

import pytest

from benchmarks.paper.__main__ import main
from benchmarks.paper.experiment import SYSTEMS, statistics


def lshtc_rows(count, seed, labelled=True):
    """As in the second challenge: labels with a comma and a space between, and 0 for those of a test row."""
    draw = random.Random(seed)
    for row in range(count):
        labels = sorted(draw.sample(range(1, 7), 1 + row % 2))
        words = sorted({10 * label + word for label in labels for word in draw.sample(range(10), 5)})
        names = ", ".join(map(str, labels)) if labelled else "0"
        yield f"{names} {' '.join(f'{word}:1' for word in words)} {1000 + row}:1\n"


@pytest.fixture
def tables(tmp_path, capsys):
    """Runs the experiment on a generated set. Gives each printed row by its first cell."""
    (folder := tmp_path / "set").mkdir()
    (folder / "train.txt").write_text("".join(lshtc_rows(300, 1)))
    (folder / "hierarchy.txt").write_text("".join(f"{100 + label % 2} {label}\n" for label in range(1, 7)))

    def run(*arguments, labelled=True):
        (folder / "test.txt").write_text("".join(lshtc_rows(40, 2, labelled)))
        main([str(folder), "--work", str(tmp_path / "work"), *arguments])
        rows = (line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines() if line[:1] == "|")
        return {row[0]: row[1:] for row in rows if row[0] != "---"}

    return run


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "given.toml").write_text("label_weight = 0.9\niteration_threshold = 50\n")
    return "--config", str(path)


@pytest.mark.slow
def test_the_papers_tables_are_printed(tables, config):
    rows = tables(*config, "--trials", "2")
    assert rows["set"] == ["6", "360", "300", "1.500"]
    assert rows["micro-F1"][:3] == ["dry_dev", "dry_eval", "test"]
    scores = {title: float(row[2]) for title, row in list(rows.items())[3 : 3 + len(SYSTEMS)]}
    # One right label for 40 documents that have 60.
    assert scores.pop("multinomial NB") == 0.8
    assert min(scores.values()) > 0.85
    assert rows["GIA"][0] == rows["+ caching"][0] == rows["+ removal: EGIA"][0] == rows["MLNB"][2]


@pytest.mark.slow
def test_tuning_writes_its_settings_and_an_unlabelled_test_file_is_left_out(tables, tmp_path):
    rows = tables("--time", "0.1", "--tables", "results", "--systems", "mlnb", labelled=False)
    assert rows["micro-F1"] == ["dry_dev", "dry_eval", "ms a document"]
    assert f"micro_f1 {rows['MLNB'][0]} " in (tmp_path / "work" / "set.toml").read_text()


@pytest.mark.slow
def test_additions_and_searches_are_compared(tables, config):
    rows = tables(*config, "--tables", "additions", "searches", "--trials", "2")
    assert sum("parent_smoothing" in title for title in rows) == 3
    start, *found = map(float, rows["SPSA"])
    assert min(found) >= start == float(rows["Random Optimization"][0])


def test_a_folder_without_training_documents_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="there is no train"):
        main([str(tmp_path)])


def test_the_statistics_count_words_and_not_their_pairs():
    data = SimpleNamespace(name="trees", whole=(["old oak bark", "elm bark"], [["a", "b"], ["a"]]))
    assert list(statistics(data))[1] == ("trees", "2", "4", "2", "1.500")
