"""The Model, and the ways to get one. Only what `mlnb` itself exports is public."""

from mlnb.model.inspection import (
    hierarchy_of,
    label_counts,
    label_names_of,
    labelled_documents,
    strongest_words,
    table_shape,
)
from mlnb.model.model import (
    Model,
    decode_batches,
    load,
    merge,
    model_text_columns,
    predict_at_once,
    predict_batches,
    train,
)

__all__ = [
    "Model",
    "decode_batches",
    "hierarchy_of",
    "label_counts",
    "label_names_of",
    "labelled_documents",
    "load",
    "merge",
    "model_text_columns",
    "predict_at_once",
    "predict_batches",
    "strongest_words",
    "table_shape",
    "train",
]
