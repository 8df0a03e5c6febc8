"""The prediction measurement that every system goes through."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.datasets import read_rows
from benchmarks.processes import Figures, timed

RANKING_DEPTH = 5
LATENCY_DOCUMENTS = 1000

Labeller = Callable[[list[str]], list[list[str]]]


def measure_prediction(
    choose: Labeller, rank: Labeller, test: str, output: str, further: Sequence[str] = ()
) -> Figures:
    """Time `choose` on `test`, from Python strings to lists of label strings.

    Its answers, and those for the `further` files, are saved for the scorer under each file's path.
    """
    texts, _ = read_rows(test)
    # The rankings are not timed, and warm the caches.
    answers = {"ranked": rank(texts)}
    choose(texts[:1])
    batch = timed(lambda: answers.update(chosen=choose(texts)))
    saved = {test: answers}
    for path in further:
        others, _ = read_rows(path)
        saved[path] = {"ranked": rank(others), "chosen": choose(others)}
    Path(output).write_text(json.dumps(saved))
    figures = {**batch, "documents": len(texts), "documents_per_second": len(texts) / batch["seconds"]}
    return figures | measure_latency(choose, texts)


def measure_latency(choose: Callable[[list[str]], object], texts: list[str]) -> Figures:
    latencies = []
    for text in texts[:LATENCY_DOCUMENTS]:
        start = time.perf_counter()
        choose([text])
        latencies.append(time.perf_counter() - start)
    median, p99 = np.percentile(latencies, [50, 99]).tolist()
    return {"latency_median": median, "latency_p99": p99}
