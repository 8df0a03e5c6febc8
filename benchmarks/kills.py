"""Kill `mlnb serve --learn` at random moments, and check that it loses nothing that it acknowledged."""

import argparse
import contextlib
import fcntl
import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import mlnb
from mlnb.storage.history import Change, History, Selection

_LABELS = [f"topic{number}" for number in range(40)]
_TEACHERS, _ASKERS = 3, 2
_TEXTS_A_REQUEST = 500
_SECONDS_BETWEEN_CORRECTIONS = 0.02
_SECONDS_FOR_A_CHECKPOINT = 300
_KILLS_FOR_EACH_WHOLE_CHECKPOINT = 5
_SHARE_UNDONE = 0.25

# By id: a text and its sorted labels, or None once it is forgotten or undone.
Documents = dict[str, tuple[str, list[str]] | None]


class Entry(NamedTuple):
    """What the history must say of a change."""

    action: str
    id: str | None
    after: Sequence[str] | None


def random_document(draw: random.Random) -> tuple[str, list[str]]:
    labels = sorted(draw.sample(_LABELS, draw.choice([1, 1, 2, 3])))
    words = [f"{label}w{draw.randrange(200)}" for label in labels for _ in range(8)]
    return " ".join([*words, *(f"common{draw.randrange(20_000)}" for _ in range(20))]), labels


def random_correction(draw: random.Random) -> tuple[str, list[str]]:
    """Its labels have nothing to do with its words, so no model gives them unless it was told."""
    return random_document(draw)[0], sorted(draw.sample(_LABELS, 3))


