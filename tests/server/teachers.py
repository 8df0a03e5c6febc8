"""Teaching a model in service without HTTP, and looking at what that leaves on disk."""

import contextlib
import subprocess
from pathlib import Path

from mlnb.corrections import Correction
from mlnb.server.limits import CheckpointWaits
from mlnb.server.live_model import LiveModel
from mlnb.server.metrics import Metrics
from mlnb.server.teaching import Teaching
from mlnb.storage.history import History, Selection


def live_model(path="tags.mlnb", learns=True, metrics=None, **waits):
    return LiveModel("tags", str(path), {}, metrics or Metrics(), learns, CheckpointWaits(**waits))


def teach(live, key, text, *labels, **request):
    return live.teach(Teaching([Correction(text, list(labels), key)], **request))[0]


def forget(live, *ids):
    return live.teach(Teaching(forget=ids))[0]


def undo(live, taught):
    return live.teach(Teaching(revert=taught.numbers))[0]


def polled(live):
    live.poll()
    live.poll()
    return live.served.model


def changes_of(path="tags.mlnb"):
    with contextlib.closing(History.beside(path)) as history, history.reading():
        return list(history.changes(Selection()))


def corrections_of(path):
    """The taught documents that stand."""
    with contextlib.closing(History.beside(path)) as history, history.reading():
        return [each.document for each in history.corrections()]


def on_disk(folder="."):
    """Read by another process, since closing a file would drop this one's locks on it."""
    # SQLite's index of its log changes with every reader.
    files = [each for each in sorted(Path(folder).glob("*mlnb*")) if not each.name.endswith("-shm")]
    return subprocess.run(["cat", *files], capture_output=True, check=False).stdout
