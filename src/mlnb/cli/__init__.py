"""The `mlnb` command.

A command's module imports the model, the readers and rich only inside its function, so that `--help`
stays quick and no command pays for another's imports.
"""

import contextlib
import gc
import os
import signal
import sys
from typing import NoReturn

from mlnb.cli.app import run


def main() -> NoReturn:
    # Importing Numba makes many objects and no garbage; collecting every 700 of them slows the start.
    gc.set_threshold(200_000)
    # Unwinding, rather than dying at once, removes half-written temporary files.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        _drop_unwritable_output()
        gc.freeze()


def _drop_unwritable_output() -> None:
    """Python would otherwise report a closed pipe or a full disk once more as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
