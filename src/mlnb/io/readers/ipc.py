"""Arrow's own files and streams: Feather, and what Hugging Face's `save_to_disk` writes."""

from collections.abc import Iterator, Mapping
from typing import BinaryIO

import pyarrow as pa

from mlnb.errors import DataError, MlnbError
from mlnb.io.opening.streams import InputStream
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.typed import MAX_BATCH_ROWS, TypedReader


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
        reader, first_row = TypedReader(batches.schema, context, constants), 1
        for stored in batches:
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
