"""Reads back what `output` writes, for scoring."""

from mlnb.documents import Predictions
from mlnb.runtime.files import FilePath


def read_predictions(path: FilePath, *, format: str | None = None) -> Predictions:
    """A whole file, in any of OUTPUT_FORMATS (detected unless given). Labels keep their order.

    `label_table` holds the file's distinct labels. `ids` is None for lshtc and fasttext, which have none.
    Scores are 1 where the file has none.
    """
    raise NotImplementedError
