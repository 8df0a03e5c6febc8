"""Feature 0 is ignored where it numbers the rows, alike in training and in prediction."""

import os
from pathlib import Path

import pytest
from formats.reading import rows
from formats.test_fragments import assert_fragments_make_the_whole

import mlnb
from mlnb.cli.app import run


def lines(value_of=lambda row: 200 + 7 * row, count=60):
    return "".join(f"{row % 3} 0:{value_of(row)} {row % 3 + 1}:2 {row % 5 + 4}:1\n" for row in range(count))


def has_feature_zero(corpus, purpose="train"):
    return any(key == 0 for features, _ in rows(corpus, purpose=purpose) for key, _ in features)


@pytest.mark.parametrize("purpose", ["train", "evaluate", "predict"])
@pytest.mark.parametrize("content", [lines(), lines(lambda row: row, 500), "Data\n" + lines()], ids=len)
def test_a_row_number_is_ignored_with_a_note(content, purpose, corpus, notes):
    assert rows(corpus("a.txt", content), purpose=purpose)[1][0] == [(2, 2), (5, 1)]
    assert "feature 0 ignored as a row number (--feature-zero keep" in notes.text
    assert has_feature_zero(corpus("a.txt", content, feature_zero="keep"), purpose)


REAL = {
    "repository's header": "60 9 3\n" + lines(),
    "repeated values": lines(lambda row: 200 + row % 9),
    "fractions": lines(lambda row: 200.5 + row),
    "not in every row": lines() + "1 4:1\n" * 9,
    "the commonest word": "".join(f"1 0:{200 + row} 1:{100 + row} 2:1\n" for row in range(60)),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_feature_stays(name, corpus):
    assert has_feature_zero(corpus("a.txt", REAL[name]))
    assert not has_feature_zero(corpus("a.txt", REAL[name], feature_zero="ignore"))


def test_an_amount_is_asked_about_and_the_answer_is_remembered(corpus):
    incomes = lines(lambda row: 20_000 + 9000 * (row % 3) + row * 7919 % 5003)
    with pytest.raises(mlnb.DataError, match=r"--feature-zero keep .* --feature-zero ignore"):
        rows(corpus("a.txt", incomes))
    for choice in ("keep", "ignore"):
        model = mlnb.train(corpus("a.txt", incomes, feature_zero=choice), preset="paper")
        for later in (incomes, lines()):
            told = model.predict(corpus("b.txt", later, feature_zero=choice), top_k=3)
            assert list(model.predict(corpus("b.txt", later), top_k=3)) == list(told)


def test_every_piece_follows_the_beginning_of_the_file(corpus):
    content = (lines(count=1500) + lines(lambda row: 1, 2000)).replace("\n", " 12345:1" * 130 + "\n")
    assert not has_feature_zero(corpus("a.txt", content))
    assert_fragments_make_the_whole(corpus("a.txt", content))


@pytest.mark.parametrize(("trained", "meant"), [(None, "ignore"), ("keep", "keep")])
@pytest.mark.parametrize("row", ["1 0:3 2:2 4:1", "1 0:900 2:2 4:1"])
def test_one_row_is_read_as_the_training_file_was(row, trained, meant, corpus):
    model = mlnb.train(corpus("a.txt", lines(), feature_zero=trained), preset="paper")
    answers = {
        choice: list(model.predict(corpus("b.txt", row, feature_zero=choice), top_k=3))
        for choice in (None, "keep", "ignore")
    }
    assert answers["keep"] != answers["ignore"]
    assert answers[None] == answers[meant]


def test_the_flag(write, tmp_path, capfd):
    command = ["train", str(write("a.txt", lines())), "-o", str(tmp_path / "model"), "--preset", "paper"]
    for flags in ([], ["--feature-zero", "keep"]):
        assert run([*command, *flags]) == 0
        assert ("feature 0 ignored" in capfd.readouterr().err) == (not flags)
    with pytest.raises(mlnb.UsageError, match="'keep' or 'ignore'"):
        mlnb.read("a.txt", feature_zero="drop")


@pytest.mark.skipif("MLNB_DATA" not in os.environ, reason="needs real data")
def test_the_first_lshtc_challenge():
    folder = Path(os.environ["MLNB_DATA"], "lshtc1-dmoz")
    model = mlnb.train(folder / "train.txt", preset="paper")
    pairs = zip(model.predict(folder / "test.txt", top_k=1), rows(folder / "test.txt"), strict=True)
    hits = [list(prediction.labels) == labels for prediction, (_, labels) in pairs]
    assert sum(hits) / len(hits) >= 0.37
