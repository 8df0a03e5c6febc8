"""Checks that keep a command from destroying a file."""

import os
import tomllib
from collections.abc import Iterable

import click

from mlnb.cli.options import reader_flags
from mlnb.errors import OutputError, UsageError
from mlnb.files import as_output_error, is_stream
from mlnb.io.outputs import check_not_input, check_output, input_that_is, local_inputs
from mlnb.storage.journal import journal_of, read_on
from mlnb.storage.replacing import check_replaceable

_STANDARD_OUTPUT = 1
_SETTINGS_BYTES = 1 << 20


def check_target(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written, is one of `inputs`, or is a model or a journal."""
    check_output(target, _with_arff_labels(inputs))


def check_model_target(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written, is one of `inputs`, or is no model."""
    check_not_input(target, _with_arff_labels(inputs))
    check_replaceable(target)
    # A damaged journal would keep the new model from loading.
    if read_on(journal_of(target)).entries and (reason := _why_uncorrectable()) is not None:
        from mlnb.model.journalled import check_no_corrections

        check_no_corrections(target, reason)


def _why_uncorrectable() -> str | None:
    """What the running command's flags tell already. `write_model` checks the model itself."""
    context = click.get_current_context()
    if context.command.name == "slim":
        return "it would be slim"
    preset = context.params.get("preset")
    return f"its preset would be {preset}" if preset in ("fast", "paper") else None


def check_settings_target(target: str, inputs: Iterable[str | None]) -> None:
    """As `check_target`, and replace only TOML: `mlnb tune -o *.tsv` would hit a file of documents."""
    check_target(target, inputs)
    if is_stream(target) or not os.path.isfile(target) or target.lower().endswith(".toml"):
        return
    with as_output_error(target), open(target, "rb") as file:
        try:
            tomllib.loads(file.read(_SETTINGS_BYTES).decode("utf-8-sig"))
        except (ValueError, RecursionError):
            raise OutputError(
                f"{target}: this file is not TOML, so no settings may replace it;"
                " choose another name, or delete it first"
            ) from None


def check_standard_output(inputs: Iterable[str | None]) -> None:
    """Refuse `>> INPUT`: it would spoil the input, and `predict` would read its own output for ever."""
    if (source := input_that_is(_STANDARD_OUTPUT, local_inputs(_with_arff_labels(inputs)))) is not None:
        raise UsageError(f"{source}: standard output goes to this input file")


def _with_arff_labels(inputs: Iterable[str | None]) -> list[str | None]:
    return [*inputs, reader_flags().get("arff_labels")]
