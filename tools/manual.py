"""Writes the two reference pages that come from the code: `python -m tools.manual docs`."""

import json
import sys
from collections.abc import Iterable, Sequence
from inspect import cleandoc
from pathlib import Path

import click

from mlnb.cli.app import COMMANDS, app
from mlnb.cli.options import reader
from mlnb.settings import DESCRIPTIONS, PRESETS, Stage

_GENERATED = "<!-- Written by `make docs` from the code. Change the code, not this page. -->"
_COMMANDS_INTRODUCTION = """\
Results go to standard output; notes, progress, warnings and errors go to standard error. A file named with
`-o` is replaced only once the new one is whole, and is never one of the command's inputs. On a terminal,
control characters in labels and texts are spelled out, as in `\\u001b`.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Bad data, a bad model, or a file that could not be written |
| 2 | A bad call |
| 129, 130, 143 | Stopped by SIGHUP, Ctrl-C or SIGTERM |
| 141 | The reader of the output left early, as `head` does |

`--set` takes the names in [Settings](settings.md).
[Measures](measures.md) defines what `evaluate` and `score` print.
"""
_SETTINGS_INTRODUCTION = """\
A preset gives every setting a value. A TOML file (`--config`) overrules the preset, and single values
overrule both. Calibration leaves alone any setting that you name.

```
mlnb train train.tsv -o tags.mlnb --preset fast --set word_pairs=true
mlnb predict tags.mlnb new.txt --set shortlist=100
mlnb inspect tags.mlnb
```

In Python they are keywords: `mlnb.train("train.tsv", preset="fast", word_pairs=True)`. A TOML file has one
`name = value` a line. Below, an empty cell means the same value as `accurate`.
"""
_STAGES: dict[Stage, tuple[str, str]] = {
    "text": ("Text", "How a text becomes words. Fixed at training."),
    "count": ("Counting", "How documents become counts. Fixed at training."),
    "index": ("Index", "How counts become the lists that prediction reads. Given at training."),
    "fit": ("Fitting", "What is fitted on held-out documents. Given at training."),
    "decode": (
        "Decoding",
        "A model stores these, and `predict` and `evaluate` can change them for one call.",
    ),
}
# Limits this high only keep a number within its machine type.
_UNBOUNDED = 2**31 - 1


def pages() -> dict[str, str]:
    return {"commands.md": _commands_page(), "settings.md": _settings_page()}


def _commands_page() -> str:
    root = click.Context(app, info_name="mlnb", show_default=True)
    commands = {name: command for name in COMMANDS if (command := app.get_command(root, name))}
    shared = click.command()(reader(lambda: None)).params
    overview = [
        (f"[`{name}`](#mlnb-{name})", each.get_short_help_str(200)) for name, each in commands.items()
    ]
    parts = [
        "# Commands\n",
        _GENERATED + "\n",
        _table(("Command", "Purpose"), overview),
        _COMMANDS_INTRODUCTION,
    ]
    for name, command in commands.items():
        context = click.Context(command, root, name)
        own = [flag for flag in command.params if flag.name not in {each.name for each in shared}]
        parts += [
            f"## mlnb {name}\n",
            f"```\nmlnb {name} {' '.join(command.collect_usage_pieces(context))}\n```\n",
            cleandoc(command.help or "") + "\n",
            _flag_table(own, context),
        ]
        if len(own) < len(command.params):
            parts.append("It also takes the [flags for reading documents](#flags-for-reading-documents).\n")
    parts += [
        "## Flags for reading documents\n",
        "They apply to every file of documents in the call, `--dev` included.\n",
        _flag_table(shared, root),
    ]
    return "\n".join(parts)


def _flag_table(flags: Iterable[click.Parameter], context: click.Context) -> str:
    records = (flag.get_help_record(context) for flag in flags if isinstance(flag, click.Option))
    rows = [(f"`{usage}`", " ".join(meaning.split())) for usage, meaning in filter(None, records)]
    return _table(("Flag", "Meaning"), rows)


def _settings_page() -> str:
    parts = ["# Settings\n", _GENERATED + "\n", _SETTINGS_INTRODUCTION]
    for stage, (title, note) in _STAGES.items():
        rows = [_setting_row(name) for name, each in DESCRIPTIONS.items() if each.stage == stage]
        header = ("Setting", "Meaning", "Values", *(f"`{preset}`" for preset in PRESETS))
        parts += [f"## {title}\n", note + "\n", _table(header, rows)]
    return "\n".join(parts)


def _setting_row(name: str) -> list[str]:
    description = DESCRIPTIONS[name]
    default, *others = (getattr(preset, name) for preset in PRESETS.values())
    if isinstance(default, bool):
        allowed = "`true`, `false`"
    elif isinstance(default, str):
        allowed = ", ".join(f"`{choice}`" for choice in description.choices) or "text"
    else:
        highest = "or more" if description.high >= _UNBOUNDED else f"to {description.high:.7g}"
        allowed = f"{description.low:.7g} {highest}"
    values = [f"`{json.dumps(value)}`" if value != default else "" for value in others]
    return [f"`{name}`", description.meaning, allowed, f"`{json.dumps(default)}`", *values]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (
        " | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, ["---"] * len(header), *rows)
    )
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    for file_name, page in pages().items():
        Path(sys.argv[1], file_name).write_text(page, encoding="utf-8")
