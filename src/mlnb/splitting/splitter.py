"""One file of documents into train, dev and eval: read it once to sample, and once more to copy."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mlnb.errors import UsageError
from mlnb.formats.corpus import Corpus
from mlnb.formats.files import detection
from mlnb.formats.files.dispatch import parse_file
from mlnb.formats.opening.blocks import TextStream
from mlnb.formats.opening.streams import COMPRESSIONS, check_exists, open_input
from mlnb.formats.readers import jsonl
from mlnb.formats.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.runtime.files import atomic_write
from mlnb.runtime.reporting import progress
from mlnb.splitting import copying
from mlnb.splitting.sampling import assign_splits

_PARTS = ("train", "dev", "eval")
_ENDING = re.compile(rf"(\.[a-z]\w{{0,8}})??(\.({'|'.join(COMPRESSIONS)}))?$", re.IGNORECASE)


def part_paths(path: str, folder: str) -> list[str]:
    """Where the parts of `path` go. They end as it does, so they are read the same way."""
    check_exists(path)
    if path == "-" or not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError("split reads its input twice, so it needs a file, not a pipe")
    ending = None if os.path.isdir(path) else _ENDING.search(os.path.basename(path))
    return [os.path.join(folder, part + (ending[0] if ending else "")) for part in _PARTS]


def split_file(
    corpus: Corpus, paths: list[str], dev: int | None, evaluation: int | None, seed: int
) -> list[int]:
    """Write the parts of the corpus's one file to `paths`, and return their numbers of documents."""
    (path,) = corpus.paths
    context = ReadContext(path, corpus, "evaluate")
    layout = _layout(path, context)
    parsed = _checked_rows(context, parse_file(path, context))
    assignment = assign_splits(_numbered(parsed) if layout == "json" else parsed, path, dev, evaluation, seed)
    progress("writing")
    if layout == "folder":
        copying.copy_folder(path, parse_file(path, context), assignment, paths)
        return assignment.sizes
    with open_input(path) as source, contextlib.ExitStack() as stack:
        files = [stack.enter_context(atomic_write(part)) for part in paths]
        files = [stack.enter_context(copying.compressed(file, source.compression)) for file in files]
        if layout == "parquet":
            copying.copy_parquet(source, assignment, files)
        elif layout == "xlsx":
            copying.copy_xlsx(source, context, assignment, files)
        elif layout == "json":
            copying.copy_json(TextStream(source, corpus), assignment, files)
        else:
            copying.copy_lines(TextStream(source, corpus), assignment, files, recount=layout == "sparse")
    if layout == "arff":
        copying.copy_arff_labels(path, paths)
    return assignment.sizes


def _layout(path: str, context: ReadContext) -> str:
    """The file's format, or "json" for JSON that is not one object a line."""
    if os.path.isdir(path):
        return "folder"
    with open_input(path) as source:
        format = context.corpus.format or detection.binary_format(source)
        if format in ("parquet", "xlsx"):
            return format
        sample = TextStream(source, context.corpus).sample
        format = format or detection.text_format(sample, context)
        return "json" if format == "jsonl" and jsonl.NOT_ONE_A_LINE.match(sample) else format


def _checked_rows(context: ReadContext, parsed: Iterable[ParsedRows]) -> Iterator[ParsedRows]:
    """The rows with their places, once the reader's checks have refused or reported the bad ones."""
    waiting: list[ParsedRows] = []

    def passing() -> Iterator[ParsedRows]:
        for rows in parsed:
            waiting.append(rows)
            yield rows

    for _ in validate_rows(context, passing(), 1):
        yield from waiting
        waiting.clear()


def _numbered(parsed: Iterable[ParsedRows]) -> Iterator[ParsedRows]:
    """Where records can share a line, their place is their number."""
    first = 1
    for rows in parsed:
        yield replace(rows, places=np.arange(first, first + len(rows.places)))
        first += len(rows.places)
