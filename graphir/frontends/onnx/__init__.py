"""Reads ONNX files. Each family of operators has a module of converters."""

from graphir.frontends.onnx import (  # noqa: F401 (importing registers the converters)
    constants,
    convolution,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    recurrent,
    reduction,
    resize,
)
from graphir.frontends.onnx.reading import operator_names, read

__all__ = ["operator_names", "read"]
