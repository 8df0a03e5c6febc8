"""Sharing work among threads. Pools are short-lived, so a fork never inherits one."""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from mlnb.arrays import Array, Longs, offsets_of
from mlnb.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_STRETCH = 1 << 17
# Version 2 of control groups has the quota and its period in one file, version 1 in two.
_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


def thread_count(requested: int | None) -> int:
    """The number asked for, or every core that this process may use."""
    if requested is None:
        return usable_cpus()
    if isinstance(requested, bool) or not isinstance(requested, (int, np.integer)) or requested < 1:
        raise UsageError(f"threads must be a whole number of at least 1, not {requested!r}")
    return int(requested)


def usable_cpus() -> int:
    """The cores in the process's affinity mask, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


@functools.cache
def cpu_quota(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int | None:
    """The tightest quota of the process's control group and those above it, rounded up to whole cores."""
    quotas = []
    for folder in _cpu_groups(Path(membership), Path(mount)):
        # No limit is written as "max", or as -1.
        match " ".join(_text(folder / name) for name in _QUOTA_FILES).split():
            case [quota, period] if quota.isdecimal():
                quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def _cpu_groups(membership: Path, mount: Path) -> Iterator[Path]:
    """The folders of the process's CPU groups and their ancestors. A container's may be the root."""
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (mount / controllers / each for each in (group, *group.parents))


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    workers: int | None = None,
    pauses: Callable[[Item], bool] | None = None,
) -> Iterator[Result]:
    """`map` on threads: results come in input order, and only a few items are taken ahead.

    `workers` is for a caller whose own thread has much to do. A single one does all the work in order.
    After an item for which `pauses` holds, all results are given before the next item is asked for.
    """
    items = iter(items)
    for item in items:
        ahead = [] if threads == 1 or (pauses and pauses(item)) else list(islice(items, 1))
        if not ahead:
            yield work(item)
            continue
        pool = ThreadPoolExecutor(workers or threads)
        try:
            running = deque([pool.submit(work, item)])
            for later in chain(ahead, items):
                running.append(pool.submit(work, later))
                if pauses and pauses(later):
                    break
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def row_ranges(offsets: Longs, most: int) -> list[tuple[int, int]]:
    """All rows, in ranges with about as many items each."""
    cuts = np.searchsorted(offsets, np.arange(1, most) * int(offsets[-1]) // most).tolist()
    return list(pairwise(sorted({0, len(offsets) - 1, *cuts})))


def map_row_ranges(work: Callable[[int, int], Result], offsets: Longs, threads: int) -> list[Result]:
    """Call work(first, last) on ranges of rows with about as many items each.

    The ranges depend on `threads`, so a row's result must not depend on the range it is in.
    """
    ranges = row_ranges(offsets, 1 if threads == 1 or offsets[-1] < 50_000 else 4 * threads)
    return list(ordered_map(lambda bounds: work(*bounds), ranges, threads))


def run_both(first: Callable[[], Item], second: Callable[[], Result], threads: int) -> tuple[Item, Result]:
    """The results of two independent jobs. Ctrl-C stops the first, and waits for the second."""
    if threads == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        aside = pool.submit(second)
        return first(), aside.result()


def looked_up(table: Array, parts: Sequence[Array], threads: int) -> Array:
    """table[concatenate(parts)] for places known to be in range, without NumPy's 64-bit copy of them all."""
    stretches = [part[start : start + _STRETCH] for part in parts for start in range(0, len(part), _STRETCH)]
    ends = offsets_of(list(map(len, stretches)))
    found = np.empty(ends[-1], table.dtype)

    def look_up(number: int) -> None:
        table.take(stretches[number], out=found[ends[number] : ends[number + 1]], mode="wrap")

    list(ordered_map(look_up, range(len(stretches)), threads if len(found) > _STRETCH else 1))
    return found
