"""Neural-network inference in pure Python, compiled to vector machine code.

PYTEST_DONT_REWRITE (or pytest warns whenever graphir is imported before it starts)
"""

import importlib
from typing import TYPE_CHECKING, Any

from graphir import backends, layers, passes
from graphir.builder import GraphBuilder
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
from graphir.frontends.loading import load
from graphir.frontends.saving import save
from graphir.frontends.user_operators import operator
from graphir.graph import Graph, Node, Value
from graphir.runtime.compiler import compile
from graphir.runtime.model import Model
from graphir.runtime.streams.stream import Stream
from graphir.sizes import Dim
from graphir.tensor import DType, Quantization, TensorInfo

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """The quantizer is imported when it is first used: most programs only run models."""
    if name in ("dequantize_array", "quantize", "quantize_array"):
        return getattr(importlib.import_module("graphir.tools.quantizer"), name)
    raise AttributeError(f"module 'graphir' has no attribute {name!r}")
