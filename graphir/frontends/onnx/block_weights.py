"""ONNX Runtime's operators on block-quantized weights."""

import math
from typing import Literal

import numpy as np

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.block_weights import dequantized_blocks
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import Gather, Pad
from graphir.layers.block_weights import BlockCoded, BlockProduct, DequantizeBlocks
from graphir.sizes import same
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, Shape

_INT8_INPUTS = 4
"""The `accuracy_level` that lets the input be rounded to 8 bits."""


@converts("com.microsoft.MatMulNBits")
def matmul_of_blocks(
    op: Operator,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    input_bits = 8 if accuracy_level == _INT8_INPUTS else 16
    layer = BlockProduct(bits=bits, block=block_size, input_bits=input_bits)
    # The layer takes an open size for whole blocks.
    if not a.info.rank or not same(int(a.shape[-1]) if k % block_size else a.shape[-1], k):
        raise ShapeError(f"K is {k}, but the input is {a.info}")
    if bias is not None and bias.shape != (n,):
        raise ShapeError(f"N is {n}, but the bias is {bias.info}")
    if g_idx is not None and (
        g_idx.size < k or (g_idx.flat[:k] != np.arange(k) // block_size).any()
    ):
        raise UnsupportedError("g_idx reorders the blocks; quantize it without activation order")
    blocks = (n, ceil_div(k, block_size))
    codes = _shaped("codes", b, (*blocks, block_size * bits // 8))
    zeros = _zero_points(op, layer, zero_points, blocks)
    y = op.add(layer, a, codes, _shaped("scales", scales, blocks), zeros)
    return y if bias is None else y + bias


@converts("com.microsoft.GatherBlockQuantized")
def gather_of_blocks(
    op: Operator,
    data: Value,
    indices: Value,
    scales: Array,
    zero_points: Array | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
) -> Value:
    axis = data.info.axis(quantize_axis)
    if op.call.has_nibbles:
        table = dequantized_blocks(
            op.graph, op.evaluate(data), scales, zero_points, axis, block_size
        )
    elif axis == data.info.rank - 1:
        layer = DequantizeBlocks(bits=bits, block=block_size, size=data.shape[-1] * 8 // bits)
        table = _dequantized_bytes(op, layer, data, scales, zero_points)
    else:
        raise UnsupportedError(f"packed codes have their blocks along the last axis, not {axis}")
    return op.add(Gather(axis=data.info.axis(gather_axis)), table, indices)


def _dequantized_bytes(
    op: Operator, layer: DequantizeBlocks, data: Value, scales: Array, zero_points: Array | None
) -> Value:
    *rows, given = data.shape
    blocks, width = (*rows, ceil_div(layer.size, layer.block)), layer.block * layer.bits // 8
    if missing := -given % width:
        data = op.add(Pad(padding=(*[(0, 0)] * len(rows), (0, missing))), data)
    zeros = _zero_points(op, layer, zero_points, blocks)
    return op.add(layer, data.reshape((*blocks, width)), op.constant(scales), zeros)


def _shaped(name: str, x: Value, shape: Shape) -> Value:
    """Older files give these flat."""
    if x.info.size != math.prod(shape) or (x.info.rank == len(shape) and x.shape != shape):
        raise FileError(f"its attributes need {name} of shape {shape}, but {x.name!r} is {x.info}")
    return x if x.shape == shape else x.reshape(shape)


def _zero_points(
    op: Operator, layer: BlockCoded, given: Array | None, shape: Shape
) -> Value | None:
    """One for each block. As bytes they are packed like the codes, a row at a time."""
    if given is None:
        return None
    if given.dtype != DType.UINT8:
        return _shaped("zero points", op.constant(given), shape)
    *rows, blocks = shape
    packed = (*rows, ceil_div(blocks * layer.bits, 8))
    if given.size != math.prod(packed):
        raise FileError(f"its attributes need zero points of shape {packed}, not {given.shape}")
    apart = given.reshape(*packed, 1) >> np.arange(0, 8, layer.bits, dtype=np.uint8)
    return op.constant(apart.reshape(*rows, -1)[..., :blocks] & (2**layer.bits - 1))
