"""`mlnb.split`: one file of documents into train, dev and eval. It is read to sample, and again to copy."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mlnb.arrays import Array
from mlnb.errors import DataError, UsageError
from mlnb.files import FilePath
from mlnb.io import copier
from mlnb.io.column_names import ColumnNames, Names
from mlnb.io.copier import DEV, DROPPED, EVAL, TRAIN, Assignment
from mlnb.io.corpus import TABLE_NAME, Corpus, is_table, read
from mlnb.io.inputs import parse_file
from mlnb.io.outputs import SPLIT_PART, check_output, make_folder
from mlnb.io.streams import COMPRESSIONS, check_exists
from mlnb.io.tables.rows import ParsedRows, ReadContext, validate_rows
from mlnb.io.urls import arff_label_file
from mlnb.reporting import log, progress
from mlnb.settings import Settings
from mlnb.text.terms import terms_of
from mlnb.training.sampling import MOST_DUPLICATES, content_hashes, group_hashes, hold_out, text_hashes

_PARTS = ("train", "dev", "eval")
_ENDING = re.compile(rf"(\.[a-z]\w{{0,8}})??(\.({'|'.join(COMPRESSIONS)}))?$", re.IGNORECASE)
# The sizes of the dry run in Puurula (2011), and on small data one in this many documents.
_DEV_SIZE, _EVAL_SIZE = 1000, 2000
_DEV_ONE_IN, _EVAL_ONE_IN = 10, 5
# A record takes up the places (lines, or rows of a table) from `start` to just before `end`. It has the
# hashes of `content_hashes` and `text_hashes`.
_RECORD = np.dtype(
    [("start", "i8"), ("end", "i8"), ("hash", "u8"), ("exact", "u8"), ("labelled", "?"), ("bad", "?")]
)
# Candidates beyond twice the documents wanted, since some groups of duplicates will be too large to fit.
_SPARE_TEXTS = 50 * MOST_DUPLICATES
# The content hashes of a larger file wait on disk.
_HASH_BYTES_IN_MEMORY = 8 << 20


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
    force: bool = False,
) -> tuple[Path, Path, Path]:
    """Split a file of documents into train, dev and eval files in the folder `output`. Returns their paths.

    `file` is a path or the result of `read`, and the parts keep its format; those of a table are Parquet.
    `dev` and `eval` are numbers of documents: by default 1,000 and 2,000, or a tenth and a fifth of all if
    that is fewer. Duplicates stay together, as near-duplicates mostly do. `seed` decides which are drawn.
    Only the unchanged parts of an earlier split are replaced, unless `force`.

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
        _prepare(corpus, folder, paths, force)
        sizes = split_file(corpus, paths, dev, eval, seed)
    else:
        paths = [os.path.join(folder, f"{part}.parquet") for part in _PARTS]
        make_folder(folder)
        for path in paths:
            check_output(path, SPLIT_PART, force=force)
        sizes = _split_table(corpus, paths, dev, eval, seed)
    for path, size in zip(paths, sizes, strict=True):
        log.info(f"wrote {path}: {size:,} document{'s' * (size != 1)}")
    train, development, evaluation = map(Path, paths)
    return train, development, evaluation


