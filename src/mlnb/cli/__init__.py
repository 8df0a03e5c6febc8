"""The `mlnb` command.

A command's module imports the model, the readers and rich only inside its function, so that `--help`
stays quick and no command pays for another's imports.
"""

import contextlib
import gc
import os
import sys
from typing import NoReturn

from mlnb.jit.signals import StopSignals, has_shielded_work


def main() -> NoReturn:
    # Importing Numba makes many objects and no garbage; collecting every 700 of them slows the start.
    gc.set_threshold(200_000)
    signals = StopSignals()
    try:
        from mlnb.cli.app import run

        status = run(sys.argv[1:])
    except BaseException:
        # An interrupted import, for one, may raise something else in the interrupt's place.
        if signals.status is None:
            raise
        status = signals.status
    finally:
        signals.release()
        _drop_unwritable_output()
        gc.freeze()
    if signals.status is not None and has_shielded_work():
        # Python would wait for the compiler.
        os._exit(status)
    sys.exit(status)


def _drop_unwritable_output() -> None:
    """Discard what cannot be flushed, or Python would report a closed pipe or a full disk again at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
