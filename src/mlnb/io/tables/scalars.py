"""Arrow's values as a person sees them in a data frame, which is not always as Arrow casts them."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlnb.io.arrow import TEXT, Column, text_scalar
from mlnb.strings import Strings


def decimal_text(value: Decimal) -> str:
    """Without an exponent, or the zeros that a database's fixed scale adds."""
    text = f"{value:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def scalar_texts(column: Column) -> Column:
    """A column that is not nested as large_string, with nulls for what is missing."""
    kind = column.type
    if pa.types.is_decimal(kind):
        return _texts(value if value is None else decimal_text(value) for value in column.to_pylist())
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name.startswith("pandas."):
            values = kind.to_pandas_dtype().__from_arrow__(column)
            return _texts(
                None if missing else each for each, missing in zip(values, values.isna(), strict=True)
            )
        return _texts(column.to_pylist())
    text = column.cast(TEXT)
    if not pa.types.is_floating(kind):
        return text
    if kind == pa.float64() and pc.any(pc.match_substring(text, "e+")).as_py():
        # pandas makes floats of whole numbers if one is missing, and Arrow gives an ISBN an exponent.
        pairs = zip(column.to_pylist(), text.to_pylist(), strict=True)
        text = _texts(int(value) if _is_exact_integer(value) else cast for value, cast in pairs)
    return pc.if_else(pc.is_nan(column), text_scalar(""), text)


def _is_exact_integer(value: float | None) -> bool:
    return value is not None and value.is_integer() and abs(value) <= 2**53


def _texts(values: Iterable[Any]) -> Column:
    return Strings.of("" if value is None else str(value) for value in values).to_arrow()


def features_of(schema: pa.Schema) -> dict[str, Any]:
    """What Hugging Face's `datasets` has noted about each column."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def decoded(column: Column, field: pa.Field, feature: Any) -> Column:
    """The values that a file's numbers stand for, according to its metadata."""
    noted = field.metadata or {}
    # pyarrow restores this type only once pandas has registered it.
    if noted.get(b"ARROW:extension:name") == b"pandas.period" and pa.types.is_integer(column.type):
        return _periods(column, json.loads(noted[b"ARROW:extension:metadata"])["freq"], field.name)
    return _with_class_names(column, feature)


def _periods(ordinals: Column, frequency: str, name: str) -> Column:
    try:
        import pandas as pd
    except ImportError:
        raise pa.ArrowInvalid(
            f"{name!r} holds pandas Periods: install pandas, or save them as text"
        ) from None
    return _texts(
        each if each is None else pd.Period(ordinal=each, freq=frequency) for each in ordinals.to_pylist()
    )


def is_class_label(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel"


def _with_class_names(column: Column, feature: Any) -> Column:
    """Replaces the numbers of each ClassLabel, at any depth, by their names. -1 is no label."""
    kind = column.type
    if "ClassLabel" not in str(feature):
        return column
    if is_class_label(feature) and pa.types.is_integer(kind):
        names, numbers = feature.get("names") or [], column.cast(pa.int64()).fill_null(-1).to_numpy()
        for number in numbers[(numbers < -1) | (numbers >= len(names))][:1]:
            raise pa.ArrowInvalid(f"the class {number} is not among its {len(names):,} names")
        return pa.array([None, *map(str, names)], TEXT).take(numbers + 1)
    if pa.types.is_struct(kind) and isinstance(feature, dict):
        # Before version 4, a Sequence of a dict was stored as a dict of lists.
        inner = feature["feature"] if feature.get("_type") == "Sequence" else None
        own = feature if inner is None else {key: [each] for key, each in inner.items()}
        fields = [field.name for field in kind]
        children = map(_with_class_names, column.flatten(), map(own.get, fields))
        return pa.StructArray.from_arrays(list(children), fields)
    if pa.types.is_nested(kind) and hasattr(column, "values"):
        item = feature[0] if isinstance(feature, list) else feature.get("feature")
        ends = np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64)
        return pa.LargeListArray.from_arrays(np.append(0, ends), _with_class_names(column.flatten(), item))
    return column
