"""mlnb's tasks, through its public API."""

from pathlib import Path
from typing import Any

import mlnb
import mlnb.io.readers.lines  # Imported before any clock starts, as the peers' libraries are.
import mlnb.model
from benchmarks.processes import Figures, timed, timed_to_file
from benchmarks.systems.prediction import RANKING_DEPTH, measure_prediction


def train(source: str, model: str, **options: Any) -> Figures:
    figures = timed_to_file(lambda: mlnb.train(source, **options), model)
    return {**figures, "unslimmed_bytes": Path(model).stat().st_size}


def slim(model: str, output: str, threads: int) -> Figures:
    loaded = mlnb.load(model)
    figures = timed(lambda: loaded.slim().save(output))
    return {**figures, "model_bytes": Path(output).stat().st_size, "description": loaded.describe()}


def predict(model: str, threads: int, **measuring: Any) -> Figures:
    loaded = mlnb.load(model)
    return measure_prediction(
        lambda texts: [row.labels for row in loaded.predict(texts, threads=threads)],
        lambda texts: [row.labels for row in loaded.predict(texts, top_k=RANKING_DEPTH, threads=threads)],
        **measuring,
    )
