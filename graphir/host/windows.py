"""Asks Windows, about the group of up to 64 logical processors that this thread is in."""

import ctypes
import os
import struct
import sys
from typing import NamedTuple

from graphir.host.facts import Processor

assert sys.platform == "win32"

# PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE and PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE.
_ARM_FEATURES = {"dotprod": 43, "i8mm": 66}
_CORE, _CACHE = 0, 2
_THIS_PROCESS = ctypes.c_void_p(-1)
_kernel = ctypes.WinDLL("kernel32")


class _Part(NamedTuple):
    """A SYSTEM_LOGICAL_PROCESSOR_INFORMATION. The last two fields are those of a cache."""

    processors: int
    kind: int
    level: int
    size: int


_PART = struct.Struct("<Q i4x B3x I 8x")


def processor() -> Processor:
    is_present = _kernel.IsProcessorFeaturePresent
    features = {name: bool(is_present(number)) for name, number in _ARM_FEATURES.items()}
    caches = (part.size for part in _parts() if (part.kind, part.level) == (_CACHE, 2))
    return Processor(features, next(caches, 0))


def allowed_cores() -> float:
    allowed, system = ctypes.c_size_t(), ctypes.c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(allowed), ctypes.byref(system))
    # A process with threads in several groups has no mask.
    mask = allowed.value or -1
    cores = [part for part in _parts() if part.kind == _CORE and part.processors & mask]
    return len(cores) or os.cpu_count() or 1


def _parts() -> list[_Part]:
    size = ctypes.c_uint32()
    _kernel.GetLogicalProcessorInformation(None, ctypes.byref(size))
    table = ctypes.create_string_buffer(size.value)
    if not _kernel.GetLogicalProcessorInformation(table, ctypes.byref(size)):
        return []
    return [_Part(*fields) for fields in _PART.iter_unpack(table.raw)]
