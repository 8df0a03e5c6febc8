"""The models in service, each reloaded when its file changes."""

import os
import stat
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import HTTPException

from mlnb.errors import MlnbError, ModelError, UsageError
from mlnb.formats.opening.urls import redacted
from mlnb.model import Model, predict_batches
from mlnb.runtime.reporting import log
from mlnb.server.metrics import Metrics
from mlnb.server.schemas import ModelSummary
from mlnb.storage.reading import parts_from

_POLL_SECONDS = 0.5
_WARM_UP_TEXTS = ["plain words", "Ünïcode, e\u0301 and 文字"]

# Differs whenever a file was replaced or written to; None for a missing one.
_FileVersion = tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class ServedModel:
    """One version of a model. A request keeps the one that it began with."""

    model: Model
    summary: ModelSummary
    # The operator's --set.
    settings: Mapping[str, Any]

    def warm_up(self) -> None:
        """Take every path that a request can, so that none waits for the compiler or fills a cache."""
        unusual: dict[str, Any] = {"top_k": 1, "explain": True, "only": self.model.labels[:1]}
        for options in ({}, unusual):
            list(predict_batches(self.model, _WARM_UP_TEXTS, threads=1, **self.settings, **options))


class ModelRegistry:
    """Reads every model at once, so that a bad file stops the start. Ready only after `warm_up`."""

    def __init__(self, paths: Sequence[str], settings: Mapping[str, Any], metrics: Metrics) -> None:
        self._paths: dict[str, str] = {}
        for path in paths:
            name = Path(path).stem.encode(errors="replace").decode()
            if name in self._paths:
                raise UsageError(f"{self._paths[name]} and {path} would both be named {name!r}: rename one")
            self._paths[name] = path
        self._settings, self._metrics = settings, metrics
        self._tried = {name: _version_of(path) for name, path in self._paths.items()}
        self._seen = dict(self._tried)
        self.models = {name: self._read(name) for name in self._paths}
        self.is_ready = False

    def find(self, name: str | None) -> ServedModel:
        if name is None and len(self.models) == 1:
            (name,) = self.models
        if name is not None and name in self.models:
            return self.models[name]
        choices = ", ".join(self.models)
        if name is None:
            raise HTTPException(422, f"model: name one of {choices}")
        raise HTTPException(404, f"there is no model {name[:80]!r}, only {choices}")

    def require_ready(self) -> None:
        if not self.is_ready:
            raise HTTPException(503, "the server is warming up")

    def warm_up(self) -> None:
        for served in self.models.values():
            served.warm_up()
        self.is_ready = True

    def watch_files(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Reload each changed file once, when two polls in a row agree: a copy may still be under way."""
        for name, path in self._paths.items():
            before, self._seen[name] = self._seen[name], _version_of(path)
            if before == self._seen[name] != self._tried[name]:
                self._tried[name] = before
                self._swap(name)

    def _swap(self, name: str) -> None:
        try:
            served = self._read(name)
            served.warm_up()
        except Exception as error:
            # Whatever the fault, even a lack of memory, the old model must go on answering.
            cause = error if isinstance(error, MlnbError) else f"{self._paths[name]}: {error!r}"
            log.warning(f"{cause}; still serving the earlier {name}")
            self._metrics.swaps.labels(name, "refused").inc()
        else:
            self.models[name] = served
            log.info(f"swapped in the new {self._paths[name]}: {served.summary.labels:,} labels")
            self._metrics.swaps.labels(name, "done").inc()

    def _read(self, name: str) -> ServedModel:
        path = self._paths[name]
        content, modified = _private_copy(path)
        model = Model(parts_from(content, path))
        facts = model.describe()
        if facts["input"] != "text":
            raise ModelError(f"{path}: the model learnt from numbered features, and the server takes texts")
        # Checks the settings against this model.
        predict_batches(model, [], **self._settings)
        sizes = {key: facts[key] for key in ("preset", "labels", "documents")}
        summary = ModelSummary(name=name, modified=modified.isoformat(), **sizes)
        return ServedModel(model, summary, self._settings)


def _version_of(path: str) -> _FileVersion:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _private_copy(path: str) -> tuple[memoryview, datetime]:
    """Read the file and its time. Were it mapped, overwriting it in place would crash the kernels."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ModelError(f"{path}: cannot serve the model: it is not a regular file")
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            # Unlike a bytearray, this is not first zeroed while holding the GIL.
            content = np.empty(status.st_size, np.uint8).data
            return content[: file.readinto(content)], datetime.fromtimestamp(status.st_mtime, UTC)
    except OSError as error:
        raise ModelError(f"{redacted(path)}: cannot read the model: {error.strerror or error}") from None
