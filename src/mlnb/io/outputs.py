"""Checks that keep an output from destroying an input, a model or a journal."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlnb.errors import OutputError, UsageError
from mlnb.files import FilePath, as_output_error, check_writable, is_same_file, is_stream, open_to_read
from mlnb.io.urls import arff_label_file, is_url, local_path, redacted

# After the eight bytes of the header's length.
OPENING = b'{"__metadata__":{"checksum":"'
JOURNAL_OPENING = b"mlnb journal "

# No more than a tar header, so that an archive of models is not taken for one.
_HEAD_BYTES = 512
_MARKS = re.compile(rb'"format":\s*"mlnb"|\\"tokeniser_version\\"')
_FIRST_MARK_END = 8 + len(OPENING + b'00000000","format":"mlnb"')


def is_journal_file(path: FilePath) -> bool:
    with open_to_read(path) as file:
        return re.match(JOURNAL_OPENING + b"[0-9a-f]{8} ", file.read(_HEAD_BYTES)) is not None


def is_model_file(path: FilePath) -> bool:
    """Whether the file is a model of any format version, even one that is cut short or has flipped bits."""
    with open_to_read(path) as file:
        head = file.read(_HEAD_BYTES)
    # The high bytes of the header's length are zeros, which text does not have.
    has_length, has_opening = head[4:8] == bytes(4), OPENING.startswith(head[8 : 8 + len(OPENING)])
    if len(head) < _FIRST_MARK_END:
        return has_length and has_opening
    return (has_length or has_opening) and _MARKS.search(head) is not None


def check_replaceable(path: FilePath) -> None:
    """Raise OutputError unless a model may be written to `path`."""
    with as_output_error(path):
        if not is_stream(path) and os.path.exists(path) and os.path.getsize(path) and not is_model_file(path):
            raise OutputError(
                f"{path}: this file is not an mlnb model, so no model may replace it;"
                " choose another name, or delete it first"
            )


_STANDARD_INPUT = 0
_DOCUMENT_SUFFIXES = (".txt", ".tsv", ".key")


def check_output(target: str, inputs: Iterable[str | None]) -> None:
    """Fail before any work if `target` cannot be written, is one of `inputs`, or is a model or a journal."""
    check_not_input(target, inputs)
    with as_output_error(target):
        if is_stream(target) or not os.access(target, os.R_OK):
            return
        if is_model_file(target):
            raise OutputError(f"{target}: this file is a model, and the output is not; choose another name")
        if is_journal_file(target):
            raise OutputError(f"{target}: this file is a model's journal of corrections; choose another name")


def check_not_input(target: str, inputs: Iterable[str | None]) -> None:
    if target in ("", "-"):
        raise UsageError(f"the output needs a file name, not {target!r}")
    if is_url(target) or local_path(target) != target:
        raise UsageError(f"{redacted(target)}: the output needs a file name; only inputs may be URLs")
    sources = local_inputs(inputs)
    if (source := input_that_is(target, sources)) is not None:
        shown = "on standard input" if source == "-" else source
        raise UsageError(f"{target}: the output would overwrite the input {shown}; choose another name")
    path = Path(os.path.realpath(target))
    for source in sources if path.suffix.lower() in _DOCUMENT_SUFFIXES else ():
        if path.parent == Path(os.path.realpath(source)):
            raise UsageError(f"{target}: the output would be a document of the input folder {source}")
    check_writable(target)


def local_inputs(inputs: Iterable[str | None]) -> list[str]:
    """The paths of the inputs, and of the archive in `zip://a.tsv::archive.zip`."""
    names = filter(None, inputs)
    return [local_path(name.rpartition("::")[2] if is_url(name) else name) for name in names]


def input_that_is(output: str | int, sources: Iterable[str]) -> str | None:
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


def make_folder(path: str) -> Path:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{path}: cannot make this folder: {error.strerror}") from error
    return Path(path)


OUTPUT_FORMATS = ("jsonl", "tsv", "csv", "lshtc", "kaggle", "fasttext")


# What stands between the labels in a cell, and between the cells.
LIST_SEPARATORS = {"tsv": " ", "csv": "|", "kaggle": " "}


DELIMITERS = {"tsv": "\t", "csv": ",", "kaggle": ","}


# The start of a spreadsheet formula. Leading apostrophes match too, so that escaping can be undone.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".tsv": "tsv", ".csv": "csv", ".parquet": "parquet"}


def format_for(path: str) -> str | None:
    """The output format that a file's name suggests, if any."""
    return _SUFFIXES.get(os.path.splitext(path)[1].lower())
