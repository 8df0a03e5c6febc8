"""One file of documents into train, dev and eval: read it once to sample, and once more to copy."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mlnb.errors import UsageError
from mlnb.files import FilePath, atomic_write
from mlnb.io import detection
from mlnb.io.column_names import ColumnNames, Names
from mlnb.io.corpus import TABLE_NAME, Corpus, is_table, read
from mlnb.io.inputs import parse_file
from mlnb.io.outputs import check_output, make_folder
from mlnb.io.readers import jsonl
from mlnb.io.readers.columnar import is_sharded
from mlnb.io.splitting import copying
from mlnb.io.splitting.sampling import assign_splits
from mlnb.io.streams import COMPRESSIONS, check_exists, open_input
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.io.text_stream import TextStream
from mlnb.io.urls import arff_label_file
from mlnb.reporting import log, progress

_PARTS = ("train", "dev", "eval")
_ENDING = re.compile(rf"(\.[a-z]\w{{0,8}})??(\.({'|'.join(COMPRESSIONS)}))?$", re.IGNORECASE)


def split(
    file: FilePath | Corpus | Any,
    output: FilePath,
    *,
    text_column: Names = None,
    label_column: Names = None,
    id_column: str | None = None,
    dev: int | None = None,
    eval: int | None = None,
    seed: int = 0,
) -> tuple[Path, Path, Path]:
    """Split a file of documents into train, dev and eval files in the folder `output`. Returns their paths.

    `file` is a path or the result of `read`, and the parts keep its format; those of a table are Parquet.
    `dev` and `eval` are numbers of documents:
    by default 1,000 and 2,000, or a tenth and a fifth of all if that is fewer. Duplicates stay
    together, and `seed` decides which are drawn.

    >>> import pathlib
    >>> _ = pathlib.Path("all.tsv").write_text("".join(f"oak {n}\\ttree\\n" for n in range(10)))
    >>> train, dev, test = mlnb.split("all.tsv", "parts", dev=2, eval=3)
    >>> test.name, len(test.read_text().splitlines())
    ('eval.tsv', 3)
    """
    if not isinstance(file, str | os.PathLike | Corpus) and not is_table(file):
        raise UsageError(
            f"split takes a table, the path of one file or the result of read, not {type(file).__name__}"
        )
    if not isinstance(output, str | os.PathLike):
        raise UsageError(f"output is the path of a folder, not {type(output).__name__}")
    corpus, folder = file if isinstance(file, Corpus) else read(file), os.fsdecode(output)
    corpus = ColumnNames(text_column, label_column, id_column).of(corpus)
    if len(corpus.paths) > 1:
        raise UsageError(f"split takes one file, not {len(corpus.paths)}")
    dev = None if dev is None else _whole("dev", dev)
    eval = None if eval is None else _whole("eval", eval)
    seed = _whole("seed", seed)
    if corpus.table is None:
        paths = part_paths(corpus.paths[0], folder)
        _prepare(corpus, folder, paths)
        sizes = split_file(corpus, paths, dev, eval, seed)
    else:
        paths = [os.path.join(folder, f"{part}.parquet") for part in _PARTS]
        make_folder(folder)
        for path in paths:
            check_output(path, [])
        sizes = _split_table(corpus, paths, dev, eval, seed)
    for path, size in zip(paths, sizes, strict=True):
        log.info(f"wrote {path}: {size:,} document{'s' * (size != 1)}")
    train, development, evaluation = map(Path, paths)
    return train, development, evaluation


def _whole(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= value <= 2**63:
        raise UsageError(f"{name} must be a whole number from 0 to 2**63, not {value!r}")
    return int(value)


def _prepare(corpus: Corpus, folder: str, paths: list[str]) -> None:
    """Make the folder, and fail before any work if a part would destroy something."""
    (file,) = corpus.paths
    make_folder(folder)
    for path in paths:
        if os.path.isdir(file) and os.path.lexists(path):
            raise UsageError(f"{path}: this exists already, and split never replaces a folder")
        check_output(path, [file, corpus.arff_labels])
        if os.path.isfile(arff_label_file(file)):
            check_output(arff_label_file(path), [file, corpus.arff_labels])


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
        if layout in ("parquet", "arrow"):
            copying.copy_typed(source, layout, assignment, files)
        elif layout == "xlsx":
            copying.copy_xlsx(source, context, assignment, files)
        elif layout == "json":
            copying.copy_json(TextStream(source, corpus), assignment, files)
        else:
            copying.copy_lines(TextStream(source, corpus), assignment, files, recount=layout == "sparse")
    if layout == "arff":
        copying.copy_arff_labels(path, paths)
    return assignment.sizes


def _split_table(
    corpus: Corpus, paths: list[str], dev: int | None, evaluation: int | None, seed: int
) -> list[int]:
    if hasattr(type(corpus.table), "read_all"):
        # A stream of batches can be read only once.
        corpus = replace(corpus, table=corpus.table.read_all())
    context = ReadContext(TABLE_NAME, corpus, "evaluate")
    assignment = assign_splits(
        _checked_rows(context, parse_file(TABLE_NAME, context)), TABLE_NAME, dev, evaluation, seed
    )
    copying.copy_table(corpus.table, assignment, paths)
    return assignment.sizes


def _layout(path: str, context: ReadContext) -> str:
    """The file's format, or "json" for JSON that is not one object a line."""
    if is_sharded(path, context.corpus):
        raise UsageError(f"{path}: split takes one file, not a folder of them; in Python it takes a table")
    if os.path.isdir(path):
        return "folder"
    with open_input(path) as source:
        format = context.corpus.format or detection.binary_format(source)
        if format in ("parquet", "arrow", "xlsx"):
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
        if context.regrouped:
            raise context.file_error(
                "split cannot divide this layout; save it as one file with a row a document"
            )
        yield from waiting
        waiting.clear()


def _numbered(parsed: Iterable[ParsedRows]) -> Iterator[ParsedRows]:
    """Where records can share a line, their place is their number."""
    first = 1
    for rows in parsed:
        yield replace(rows, places=np.arange(first, first + len(rows.places)))
        first += len(rows.places)
