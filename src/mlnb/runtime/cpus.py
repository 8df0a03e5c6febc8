"""The number of usable CPUs. Not loky's `cpu_count`, which misses the quota of a nested control group."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

# Version 2 of control groups has the quota and its period in one file, version 1 in two.
_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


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
