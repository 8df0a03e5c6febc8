"""Sharing out tasks among processes of `worker.py`.

Not `multiprocessing`, whose workers would run the caller's script again, or inherit its locks.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Self

from mlnb.errors import MlnbError


class Workers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mlnb-"))
            # The processes end first, which frees the threads that wait for them.
            self._threads = ThreadPoolExecutor(self._count)
            stack.callback(self._threads.shutdown, cancel_futures=True)
            for _ in range(self._count):
                self._idle.put(_Worker(folder, stack))
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_error: object) -> None:
        self._close()

    def carry_out(self, tasks: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Each task as it ends, with the signatures that it was the first in its process to use."""
        running = {self._threads.submit(self._ask_one, task): task for task in tasks}
        for ended in as_completed(running):
            yield running[ended], ended.result()

    def _ask_one(self, task: str) -> list[str]:
        worker = self._idle.get()
        try:
            return worker.ask(task)
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, folder: str, stack: contextlib.ExitStack) -> None:
        self._errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mlnb.jit.compiling.worker", folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def ask(self, task: str) -> list[str]:
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{task}\n".encode())
        if (reply := self._process.stdout.readline()).endswith(b"\n"):
            return list(json.loads(reply))
        status = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status < 0:
            said = f"ended by signal {-status}; if memory is short, give a lower --threads"
        raise MlnbError(f"a compiling process failed: {said}")
