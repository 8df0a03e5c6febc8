"""The review queue: who gets which record next, the order by uncertainty, and its route."""

import hashlib
import threading
import time
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import to_json

from mlnb.arrays import Array, Bools, Longs
from mlnb.errors import ModelError, OutputError
from mlnb.evaluation.pick import RANKED, uncertainties_of
from mlnb.io.corpus import Corpus
from mlnb.reporting import log
from mlnb.server import limits
from mlnb.server.access import teacher_of
from mlnb.server.learning import Learner
from mlnb.server.limits import DEFAULT_QUEUE_LIMITS, QueueLimits
from mlnb.server.queue_file import QueueFile
from mlnb.server.registry import ModelRegistry
from mlnb.server.schemas import documented, request_body, with_known_fields
from mlnb.server.workers import SerialWorker
from mlnb.storage.history import History, Status
from mlnb.storage.queue import (
    Hold,
    add_hold,
    add_skip,
    drop_holds,
    drop_skips,
    holds_in,
    skips_after,
    times_skips_dropped,
    versions_changed,
)
from mlnb.update.history.recorder import USER_CHARACTERS

# One step of scoring takes so many of the records that come next, and so many of all the others.
_HEAD_SCORED, _OTHERS_SCORED = 64, 256
# Scoring again rests so many times as long as it works.
_REST = 4
_IDLE_SECONDS = 0.2
_NOT_SCORED = -1.0


class NextRequest(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", json_schema_extra={"examples": [{"holder": "tab-1"}]}
    )

    model: str | None = Field(None, description="The model's name. Needed when there are several.")
    user: str = Field("", max_length=USER_CHARACTERS, description="With `--users`, the token decides.")
    holder: str = Field(
        min_length=1, max_length=limits.ID_CHARACTERS, description="A random string for each tab or program."
    )
    order: Literal["file", "uncertain"] = "file"
    skip: Annotated[int, Field(ge=1)] | None = Field(None, description="The position of the holder's item.")
    again: bool = Field(False, description="Bring all skipped records back.")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, body: Any) -> Any:
        return with_known_fields(body, cls.model_fields)


class QueueItem(BaseModel):
    position: int = Field(description="The number of its row in the file, from 1.")
    id: str | None
    record: dict[str, Any] = Field(description="As /predict and /learn take it.")


class QueueProgress(BaseModel):
    total: int = Field(description="The distinct records, without those that were erased.")
    done: int
    skipped: int
    held: int = Field(description="Those that others hold, and the caller's item.")


class NextReply(BaseModel):
    item: QueueItem | None = Field(description="Null if all records are done, skipped or held by others.")
    progress: QueueProgress


class _Standing:
    """Which records are corrected, erased and skipped. It reads only what is new in a history."""

    def __init__(self, file: QueueFile, history_id: str) -> None:
        self._file, self.history_id = file, history_id
        self.number = self._last_skip = self._times_dropped = 0
        # By a standing correction's serial, the rows that it is for; and for each row, how many it has.
        self._corrected, self._corrections = dict[int, list[int]](), np.zeros(len(file), np.int32)
        self.is_erased, self.is_skipped = np.zeros((2, len(file)), np.bool_)

    @property
    def is_done(self) -> Bools:
        return (self._corrections > 0) & ~self.is_erased

    @property
    def is_open(self) -> Bools:
        return ~((self._corrections > 0) | self.is_erased | self.is_skipped)

    def follow_changes(self, history: History) -> None:
        erased = []
        for serial, keys, status in versions_changed(history, self.number):
            for row in self._corrected.pop(serial, ()):
                self._corrections[row] -= 1
            if status is Status.ERASED:
                erased.append(keys)
            elif status is Status.STANDING:
                self._corrected[serial] = self._file.rows_corrected_by(keys)
                for row in self._corrected[serial]:
                    self._corrections[row] += 1
        if erased:
            self.is_erased |= self._file.among(erased)
        self.number = history.last_number

    def follow_skips(self, history: History) -> None:
        if (times := times_skips_dropped(history)) != self._times_dropped:
            self._times_dropped, self._last_skip, self.is_skipped[:] = times, 0, False
        for serial, record in skips_after(history, self._last_skip):
            self._last_skip = serial
            if record in self._file.rows:
                self.is_skipped[self._file.rows[record]] = True

    def forget_skips(self) -> None:
        """Have them read anew, since some that were read are not on disk after all."""
        self._times_dropped = -1


