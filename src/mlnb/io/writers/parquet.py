"""Writing predictions as Parquet."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from mlnb.io.opening.blocks import in_groups
from mlnb.io.writers.output import extra_columns, output_names
from mlnb.predictions import PredictedBatch, PredictionBatch, Predictions
from mlnb.records import Documents
from mlnb.strings import Strings

_ROW_GROUP_BYTES = 32 << 20


def write_parquet(
    file: BinaryIO,
    batches: Iterable[PredictedBatch],
    empty: PredictionBatch,
    keep_column: Sequence[str],
    explain: bool,
) -> None:
    """`empty` is the model's prediction for no documents, which gives even an empty file its columns."""
    kept, blank = output_names(keep_column), Strings.blank(0)

    def table_of(batch: PredictedBatch) -> pa.Table:
        table = Predictions(batch[1]).to_arrow()
        for name, column in extra_columns(batch, kept, explain).items():
            table = table.append_column(name, column.to_arrow())
        return table

    nothing = replace(Documents.unlabelled(blank), kept_columns=dict.fromkeys(kept, blank))
    with pq.ParquetWriter(file, table_of((nothing, empty, None)).schema) as writer:
        for group in in_groups(map(table_of, batches), lambda table: table.nbytes, _ROW_GROUP_BYTES):
            writer.write_table(pa.concat_tables(group))
