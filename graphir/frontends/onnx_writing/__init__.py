"""Writes a Graph as an ONNX file. `docs/writing-onnx.md` says what becomes of each layer."""

from graphir.frontends.onnx_writing import (  # noqa: F401 (they register their writers)
    control,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    quantized,
    recurrent,
    reduction,
    resize,
    spatial,
)
from graphir.frontends.onnx_writing.model import write_onnx as write_onnx
