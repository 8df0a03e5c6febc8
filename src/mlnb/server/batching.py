"""The queue between requests and worker threads.

Much of a call's time is the same for one text as for many, so requests that wait together share a call.
Only one small call with the same model and options runs at a time, since two would spend longer handing the
GIL back and forth than the second thread saves. An idle server never holds a request back.
"""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fastapi import HTTPException

from mlnb.server import limits
from mlnb.server.answering import Answer, answer
from mlnb.server.metrics import Metrics
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import Options
from mlnb.server.served import ServedModel

# A long request queues again after so many texts, so that short ones get their turn.
_TEXTS_A_CALL = 64
_FEWEST_TO_SPLIT = 8
# A call with fewer texts, and fewer characters than this, is small: much of it holds the GIL.
_SMALL_CHARACTERS = 100_000

# What requests must agree on to share a call.
_BatchKey = tuple[ServedModel, Options]


@dataclass(eq=False, slots=True)
class _Job:
    texts: list[str]
    done: asyncio.Future[Answer]


class Batcher:
    """Groups requests into calls. Belongs to the event loop's thread, and so needs no lock."""

    def __init__(self, registry: ModelRegistry, threads: int, metrics: Metrics) -> None:
        self._registry, self._metrics = registry, metrics
        self._pool, self._idle_threads = ThreadPoolExecutor(threads, "mlnb-worker"), threads
        self._waiting: dict[_BatchKey, list[_Job]] = {}
        self._in_small_call: set[_BatchKey] = set()
        self._dispatch_is_due = False
        self._queued_texts = 0
        metrics.queued.set_function(lambda: self._queued_texts)

    async def predict(self, model: str | None, texts: list[str], options: Options) -> Answer:
        served = self._registry.find(model)
        _check_size(served, texts, options)
        self._registry.require_ready()
        if self._queued_texts + len(texts) > limits.QUEUED_TEXTS:
            raise HTTPException(503, f"the queue is full: it holds at most {limits.QUEUED_TEXTS:,} texts")
        self._queued_texts += len(texts)
        try:
            whole = await self._queue(served, options, texts[:_TEXTS_A_CALL])
            for first in range(_TEXTS_A_CALL, len(texts), _TEXTS_A_CALL):
                part = await self._queue(served, options, texts[first : first + _TEXTS_A_CALL])
                whole.rows.extend(part.rows)
            return whole
        finally:
            self._queued_texts -= len(texts)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    async def _queue(self, served: ServedModel, options: Options, texts: list[str]) -> Answer:
        loop = asyncio.get_running_loop()
        if self._idle_threads and not self._dispatch_is_due:
            # Not at once: requests that arrived with this one run first, and join it.
            loop.call_soon(self._dispatch)
            self._dispatch_is_due = True
        key, job = (served, options), _Job(texts, loop.create_future())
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
        jobs, texts, taken = self._waiting[key], list[str](), 0
        # Half of what is under way: the event loop then answers one half while the model has the other.
        enough = max(self._queued_texts // 2, _FEWEST_TO_SPLIT)
        while (
            taken < len(jobs) and len(texts) < enough and len(texts) + len(jobs[taken].texts) <= _TEXTS_A_CALL
        ):
            texts += jobs[taken].texts
            taken += 1
        is_full = len(texts) + (len(jobs[taken].texts) if taken < len(jobs) else 1) > _TEXTS_A_CALL
        is_small = not is_full and sum(map(len, texts)) < _SMALL_CHARACTERS
        if is_small:
            if key in self._in_small_call:
                return False
            self._in_small_call.add(key)
        del self._waiting[key]
        if taken < len(jobs):
            # Behind the other keys.
            self._waiting[key] = jobs[taken:]
        self._idle_threads -= 1
        call = asyncio.get_running_loop().run_in_executor(self._pool, answer, *key, texts)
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
        # Texts were checked on arrival, so a failure is the options' fault, which all these jobs share.
        error, end = call.exception(), 0
        for job in jobs:
            start, end = end, end + len(job.texts)
            if job.done.cancelled():
                continue
            if error is None:
                rows, warnings = call.result()
                job.done.set_result(Answer(rows[start:end], warnings))
            else:
                job.done.set_exception(error)
        if error is None:
            self._metrics.labelled(key[0].summary.name, (row["scores"] for row in call.result().rows))


def _check_size(served: ServedModel, texts: list[str], options: Options) -> None:
    asked = [count for count in (options.top_k, options.max_labels) if count]
    usual = served.settings.get("max_labels", served.model.settings.max_labels)
    labels = min(*(asked or [usual]), served.summary.labels)
    most = limits.EXPLAINED_LABELS if options.explain else limits.ANSWERED_LABELS
    if len(texts) * labels > most:
        raise HTTPException(
            422,
            f"{len(texts):,} texts of up to {labels:,} labels exceed the limit of {most:,} labels"
            f"{' explained' * options.explain} in a reply: send fewer texts, or lower top_k or max_labels",
        )
    if options.explain and sum(map(len, texts)) > limits.EXPLAINED_CHARACTERS:
        raise HTTPException(
            422, f"explain takes at most {limits.EXPLAINED_CHARACTERS:,} characters a request"
        )
