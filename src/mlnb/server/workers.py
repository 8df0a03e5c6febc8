"""The worker threads, which keep the models' work off the event loop, and the queues before them."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from fastapi import HTTPException

from mlnb.errors import DataError
from mlnb.io.batches import batches
from mlnb.io.corpus import is_records
from mlnb.predictions import Explanation, PredictionBatch
from mlnb.records import Documents
from mlnb.reporting import captured
from mlnb.server import limits
from mlnb.server.limits import DEFAULT_CAPACITY, Capacity
from mlnb.server.metrics import Metrics
from mlnb.server.records import as_table, keys_of, read_by_schema
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import Options, queue_is_full, shortened
from mlnb.server.served import ServedModel
from mlnb.strings import Strings

# A long request queues again after so many texts, so that short ones get their turn.
_TEXTS_A_CALL = 64
_FEWEST_TO_SPLIT = 8
# A call with fewer texts, and fewer characters than this, is small: much of it holds the GIL.
_SMALL_CHARACTERS = 100_000

# What requests must agree on to share a call. The last is what `_shape_of` gives.
_BatchKey = tuple[ServedModel, Options, Hashable]
# All are strings, or NamedTexts, or records.
Texts = Sequence[Any]
# Shaped as schemas.PredictionEntry.
Row = dict[str, Any]
Result = TypeVar("Result")


class NamedText(NamedTuple):
    """A text with its id, since a correction answers only for its own record."""

    id: str
    text: str


class Answer(NamedTuple):
    """A row for each text, ready for JSON, and the warnings for the sender."""

    rows: list[Row]
    warnings: list[str]
    # For the metrics: the texts as they were read. Only a whole call has them.
    texts: Sequence[str] = ()


def answer(served: ServedModel, options: Options, texts: Texts) -> Answer:
    """Label the texts or records with one call of the model, on the calling thread."""
    given = {
        name: value for name, value in options._asdict().items() if name != "explain" and value is not None
    }
    rows, read = list[Row](), list[str]()
    # A warning about a request goes to its sender, not to the operator's log.
    with captured(logging.WARNING) as warnings:
        predictor = served.model.predictor(
            {**served.settings, **given, "threads": 1}, explains=options.explain
        )
        records = read_by_schema(texts, served.state.schema) if is_records(texts) else None
        for each in predictor.stream(_batches_of(texts) if records is None else [records]):
            rows += _rows_of(each.predictions, each.explanations)
            read += cast(Strings, each.documents.content)
    if records is not None and records.ids is not None:
        named = zip(rows, records.ids, records.has_id(), strict=True)
        rows = [{"id": own, **row} if is_given else row for row, own, is_given in named]
    return Answer(rows, [shortened(text) for _, text in warnings], read)


def _batches_of(texts: Texts) -> Iterable[Documents]:
    if not (texts and isinstance(texts[0], NamedText)):
        return batches(texts, purpose="predict")
    batch = Documents.unlabelled(Strings.of(each.text for each in texts))
    batch.ids = Strings.of(each.id.strip() for each in texts)
    batch.given_ids = np.diff(batch.ids.offsets) > 0
    return [batch]


def _rounded(score: float) -> float:
    """Round to significant digits, so that no score becomes 0."""
    return float(f"{score:.6g}")


def _rows_of(predictions: PredictionBatch, reasons: list[list[Explanation]] | None) -> list[Row]:
    ids = predictions.label_ids.tolist()
    columns: Row = {
        "labels": predictions.label_table.recalled(ids),
        "scores": list(map(_rounded, predictions.scores.tolist())),
    }
    columns |= {
        name: table.recalled(own.tolist()) for name, (table, own) in predictions.descriptions().items()
    }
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


@dataclass(eq=False, slots=True)
class _Job:
    texts: Texts
    done: asyncio.Future[Answer]


class Batcher:
    """Groups the requests that wait together into calls of `answer`, and runs these on a pool of threads.

    Much of a call's time is the same for one text as for many. Only one small call with the same model and
    options runs at a time, since two would spend longer handing the GIL back and forth than the second thread
    saves. An idle server never holds a request back.

    It belongs to the event loop's thread, and so needs no lock.
    """

    def __init__(
        self,
        registry: ModelRegistry,
        threads: int,
        metrics: Metrics,
        capacity: Capacity = DEFAULT_CAPACITY,
        answer: Callable[[ServedModel, Options, Texts], Answer] = answer,
    ) -> None:
        self._registry, self._metrics, self._capacity, self._answer = registry, metrics, capacity, answer
        self._pool, self._idle_threads = ThreadPoolExecutor(threads, "mlnb-worker"), threads
        self._waiting: dict[_BatchKey, list[_Job]] = {}
        self._in_small_call: set[_BatchKey] = set()
        self._dispatch_is_due = False
        self._queued_texts = 0
        metrics.queued.set_function(lambda: self._queued_texts)

    async def predict(self, served: ServedModel, texts: Texts, options: Options) -> Answer:
        shape = _shape_of(texts)
        if are_records := isinstance(shape, frozenset):
            texts = as_table(texts, served.state.schema)
        _check_size(served, texts, options)
        self._registry.require_ready()
        if self._queued_texts + len(texts) > self._capacity.queued_texts:
            raise queue_is_full(self._capacity.queued_texts, "texts")
        self._queued_texts += len(texts)
        try:
            return await self._in_parts((served, options, shape), texts)
        except DataError:
            if not are_records:
                raise
            # The fault may be another request's. Read alone, this one raises only its own, with its own row.
            await asyncio.to_thread(read_by_schema, texts, served.state.schema)
            return await self._in_parts((served, options, object()), texts)
        finally:
            self._queued_texts -= len(texts)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    async def _in_parts(self, key: _BatchKey, texts: Texts) -> Answer:
        whole = await self._queue(key, texts[:_TEXTS_A_CALL])
        for first in range(_TEXTS_A_CALL, len(texts), _TEXTS_A_CALL):
            part = await self._queue(key, texts[first : first + _TEXTS_A_CALL])
            whole.rows.extend(part.rows)
        return whole

    async def _queue(self, key: _BatchKey, texts: Texts) -> Answer:
        loop = asyncio.get_running_loop()
        if self._idle_threads and not self._dispatch_is_due:
            # Not at once: requests that arrived with this one run first, and join it.
            loop.call_soon(self._dispatch)
            self._dispatch_is_due = True
        job = _Job(texts, loop.create_future())
        self._waiting.setdefault(key, []).append(job)
        try:
            return await job.done
        except asyncio.CancelledError:
            # Nobody wants the answer any more.
            if job in (jobs := self._waiting.get(key, [])):
                jobs.remove(job)
                if not jobs:
                    del self._waiting[key]
            raise

    def _dispatch(self) -> None:
        self._dispatch_is_due = False
        started = True
        while started and self._idle_threads:
            started = any(map(self._start_call, list(self._waiting)))

    def _start_call(self, key: _BatchKey) -> bool:
        """Start a call for these requests. Return False if they should wait for the small call under way."""
        jobs, texts, taken = self._waiting[key], list[Any](), 0
        # Half of what is under way: the event loop then answers one half while the model has the other.
        enough = max(self._queued_texts // 2, _FEWEST_TO_SPLIT)
        while (
            taken < len(jobs) and len(texts) < enough and len(texts) + len(jobs[taken].texts) <= _TEXTS_A_CALL
        ):
            texts += jobs[taken].texts
            taken += 1
        is_full = len(texts) + (len(jobs[taken].texts) if taken < len(jobs) else 1) > _TEXTS_A_CALL
        is_small = not is_full and _characters_in(texts) < _SMALL_CHARACTERS
        if is_small:
            if key in self._in_small_call:
                return False
            self._in_small_call.add(key)
        del self._waiting[key]
        if taken < len(jobs):
            # Behind the other keys.
            self._waiting[key] = jobs[taken:]
        self._idle_threads -= 1
        call = asyncio.get_running_loop().run_in_executor(self._pool, self._answer, *key[:2], texts)
        call.add_done_callback(functools.partial(self._deliver, key, jobs[:taken], is_small))
        return True

    def _deliver(
        self, key: _BatchKey, jobs: list[_Job], was_small: bool, call: asyncio.Future[Answer]
    ) -> None:
        self._idle_threads += 1
        if was_small:
            self._in_small_call.remove(key)
        if call.cancelled():
            return
        self._dispatch()
        # Texts were checked on arrival, so a failure is due to the options, or to a record: see `predict`.
        error, end = call.exception(), 0
        for job in jobs:
            start, end = end, end + len(job.texts)
            if job.done.cancelled():
                continue
            if error is None:
                rows, warnings, _ = call.result()
                job.done.set_result(Answer(rows[start:end], warnings))
            else:
                job.done.set_exception(error)
        if error is None:
            self._metrics.labelled(key[0].summary.name, call.result().texts, call.result().rows, key[1])


def _shape_of(texts: Texts) -> Hashable:
    """Whether texts have ids, or else the keys of records, which decide the columns that are read."""
    if not texts or type(texts[0]) is not dict:
        return bool(texts) and isinstance(texts[0], NamedText)
    # Nested columns are known only once they are read, so such records share no call.
    is_nested = any(isinstance(value, dict) for record in texts for value in record.values())
    return frozenset([object()] if is_nested else keys_of(texts))


def _characters_in(texts: Texts) -> int:
    if not texts or type(texts[0]) is str:
        return sum(map(len, texts))
    if isinstance(texts[0], NamedText):
        return sum(len(each.text) for each in texts)
    return sum(len(str(value)) for record in texts for value in record.values() if value is not None)


def _check_size(served: ServedModel, texts: Texts, options: Options) -> None:
    """Refuse a request whose reply could be over the limits."""
    asked = [count for count in (options.top_k, options.max_labels) if count]
    usual = served.settings.get("max_labels", served.model.settings.max_labels)
    # The limits of a call hold for each target.
    labels = min(min(asked or [usual]) * max(len(served.state.targets), 1), served.summary.labels)
    most = limits.EXPLAINED_LABELS if options.explain else limits.ANSWERED_LABELS
    if len(texts) * labels > most:
        raise HTTPException(
            422,
            f"{len(texts):,} texts of up to {labels:,} labels exceed the limit of {most:,} labels"
            f"{' explained' * options.explain} in a reply: send fewer texts, or lower top_k or max_labels",
        )
    if options.explain and _characters_in(texts) > limits.EXPLAINED_CHARACTERS:
        raise HTTPException(
            422, f"explain takes at most {limits.EXPLAINED_CHARACTERS:,} characters a request"
        )


class SerialWorker:
    """Runs calls one after another on a thread of its own.

    A call whose client has left is dropped if it has not begun, and otherwise finished.
    """

    def __init__(self, name: str) -> None:
        self._pool, self._queued = ThreadPoolExecutor(1, name), 0

    async def run(self, call: Callable[[], Result]) -> Result:
        if self._queued >= limits.QUEUED_CALLS:
            raise queue_is_full(limits.QUEUED_CALLS, "such requests")
        self._queued += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, call)
        finally:
            self._queued -= 1