class ReviewQueue:
    """A file's records, for the first of the models. `next` is for one thread, and `score` for another."""

    def __init__(
        self, corpus: Corpus, registry: ModelRegistry, most: QueueLimits = DEFAULT_QUEUE_LIMITS
    ) -> None:
        self.model = next(iter(registry.models))
        self._live = registry.find_live(self.model)
        self._file, self._hold_seconds = QueueFile(corpus, self._live.served.state, most), most.hold_seconds
        self._standing = _Standing(self._file, "")
        self._uncertainties = np.full(len(self._file), _NOT_SCORED, np.float32)
        # Which scores are older than the model that the last caller of this order met, and where to go on.
        self._is_stale, self._place = np.ones(len(self._file), np.bool_), 0
        self._wanted = self._scored = self._version()
        with self._live.writing() as history:
            standing = self._followed(history)
        log.info(
            f"{self._file.name}: {standing.is_open.sum():,} of its {len(self._file):,} records wait in the"
            f" queue of {self.model}"
        )

    def next(self, asked: NextRequest) -> dict[str, Any]:
        """The reply, shaped as NextReply. Servers of one model take turns, by the history's lock."""
        try:
            with self._live.writing() as history:
                return self._next(history, asked)
        except (OutputError, ModelError) as error:
            self._standing.forget_skips()
            log.warning(f"{error}; refused a request to the queue")
            raise HTTPException(
                507, "the history cannot be written; the server's log has the cause"
            ) from None

    def _next(self, history: History, asked: NextRequest) -> dict[str, Any]:
        file, now, holds = self._file, time.time(), holds_in(history)
        holder = hashlib.sha256(to_json([asked.user, asked.holder])).hexdigest()[:32]
        own = {
            file.rows[each.record]: each
            for each in holds
            if each.holder == holder and each.record in file.rows
        }
        if asked.again:
            drop_skips(history, file.keys[self._followed(history).is_skipped].tolist())
        for row in [row for row in own if asked.skip and file.item(row)["position"] == asked.skip]:
            # It may have been saved by a request whose reply was lost. An undo must then put it back.
            if self._followed(history).is_open[row]:
                add_skip(history, own[row].record)
                drop_holds(history, [own.pop(row)])
        standing = self._followed(history)
        is_open, is_held = standing.is_open, np.zeros(len(file), np.bool_)
        for each in holds:
            place, is_over = file.rows.get(each.record), each.until <= now
            if place is not None and not (is_over or standing.is_erased[place]):
                is_held[place] = True
                continue
            # One that has run out on an open record still counts for its holder, until another takes it.
            # One on a record that this file lacks is another server's.
            is_useless = is_over if place is None else not is_open[place]
            if is_useless:
                drop_holds(history, [each])
        chosen = next((row for row in own if is_open[row]), None)
        if chosen is None:
            chosen = self._first(is_open & ~is_held, asked.order)
            # The last one that was saved stays the holder's, so that an undo does not hand it to another.
            drop_holds(history, list(own.values())[1:])
        # One that an undo has opened again waits for its holder, and is not "with others".
        is_held[list(own)] = False
        if chosen is not None:
            add_hold(history, Hold(int(file.keys[chosen]), holder, now + self._hold_seconds))
            is_held[chosen] = True
        total, done, waiting = (int(each.sum()) for each in (~standing.is_erased, standing.is_done, is_open))
        progress = {"total": total, "done": done, "skipped": total - done - waiting}
        return {
            "item": None if chosen is None else file.item(chosen),
            "progress": progress | {"held": int((is_held & is_open).sum())},
        }

    def _followed(self, history: History) -> _Standing:
        standing = self._standing
        # It may have been begun anew, or restored from a backup.
        if history.id != standing.history_id or history.last_number < standing.number:
            standing = _Standing(self._file, history.id)
        standing.follow_changes(history)
        standing.follow_skips(history)
        self._standing = standing
        return standing

    def _first(self, is_free: Bools, order: str) -> int | None:
        if order == "uncertain":
            self._wanted = self._version()
        ranks = is_free if order == "file" else np.where(is_free, self._uncertainties, -np.inf)
        return row if is_free[row := int(ranks.argmax())] else None

    def _version(self) -> tuple[str, int]:
        served = self._live.served
        return served.summary.modified, served.revision

    def score(self) -> bool:
        """Bring a few hundred uncertainties up to date. False if all are."""
        is_open, head = self._standing.is_open, np.zeros(0, np.int64)
        if self._scored != (wanted := self._wanted):
            self._scored, self._is_stale[:] = wanted, True
            head = _highest(self._uncertainties, np.flatnonzero(is_open))
        # In a circle, so that frequent corrections do not keep the end of the file waiting.
        stale = np.flatnonzero(self._is_stale & is_open)
        others = np.roll(stale, -stale.searchsorted(self._place))[:_OTHERS_SCORED]
        if not len(rows := np.union1d(head, others)):
            return False
        self._is_stale[rows], self._place = False, int(others[-1]) + 1
        served = self._live.served
        predictor = served.model.predictor({**served.settings, "threads": 1})
        self._uncertainties[rows] = np.concatenate(
            [
                # A text without words teaches nothing.
                uncertainties_of(each, served.state.settings) * (each.terms.sizes() > 0)
                for each in predictor.rank([self._file.documents(rows)], RANKED)
            ]
        )
        return True

    def keep_scoring(self, stop: threading.Event) -> None:
        """Score all records once, and from then on take at most a fifth of a core."""
        rest, has_failed = 0.0, False
        while not stop.wait(rest):
            began, rest = time.monotonic(), _IDLE_SECONDS
            try:
                if self.score():
                    is_first_pass = (self._uncertainties[self._standing.is_open] == _NOT_SCORED).any()
                    rest, has_failed = (time.monotonic() - began) * _REST * (not is_first_pass), False
            except Exception as error:
                # A retrained model may read other columns. The order then stays as it is.
                if not has_failed:
                    log.warning(f"{self._file.name}: cannot order the queue by uncertainty: {error}")
                has_failed = True


def _highest(uncertainties: Array, rows: Longs) -> Longs:
    if len(rows) <= _HEAD_SCORED:
        return rows
    return rows[np.argpartition(-uncertainties[rows], _HEAD_SCORED)[:_HEAD_SCORED]]


def add_queue_route(
    app: FastAPI, registry: ModelRegistry, learner: Learner, queue: ReviewQueue | None
) -> None:
    worker = SerialWorker("mlnb-queue")

    @app.post(
        "/queue/next",
        tags=["learning"],
        response_model=NextReply,
        responses=documented(401, 403, 404, 408, 413, 415, 422, 503, 507),
        openapi_extra=request_body(NextRequest, "application/json"),
    )
    async def next_in_queue(request: Request) -> Response:
        """Give the holder a record to review: the same one, until that is saved or skipped."""
        asked = await learner.parsed(request, NextRequest)
        asked.user, name = teacher_of(request, asked.user), registry.find(asked.model).summary.name
        if queue is None or queue.model != name:
            raise HTTPException(404, f"{name} has no queue: start mlnb serve with it first, and --queue FILE")
        return Response(to_json(await worker.run(lambda: queue.next(asked))), media_type="application/json")
