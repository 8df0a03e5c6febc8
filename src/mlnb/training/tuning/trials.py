"""One trial: the model that `train` would give with some settings, scored on the development documents."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from mlnb.arrays import Ragged
from mlnb.evaluation.measures.ranks import CUTOFFS, RankMeasures
from mlnb.evaluation.scorecard import Scorecard
from mlnb.evaluation.system import System
from mlnb.model import Model, decode_batches
from mlnb.naive_bayes.counts import Counts
from mlnb.records import Documents
from mlnb.reporting import captured
from mlnb.settings import DESCRIPTIONS, Settings, Stage, of_stage
from mlnb.state import ModelState
from mlnb.training.pipeline import assemble
from mlnb.training.tuning.data import TuningData
from mlnb.training.tuning.metrics import RANKING_METRICS

Kept = TypeVar("Kept")


class TrialResult(NamedTuple):
    score: float
    bytes: int = 0
    # CPU seconds a document, where it was asked for.
    latency: float = 0.0


class _StageCache(Generic[Kept]):
    """An LRU cache of two, keyed on some stages' settings: mostly the best trial's and the latest's."""

    def __init__(self, *stages: Stage) -> None:
        self._stages, self._kept = stages, dict[Hashable, Kept]()

    def get(self, settings: Settings, make: Callable[[], Kept]) -> Kept:
        key = tuple(of_stage(settings, *self._stages).values())
        if key not in self._kept and len(self._kept) == 2:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = self._kept.pop(key) if key in self._kept else make()
        return self._kept[key]


class ModelBuilder:
    """Builds each trial's model, reusing recent counts and indexes. A pickle holds only the data."""

    def __init__(
        self, data: TuningData, metric: str, timed: bool = False, counts: Counts | None = None
    ) -> None:
        """`counts` are those under the settings of the data's configuration."""
        self.data, self.metric, self.timed = data, metric, timed
        self._lock = threading.Lock()
        self._counts, self._indexed = _StageCache[Counts]("count"), _StageCache[ModelState]("count", "index")
        if counts is not None:
            self._counts.get(data.configuration.settings, lambda: counts)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelBuilder, (self.data, self.metric, self.timed)

    def counts(self, settings: Settings, threads: int) -> Counts:
        with self._lock:
            return self._counts.get(settings, lambda: self.data.recount(settings, threads))

    def parts(self, settings: Settings, threads: int) -> ModelState:
        data = self.data
        configuration = data.configuration._replace(settings=settings, pinned=frozenset(DESCRIPTIONS))
        counts = self.counts(settings, threads)
        if not settings.ranker:
            with self._lock:
                parts = self._indexed.get(
                    settings, lambda: assemble(counts, configuration, data.is_text, threads)
                )
            return dataclasses.replace(parts, settings=settings)
        # A ranker learns from the decoder's evidence, so every setting changes it.
        return assemble(counts, configuration, data.is_text, threads, data.sample)


def run_trial(builder: ModelBuilder, settings: Settings, threads: int = 1) -> TrialResult:
    """Build and score a model. Apart from the latency, the result depends on the arguments alone."""
    # Every trial would repeat the messages of training.
    with captured():
        model = Model(builder.parts(settings, threads))
        # On one thread, the thread's clock leaves out whatever else the process is doing.
        system, dev = System.of(model, threads=1 if builder.timed else threads), builder.data.dev
        if builder.timed:
            # A process's first call loads the kernels.
            system.choose(dev[0].slice(0, 1))
        is_ranking = builder.metric in RANKING_METRICS
        scores, latency = system.evaluate(dev) if builder.timed or not is_ranking else ({}, 0.0)
        if is_ranking:
            scores = _ranking_scores(model, dev, threads)
    return TrialResult(scores[builder.metric], model.describe()["bytes"], latency if builder.timed else 0.0)


def _ranking_scores(model: Model, dev: Sequence[Documents], threads: int) -> dict[str, float]:
    """The measures at k, from rankings as deep as those of `evaluate`."""
    card, ranks = Scorecard(model.labels), RankMeasures()
    for batch, _, ranking in decode_batches(model, dev, top_k=max(CUTOFFS), threads=threads):
        ranks.add(card.truth_of(batch), Ragged(ranking.offsets, ranking.label_ids))
    return ranks.scores()
