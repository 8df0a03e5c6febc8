"""The models in service, by name."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from mlnb.errors import UsageError
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.served import ServedModel

_POLL_SECONDS = 0.5


class ModelRegistry:
    """Reads every model at once, so that a bad file stops the start. Ready only after `warm_up`."""

    def __init__(
        self, paths: Sequence[str], settings: Mapping[str, Any], metrics: Metrics, learns: bool = False
    ) -> None:
        named: dict[str, str] = {}
        for path in paths:
            name = Path(path).stem.encode(errors="replace").decode()
            if name in named:
                raise UsageError(f"{named[name]} and {path} would both be named {name!r}: rename one")
            named[name] = path
        self._live = {name: LiveModel(name, path, settings, metrics, learns) for name, path in named.items()}
        self.learns, self.is_ready = learns, False

    @property
    def models(self) -> dict[str, ServedModel]:
        return {name: live.served for name, live in self._live.items()}

    def find(self, name: str | None) -> ServedModel:
        return self.find_live(name).served

    def find_live(self, name: str | None) -> LiveModel:
        if name is None and len(self._live) == 1:
            (name,) = self._live
        if name is not None and name in self._live:
            return self._live[name]
        choices = ", ".join(self._live)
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
        for live in self._live.values():
            live.poll()

    def close(self) -> None:
        for live in self._live.values():
            live.close()

    def write_checkpoints(self, stop: threading.Event) -> None:
        """One model at a time, so that this takes at most one core and one model's memory."""
        while not stop.wait(_POLL_SECONDS):
            for live in self._live.values():
                live.checkpoint_if_due()
