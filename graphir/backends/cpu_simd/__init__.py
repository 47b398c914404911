"""Vector machine code for the host CPU, generated through llvmlite."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphir.backends.cpu_simd.backend import CpuSimdBackend

__all__ = ["CpuSimdBackend"]


def __getattr__(name: str) -> Any:
    """A program from the cache runs without the planner."""
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.backend"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
