"""What the peers share: numbered labels, a rule for sets fitted on dev, and the tasks.

A peer's module has `train(texts, label_ids, label_count, folder, threads)`, a tuple `VARIANTS` of its
documented ways to load a model, and `load(folder, threads, variant) -> Ranker`.
"""

import importlib
import json
import shutil
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import read_rows, size_of
from benchmarks.processes import Figures, timed
from benchmarks.systems.prediction import RANKING_DEPTH, measure_latency, measure_prediction

Ranking = list[tuple[int, float]]
# (texts, depth, floor) -> rankings, best first, with scores from 0 to 1.
# After the first, labels under the floor may be left out.
Ranker = Callable[[list[str], int, float], list[Ranking]]

_DEEPEST = 20
# Finite, since a threshold is saved as JSON.
_ABOVE_ALL_SCORES = 2.0
_WORD_BYTES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))


def spaced_words(texts: list[str]) -> list[str]:
    """Lower case without ASCII punctuation, for tokenisers that only split at spaces."""
    return [text.lower().encode().translate(_WORD_BYTES).decode() for text in texts]


class Rule(NamedTuple):
    """Of a ranking's first `depth` labels, choose the first `fewest` and all that reach `threshold`."""

    threshold: float
    fewest: int
    depth: int

    def choose(self, ranking: Ranking) -> list[int]:
        return [
            label
            for place, (label, score) in enumerate(ranking[: self.depth])
            if place < self.fewest or score >= self.threshold
        ]


def fit_rule(rankings: list[Ranking], truths: list[set[int]], trained_sizes: set[int]) -> Rule:
    """The rule with the best micro-F1. `trained_sizes` are the sizes of the training rows' label sets.

    It may abstain if some of those rows have no label, and keep to one label if none has more.
    """
    fewest = min(1, *trained_sizes)
    depths = (1, _DEEPEST) if max(trained_sizes) == 1 else (_DEEPEST,)
    _, rule = max((_fit_threshold(rankings, truths, fewest, depth) for depth in depths), key=itemgetter(0))
    # A ranking deeper than dev needed would only cost the peer time.
    return rule._replace(depth=max(1, *(len(rule.choose(ranking)) for ranking in rankings)))


def _fit_threshold(
    rankings: list[Ranking], truths: list[set[int]], fewest: int, depth: int
) -> tuple[float, Rule]:
    """The best micro-F1 that a threshold gives, and the rule with that threshold."""
    rows = list(zip(rankings, truths, strict=True))
    firsts = [label in truth for ranking, truth in rows for label, _ in ranking[:fewest]]
    others = [(score, label in truth) for ranking, truth in rows for label, score in ranking[fewest:depth]]
    true_count = sum(map(len, truths))
    scores, hits = np.array([(_ABOVE_ALL_SCORES, False), *sorted(others, reverse=True)]).T
    f1 = 2 * (sum(firsts) + np.cumsum(hits)) / (true_count + len(firsts) + np.arange(len(scores)))
    # A threshold cannot part equal scores.
    f1[:-1][scores[:-1] == scores[1:]] = -1
    return float(f1.max()), Rule(float(scores[np.argmax(f1)]), fewest, depth)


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
    """Choose on dev the rule that makes a set, and the fastest variants. This is not timed."""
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
    truths = [{numbers.setdefault(label, len(numbers)) for label in row} for row in labels]
    rule = fit_rule(rankings, truths, {len(set(row)) for row in read_rows(Path(data, "train.tsv"))[1]})
    variants = {"variant": min(batch, key=batch.get), "single_variant": min(single, key=single.get)}
    return {"options": {**variants, "rule": rule._asdict()}}


def predict(system: str, model: str, threads: int, options: Figures, **measuring: Any) -> Figures:
    labelled = _labeller(system, model, threads, options["variant"])
    return measure_prediction(
        partial(labelled, rule=Rule(**options["rule"])),
        partial(labelled, rule=Rule(0.0, 1, RANKING_DEPTH)),
        **measuring,
    )


def latency(system: str, model: str, threads: int, options: Figures, test: str) -> Figures:
    """For a peer whose fastest variant for one text is not its fastest for a batch."""
    labelled = _labeller(system, model, threads, options["single_variant"])
    return measure_latency(partial(labelled, rule=Rule(**options["rule"])), read_rows(test)[0])


def _ranked(rank: Ranker, texts: list[str]) -> list[Ranking]:
    return rank(texts, RANKING_DEPTH, 0.0)


def _labeller(system: str, model: str, threads: int, variant: str) -> Callable[..., list[list[str]]]:
    rank, labels = _module(system).load(Path(model), threads, variant), _labels(model)

    def labelled(texts: list[str], rule: Rule) -> list[list[str]]:
        rankings = rank(texts, rule.depth, rule.threshold)
        return [[labels[label] for label in rule.choose(ranking)] for ranking in rankings]

    return labelled


def _module(system: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.systems.{system}")


def _labels(model: str) -> list[str]:
    return json.loads(Path(model, "labels.json").read_text())
