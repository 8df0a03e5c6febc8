"""The rows of `audit` and `pick`, as a file to edit or as a table to read."""

from typing import TYPE_CHECKING

from mlnb.cli.output import opened, output_options
from mlnb.cli.terminal import aligned, shortened

if TYPE_CHECKING:
    import pyarrow as pa

_CELL_LENGTH = 50

worksheet_options = output_options("jsonl", "tsv", "csv")


def write_worksheet(table: "pa.Table", output: str | None, to: str, shown: list[str]) -> None:
    """A table for reading has only the `shown` columns, and of those only the ones that hold something."""
    from mlnb.io.writers.worksheets import cell_text, worksheet_lines

    with opened(output) as file:
        if to == "parquet":
            import pyarrow.parquet as pq

            pq.write_table(table, file)
            return
        if to != "table":
            file.writelines(line.encode() for line in worksheet_lines(table, to))
            return
        columns = [
            [name, *(shortened(cell_text(value), _CELL_LENGTH) for value in table[name].to_pylist())]
            for name in shown
            if name in table.column_names
        ]
        filled = [column for column in columns if any(column[1:])]
        file.write(aligned(list(zip(*filled, strict=True))).encode())
