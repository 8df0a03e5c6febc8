"""One call of a model, on a worker thread: texts in, rows ready for JSON out."""

import dataclasses
import logging
from itertools import pairwise
from typing import Any, NamedTuple

from mlnb.model import predict_batches
from mlnb.predictions import Explanation, PredictionBatch
from mlnb.reporting import captured
from mlnb.server import limits
from mlnb.server.problems import shortened
from mlnb.server.schemas import Options
from mlnb.server.served import ServedModel

# Shaped as schemas.Prediction.
Row = dict[str, Any]


class Answer(NamedTuple):
    rows: list[Row]
    warnings: list[str]


def answer(served: ServedModel, options: Options, texts: list[str]) -> Answer:
    given = {name: value for name, value in options._asdict().items() if value is not None}
    rows: list[Row] = []
    # A warning about a request goes to its sender, not to the operator's log.
    with captured(logging.WARNING) as warnings:
        for _, predictions, reasons in predict_batches(
            served.model, texts, threads=1, **{**served.settings, **given}
        ):
            rows += _rows_of(predictions, reasons)
    return Answer(rows, [shortened(text) for _, text in warnings])


def _rounded(score: float) -> float:
    """Round to significant digits, so that no score becomes 0."""
    return float(f"{score:.6g}")


def _rows_of(predictions: PredictionBatch, reasons: list[list[Explanation]] | None) -> list[Row]:
    ids = predictions.label_ids.tolist()
    columns: Row = {
        "labels": predictions.label_table.recalled(ids),
        "scores": list(map(_rounded, predictions.scores.tolist())),
    }
    columns |= {name: table.recalled(ids) for name, table in predictions.descriptions().items()}
    if reasons is not None:
        columns["explanations"] = [
            dataclasses.replace(each, score=_rounded(each.score), words=each.words[: limits.EXPLAINED_WORDS])
            for row in reasons
            for each in row
        ]
    return [
        {name: column[start:end] for name, column in columns.items()}
        for start, end in pairwise(predictions.offsets.tolist())
    ]
