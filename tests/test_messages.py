"""A file's name or a user's value is shown as it is, but can neither forge a line nor flood a message."""

import logging
import pickle

import pytest

import mlnb
from mlnb.cli.app import run
from mlnb.errors import short_line

FORGED = "a\nwarning: forged\r\u2028.tsv"
SHOWN = "a\\nwarning: forged\\u000d\\u2028.tsv"
HUGE = ["x" * 900_000, "x " * 450_000, "\x1b" * 900_000]


@pytest.fixture(scope="module")
def model():
    return mlnb.train(["oak bark", "pike fin"], [["tree"], ["fish"]], preset="fast")


def test_a_name_stays_on_its_line_in_the_commands_messages(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / FORGED).write_text("oak\ttree\npike\tfish\n")
    assert run(["train", FORGED, "-o", f"{FORGED}.mlnb", "--preset", "fast"]) == 0
    assert run(["inspect", FORGED]) == 1
    assert run(["inspect", "model", FORGED]) == 2
    said = capfd.readouterr().err
    assert f"wrote {SHOWN}.mlnb" in said
    assert f"error: {SHOWN}: not an mlnb model" in said
    assert not any(line.startswith("warning: forged") for line in said.splitlines())


def test_a_name_stays_on_its_line_in_python(tmp_path, caplog):
    with pytest.raises(mlnb.ModelError) as error:
        mlnb.load(tmp_path / FORGED)
    logging.getLogger("mlnb").warning("%s: 100%% empty", FORGED)
    assert SHOWN in str(error.value)
    assert caplog.messages == [f"{SHOWN}: 100% empty"]


@pytest.mark.parametrize("label", HUGE, ids=["word", "words", "controls"])
def test_a_huge_value_is_cut_in_errors_and_warnings(model, caplog, label):
    with pytest.raises(mlnb.UsageError, match=r"^only: the model has none of these labels") as error:
        model.predict(["oak"], only=[f"<{label}>"])
    model.predict(["oak"], exclude=[f"<{label}>"])
    (warning,) = (message for message in caplog.messages if message.startswith("exclude:"))
    for message in (str(error.value), warning):
        assert len(message) <= 1000
        assert "[...]" in message
        assert message.endswith(">'")
    assert pickle.loads(pickle.dumps(error.value)).args == error.value.args


def test_a_huge_argument_is_cut(capfd):
    assert run(["serve", "model", "--port", HUGE[0]]) == 2
    said = capfd.readouterr().err
    assert len(said) < 1000
    assert "is not a valid integer" in said


def test_the_words_between_huge_values_are_kept():
    assert "' is its own parent, through '" in short_line(
        f"{HUGE[0]!r} is its own parent, through {HUGE[0]!r}"
    )


def test_a_long_path_in_a_message_that_fits_is_kept():
    message = f"{'/folder' * 100}/é.tsv, line 3: no text"
    assert short_line(message) == message


def test_the_report_spells_out_control_and_direction_characters(model, tmp_path):
    labels = ["a\x00\x1b\x85\n\u202e\u2067\u200f\u061cb", HUGE[0]]
    mlnb.evaluate(
        model, ["oak\u202e", "pike"], [[label] for label in labels], report=tmp_path / "report.html"
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ">a\\u0000\\u001b\\u0085\\n\\u202e\\u2067\\u200f\\u061cb<" in page
    assert page.replace("\n", "").isprintable()
    assert "x" * 400 not in page


def test_a_file_name_that_holds_a_flag_is_shown_as_it_is(tmp_path, caplog):
    path = tmp_path / "export --final v2.csv"
    with pytest.raises(mlnb.DataError, match=r"/export --final v2\.csv: no such file"):
        mlnb.train(path)
    path.write_text("text,label\noak,tree\npike,fish\n")
    with caplog.at_level(logging.INFO, "mlnb"):
        mlnb.train(path, preset="fast")
    assert "/export --final v2.csv: " in caplog.text


def test_python_and_the_command_word_a_fault_alike(tmp_path, capfd):
    (path := tmp_path / "a.csv").write_text("--note,label\noak,tree\n")
    with pytest.raises(mlnb.DataError, match=r" --text-column.*'--note'") as error:
        mlnb.train(path)
    assert run(["train", str(path), "-o", str(tmp_path / "model")]) == 1
    assert capfd.readouterr().err.endswith(f"mlnb: error: {error.value}\n")
