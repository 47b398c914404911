"""Rules that keep weights of a few bits packed, where a file dequantizes them before their use."""

from typing import NamedTuple

import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    BlockProduct,
    Dequantize,
    DequantizeBlocks,
    FullyConnected,
    Gather,
    MatMul,
    Transpose,
)
from graphir.rewriting.rules import Rewriter, rule
from graphir.sizes.multiples import round_up
from graphir.tensor import Array

# Smaller weights are in the cache anyway.
_FEWEST_WEIGHTS = 4096
# A row that is one block is filled up to a multiple of this, which kernels can step through.
_ROW_MULTIPLE = 32


class PackedBlocks(NamedTuple):
    bits: int
    block: int
    arrays: list[Array]
    """The codes, the scales, and the zero points unless they are the default."""


def packed_blocks(codes: Array, scales: Array, zeros: Array, block: int) -> PackedBlocks:
    """8-bit integers with blocks along their last axis, in 4 bits if they fit."""
    *rows, size = codes.shape
    if block >= size:
        block = round_up(size, _ROW_MULTIPLE)
    bits = 4 if block % 2 == 0 and _fit_nibbles(codes) and _fit_nibbles(zeros) else 8
    centre = 2 ** (bits - 1)
    shift = np.uint8(centre if codes.dtype == np.int8 else 0)
    whole = np.zeros((*rows, scales.shape[-1] * block), np.uint8)
    np.add(codes.view(np.uint8), shift, out=whole[..., :size])
    packed = whole if bits == 8 else whole[..., ::2] | whole[..., 1::2] << 4
    arrays = [packed.reshape(*scales.shape, block * bits // 8), scales]
    zeros = zeros.view(np.uint8) + shift
    return PackedBlocks(bits, block, arrays if (zeros == centre).all() else [*arrays, zeros])


def _fit_nibbles(codes: Array) -> bool:
    low = -8 if codes.dtype == np.int8 else 0
    # The first row settles it for most 8-bit weights.
    return all(low <= each.min() and each.max() < low + 16 for each in (codes[:1], codes))


@rule
def multiply_blocks(node: Node[FullyConnected | MatMul], edit: Rewriter) -> Value | None:
    """A product of floats and weights that are dequantized by blocks, or from 4 bits."""
    x, w, *bias = node.inputs
    if w.info.rank != 2 or not x.info.dtype.is_float or not w.info.size:
        return None
    turned = isinstance(node.layer, MatMul)
    while (transpose := w.made_by(Transpose)) is not None:
        (w,), turned = transpose.inputs, turned ^ (transpose.layer.perm == (1, 0))
    if (source := w.made_by(DequantizeBlocks)) is not None and not turned:
        bits, block, stored = source.layer.bits, source.layer.block, list(source.inputs)
    elif not x.made_by(Dequantize) and (packed := _nibbles_by_channel(w, turned)) is not None:
        bits, block, stored = packed.bits, packed.block, [*map(edit.constant, packed.arrays)]
    else:
        return None
    y = edit.add(BlockProduct(bits=bits, block=block), x, *stored)
    return y + bias[0] if bias else y


def _nibbles_by_channel(w: Value, turned: bool) -> PackedBlocks | None:
    """Constant weights of 4 bits with one scale for each output, as rows of one block."""
    if (source := w.made_by(Dequantize)) is None or w.info.size < _FEWEST_WEIGHTS:
        return None
    (given,) = source.inputs
    codes, quantization = given.constant, given.info.quantization
    if codes is None or quantization is None or quantization.axis not in (None, int(turned)):
        return None
    scales, zeros = quantization.broadcast(2)
    if codes.itemsize > 1 or not _fit_nibbles(codes):
        return None
    codes, scales, zeros = (each.T if turned else each for each in (codes, scales, zeros))
    scales, zeros = (np.broadcast_to(each, (len(codes), 1)) for each in (scales, zeros))
    return packed_blocks(codes, scales, zeros.astype(codes.dtype), codes.shape[1])


@rule
def gather_blocks(node: Node[Gather], edit: Rewriter) -> Value | None:
    """Only the rows that are picked need to be dequantized."""
    table, indices = node.inputs
    source = table.made_by(DequantizeBlocks)
    if source is None or node.layer.axis == table.info.rank - 1:
        return None
    return edit.add(source.layer, *(edit.add(node.layer, x, indices) for x in source.inputs))
