"""Other runtimes' Python interfaces, built on graphir's public one."""

from graphir.compat import litert, onnxruntime
from graphir.compat.installing import install

__all__ = ["install", "litert", "onnxruntime"]
