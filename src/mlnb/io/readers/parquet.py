"""Parquet files, a row group at a time."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from mlnb.errors import DataError, MlnbError
from mlnb.io.opening.blocks import BLOCK_BYTES, Span, too_long
from mlnb.io.opening.streams import InputStream
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.typed import MAX_BATCH_ROWS, TypedReader


def read_parquet(
    stream: InputStream, context: ReadContext, constants: Mapping[str, str] | None = None
) -> Iterator[ParsedRows]:
    context.unit, context.splittable = "row", True
    try:
        file = pq.ParquetFile(
            stream.seekable_file(), buffer_size=BLOCK_BYTES, page_checksum_verification=True
        )
        reader = TypedReader(file.schema_arrow, context, constants)
        start, end, first_row = context.span or Span(0, file.num_row_groups, 1)
        if start:
            # The file's first rows settle choices such as the label separator.
            next(read_row_group(file, 0, 1, reader, context), None)
        for group in range(start, end):
            yield from read_row_group(file, group, first_row + context.lines, reader, context)
            context.lines += file.metadata.row_group(group).num_rows
    except MlnbError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"{stream.name}: Arrow cannot read a column's type ({error}); save it as text"
        ) from None
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DataError(f"{stream.name}: not a Parquet file, or truncated or damaged: {error}") from None


def group_sizes(file: BinaryIO) -> list[int]:
    """Each row group's bytes when unpacked. Empty for a damaged file: reading it will say why."""
    try:
        metadata = pq.ParquetFile(file).metadata
        return [metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups)]
    except (pa.ArrowException, OSError, ValueError):
        return []


def read_row_group(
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
