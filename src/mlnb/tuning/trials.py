"""One trial: the model that `train` would give with some settings, judged on the development documents."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from mlnb.counting.counts import Counts
from mlnb.evaluation.system import System
from mlnb.model import Model
from mlnb.runtime.reporting import log, progress_log
from mlnb.settings import DESCRIPTIONS, Settings, Stage, of_stage
from mlnb.training.assembly import assemble
from mlnb.training.parts import Parts
from mlnb.tuning.material import Material

Kept = TypeVar("Kept")


class Outcome(NamedTuple):
    score: float
    bytes: int
    # CPU seconds a document, where it was asked for.
    latency: float


class _Recent(Generic[Kept]):
    """The two last used: mostly those of the best trial and of the latest."""

    def __init__(self, *stages: Stage) -> None:
        self._stages, self._kept = stages, dict[Hashable, Kept]()

    def get(self, settings: Settings, make: Callable[[], Kept]) -> Kept:
        key = tuple(of_stage(settings, *self._stages).values())
        if key not in self._kept and len(self._kept) == 2:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = self._kept.pop(key) if key in self._kept else make()
        return self._kept[key]


class Workbench:
    """Material, with the counts and indexes of recent trials. A pickle holds only the material."""

    def __init__(self, material: Material, timed: bool = False, counts: Counts | None = None) -> None:
        """`counts` are those under the settings of the material's recipe."""
        self.material, self.timed = material, timed
        self._lock = threading.Lock()
        self._counts, self._indexed = _Recent[Counts]("count"), _Recent[Parts]("count", "index")
        if counts is not None:
            self._counts.get(material.recipe.settings, lambda: counts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workbench, (self.material, self.timed)

    def parts(self, settings: Settings, threads: int) -> Parts:
        material = self.material
        recipe = material.recipe._replace(settings=settings, pinned=frozenset(DESCRIPTIONS))
        with self._lock:
            counts = self._counts.get(settings, lambda: material.recount(settings, threads))
            if not settings.ranker:
                parts = self._indexed.get(
                    settings, lambda: assemble(counts, recipe, material.is_text, threads)
                )
                return dataclasses.replace(parts, settings=settings)
        # A ranker learns from the decoder's evidence, so every setting changes it.
        return assemble(counts, recipe, material.is_text, threads, material.sample)


def run_trial(bench: Workbench, settings: Settings, threads: int = 1) -> Outcome:
    """Any process may run it: the outcome depends on the arguments alone, apart from the latency."""
    model = Model(bench.parts(settings, threads))
    # On one thread, the thread's clock leaves out whatever else the process is doing.
    system, dev = System.of(model, threads=1 if bench.timed else threads), bench.material.dev
    if bench.timed:
        # A process's first call loads the kernels.
        system.choose(dev[0].slice(0, 1))
    scores, latency = system.judge(dev)
    return Outcome(scores[settings.metric], model.describe()["bytes"], latency if bench.timed else 0.0)


# Given the workbench once, it returns what runs each batch: like `map`, that gives outcomes in order.
Runner = Callable[[Workbench], Callable[[Sequence[Settings]], Iterable[Outcome]]]


def run_here(bench: Workbench, batch: Sequence[Settings], threads: int) -> Iterator[Outcome]:
    """One trial after another, each on all threads."""
    for settings in batch:
        with muted():
            outcome = run_trial(bench, settings, threads)
        yield outcome


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop this thread's messages: every trial would repeat those of training."""
    caller = threading.get_ident()

    def from_others(record: Any) -> bool:
        return bool(record.thread != caller)

    for logger in (log, progress_log):
        logger.addFilter(from_others)
    try:
        yield
    finally:
        for logger in (log, progress_log):
            logger.removeFilter(from_others)
