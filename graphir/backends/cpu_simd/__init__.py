"""Vector machine code for the host CPU, generated through llvmlite."""

from graphir.backends.cpu_simd.backend import CpuSimdBackend

__all__ = ["CpuSimdBackend"]
