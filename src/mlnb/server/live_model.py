"""A model in service, kept equal to its file plus its journal, whoever writes either."""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from mlnb.errors import MlnbError, ModelError, quoted
from mlnb.files import FileVersion, check_writable, version_of
from mlnb.model import Model, predict_batches
from mlnb.model.corrections import Corrections, corrected, keys_to_forget
from mlnb.model.journalled import (
    applied_sequence,
    encoded,
    marked,
    note_replay,
    replayed,
    takes_journal,
    unapplied,
    why_uncorrectable,
)
from mlnb.reporting import captured, log
from mlnb.server.fold_schedule import FoldSchedule
from mlnb.server.label_search import LabelSearch
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import ModelSummary
from mlnb.server.served import ServedModel
from mlnb.storage.journal import Journal, appending, journal_of, read_on
from mlnb.storage.model_file import Origin, read_model_file, remove_abandoned_copies, update_lock
from mlnb.storage.reading import parts_from
from mlnb.update.changes import Changes


class Learnt(NamedTuple):
    changes: Changes
    # For the sender, not for the operator's log.
    warnings: list[str]


@dataclass
class _Loaded:
    """One reading of the model file, and how far the journal has been applied to it."""

    origin: Origin
    file_mark: tuple[str, int] | None
    takes_journal: bool
    schedule: FoldSchedule
    served: ServedModel
    journal: Journal

    def apply(self, journal: Journal, warm_up: bool = False) -> None:
        """Take over the entries that others have written."""
        snapshot = self.served.snapshot
        if self.takes_journal:
            if entries := unapplied(snapshot, journal):
                self.schedule.note(time.monotonic(), any(each.forget for each in entries))
            if (newer := replayed(snapshot, journal, entries, 1)) is not snapshot:
                served = self.served.at(newer)
                if warm_up:
                    served.warm_up()
                self.served = served
        self.journal = journal._replace(entries=())

    def is_fold_due(self) -> bool:
        snapshot, now = self.served.snapshot, time.monotonic()
        if self.is_untrimmed():
            return self.schedule.is_due(now, is_urgent=True)
        return snapshot.live.journal_mark != self.file_mark and self.schedule.is_due(now, snapshot.is_due)

    def is_untrimmed(self) -> bool:
        """Whether a fold was killed, or ran out of disk, between writing the model and the journal."""
        header, mark = self.journal.header, self.file_mark
        return header is not None and mark is not None and mark[0] == header.id and header.folded < mark[1]


class LiveModel:
    """Predictions take no lock: they read `served`, which is replaced whole."""

    def __init__(
        self, name: str, path: str, settings: Mapping[str, Any], metrics: Metrics, learns: bool
    ) -> None:
        self._name, self._path, self._settings = name, path, settings
        self._metrics, self._learns = metrics, learns
        # For a change to `_loaded`; held briefly. And for a whole reload or fold, and taken first.
        self._changing, self._replacing = threading.Lock(), threading.Lock()
        self._journal_seen: FileVersion | None = None
        self._loaded = self._read()
        self._seen = self._tried = self._loaded.origin.version
        if learns:
            check_writable(path)
            # Fails now if the journal cannot be locked or written.
            with appending(self._loaded.journal):
                remove_abandoned_copies(path)
        metrics.unfolded.labels(name).set_function(lambda: self.served.snapshot.pending)

    @property
    def served(self) -> ServedModel:
        return self._loaded.served

    def learn(self, corrections: Corrections, forgotten_ids: Sequence[str]) -> Learnt:
        """Apply the corrections, put them on disk, and only then let predictions see them."""
        with self._changing, appending((loaded := self._loaded).journal) as appender:
            loaded.apply(appender.journal)
            before = loaded.served.snapshot
            keys, unknown_ids = keys_to_forget(before, forgotten_ids)
            corrections = Corrections(corrections.documents, keys, corrections.names)
            with captured(logging.WARNING) as warnings:
                after, changes = corrected(before, corrections, 1)
            if corrections.documents or keys:
                journal = appender.append(encoded(corrections), applied_sequence(before, loaded.journal))
                loaded.served, loaded.journal = loaded.served.at(marked(after, journal)), journal
                loaded.schedule.note(time.monotonic(), bool(keys))
        for change in ("added", "replaced", "forgotten"):
            self._metrics.corrections.labels(self._name, change).inc(getattr(changes, change))
        unknown = [f"forget: no document has the id {quoted(each)}" for each in unknown_ids]
        return Learnt(changes, [*unknown, *(text for _, text in warnings)])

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

    def fold_if_due(self) -> None:
        if self._loaded.is_fold_due():
            self.fold()

    def fold(self) -> None:
        """Write the corrections so far into the model file. Predictions and corrections go on meanwhile."""
        with self._replacing:
            try:
                if not self._write():
                    return
                # Read back, since the compacted model would keep the old file's copy in memory.
                self._reload()
                has_failed = self._loaded.is_untrimmed()
            except Exception as error:
                log.warning(f"{self._cause(error)}; the corrections stay in the journal, to be folded later")
                has_failed = True
            if has_failed:
                self._loaded.schedule.last_failure = time.monotonic()
            self._metrics.folds.labels(self._name, "failed" if has_failed else "done").inc()

    def _write(self) -> bool:
        """Return False if the file is no longer the one in service, which is for `poll` to see to."""
        loaded = self._loaded
        # Not the link: it may be repointed meanwhile.
        path = loaded.journal.path.removesuffix(".journal")
        if version_of(self._path) != loaded.origin.version:
            return False
        with update_lock(path):
            if version_of(path) != loaded.origin.version:
                return False
            Model(loaded.served.snapshot.compacted(1), loaded.origin).save(path)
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
        parts = parts_from(content, self._path)
        if not parts.is_text:
            raise ModelError(
                f"{self._path}: the model learnt from numbered features, and the server takes texts"
            )
        model = Model(parts)
        snapshot = model._snapshot
        if self._learns and (reason := why_uncorrectable(snapshot)) is not None:
            raise ModelError(f"{self._path}: cannot serve it with --learn: {reason}")
        # Checks the settings against this model.
        predict_batches(model, [], **self._settings)
        summary = ModelSummary(
            name=self._name,
            preset=parts.settings.preset,
            labels=len(parts.labels),
            documents=parts.sizes.documents,
            modified=datetime.fromtimestamp(
                origin.version.modified_ns / 1e9 if origin.version else 0, UTC
            ).isoformat(),
            learns=self._learns,
        )
        served = ServedModel(model, summary, self._settings, LabelSearch(parts))
        schedule = FoldSchedule(len(content) / 1e6, time.monotonic())
        loaded = _Loaded(
            origin, parts.journal_mark, takes_journal(snapshot, journal), schedule, served, journal
        )
        if loaded.takes_journal:
            note_replay(snapshot, journal)
        loaded.apply(journal)
        return loaded

    def _cause(self, error: Exception) -> str:
        return str(error) if isinstance(error, MlnbError) else f"{self._path}: {error!r}"
