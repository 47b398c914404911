"""How much arithmetic and memory traffic a layer stands for, whatever kernel runs it."""

import math

from graphir.graph import Node
from graphir.kernel.fusion import Fused
from graphir.layers import (
    Attention,
    Conv,
    FullyConnected,
    Gather,
    GatherElements,
    GatherNd,
    Layer,
    MatMul,
    Recurrent,
    Slice,
    TransposeConv,
)
from graphir.layers.block_weights import BlockProduct
from graphir.layers.products import CodeProduct
from graphir.sizes import smaller


def main_layer(node: Node[Layer]) -> Layer:
    """The node's layer, or the one that others were fused into."""
    layer = node.layer
    layer = layer.anchor if isinstance(layer, Fused) and layer.anchor else layer
    return layer.product if isinstance(layer, CodeProduct) else layer


def operations(node: Node[Layer]) -> int:
    """The multiplications and additions of a convolution or a product, by the direct method."""
    layer, inputs = main_layer(node), node.inputs
    products = 0
    if isinstance(layer, Conv | FullyConnected):
        products = node.output.info.size * math.prod(inputs[1].shape[1:])
    elif isinstance(layer, TransposeConv):
        products = math.prod(inputs[0].shape[:-1]) * inputs[1].info.size
    elif isinstance(layer, MatMul | BlockProduct):
        products = node.output.info.size * inputs[0].shape[-1]
    elif isinstance(layer, Attention):
        keys, values = inputs[1:3]
        scores = math.prod(node.output.shape[:-1]) * keys.shape[-2]
        products = scores * (keys.shape[-1] + values.shape[-1])
    elif isinstance(layer, Recurrent):
        named = layer.named(inputs)
        weights = sum(named[name].info.size for name in ("w", "r", "projection") if name in named)
        products = math.prod(named["x"].shape[:-1]) * weights
    return 2 * products


def traffic(node: Node[Layer]) -> int:
    """The bytes of its inputs, weights and outputs, each counted once."""
    read = [value.info.nbytes for value in dict.fromkeys(node.inputs)]
    written = sum(value.info.nbytes for value in node.outputs)
    if isinstance(main_layer(node), Gather | GatherElements | GatherNd | Slice):
        read[0] = smaller(read[0], written)
    return sum(read) + written
