"""The queue between requests and worker threads.

Much of a call's time is the same for one text as for many, so requests that wait together share a call.
None is ever held back to fill a batch.
"""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fastapi import HTTPException

from mlnb.server import limits
from mlnb.server.answering import Answer, answer
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import Options
from mlnb.server.shelf import Served, Shelf

# A long request queues again after so many texts, so that short ones get their turn.
_TEXTS_A_CALL = 64
# More would save little, and would leave the event loop and the other workers idle meanwhile.
_REQUESTS_A_CALL = 16


class _Job(NamedTuple):
    texts: list[str]
    done: asyncio.Future[Answer]


class Batcher:
    """Belongs to the event loop's thread, and so needs no lock."""

    def __init__(self, shelf: Shelf, threads: int, metrics: Metrics) -> None:
        self._shelf, self._metrics = shelf, metrics
        self._pool, self._idle_threads = ThreadPoolExecutor(threads, "mlnb-worker"), threads
        self._waiting: dict[tuple[Served, Options], list[_Job]] = {}
        self._queued_texts = 0
        metrics.queued.set_function(lambda: self._queued_texts)

    async def predict(self, model: str | None, texts: list[str], options: Options) -> Answer:
        served = self._shelf.find(model)
        _check_size(served, texts, options)
        self._shelf.require_ready()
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

    def _queue(self, served: Served, options: Options, texts: list[str]) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if self._idle_threads and not self._waiting:
            # Not at once: requests that arrived with this one run first, and join it.
            loop.call_soon(self._dispatch)
        job = _Job(texts, loop.create_future())
        self._waiting.setdefault((served, options), []).append(job)
        return job.done

    def _dispatch(self) -> None:
        while self._idle_threads and self._waiting:
            key = next(iter(self._waiting))
            jobs = self._waiting.pop(key)
            texts, taken = list[str](), 0
            for job in jobs[:_REQUESTS_A_CALL]:
                if len(texts) + len(job.texts) > _TEXTS_A_CALL:
                    break
                texts += job.texts
                taken += 1
            if taken < len(jobs):
                # Behind the other kinds of request.
                self._waiting[key] = jobs[taken:]
            self._idle_threads -= 1
            call = asyncio.get_running_loop().run_in_executor(self._pool, answer, *key, texts)
            call.add_done_callback(functools.partial(self._deliver, key[0].summary.name, jobs[:taken]))

    def _deliver(self, model: str, jobs: list[_Job], call: asyncio.Future[Answer]) -> None:
        self._idle_threads += 1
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
            self._metrics.texts.labels(model).inc(end)


def _check_size(served: Served, texts: list[str], options: Options) -> None:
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
