"""Neural-network inference in pure Python, compiled to vector machine code.

PYTEST_DONT_REWRITE (or pytest warns whenever graphir is imported before it starts)
"""

import importlib
from typing import TYPE_CHECKING, Any

from graphir import backends
from graphir.errors import (
    BackendError,
    FallbackWarning,
    FileError,
    GraphError,
    GraphirError,
    InputError,
    ShapeError,
    UnavailableError,
    UnsupportedError,
)
from graphir.runtime.compiler import compile
from graphir.runtime.model import Model
from graphir.sizes import Dim
from graphir.tensor import DType, Quantization, TensorInfo

if TYPE_CHECKING:
    from graphir import layers, passes
    from graphir.builder import GraphBuilder
    from graphir.frontends.loading import load
    from graphir.frontends.saving import save
    from graphir.frontends.user_operators import operator
    from graphir.graph import Graph, Node, Value
    from graphir.runtime.streams.stream import Stream
    from graphir.tools.quantizer import dequantize_array, quantize, quantize_array

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "DType",
    "Dim",
    "FallbackWarning",
    "FileError",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "GraphirError",
    "InputError",
    "Model",
    "Node",
    "Quantization",
    "ShapeError",
    "Stream",
    "TensorInfo",
    "UnavailableError",
    "UnsupportedError",
    "Value",
    "__version__",
    "backends",
    "compile",
    "dequantize_array",
    "layers",
    "load",
    "operator",
    "passes",
    "quantize",
    "quantize_array",
    "save",
]

# Imported when they are first used: a program that runs a cached model needs none of them.
_HOMES = {
    "Graph": "graph",
    "GraphBuilder": "builder",
    "Node": "graph",
    "Stream": "runtime.streams.stream",
    "Value": "graph",
    "dequantize_array": "tools.quantizer",
    "load": "frontends.loading",
    "operator": "frontends.user_operators",
    "quantize": "tools.quantizer",
    "quantize_array": "tools.quantizer",
    "save": "frontends.saving",
}
_MODULES = ("builder", "frontends", "graph", "layers", "passes")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"graphir.{name}")
    if name in _HOMES:
        found = globals()[name] = getattr(importlib.import_module(f"graphir.{_HOMES[name]}"), name)
        return found
    raise AttributeError(f"module 'graphir' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
