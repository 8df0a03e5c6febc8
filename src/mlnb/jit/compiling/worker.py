"""A process that compiles, since Numba compiles on one thread only.

It reads tasks, one a line: a signature, or the name of a scene. After each it writes a line with the
signatures that the task was the first to use here.
"""

import contextlib
import gc
import json
import sys
import tempfile
from pathlib import Path

from numba.core.errors import NumbaError

from mlnb.jit.compiling import signatures
from mlnb.jit.compiling.rehearsal import SCENES


def _carry_out(task: str, folder: Path) -> None:
    if task in SCENES:
        SCENES[task](Path(tempfile.mkdtemp(dir=folder)))
        return
    kernel, arguments = signatures.parsed(task)
    # The kernel may take other arguments by now, and a scene then compiles it.
    with contextlib.suppress(NumbaError):
        kernel.version_for(arguments)


def _serve(folder: Path) -> None:
    gc.set_threshold(200_000)
    known: set[str] = set()
    for line in sys.stdin:
        _carry_out(line.strip(), folder)
        new = signatures.in_use() - known
        known |= new
        print(json.dumps(sorted(new)), flush=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