def _whole(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= value <= 2**63:
        raise UsageError(f"{name} must be a whole number from 0 to 2**63, not {value!r}")
    return int(value)


def _prepare(corpus: Corpus, folder: str, paths: list[str], force: bool) -> None:
    """Make the folder, and fail before any work if a part would destroy something."""
    (file,) = corpus.paths
    make_folder(folder)
    for path in paths:
        if os.path.isdir(file) and os.path.lexists(path):
            raise UsageError(f"{path}: this exists already, and split never replaces a folder")
        check_output(path, SPLIT_PART, [file, corpus.arff_labels], force=force)
        if os.path.isfile(arff_label_file(file)):
            check_output(arff_label_file(path), SPLIT_PART, [file, corpus.arff_labels], force=force)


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
    layout = copier.layout_of(path, context)
    parsed = _checked_rows(context, parse_file(path, context))
    assignment = assign_splits(_numbered(parsed) if layout == "json" else parsed, path, dev, evaluation, seed)
    progress("writing")
    copier.copy_file(path, layout, context, assignment, paths)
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
    copier.copy_table(corpus.table, assignment, paths)
    return assignment.sizes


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


class _RecordSample:
    """The records that may still be held out: those with either of their hashes below `limit`.

    The limit falls as records come, and leaves the exact hashes of `texts` labelled texts below it.
    """

    def __init__(self, texts: int) -> None:
        self.limit = np.uint64(2**64 - 1)
        self._texts, self._kept, self._waiting = texts, [np.zeros(0, _RECORD)], 0

    def add(self, records: Array) -> None:
        self._kept.append(self._below_limit(records))
        self._waiting += len(self._kept[-1])
        # With many duplicates most rows stay. Pruning only once they have doubled keeps the time linear.
        if self._waiting > len(self._kept[0]):
            self._prune()

    def finish(self) -> Array:
        """The labelled records, and their exact duplicates."""
        self._prune()
        (records,) = self._kept
        found: Array = records[np.isin(records["exact"], records["exact"][records["labelled"]])]
        return found

    def _prune(self) -> None:
        records = np.concatenate(self._kept)
        if len(hashes := np.unique(records["exact"][records["labelled"]])) > self._texts:
            self.limit = min(self.limit, hashes[self._texts])
        self._kept, self._waiting = [self._below_limit(records)], 0

    def _below_limit(self, records: Array) -> Array:
        below: Array = records[np.minimum(records["hash"], records["exact"]) < self.limit]
        return below


def assign_splits(
    parsed: Iterable[ParsedRows], name: str, dev: int | None, evaluation: int | None, seed: int
) -> Assignment:
    """Choose the records for dev and eval, in one pass that keeps only those that may still be chosen."""
    most = (_DEV_SIZE if dev is None else dev) + (_EVAL_SIZE if evaluation is None else evaluation)
    candidates, dropped = _RecordSample(2 * most + _SPARE_TEXTS), list[Array]()
    first_place = documents = labelled = 0
    with tempfile.SpooledTemporaryFile(_HASH_BYTES_IN_MEMORY) as all_hashes:
        for records in _records(parsed, seed):
            first_place = first_place if dropped else int(records["start"][0])
            dropped.append(records[records["bad"]])
            records = records[~records["bad"]]
            candidates.add(records)
            all_hashes.write(records["hash"][records["labelled"]].tobytes())
            documents, labelled = documents + len(records), labelled + int(records["labelled"].sum())
            progress("sampling", documents)
        wanted, records = _sizes_wanted(name, labelled, dev, evaluation), candidates.finish()
        all_hashes.seek(0)
        pieces = iter(lambda: all_hashes.read(_HASH_BYTES_IN_MEMORY), b"")
        groups = group_hashes(
            records["hash"], records["exact"], (np.frombuffer(piece, np.uint64) for piece in pieces)
        )
    # The sizes matter more than keeping near-duplicates together, which a small file may not allow.
    for hashes in (groups, records["exact"]):
        is_complete, splits = hashes < candidates.limit, np.full(len(records), TRAIN)
        splits[is_complete] = hold_out(hashes[is_complete], wanted)
        if (sizes := [int((splits == split).sum()) for split in (DEV, EVAL)]) == wanted:
            break
    else:
        log.warning(f"{name}: it has so many duplicates that only {sum(sizes):,} documents were held out")
    bad = np.concatenate(dropped)
    records, splits = np.concatenate([records, bad]), np.append(splits, np.full(len(bad), DROPPED))
    held = np.flatnonzero(splits != TRAIN)
    order = held[np.argsort(records["start"][held])]
    starts, ends = records["start"][order], records["end"][order]
    return Assignment(first_place, starts, ends, splits[order], [documents - sum(sizes), *sizes])


def _sizes_wanted(name: str, labelled: int, dev: int | None, evaluation: int | None) -> list[int]:
    if not labelled:
        raise DataError(f"{name}: no document has a label")
    wanted = [
        min(_DEV_SIZE, labelled // _DEV_ONE_IN or 1) if dev is None else dev,
        min(_EVAL_SIZE, labelled // _EVAL_ONE_IN or 1) if evaluation is None else evaluation,
    ]
    if sum(wanted) >= labelled:
        raise DataError(
            f"{name}: holding out {sum(wanted):,} of its {labelled:,} labelled documents "
            "leaves none for training; ask for fewer in dev or eval"
        )
    return wanted


def _records(parsed: Iterable[ParsedRows], seed: int) -> Iterator[Array]:
    """Yield each batch as `_RECORD`s, one batch late: the next one's first row ends its last record."""
    waiting = None
    for rows in parsed:
        records = np.zeros(len(rows.places), _RECORD)
        records["start"] = rows.places
        content = rows.documents.content
        terms, _ = terms_of(content, Settings())
        records["hash"], records["exact"] = content_hashes(terms, seed), text_hashes(terms, content, seed)
        records["labelled"] = rows.documents.has_labels()
        if rows.rejected is not None:
            records["labelled"] &= ~rows.rejected
        records["bad"][list(rows.faults)] = True
        if rows.blank is not None:
            records = records[records["bad"] | ~rows.blank]
        if not len(records):
            continue
        records["end"] = np.append(records["start"][1:], np.iinfo(np.int64).max)
        if waiting is not None:
            waiting["end"][-1] = records["start"][0]
            yield waiting
        waiting = records
    if waiting is not None:
        yield waiting
