"""Predictions to text, a batch at a time."""

from collections.abc import Sequence
from typing import BinaryIO

from mlnb.documents import Documents, Explanation, Predictions

OUTPUT_FORMATS = ("jsonl", "tsv", "csv", "lshtc", "kaggle", "fasttext")


def format_for(path: str) -> str | None:
    """The output format that a file's name suggests, if any."""
    return {"jsonl": "jsonl", "ndjson": "jsonl", "tsv": "tsv", "csv": "csv"}.get(
        path.rpartition(".")[2].lower()
    )


class Writer:
    """Writes a row for each document. Call `write` for each batch, then `finish`; `file` stays open.

    Raises UsageError at once if the format cannot hold the kept columns or explanations.
    """

    def __init__(
        self,
        file: BinaryIO,
        format: str,
        *,
        keep_column: Sequence[str] = (),
        explain: bool = False,
        neutralise_formulas: bool = True,
    ) -> None:
        raise NotImplementedError

    def write(
        self,
        documents: Documents,
        predictions: Predictions,
        explanations: list[list[Explanation]] | None = None,
    ) -> None:
        """Takes what `predict_batches` yields. Raises OutputError for a label that the format cannot hold."""

    def finish(self) -> None:
        """Writes the header if no batch came, and flushes."""
