"""Parquet and Arrow files, alone or as the shards of one table in a folder."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa

from mlnb.errors import DataError, MlnbError
from mlnb.io.arrow import Column
from mlnb.io.corpus import Corpus
from mlnb.io.streams import InputStream, open_input
from mlnb.io.tables.columns import SAMPLE_ROWS, listing
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.table_reader import MAX_BATCH_ROWS, TypedReader
from mlnb.io.text_stream import BLOCK_BYTES, Span, too_long
from mlnb.io.urls import local_path

_SUFFIXES = (".parquet", ".arrow", ".feather")
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|eval|val|valid|validation)(?![a-z])")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def parquet_file(file: BinaryIO) -> Any:
    # Imported here: every input is checked for shards, and Arrow's Parquet library is slow to load.
    import pyarrow.parquet as pq

    return pq.ParquetFile(file, buffer_size=BLOCK_BYTES, page_checksum_verification=True)


def read_parquet(
    stream: InputStream, context: ReadContext, constants: Mapping[str, str] | None = None
) -> Iterator[ParsedRows]:
    context.unit, context.splittable = "row", True
    try:
        file = parquet_file(stream.seekable_file())
        reader = TypedReader(file.schema_arrow, context, partial(_first_cells, file, context), constants)
        start, end, first_row = context.span or Span(0, file.num_row_groups, 1)
        if start:
            # The file's first rows settle choices such as the label separator.
            next(_read_row_group(file, 0, 1, reader, context), None)
        for group in range(start, end):
            yield from _read_row_group(file, group, first_row + context.lines, reader, context)
            context.lines += file.metadata.row_group(group).num_rows
    except MlnbError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"{stream.name}: Arrow cannot read a column's type ({error}); save it as text"
        ) from None
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DataError(f"{stream.name}: not a Parquet file, or truncated or damaged: {error}") from None


def _first_cells(file: Any, context: ReadContext, place: int) -> Column:
    """The start of a column of strings, unless the rows are too large to unpack it just for a look."""
    field, stored = file.schema_arrow.field(place), file.num_row_groups and file.metadata.row_group(0)
    limit = min(context.corpus.max_document_bytes, BLOCK_BYTES)
    if not stored or "string" not in str(field.type) or stored.total_byte_size >= limit * stored.num_rows:
        return pa.nulls(0)
    return next(file.iter_batches(SAMPLE_ROWS, [0], [field.name], use_threads=False)).column(0)


def group_sizes(file: BinaryIO) -> list[int]:
    """Each row group's bytes when unpacked. Empty for a damaged file: reading it will say why."""
    try:
        metadata = parquet_file(file).metadata
        return [metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)]
    except (pa.ArrowException, OSError, ValueError):
        return []


def _read_row_group(
    file: Any, group: int, first_row: int, reader: TypedReader, context: ReadContext
) -> Iterator[ParsedRows]:
    names = {column: file.schema_arrow.field(column).name for column in reader.needed}
    stored = file.metadata.row_group(group)
    row_bytes = stored.total_byte_size // max(stored.num_rows, 1)
    limit = context.corpus.max_document_bytes + BLOCK_BYTES
    # Single columns are sized only as a last resort: asking pyarrow for a damaged one aborts the process.
    if row_bytes > limit and len(names) < len(file.schema_arrow):
        starts = tuple(f"{name}." for name in names.values())
        used = (
            at for at in range(stored.num_columns) if f"{file.schema.column(at).path}.".startswith(starts)
        )
        row_bytes = sum(stored.column(at).total_uncompressed_size for at in used) // max(stored.num_rows, 1)
    # A page is unpacked whole, so this is the only refusal that can come before the memory is spent.
    if row_bytes > limit:
        raise context.error(first_row, too_long(context.corpus.max_document_bytes))
    size = max(1, min(BLOCK_BYTES // max(row_bytes, 1), MAX_BATCH_ROWS))
    expected_end = first_row + stored.num_rows
    for batch in file.iter_batches(size, [group], list(names.values()), use_threads=False):
        table = {column: batch.column(name) for column, name in names.items()}
        yield reader.rows(table.__getitem__, first_row, len(batch))
        first_row += len(batch)
    if first_row != expected_end:
        raise context.error(first_row, "the Parquet file is damaged: rows are missing")


def record_batches(file: BinaryIO) -> pa.RecordBatchReader:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        return pa.ipc.open_stream(file)
    stored = pa.ipc.open_file(file)
    return pa.RecordBatchReader.from_batches(
        stored.schema, map(stored.get_batch, range(stored.num_record_batches))
    )


def read_arrow(
    stream: InputStream, context: ReadContext, constants: Mapping[str, str] | None = None
) -> Iterator[ParsedRows]:
    context.unit = "row"
    try:
        batches = record_batches(stream.seekable_file())
        first = next(iter(batches), pa.RecordBatch.from_pylist([], batches.schema))
        reader, first_row = TypedReader(batches.schema, context, first.column, constants), 1
        for stored in itertools.chain([first], batches):
            # Nothing has checked the file's offsets yet.
            stored.select(reader.needed).validate(full=True)
            for start in range(0, len(stored), MAX_BATCH_ROWS):
                batch = stored.slice(start, MAX_BATCH_ROWS)
                yield reader.rows(batch.column, first_row + start, len(batch))
            first_row += len(stored)
    except MlnbError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{stream.name}: not an Arrow file, or truncated or damaged: {error}") from None


def is_sharded(path: str, corpus: Corpus) -> bool:
    folder = local_path(path)
    return corpus.format in (None, "parquet", "arrow") and os.path.isdir(folder) and bool(_shards_in(folder))


def _shards_in(folder: str) -> list[Path]:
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


def _partition_values(shard: Path, folder: str) -> dict[str, str]:
    """The columns that stand in the names of subfolders, as in `topic=billing/part-0.parquet`."""
    pairs = (part.partition("=") for part in shard.relative_to(folder).parts[:-1])
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if sign}


def read_shards(folder: str, context: ReadContext) -> Iterator[ParsedRows]:
    for shard in _shards_in(folder):
        read = read_parquet if shard.suffix.lower() == ".parquet" else read_arrow
        context.name, context.lines = str(shard), 0
        with open_input(str(shard)) as stream:
            for rows in read(stream, context, _partition_values(shard, folder)):
                if context.rows:
                    # The first file's note stands for all.
                    context.detected.clear()
                yield rows
    context.name, context.splittable = folder, False
