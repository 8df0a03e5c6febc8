"""Tables whose columns have Arrow types: Parquet, Arrow files and data frames."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from mlnb.errors import DataError, quoted
from mlnb.io.arrow import Column, column_of, text_scalar
from mlnb.io.tables.columns import choose_columns
from mlnb.io.tables.rows import ParsedRows, ReadContext
from mlnb.io.tables.scalars import decoded, features_of, is_class_label
from mlnb.io.tables.table_reader import TableReader, as_array

# Stored sizes say little about values that repeat, so a batch is never very long.
MAX_BATCH_ROWS = 8192


class TypedReader:
    """Chooses columns from a schema, and turns their batches into ParsedRows.

    `constants` are further columns, with one value for all rows. `needed` has places in the schema.
    """

    def __init__(
        self, schema: pa.Schema, context: ReadContext, constants: Mapping[str, str] | None = None
    ) -> None:
        self._schema, self._context, self._features = schema, context, features_of(schema)
        added = {name: value for name, value in (constants or {}).items() if name not in schema.names}
        self._constants = dict(enumerate(added.values(), len(schema)))
        self._columns = choose_columns([*schema.names, *added], context)
        self._reader = TableReader(self._columns, context)
        self.needed: Sequence[int] = [place for place in self._columns.needed if place < len(schema)]
        context.detected.append(self._columns.describe())

    def rows(self, column_at: Callable[[int], Column], first_row: int, count: int) -> ParsedRows:
        table = {place: pa.repeat(text_scalar(value), count) for place, value in self._constants.items()}
        for place in self.needed:
            try:
                table[place] = self._values(column_at(place), place)
            except pa.ArrowException as error:
                where = f"{self._context.name}, rows {first_row} to {first_row + count - 1}"
                name = quoted(self._schema.names[place])
                raise DataError(f"{where}: the column {name} cannot be used: {error}") from None
        return self._reader.rows(table, np.arange(first_row, first_row + count), {})

    def _values(self, column: Column, place: int) -> Column:
        field = self._schema.field(place)
        feature = self._features.get(field.name)
        column = decoded(as_array(column), field, feature)
        is_only_label = self._columns.labels == [place] and self._context.corpus.label_separator is None
        if is_only_label and is_class_label(feature):
            # A class's name is one label, whatever spaces or commas it has.
            return pa.LargeListArray.from_arrays(column_of(np.arange(len(column) + 1)), column)
        return column
