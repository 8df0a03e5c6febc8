"""What the peers share: numbered labels, a threshold fitted on dev, and the tasks.

A peer's module has `train(texts, label_ids, label_count, folder, threads)`, a tuple `VARIANTS` of its
documented ways to load a model, and `load(folder, threads, variant) -> Ranker`.
"""

import importlib
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.datasets import read_rows, size_of
from benchmarks.processes import Figures, timed
from benchmarks.systems.prediction import RANKING_DEPTH, measure_latency, measure_prediction

Ranking = list[tuple[int, float]]
# (texts, depth, floor) -> rankings, best first. After the first, labels under the floor may be left out.
Ranker = Callable[[list[str], int, float], list[Ranking]]

_DEEPEST = 20
_WORD_BYTES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))


def spaced_words(texts: list[str]) -> list[str]:
    """Lower case without ASCII punctuation, for tokenisers that only split at spaces."""
    return [text.lower().encode().translate(_WORD_BYTES).decode() for text in texts]


def chosen(ranking: Ranking, threshold: float) -> list[int]:
    return [label for place, (label, score) in enumerate(ranking) if place == 0 or score >= threshold]


def fit_threshold(rankings: list[Ranking], truths: list[set[int]], true_count: int) -> float:
    """The threshold with the best micro-F1, given that a ranking's first label is always chosen."""
    firsts = [ranking[0][0] in truth for ranking, truth in zip(rankings, truths, strict=True) if ranking]
    others = [
        (score, label in truth)
        for ranking, truth in zip(rankings, truths, strict=True)
        for label, score in ranking[1:]
    ]
    scores, hits = np.array([(np.inf, False), *sorted(others, reverse=True)]).T
    f1 = 2 * (sum(firsts) + np.cumsum(hits)) / (true_count + len(firsts) + np.arange(len(scores)))
    # A threshold cannot part equal scores.
    f1[:-1][scores[:-1] == scores[1:]] = -1
    return float(scores[np.argmax(f1)])


def train(system: str, data: str, model: str, threads: int) -> Figures:
    peer, folder = _module(system), Path(model)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    def work() -> None:
        texts, labels = read_rows(Path(data, "train.tsv"))
        numbers: dict[str, int] = {}
        label_ids = [sorted({numbers.setdefault(label, len(numbers)) for label in row}) for row in labels]
        peer.train(texts, label_ids, len(numbers), folder, threads)
        (folder / "labels.json").write_text(json.dumps(list(numbers)))

    return {**timed(work), "model_bytes": size_of(folder)}


def calibrate(system: str, data: str, model: str, threads: int) -> Figures:
    """Choose on dev the threshold, the depth that it needs and the fastest variants. This is not timed."""
    peer = _module(system)
    texts, labels = read_rows(Path(data, "dev.tsv"))
    numbers = {label: number for number, label in enumerate(_labels(model))}
    batch, single = {}, {}
    for variant in peer.VARIANTS:
        rank = peer.load(Path(model), threads, variant)
        trial = partial(_ranked, rank)
        batch[variant] = timed(partial(trial, texts[:250]), 3)["cpu_seconds"]
        single[variant] = measure_latency(trial, texts[:250])["latency_median"]
    rankings = rank(texts, _DEEPEST, 0.0)
    truths = [{numbers[label] for label in row if label in numbers} for row in labels]
    threshold = fit_threshold(rankings, truths, sum(len(set(row)) for row in labels))
    depth = max(len(chosen(ranking, threshold)) for ranking in rankings)
    variants = {"variant": min(batch, key=batch.get), "single_variant": min(single, key=single.get)}
    return {"options": {**variants, "threshold": threshold, "depth": depth}}


def predict(system: str, model: str, threads: int, options: Figures, **measuring: str) -> Figures:
    labelled = _labeller(system, model, threads, options["variant"])
    return measure_prediction(
        partial(labelled, depth=options["depth"], threshold=options["threshold"]),
        partial(labelled, depth=RANKING_DEPTH, threshold=0.0),
        **measuring,
    )


def latency(system: str, model: str, threads: int, options: Figures, test: str) -> Figures:
    """For a peer whose fastest variant for one text is not its fastest for a batch."""
    labelled = _labeller(system, model, threads, options["single_variant"])
    choose = partial(labelled, depth=options["depth"], threshold=options["threshold"])
    return measure_latency(choose, read_rows(test)[0])


def _ranked(rank: Ranker, texts: list[str]) -> list[Ranking]:
    return rank(texts, RANKING_DEPTH, 0.0)


def _labeller(system: str, model: str, threads: int, variant: str) -> Callable[..., list[list[str]]]:
    rank, labels = _module(system).load(Path(model), threads, variant), _labels(model)

    def labelled(texts: list[str], depth: int, threshold: float) -> list[list[str]]:
        return [[labels[label] for label in chosen(row, threshold)] for row in rank(texts, depth, threshold)]

    return labelled


def _module(system: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.systems.{system}")


def _labels(model: str) -> list[str]:
    return json.loads(Path(model, "labels.json").read_text())
