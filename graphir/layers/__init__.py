"""The layers that a graph is made of. `docs/layers.md` lists them."""

from graphir.layers.attention import Attention
from graphir.layers.base import Arithmetic, Layer
from graphir.layers.base import Movement as Movement
from graphir.layers.block_weights import BlockProduct, DequantizeBlocks
from graphir.layers.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from graphir.layers.boundary import Boundary, Constant, Input, Output
from graphir.layers.boundary import Copy as Copy
from graphir.layers.control import If, Seed, While
from graphir.layers.custom import Custom
from graphir.layers.detection import DetectionPostProcess, NonMaxSuppression
from graphir.layers.elementwise import (
    Binary,
    Cast,
    Clip,
    Compare,
    Dequantize,
    Quantize,
    Select,
    Unary,
)
from graphir.layers.elementwise import Elementwise as Elementwise
from graphir.layers.indexing import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from graphir.layers.movement import BroadcastTo, Concat, Pad, Reshape, Slice, Tile, Transpose
from graphir.layers.normalization import BatchNorm, L2Normalize, LocalResponseNorm, Normalize
from graphir.layers.products import FullyConnected, MatMul
from graphir.layers.quantizing import DynamicQuantize, FakeQuantize
from graphir.layers.recurrent import Gru, Recurrent, Rnn
from graphir.layers.recurrent_activation import Activation
from graphir.layers.recurrent_lstm import Int8Lstm, Lstm, Uint8Lstm
from graphir.layers.reduction import ArgReduce, CumSum, Reduce, Softmax, TopK
from graphir.layers.resize import Resize
from graphir.layers.sizing import Range, ReadSizes, SizeTensor
from graphir.layers.spatial import Conv, Pool, TransposeConv

__all__ = [
    "Activation",
    "ArgReduce",
    "Arithmetic",
    "Attention",
    "BatchNorm",
    "BatchToSpace",
    "Binary",
    "BlockProduct",
    "Boundary",
    "BroadcastTo",
    "Cast",
    "Clip",
    "Compare",
    "Concat",
    "Constant",
    "Conv",
    "CumSum",
    "Custom",
    "DepthToSpace",
    "Dequantize",
    "DequantizeBlocks",
    "DetectionPostProcess",
    "DynamicQuantize",
    "FakeQuantize",
    "FullyConnected",
    "Gather",
    "GatherElements",
    "GatherNd",
    "Gru",
    "If",
    "Input",
    "Int8Lstm",
    "L2Normalize",
    "Layer",
    "LocalResponseNorm",
    "Lstm",
    "MatMul",
    "NonMaxSuppression",
    "Normalize",
    "Output",
    "Pad",
    "Pool",
    "Quantize",
    "Range",
    "ReadSizes",
    "Recurrent",
    "Reduce",
    "Reshape",
    "Resize",
    "Rnn",
    "ScatterElements",
    "ScatterNd",
    "Seed",
    "Select",
    "SizeTensor",
    "Slice",
    "Softmax",
    "SpaceToBatch",
    "SpaceToDepth",
    "Tile",
    "TopK",
    "Transpose",
    "TransposeConv",
    "Uint8Lstm",
    "Unary",
    "While",
]
