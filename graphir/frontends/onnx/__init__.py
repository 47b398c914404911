"""Reads ONNX files. Each family of operators has a module of converters."""

from graphir.frontends.onnx import (  # noqa: F401 (importing registers the converters)
    attention,
    bert,
    block_weights,
    constants,
    contributed,
    control,
    convolution,
    decoders,
    einsum,
    elementwise,
    fused,
    indexing,
    integer_products,
    microsoft,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reduction,
    resize,
    retired,
    rotary,
    sampling,
    selecting,
    spectra,
)
from graphir.frontends.onnx.reading import operator_names as operator_names
from graphir.frontends.onnx.reading import read as read
