"""How many threads are worth running."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores() -> int:
    """The physical cores that this process's affinity and its cgroup's quota allow."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {_siblings(cpu) for cpu in os.sched_getaffinity(0)}
    return max(1, int(min(len(cores), _quota(Path("/sys/fs/cgroup")))))


def _siblings(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def _quota(cgroup: Path) -> float:
    """CPUs' worth of time, from cgroup version 2 or 1. "max" and -1 mean no limit."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return quota / period
    return math.inf
