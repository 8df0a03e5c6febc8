"""What holds for every command: help, bad calls, the manual, and text on a terminal."""

import json
import logging
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest

from mlnb import __version__
from mlnb.cli import messages
from mlnb.cli.app import COMMANDS, app
from mlnb.cli.terminal import aligned
from mlnb.errors import printable
from mlnb.reporting import log, progress
from tools.manual import pages


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(mlnb, command):
    outcome = mlnb(command, "--help")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith(f"Usage: mlnb {command} ")


def test_help_imports_nothing_heavy():
    call = [sys.executable, "-X", "importtime", "-m", "mlnb", "--help"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "pyarrow", "rich"}


def test_version(mlnb):
    assert mlnb("--version") == (0, f"mlnb {__version__}\n", "")


def test_no_arguments_show_the_commands(mlnb):
    outcome = mlnb()
    assert outcome.status == 2
    assert all(command in outcome.err for command in COMMANDS)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("trian", "trian"),
        ("train a.tsv", "--output"),
        ("train a.tsv -o m --preset finest", "accurate"),
        ("train a.tsv -o m --set shortlist", "NAME=VALUE"),
        ("train a.tsv -o m --set shortlst=3", "did you mean shortlist"),
        ("train a.tsv -o m --set threads=3", "unknown setting"),
        ("train a.tsv -o m --max-memory hashes", "max_memory"),
        ("train a.tsv -o m --threads 0", "--threads"),
        ("train a.tsv -o m --format doc", "unknown format"),
        ("train a.tsv -o -", "file name"),
        ("train - --dev - -o m", "only once"),
        ("predict m a.txt --text oak", "--text"),
        ("predict m --text oak --top-k 0", "--top-k"),
        ("predict m --text oak --threshold nan", "--threshold"),
        ("score - -", "only once"),
        ("update m", "Nothing to do"),
    ],
)
def test_a_bad_call_exits_with_2_and_writes_nothing(mlnb, tmp_path, call, cause):
    outcome = mlnb(*call.split())
    assert outcome.failed(2, cause), outcome
    assert (outcome.out, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("name", pages())
def test_the_generated_pages_are_current(name):
    page = Path(__file__).parents[2] / "docs" / name
    assert page.read_text(encoding="utf-8") == pages()[name], "run `make docs`"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_gives_each_flag_of_a_command_with_its_meaning(name):
    sections = dict(part.split("\n", 1) for part in pages()["commands.md"].split("\n## ")[1:])
    own = sections[f"mlnb {name}"]
    context = click.Context(app, show_default=True)
    for flag in app.get_command(context, name).params:
        if isinstance(flag, click.Option) and (record := flag.get_help_record(context)):
            line = f"- `{record[0]}`: {' '.join(record[1].split())}\n"
            assert (
                line in own
                or (line in sections["Shared flags"] and f"`{flag.opts[-1]}`" in own)
                or (line in sections["Reading flags"] and "#reading-flags" in own)
            ), line


def test_control_codes_are_spelled_out_and_json_stays_valid():
    text = "a\x1b[31m\x9b\r\u202e[bold]é\n"
    assert printable(text) == "a\\u001b[31m\\u009b\\u000d\\u202e[bold]é\n"
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


def test_columns_line_up_around_wide_characters_and_line_breaks():
    assert aligned([("日本", "1"), ("a\nb", "2"), ("c", "")]) == "日本  1\na\\nb  2\nc\n"


def test_an_error_does_not_pass_on_escape_codes(mlnb):
    outcome = mlnb("score", "gold", "\x1b[2J.jsonl")
    assert outcome.failed(1, "\\u001b[2J.jsonl")


@pytest.fixture
def wait(monkeypatch):
    """wait(seconds) moves a clock that otherwise stands still."""
    waits = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(waits))
    return waits.append


@pytest.mark.parametrize(
    ("seconds", "done", "total", "estimate"),
    [
        (10, 100, 600, ", about 50 s left"),
        (10, 100, 6100, ", about 10 min left"),
        (1, 10, 1000, ""),
        (10, 0, 50, ""),
        (10, 9, 10, ""),
    ],
)
def test_the_time_left_follows_the_pace(capfd, wait, seconds, done, total, estimate):
    with messages.reporting():
        wait(9)
        progress("counting", 0, total)
        wait(seconds)
        progress("counting", done, total)
    assert capfd.readouterr().err == f"counting: {done} of {total:,}{estimate}\n"


def test_progress_reaches_a_log_file_and_quiet_keeps_only_warnings(capfd, wait):
    with messages.reporting():
        wait(60)
        progress("counting", 1000, 2000)
        log.info("a note")
        messages.be_quiet()
        wait(60)
        progress("counting", 2000, 2000)
        log.info("another")
        log.warning("mind %s", "this")
    assert capfd.readouterr() == ("", "counting: 1,000 of 2,000\na note\nwarning: mind this\n")
    assert log.level == logging.NOTSET


def test_the_bar_shows_markup_as_typed(capfd, monkeypatch, wait):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with messages.reporting():
        wait(60)
        progress("reading [/red]", 5)
        log.warning("label [bold]x")
    shown = capfd.readouterr().err
    assert "reading [/red]" in shown
    assert "warning: label [bold]x" in shown


@pytest.mark.parametrize(
    "command",
    [
        "predict URL --text tea",
        "update URL train.tsv",
        "serve URL",
        "train train.tsv -o URL",
        "train train.tsv -o new.mlnb --config URL",
    ],
)
def test_a_url_where_only_a_path_will_do_is_named_without_its_secrets(mlnb, corpus, command):
    outcome = mlnb(*command.replace("URL", "https://ann:hush@127.0.0.1/a?key=hush").split())
    assert outcome.failed(outcome.status, "https://127.0.0.1/a: ")
    assert "hush" not in outcome.err
