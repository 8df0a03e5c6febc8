"""A model in service, kept equal to its file plus its history, whoever writes either."""

import contextlib
import functools
import hashlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mlnb.errors import MlnbError, ModelError
from mlnb.files import FileVersion, check_writable, version_of
from mlnb.model import Model
from mlnb.reporting import captured, log
from mlnb.server.label_search import LabelSearch
from mlnb.server.limits import DEFAULT_WAITS, CheckpointWaits
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import ModelSummary
from mlnb.server.served import ServedModel, schema_summary
from mlnb.server.teaching import Taught, Teaching, taught
from mlnb.state import DocumentStore
from mlnb.storage.history import History, history_path
from mlnb.storage.journal import read_journal
from mlnb.storage.model_file import (
    Origin,
    read_model_file,
    remove_abandoned_copies,
    update_lock,
    write_model_file,
)
from mlnb.storage.reading import read_state
from mlnb.storage.writing import write_state
from mlnb.update.history.model_files import (
    followed,
    is_untidy,
    open_to_teach,
    tidy,
    why_foreign,
    with_history,
)
from mlnb.update.history.replay import mark_of
from mlnb.update.rebuild import is_rebuild_due, rebuild
from mlnb.update.store import why_uncorrectable

_HASH_DIGITS = 16


@dataclass
class CheckpointSchedule:
    """When to save the corrections in the model file. Times are those of `time.monotonic`."""

    waits: CheckpointWaits
    megabytes: float
    last_correction: float
    first_forgetting: float = math.inf
    last_failure: float = -math.inf

    def note(self, now: float, forgets: bool) -> None:
        self.last_correction = now
        if forgets:
            self.first_forgetting = min(self.first_forgetting, now)

    def is_due(self, now: float, is_urgent: bool) -> bool:
        if now < self.last_failure + self.waits.seconds_after_failure:
            return False
        waits = (
            (self.first_forgetting, self.waits.after_forgetting),
            (self.last_correction, self.waits.after_last_correction),
        )
        return is_urgent or any(
            now >= since + seconds + per_megabyte * self.megabytes for since, (seconds, per_megabyte) in waits
        )


@dataclass
class _Loaded:
    """One reading of the model file, and the changes that have been applied to it."""

    # The file's own path, since a link may be pointed elsewhere.
    path: str
    is_link: bool
    origin: Origin
    # The store as it was in the file. Any edit gives another.
    file_store: DocumentStore
    schedule: CheckpointSchedule
    served: ServedModel
    # Whether a journal is left to delete, or the history to scrub.
    is_untidy: bool = False

    def follow(self, history: History, warm_up: bool = False) -> None:
        """Take over the changes that others have made."""
        state, checksum = self.served.state, self.origin.checksum
        with history.reading():
            if why_uncorrectable(state) or why_foreign(state, history):
                return
            newer = followed(state, history, checksum)
            revision = newer.history_marks[history.id].number
        if newer.store is state.store:
            if (newer, revision) != (state, self.served.revision):
                self.served = self.served.at(newer, revision)
        else:
            served = self.served.at(newer, revision)
            if warm_up:
                served.warm_up()
            self.take(served, newer.store.must_erase)

    def take(self, served: ServedModel, erases: bool) -> None:
        self.served = served
        self.schedule.note(time.monotonic(), erases)

    @property
    def has_news(self) -> bool:
        return self.served.state.store is not self.file_store

    @property
    def needs_checkpoint(self) -> bool:
        return self.has_news or self.is_untidy or self.schedule.first_forgetting < math.inf

    def is_checkpoint_due(self) -> bool:
        is_urgent = self.is_untidy or (self.has_news and is_rebuild_due(self.served.state))
        return self.needs_checkpoint and self.schedule.is_due(time.monotonic(), is_urgent)


