"""Asks macOS. Level 0 is that of the fastest cores; the slow ones would hold up every barrier."""

import ctypes

from graphir.host.facts import Processor

_ARM_FEATURES = {"dotprod": "hw.optional.arm.FEAT_DotProd", "i8mm": "hw.optional.arm.FEAT_I8MM"}


def processor() -> Processor:
    features = {name: bool(_sysctl(key)) for name, key in _ARM_FEATURES.items()}
    # Apple's cores share a large cache in clusters.
    share = _sysctl("hw.perflevel0.l2cachesize") // max(_sysctl("hw.perflevel0.cpusperl2"), 1)
    is_apples = bool(_sysctl("hw.optional.arm64"))
    return Processor(features, share if is_apples else _sysctl("hw.l2cachesize"))


def allowed_cores() -> float:
    return _sysctl("hw.perflevel0.physicalcpu") or _sysctl("hw.physicalcpu")


def _sysctl(name: str) -> int:
    """0 for a name that this system lacks. A value of four bytes fills the low half."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    ask, nothing = ctypes.CDLL(None).sysctlbyname, ctypes.c_size_t(0)
    failed = ask(name.encode(), ctypes.byref(value), ctypes.byref(size), None, nothing)
    return 0 if failed else value.value
