"""A model in service, kept equal to its file plus its journal, whoever writes either."""

import logging
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mlnb.errors import MlnbError, ModelError
from mlnb.files import FileVersion, check_writable, version_of
from mlnb.io.outputs import JOURNAL_SUFFIX
from mlnb.model import Model
from mlnb.reporting import captured, log
from mlnb.server.limits import DEFAULT_WAITS, CheckpointWaits
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import ModelSummary
from mlnb.server.served import LabelSearch, ServedModel, schema_summary
from mlnb.storage.journal import Journal, appending, journal_of, read_on
from mlnb.storage.model_file import Origin, read_model_file, remove_abandoned_copies, update_lock
from mlnb.storage.reading import read_state
from mlnb.update.history import (
    Correction,
    Learnt,
    applied_sequence,
    learn,
    marked,
    replayed,
    takes_journal,
    unapplied,
)
from mlnb.update.rebuild import is_rebuild_due, rebuild
from mlnb.update.store import why_uncorrectable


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
    """One reading of the model file, and how far the journal has been applied to it."""

    origin: Origin
    file_marks: Mapping[str, int]
    # The edits that were pending in the file.
    file_pending: int
    takes_journal: bool
    schedule: CheckpointSchedule
    served: ServedModel
    journal: Journal

    def apply(self, journal: Journal, warm_up: bool = False) -> None:
        """Take over the entries that others have written."""
        state = self.served.state
        if self.takes_journal:
            if entries := unapplied(state, journal):
                self.schedule.note(time.monotonic(), any(each.forget for each in entries))
            if (newer := replayed(state, journal, entries, 1)) is not state:
                served = self.served.at(newer)
                if warm_up:
                    served.warm_up()
                self.served = served
        self.journal = journal._replace(entries=())

    def is_checkpoint_due(self) -> bool:
        state, now = self.served.state, time.monotonic()
        if self.is_untrimmed():
            return self.schedule.is_due(now, is_urgent=True)
        return state.journal_marks != self.file_marks and self.schedule.is_due(now, is_rebuild_due(state))

    def is_untrimmed(self) -> bool:
        """Whether a checkpoint was killed, or ran out of disk, between writing the model and the journal."""
        header = self.journal.header
        return header is not None and header.folded < self.file_marks.get(header.id, 0)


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
        # For a change to `_loaded`; held briefly. And for a whole reload or checkpoint, and taken first.
        self._changing, self._replacing = threading.Lock(), threading.Lock()
        self._journal_seen: FileVersion | None = None
        self._loaded = self._read()
        self._seen = self._tried = self._loaded.origin.version
        if learns:
            check_writable(path)
            # Fails now if the journal cannot be locked or written.
            with appending(self._loaded.journal):
                remove_abandoned_copies(path)
        metrics.unfolded.labels(name).set_function(self._changes_not_in_the_file)

    @property
    def served(self) -> ServedModel:
        return self._loaded.served

    def _changes_not_in_the_file(self) -> int:
        loaded = self._loaded
        return loaded.served.state.store.pending - loaded.file_pending

    def learn(
        self, documents: Sequence[Correction], forget: Sequence[str], names: Mapping[str, str]
    ) -> tuple[Learnt, list[str]]:
        """Apply corrections, put them on disk, and only then let predictions see them.

        The warnings are returned, since they are for the sender and not for the operator's log.
        """
        with self._changing, appending((loaded := self._loaded).journal) as appender:
            loaded.apply(appender.journal)
            before = loaded.served.state
            with captured(logging.INFO) as messages:
                learnt = learn(before, documents, forget, names)
            if learnt.entry.documents or learnt.entry.forget:
                journal = appender.append(learnt.entry.to_json(), applied_sequence(before, loaded.journal))
                loaded.served, loaded.journal = loaded.served.at(marked(learnt.state, journal)), journal
                loaded.schedule.note(time.monotonic(), bool(learnt.entry.forget))
        for change in ("added", "replaced", "forgotten"):
            self._metrics.corrections.labels(self._name, change).inc(getattr(learnt.changes, change))
        return learnt, [text for level, text in messages if level >= logging.WARNING]

    def poll(self) -> None:
        """Follow the journal. Reload a changed file once, when two polls agree: a copy may be under way."""
        self._follow_journal()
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
            try:
                if not self._write():
                    return
                # Read back, since a rebuilt model would keep the old file's copy in memory.
                self._reload()
                has_failed = self._loaded.is_untrimmed()
            except Exception as error:
                log.warning(f"{self._cause(error)}; the corrections stay in the journal, to be saved later")
                has_failed = True
            if has_failed:
                self._loaded.schedule.last_failure = time.monotonic()
            self._metrics.folds.labels(self._name, "failed" if has_failed else "done").inc()

    def _write(self) -> bool:
        """Return False if the file is no longer the one in service, which is for `poll` to see to."""
        loaded = self._loaded
        # Not the link: it may be repointed meanwhile.
        path = loaded.journal.path.removesuffix(JOURNAL_SUFFIX)
        if version_of(self._path) != loaded.origin.version:
            return False
        with update_lock(path):
            if version_of(path) != loaded.origin.version:
                return False
            state = loaded.served.state
            Model(rebuild(state, 1) if is_rebuild_due(state) else state, loaded.origin, 1).save(path)
        return True

    def _follow_journal(self) -> None:
        before, self._journal_seen = self._journal_seen, version_of(self._loaded.journal.path)
        if before != self._journal_seen:
            try:
                with self._changing:
                    self._loaded.apply(read_on(self._loaded.journal), warm_up=not self._learns)
            except Exception as error:
                log.warning(f"{self._cause(error)}; still serving the earlier {self._name}")

    def _swap(self) -> None:
        earlier = self._loaded.journal
        try:
            self._reload()
        except Exception as error:
            # Whatever the fault, even a lack of memory, the old model must go on answering.
            log.warning(f"{self._cause(error)}; still serving the earlier {self._name}")
            self._metrics.swaps.labels(self._name, "refused").inc()
            return
        log.info(f"swapped in the new {self._path}: {self.served.summary.labels:,} labels")
        self._metrics.swaps.labels(self._name, "done").inc()
        if earlier.header is not None and self._loaded.journal.header is None and version_of(earlier.path):
            log.warning(f"{earlier.path}: its corrections stay with the file that {self._path} led to before")

    def _reload(self) -> None:
        loaded = self._read()
        loaded.served.warm_up()
        # Twice, so that corrections wait only for the few that came during the first.
        loaded.apply(read_on(loaded.journal))
        with self._changing:
            loaded.apply(read_on(loaded.journal))
            self._loaded, self._tried = loaded, loaded.origin.version

    def _read(self) -> _Loaded:
        # The journal first, as `with_journal` explains.
        journal = read_on(journal_of(self._path))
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
        model = Model(state)
        # Checks the settings against this model.
        model.predictor(self._settings)
        modified = datetime.fromtimestamp(origin.version.modified_ns / 1e9 if origin.version else 0, UTC)
        summary = ModelSummary(
            name=self._name,
            preset=state.settings.preset,
            labels=len(state.labels),
            documents=state.sizes.documents,
            modified=modified.isoformat(),
            learns=self._learns,
            columns=schema_summary(state),
        )
        loaded = _Loaded(
            origin,
            state.journal_marks,
            state.store.pending,
            takes_journal(state, journal),
            CheckpointSchedule(self._waits, len(content) / 1e6, time.monotonic()),
            ServedModel(model, summary, self._settings, LabelSearch(state.labels)),
            journal,
        )
        loaded.apply(journal)
        return loaded

    def _cause(self, error: Exception) -> str:
        return str(error) if isinstance(error, MlnbError) else f"{self._path}: {error!r}"