class Server:
    def __init__(self, process: subprocess.Popen[str], port: int) -> None:
        self._process, self._port = process, port
        self.is_killed = threading.Event()

    def call(self, path: str, body: Any = None) -> Any:
        """The reply. Anything but 200 is an error."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=300)) as link:
            content = None if body is None else json.dumps(body)
            link.request(
                "GET" if body is None else "POST", path, content, {"Content-Type": "application/json"}
            )
            reply = link.getresponse()
            text = reply.read().decode()
        # A kill can cut the headers short, which http.client takes for their end.
        if reply.status == 200 and not text:
            raise http.client.IncompleteRead(b"")
        if reply.status != 200:
            raise RuntimeError(f"{path} gave {reply.status}: {text}")
        return text if path == "/metrics" else json.loads(text)

    @contextlib.contextmanager
    def until_killed(self) -> Iterator[None]:
        """A lost connection is a failure only while the server should be alive."""
        try:
            yield
        except (OSError, http.client.HTTPException):
            if not self.is_killed.is_set():
                raise

    def kill(self) -> None:
        self.is_killed.set()
        self._process.kill()


@contextlib.contextmanager
def serving(path: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "mlnb", "serve", str(path), "--learn", "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "MLNB_TOKEN"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = []
            while not (ready := re.match(r"serving .*:(\d+)$", line := process.stderr.readline())):
                if not line:
                    raise RuntimeError(f"the server did not start: {said}")
                said.append(line)
            yield Server(process, int(ready[1]))
        finally:
            process.kill()
        if warnings := [line for line in [*said, *process.stderr] if line.startswith(("warning", "Trace"))]:
            raise RuntimeError(f"the server complained: {warnings}")


class Teacher:
    """A user who adds, replaces and forgets documents of their own, a few at a time, and undoes some."""

    def __init__(self, name: str, seed: float) -> None:
        self._name, self._draw = name, random.Random(seed)
        self.acknowledged: Documents = {}
        self._unanswered: Documents = {}
        # By their numbers, the changes that replies have named.
        self._entered: dict[int, Entry] = {}
        self.requests = self.undos = 0

    def teach(self, server: Server) -> None:
        with server.until_killed():
            while True:
                changes = self._next_changes()
                before = {key: self.acknowledged.get(key) for key in changes}
                documents = [
                    {"id": key, "text": own[0], "labels": own[1]} for key, own in changes.items() if own
                ]
                body = {"documents": documents, "forget": [key for key in changes if not changes[key]]}
                undo = self._send(server, {**body, "user": self._name}, changes)
                if undo and self._draw.random() < _SHARE_UNDONE:
                    self._send(server, undo, before)
                    self.undos += 1
                time.sleep(_SECONDS_BETWEEN_CORRECTIONS)

    def _send(self, server: Server, body: dict[str, Any], changes: Documents) -> dict[str, Any] | None:
        """Make a request that leaves the documents like this. Returns its undo, if it has one."""
        self._unanswered = changes
        reply = server.call("/learn", body)
        self.acknowledged |= changes
        self._unanswered, self.requests = {}, self.requests + 1
        if "revert" in body:
            keys = [self._entered[number].id for number in reversed(body["revert"])]
            entries = [Entry("revert", key, changes[key] and changes[key][1]) for key in keys]
        else:
            entries = [Entry("forget", None, None) for _ in body["forget"]]
            entries += [Entry("correct", each["id"], each["labels"]) for each in body["documents"]]
        self._entered.update(zip(reply["changes"], entries, strict=True))
        if missing := missing_from(server, changes):
            raise RuntimeError(f"the next request did not see the corrections of {missing}")
        return reply["undo"]

    def _next_changes(self) -> Documents:
        draw, changes = self._draw, Documents()
        stored = [key for key, own in self.acknowledged.items() if own]
        for place in range(draw.randint(1, 4)):
            # The first is new, and shows after a kill whether the request, or its undo, was applied.
            if place and stored and draw.random() < 0.6:
                changes[draw.choice(stored)] = random_correction(draw) if draw.random() < 0.6 else None
            else:
                changes[f"{self._name}-{draw.getrandbits(64):x}"] = random_correction(draw)
        return changes

    def check(self, server: Server, history: Mapping[int, Change]) -> bool:
        """Raise if anything is lost. Return whether a request that got no reply had been applied."""
        unanswered, self._unanswered, is_applied = self._unanswered, {}, False
        if unanswered:
            key, first = next(iter(unanswered.items()))
            is_stored = not missing_from(server, {key: first or self.acknowledged[key]})
            is_applied = is_stored == bool(first)
        if is_applied:
            self.acknowledged |= unanswered
        # If that request was applied in part, this or the count of documents fails.
        if lost := missing_from(server, self.acknowledged):
            raise RuntimeError(f"lost the corrections of {lost}")
        self._check_history(history)
        return is_applied

    def _check_history(self, history: Mapping[int, Change]) -> None:
        for number, entry in self._entered.items():
            if (change := history.get(number)) is None or change.user != self._name:
                raise RuntimeError(f"the history lacks change {number}, by {self._name}")
            # Of an erased record's changes only the user and the action are left.
            is_erased = change.id is None and not self.acknowledged.get(entry.id or "")
            wanted = Entry(entry.action, None, None) if is_erased else entry
            if Entry(change.action, change.id, change.after) != wanted:
                raise RuntimeError(f"change {number} should be {wanted}, and is {change}")

    def check_forgotten(self, server: Server) -> None:
        gone = [key for key, own in self.acknowledged.items() if not own]
        if gone and (reply := server.call("/learn", {"forget": gone, "user": self._name}))["forgotten"]:
            raise RuntimeError(f"{reply['forgotten']} forgotten or undone documents are back")


def history_of(path: Path) -> dict[int, Change]:
    """The changes by their numbers, which have no gap."""
    with contextlib.closing(History.beside(path)) as history, history.reading():
        changes = {each.number: each for each in history.changes(Selection())}
    if list(changes) != list(range(1, len(changes) + 1)):
        raise RuntimeError("the history's numbers have a gap")
    return changes


def missing_from(server: Server, documents: Documents) -> list[str]:
    """The ids of the documents whose texts do not get exactly their labels."""
    missing, stored = [], [(key, *own) for key, own in documents.items() if own]
    for first in range(0, len(stored), _TEXTS_A_REQUEST):
        part = stored[first : first + _TEXTS_A_REQUEST]
        rows = server.call("/predict", {"texts": [text for _, text, _ in part]})["predictions"]
        for (key, _, labels), row in zip(part, rows, strict=True):
            if sorted(row["labels"]) != labels or set(row["scores"]) != {1}:
                missing.append(key)
    return missing


def keep_asking(server: Server, draw: random.Random) -> int:
    answered = 0
    with server.until_killed():
        while True:
            body = {"text": random_document(draw)[0], "top_k": 3, "explain": draw.random() < 0.1}
            if not server.call("/predict", body)["predictions"][0]["labels"]:
                raise RuntimeError(f"no labels for {body}")
            answered += 1
    return answered


def checkpoints_finished(server: Server) -> int:
    checkpoints = re.search(r'mlnb_folds_total.*"done"} (\d+)', server.call("/metrics"))
    return int(checkpoints[1]) if checkpoints else 0


def wait_for_a_checkpoint(server: Server, clients: Sequence[Future[Any]]) -> None:
    """Ends early if a client has failed."""
    deadline = time.monotonic() + _SECONDS_FOR_A_CHECKPOINT
    while not (checkpoints_finished(server) or any(each.done() for each in clients)):
        if time.monotonic() > deadline:
            raise RuntimeError(f"no checkpoint finished in {_SECONDS_FOR_A_CHECKPOINT} s")
        time.sleep(0.1)


def is_in_a_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def run(folder: Path, kills: int, documents: int, longest: float, seed: int) -> Counter[str]:
    """The counts of what happened. Raises at the first loss or failed request."""
    draw, path, counts = random.Random(seed), folder / "model.mlnb", Counter[str]()
    mlnb.train(*zip(*(random_document(draw) for _ in range(documents)), strict=True)).save(path)
    teachers = [Teacher(f"teacher{number}", draw.random()) for number in range(_TEACHERS)]
    while True:
        with serving(path) as server, ThreadPoolExecutor(_TEACHERS + _ASKERS) as pool:
            history = history_of(path)
            for teacher in teachers:
                counts["applied without a reply"] += teacher.check(server, history)
                teacher.check_forgotten(server)
            expected = documents + sum(bool(own) for each in teachers for own in each.acknowledged.values())
            if (found := server.call("/models")["models"][0]["documents"]) != expected:
                raise RuntimeError(f"the model has {found} documents, not {expected}")
            if counts["kills"] == kills:
                break
            teaching = [pool.submit(teacher.teach, server) for teacher in teachers]
            asking = [pool.submit(keep_asking, server, random.Random(draw.random())) for _ in range(_ASKERS)]
            try:
                # A checkpoint under load can outlast `longest`, and then its end would never be tried.
                if counts["kills"] % _KILLS_FOR_EACH_WHOLE_CHECKPOINT == 0:
                    wait_for_a_checkpoint(server, [*teaching, *asking])
                time.sleep(draw.uniform(0, longest))
                counts["checkpoints finished"] += checkpoints_finished(server)
                counts["kills during a checkpoint"] += is_in_a_checkpoint(path)
            finally:
                server.kill()
            counts["kills"] += 1
            counts["predictions"] += sum(each.result() for each in asking)
            for each in teaching:
                each.result()
        counts["kills that left a temporary file"] += any(folder.glob(".*.tmp"))
    counts["requests acknowledged"] = sum(teacher.requests for teacher in teachers)
    counts["undos among them"] = sum(teacher.undos for teacher in teachers)
    counts["changes in the history"] = len(history)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--documents", type=int, default=10_000, help="How many the first model has.")
    parser.add_argument("--longest", type=float, default=5, help="The most seconds of load before a kill.")
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        for name, count in run(Path(folder), **vars(parser.parse_args())).items():
            print(f"{name}: {count:,}")
    print("nothing acknowledged was lost, and no request to a live server failed")


if __name__ == "__main__":
    main()
