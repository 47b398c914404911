"""How many threads are worth running."""

import contextlib
import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The physical cores that this process's affinity and its cgroup's quota allow."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {_siblings(cpu) for cpu in os.sched_getaffinity(0)}
    quotas = map(_quota, _cgroups())
    return max(1, int(min(len(cores), *quotas)))


def _siblings(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def _cgroups() -> list[Path]:
    """The folders whose quotas bind. A container's is the top one, and a service's lies deeper."""
    folders = [_CGROUPS, _CGROUPS / "cpu"]
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top, own = _CGROUPS / ("cpu" if controllers else ""), Path(name.lstrip("/"))
                folders += [top / each for each in (own, *own.parents)]
    return folders


def _quota(cgroup: Path) -> float:
    """CPUs' worth of time, from cgroup version 2 or 1. "max" and -1 mean no limit."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return quota / period
    return math.inf
