"""One table in a folder of Parquet or Arrow files, as Spark, Dask, pandas and Hugging Face save it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from mlnb.errors import DataError
from mlnb.io.corpus import Corpus
from mlnb.io.opening.streams import open_input
from mlnb.io.opening.urls import local_path
from mlnb.io.tables.columns import listing
from mlnb.io.tables.rows import ParsedRows, ReadContext

_SUFFIXES = (".parquet", ".arrow", ".feather")
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|eval|val|valid|validation)(?![a-z])")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_sharded(path: str, corpus: Corpus) -> bool:
    folder = local_path(path)
    return corpus.format in (None, "parquet", "arrow") and os.path.isdir(folder) and bool(shards_in(folder))


def shards_in(folder: str) -> list[Path]:
    """The table's files in order. None are found in a folder of `.txt` documents."""
    root, shards = Path(folder), []
    for path in root.rglob("*"):
        if path.suffix.lower() == ".txt" and not path.name.lower().startswith(("readme", "license")):
            return []
        # What begins so is bookkeeping or unfinished, and the last is a Dataset's results of `map`.
        is_hidden = any(part.startswith((".", "_", "cache-")) for part in path.relative_to(root).parts)
        if path.suffix.lower() in _SUFFIXES and path.is_file() and not is_hidden:
            shards.append(path)
    if shards and (root / "_delta_log").exists():
        raise DataError(f"{folder}: a Delta table's files hold deleted rows too; export it as Parquet")
    names = [path.relative_to(root) for path in shards]
    splits = {found[1]: name for name in names if (found := _SPLIT.search(_without_values(name)))}
    if len(splits) > 1:
        examples = listing(sorted(map(str, splits.values())))
        raise DataError(f"{folder}: it holds several splits, such as {examples}; name one's folder or files")
    return sorted(shards, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _without_values(name: Path) -> str:
    return "/".join(part for part in name.parts if "=" not in part or part.startswith("split="))


def partition_values(shard: Path, folder: str) -> dict[str, str]:
    """The columns that stand in the names of subfolders, as in `topic=billing/part-0.parquet`."""
    pairs = (part.partition("=") for part in shard.relative_to(folder).parts[:-1])
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if sign}


def read_shards(folder: str, context: ReadContext) -> Iterator[ParsedRows]:
    from mlnb.io.readers.ipc import read_arrow
    from mlnb.io.readers.parquet import read_parquet

    for shard in shards_in(folder):
        read = read_parquet if shard.suffix.lower() == ".parquet" else read_arrow
        context.name, context.lines = str(shard), 0
        with open_input(str(shard)) as stream:
            for rows in read(stream, context, partition_values(shard, folder)):
                if context.rows:
                    # The first file's note stands for all.
                    context.detected.clear()
                yield rows
    context.name, context.splittable = folder, False
