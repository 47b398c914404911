"""Asks Linux. Other Unix systems lack these files, and get defaults."""

import contextlib
import ctypes
import math
import os
import sys
from pathlib import Path

from graphir.host.facts import Processor

_CPUS = Path("/sys/devices/system/cpu")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_AT_HWCAP, _AT_HWCAP2 = 16, 26
# A word of the auxiliary vector and a bit of it, from the kernel's asm/hwcap.h.
_ARM_FEATURES = {"dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13), "bf16": (_AT_HWCAP2, 14)}
# A system call of x86-64, its request and the state component, from the kernel's xstate.rst.
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def processor() -> Processor:
    features = {name: bool(_auxiliary(at) >> bit & 1) for name, (at, bit) in _ARM_FEATURES.items()}
    return Processor(features, _cache_bytes(), _request_amx())


def allowed_cores() -> float:
    """As far as the process's affinity and its cgroup's quota allow."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {_siblings(cpu) for cpu in os.sched_getaffinity(0)}
    return min(len(cores), *map(_quota, _cgroups()))


def _auxiliary(word: int) -> int:
    """Unlike /proc/cpuinfo, this describes the process's own CPU under an emulator too."""
    if (getauxval := getattr(ctypes.CDLL(None), "getauxval", None)) is None:
        return 0
    getauxval.restype = ctypes.c_ulong
    return int(getauxval(ctypes.c_ulong(word)))


def _request_amx() -> bool:
    """The permission holds for every thread, and for forked processes."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return False
    numbers = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*numbers) == 0)


def _cache_bytes() -> int:
    try:
        return int((_CPUS / "cpu0/cache/index2/size").read_text().strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return 0


def _siblings(cpu: int) -> str:
    try:
        return (_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text()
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
