"""`mlnb.compile`."""

from collections.abc import Mapping
from pathlib import Path

import numba

from mlnb.errors import OutputError, UsageError
from mlnb.jit.compiling import signatures
from mlnb.jit.compiling.rehearsal import SCENES
from mlnb.jit.compiling.workers import Workers
from mlnb.jit.kernel_cache import root
from mlnb.reporting import log, progress
from mlnb.threads import thread_count

# Each takes seconds to start compiling, and more would only wait for the slowest kernel.
_MOST_WORKERS = 12


def compile(*, threads: int | None = None) -> Path:
    """Compile all of mlnb's kernels now, so that no later call waits for one. Returns the cache's folder.

    It uses `threads` processes, by default one a core.

    >>> mlnb.compile(threads=2).is_dir()
    True
    """
    count = min(thread_count(threads), _MOST_WORKERS)
    if numba.config.DISABLE_JIT:
        raise UsageError("nothing can be compiled while NUMBA_DISABLE_JIT is set")
    ready = fill_cache(count)
    log.info(f"all {len(ready)} kernels are ready in {root()}")
    return root()


def fill_cache(worker_count: int) -> set[str]:
    """Returns the signatures that the rehearsal used."""
    missing = [each for each in signatures.forecast() if not signatures.is_cached(each)]
    if missing:
        # A kernel with more arguments takes longer.
        _carry_out("percent compiled", {each: 200 + len(each) for each in missing}, worker_count)
    return _carry_out("percent checked", dict.fromkeys(SCENES, 1), worker_count)


def _carry_out(stage: str, costs: Mapping[str, int], worker_count: int) -> set[str]:
    """The dearest tasks go first, so that no worker is left alone with one at the end."""
    used, done = set[str](), 0
    progress(stage, 0, 100)
    with Workers(min(worker_count, len(costs))) as workers:
        for task, new in workers.carry_out(sorted(costs, key=lambda task: -costs[task])):
            if not all(map(signatures.is_cached, new)):
                raise OutputError(f"cannot keep compiled code in {root()}: set MLNB_CACHE_DIR")
            used.update(new)
            done += costs[task]
            progress(stage, 100 * done // sum(costs.values()), 100)
    return used
