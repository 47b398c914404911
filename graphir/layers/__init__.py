"""The layers that a graph is made of. `docs/layers.md` lists them."""

from graphir.layers.base import Arithmetic, Layer, Movement
from graphir.layers.blocks import DepthToSpace, SpaceToDepth
from graphir.layers.boundary import Boundary, Constant, Copy, Input, Output
from graphir.layers.elementwise import (
    Binary,
    Cast,
    Clip,
    Compare,
    Dequantize,
    Elementwise,
    Quantize,
    Select,
    Unary,
)
from graphir.layers.indexing import Gather
from graphir.layers.movement import BroadcastTo, Concat, Pad, Reshape, Slice, Tile, Transpose
from graphir.layers.normalization import BatchNorm
from graphir.layers.products import FullyConnected, MatMul
from graphir.layers.reduction import ArgReduce, Reduce, Softmax
from graphir.layers.resize import Resize
from graphir.layers.spatial import Conv, Pool, TransposeConv

__all__ = [
    "ArgReduce",
    "Arithmetic",
    "BatchNorm",
    "Binary",
    "Boundary",
    "BroadcastTo",
    "Cast",
    "Clip",
    "Compare",
    "Concat",
    "Constant",
    "Conv",
    "Copy",
    "DepthToSpace",
    "Dequantize",
    "Elementwise",
    "FullyConnected",
    "Gather",
    "Input",
    "Layer",
    "MatMul",
    "Movement",
    "Output",
    "Pad",
    "Pool",
    "Quantize",
    "Reduce",
    "Reshape",
    "Resize",
    "Select",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "Tile",
    "Transpose",
    "TransposeConv",
    "Unary",
]