class LiveModel:
    """Predictions take no lock: they read `served`, which is replaced whole."""

    def __init__(
        self,
        name: str,
        path: str,
        settings: Mapping[str, Any],
        metrics: Metrics,
        learns: bool,
        waits: CheckpointWaits = DEFAULT_WAITS,
    ) -> None:
        self._name, self._path, self._settings = name, path, settings
        self._metrics, self._learns, self._waits = metrics, learns, waits
        # For a change to `_loaded`, and for `_history`; held briefly. And for a whole reload or checkpoint,
        # and taken first.
        self._changing, self._replacing = threading.Lock(), threading.Lock()
        # That of a learning server, with the identity of its file.
        self._history: tuple[History, tuple[int, ...]] | None = None
        self._history_seen: tuple[FileVersion | None, ...] = ()
        self._is_closed = False
        if learns and os.path.isfile(path):
            check_writable(path)
            remove_abandoned_copies(path)
        self._loaded = self._read()
        self._seen = self._tried = self._loaded.origin.version
        metrics.add_model(name, lambda: self.served)
        metrics.unfolded.labels(name).set_function(self._changes_not_in_the_file)

    @property
    def served(self) -> ServedModel:
        return self._loaded.served

    def _changes_not_in_the_file(self) -> int:
        loaded = self._loaded
        return loaded.served.state.store.pending - loaded.file_store.pending

    def teach(self, teaching: Teaching) -> tuple[Taught, list[str]]:
        """Apply a request, put it on disk, and only then let predictions see it.

        The warnings are returned, since they are for the sender and not for the operator's log.
        """
        with self._changing:
            history, loaded = self._own_history(), self._loaded
            with history.writing():
                loaded.follow(history)
                if (mark := mark_of(loaded.served.state, history)) is None:
                    raise ModelError(f"{history.path}: {why_foreign(loaded.served.state, history)}")
                with captured(logging.INFO) as messages:
                    done = taught(loaded.served, history, mark, teaching, loaded.is_link)
            if max(done.numbers, default=0) > mark.number:
                loaded.take(loaded.served.at(done.state, max(done.numbers)), done.erases)
        for change in ("added", "replaced", "forgotten"):
            self._metrics.corrections.labels(self._name, change).inc(getattr(done, change))
        return done, [text for level, text in messages if level >= logging.WARNING]

    @contextlib.contextmanager
    def history(self) -> Iterator[History | None]:
        """A connection of the caller's own, so that corrections need not wait for it."""
        if (history := History.beside(self._path)) is None:
            yield None
            return
        with contextlib.closing(history):
            yield history

    @contextlib.contextmanager
    def writing(self) -> Iterator[History]:
        """A transaction in the history, for what is no change of the model. Corrections wait for it."""
        with self._changing, (history := self._own_history()).writing():
            yield history

    def _own_history(self) -> History:
        """The open history, or else a new one if its file was deleted or replaced."""
        if self._is_closed:
            raise ModelError("the server is shutting down")
        found = (version_of(history_path(self._path)) or ())[:2]
        if self._history is None or self._history[1] != found:
            self._close_history()
            loaded = self._loaded
            history = open_to_teach(
                loaded.served.state, self._path, loaded.origin.checksum, read_journal(self._path)
            )
            history.use_log()
            self._history = history, (version_of(history.path) or ())[:2]
        return self._history[0]

    def _close_history(self) -> None:
        if self._history is not None:
            self._history[0].close()
            self._history = None

    def close(self) -> None:
        """Take no more corrections, and save those that the model file lacks."""
        with self._changing:
            self._is_closed = True
        if self._learns:
            with self._replacing:
                self._save_or_warn()
        with self._changing:
            self._close_history()

    def poll(self) -> None:
        """Follow the history. Reload a changed file once, when two polls agree: a copy may be under way."""
        self._follow_history()
        if self._replacing.acquire(blocking=False):
            try:
                before, self._seen = self._seen, version_of(self._path)
                if before == self._seen != self._tried:
                    self._tried = before
                    self._swap()
            finally:
                self._replacing.release()

    def checkpoint_if_due(self) -> None:
        if self._loaded.is_checkpoint_due():
            self.checkpoint()

    def checkpoint(self) -> None:
        """Write the corrections so far into the model file. Predictions and corrections go on meanwhile."""
        with self._replacing:
            if self._is_closed:
                return
            try:
                if not self._write(may_rebuild=True):
                    return
                # Read back, since a rebuilt model would keep the old file's copy in memory.
                self._reload()
                has_failed = self._loaded.is_untidy
            except Exception as error:
                log.warning(f"{self._cause(error)}; the corrections stay in the history, to be saved later")
                has_failed = True
            if has_failed:
                self._loaded.schedule.last_failure = time.monotonic()
            self._metrics.folds.labels(self._name, "failed" if has_failed else "done").inc()

    def _save_or_warn(self) -> None:
        """For a file that goes out of service."""
        try:
            if self._loaded.needs_checkpoint:
                self._write(may_rebuild=False)
        except Exception as error:
            log.warning(f"{self._cause(error)}; the corrections are only in {history_path(self._path)}")

    def _write(self, may_rebuild: bool) -> bool:
        """Return False if the file is no longer the one that was read, which is for `poll` to see to."""
        loaded = self._loaded
        if version_of(loaded.path) != loaded.origin.version:
            return False
        with update_lock(loaded.path):
            if version_of(loaded.path) != loaded.origin.version:
                return False
            state = loaded.served.state
            if state.store.must_erase or (may_rebuild and is_rebuild_due(state)):
                state = rebuild(state, 1)
            with write_model_file(
                loaded.path, loaded.origin, then=functools.partial(tidy, self._path, state)
            ) as file:
                write_state(file, state)
        return True

    def _follow_history(self) -> None:
        path = history_path(self._path)
        before, self._history_seen = self._history_seen, (version_of(path), version_of(f"{path}-wal"))
        if before != self._history_seen:
            try:
                with self._changing:
                    self._follow(self._loaded, warm_up=not self._learns)
                    if self._history is not None:
                        self._history[0].flush_log()
            except Exception as error:
                log.warning(f"{self._cause(error)}; still serving the earlier {self._name}")

    def _follow(self, loaded: _Loaded, warm_up: bool = False) -> None:
        with self.history() as history:
            if history is not None:
                loaded.follow(history, warm_up)

    def _swap(self) -> None:
        if self._learns and os.path.realpath(self._path) != self._loaded.path:
            # The file that a link led to must not keep what was erased.
            self._save_or_warn()
        try:
            self._reload()
        except Exception as error:
            # Whatever the fault, even a lack of memory, the old model must go on answering.
            log.warning(f"{self._cause(error)}; still serving the earlier {self._name}")
            self._metrics.swaps.labels(self._name, "refused").inc()
            return
        log.info(f"swapped in the new {self._path}: {self.served.summary.labels:,} labels")
        self._metrics.swaps.labels(self._name, "done").inc()

    def _reload(self) -> None:
        loaded = self._read()
        loaded.served.warm_up()
        # Twice, so that corrections wait only for the few that came during the first.
        self._follow(loaded)
        with self._changing:
            self._follow(loaded)
            self._loaded, self._tried = loaded, loaded.origin.version

    def _read(self) -> _Loaded:
        # The journal first, as `with_history` explains.
        journal, path = read_journal(self._path), os.path.realpath(self._path)
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise ModelError(f"{self._path}: cannot serve the model: it is not a regular file")
        content, origin = read_model_file(self._path)
        state = read_state(content, self._path)
        if not state.is_text:
            raise ModelError(
                f"{self._path}: the model learnt from numbered features, and the server takes texts"
            )
        if self._learns and (reason := why_uncorrectable(state)) is not None:
            raise ModelError(f"{self._path}: cannot serve it with --learn: {reason}")
        # Checks the settings against this model.
        Model(state).predictor(self._settings)
        modified = datetime.fromtimestamp(origin.version.modified_ns / 1e9 if origin.version else 0, UTC)
        summary = ModelSummary(
            name=self._name,
            hash=hashlib.sha256(content).hexdigest()[:_HASH_DIGITS],
            preset=state.settings.preset,
            labels=len(state.labels),
            documents=state.sizes.documents,
            modified=modified.isoformat(),
            learns=self._learns,
            languages=state.languages,
            closed_vocabulary=state.labels.scheme is not None and state.labels.scheme.is_closed,
            columns=schema_summary(state),
        )
        served = ServedModel(Model(state), summary, self._settings, LabelSearch(state.labels))
        schedule = CheckpointSchedule(self._waits, len(content) / 1e6, time.monotonic())
        loaded = _Loaded(path, os.path.islink(self._path), origin, state.store, schedule, served)
        if (newer := with_history(state, self._path, origin.checksum, journal, 1)) is not state:
            loaded.take(served.at(newer), newer.store.must_erase)
        if self._learns:
            # Fails now if the history cannot be written, or is another model's.
            with contextlib.closing(open_to_teach(newer, self._path, origin.checksum, journal)) as history:
                loaded.follow(history)
                with history.reading():
                    loaded.is_untidy = (
                        is_untidy(history) and not newer.store.must_erase
                    ) or journal.id is not None
        return loaded

    def _cause(self, error: Exception) -> str:
        return str(error) if isinstance(error, MlnbError) else f"{self._path}: {error!r}"
