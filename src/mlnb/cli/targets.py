"""Checks that keep a command from destroying a file."""

import os
import stat
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from mlnb.cli.options import reader_flags
from mlnb.errors import OutputError, UsageError
from mlnb.formats.opening.urls import arff_label_file, is_url, local_path, redacted
from mlnb.runtime.files import as_output_error, check_writable, is_stream
from mlnb.storage.journal import journal_of, read_on
from mlnb.storage.replacing import check_replaceable
from mlnb.storage.signature import is_journal_file, is_model_file

_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1
_DOCUMENT_SUFFIXES = (".txt", ".tsv", ".key")
_SETTINGS_BYTES = 1 << 20


def check_target(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written, is one of `inputs`, or is a model or a journal."""
    _check_output(target, inputs)
    with as_output_error(target):
        if is_stream(target) or not os.access(target, os.R_OK):
            return
        if is_model_file(target):
            raise OutputError(f"{target}: this file is a model, and the output is not; choose another name")
        if is_journal_file(target):
            raise OutputError(f"{target}: this file is a model's journal of corrections; choose another name")


def check_model_target(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written, is one of `inputs`, or is no model."""
    _check_output(target, inputs)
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


def _check_output(target: str, inputs: Iterable[str | None]) -> None:
    if target in ("", "-"):
        raise UsageError(f"the output needs a file name, not {target!r}")
    if is_url(target) or local_path(target) != target:
        raise UsageError(f"{redacted(target)}: the output needs a file name; only inputs may be URLs")
    sources = _local_inputs(inputs)
    if (source := _input_that_is(target, sources)) is not None:
        shown = "on standard input" if source == "-" else source
        raise UsageError(f"{target}: the output would overwrite the input {shown}; choose another name")
    path = Path(os.path.realpath(target))
    for source in sources if path.suffix.lower() in _DOCUMENT_SUFFIXES else ():
        if path.parent == Path(os.path.realpath(source)):
            raise UsageError(f"{target}: the output would be a document of the input folder {source}")
    check_writable(target)


def check_standard_output(inputs: Iterable[str | None]) -> None:
    """Refuse `>> INPUT`: it would spoil the input, and `predict` would read its own output for ever."""
    if (source := _input_that_is(_STANDARD_OUTPUT, _local_inputs(inputs))) is not None:
        raise UsageError(f"{source}: standard output goes to this input file")


def _local_inputs(inputs: Iterable[str | None]) -> list[str]:
    """The paths of the inputs, of --arff-labels, and of the archive in `zip://a.tsv::archive.zip`."""
    names = filter(None, [*inputs, reader_flags().get("arff_labels")])
    return [local_path(name.rpartition("::")[2] if is_url(name) else name) for name in names]


def _input_that_is(output: str | int, sources: Iterable[str]) -> str | None:
    """The first file that is read for `sources` and is `output`, under whatever name."""
    if os.path.isfile(output):
        for source in sources:
            for path in _files_read_for(source):
                if is_same_file(output, _STANDARD_INPUT if path == "-" else path):
                    return path
    return None


def _files_read_for(source: str) -> Iterator[str]:
    if not os.path.isdir(source):
        yield from (source, arff_label_file(source))
    elif os.access(source, os.R_OK):
        names = [os.path.splitext(name) for name in os.listdir(source) if not name.startswith(".")]
        documents = {stem for stem, suffix in names if suffix.lower() == ".txt"}
        for stem, suffix in names:
            if stem in documents and suffix.lower() in _DOCUMENT_SUFFIXES:
                yield os.path.join(source, stem + suffix)


def is_same_file(first: str | int, second: str | int) -> bool:
    try:
        one, other = os.stat(first), os.stat(second)
    except OSError:
        return False
    return stat.S_ISREG(one.st_mode) and os.path.samestat(one, other)


def make_folder(path: str) -> Path:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{path}: cannot make this folder: {error.strerror}") from error
    return Path(path)
