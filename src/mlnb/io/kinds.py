"""Tells data frames, columns and matrices by their interfaces, without importing their libraries."""

from typing import Any

from mlnb.errors import UsageError


def is_dataset(value: Any) -> bool:
    """A Hugging Face Dataset or IterableDataset."""
    return hasattr(type(value), "with_format") and not isinstance(value, dict)


def is_table(value: Any) -> bool:
    # Asked of the class: a pandas Series answers for its index's values, and a lazy frame would do work.
    kind = type(value)
    return hasattr(kind, "columns") or hasattr(kind, "read_next_batch") or is_dataset(value)


def collected(table: Any) -> Any:
    """The rows of a Polars LazyFrame. Any other table is returned as it is."""
    return table.collect() if hasattr(type(table), "sink_parquet") else table


def refuse_splits(value: Any) -> None:
    if isinstance(value, dict) and len(value) and all(map(is_dataset, value.values())):
        raise UsageError(
            f"a {type(value).__name__} holds splits: give one, such as dataset[{next(iter(value))!r}]"
        )


def is_tabular(value: Any) -> bool:
    """An array, column, table or matrix of NumPy, SciPy, pandas, Polars, Arrow or Hugging Face."""
    return not isinstance(value, list | tuple) and (
        is_table(value)
        or any(hasattr(value, name) for name in ("shape", "__arrow_c_stream__", "__arrow_c_array__"))
    )
