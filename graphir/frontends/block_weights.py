"""Packs the block-quantized weights that a file gives one code at a time."""

import numpy as np

from graphir.errors import ShapeError
from graphir.graph import Graph, Value
from graphir.layers import DequantizeBlocks
from graphir.passes.block_weights import packed_blocks
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array


def dequantized_blocks(
    graph: Graph, codes: Array, scales: Array, zeros: Array | None, axis: int, block: int
) -> Value:
    """scales * (codes - zeros), for 8-bit integers with a scale for each `block` along `axis`."""
    if block < 1:
        raise ShapeError(f"a block cannot have {block} codes")
    size = codes.shape[axis]
    blocks = (*codes.shape[:axis], ceil_div(size, block), *codes.shape[axis + 1 :])
    for name, given in (("scales", scales), ("zero points", zeros)):
        if given is not None and given.shape != blocks:
            raise ShapeError(f"blocks of {block} need {name} {blocks}, not {given.shape}")
    if zeros is not None and zeros.dtype != codes.dtype:
        raise ShapeError(f"codes of {codes.dtype} cannot have zero points of {zeros.dtype}")
    order = [*range(axis), *range(axis + 1, codes.ndim), axis]
    zeros = np.zeros(blocks, codes.dtype) if zeros is None else zeros
    codes, scales, zeros = (each.transpose(order) for each in (codes, scales, zeros))
    stored = packed_blocks(codes, scales, zeros, block)
    layer = DequantizeBlocks(bits=stored.bits, block=stored.block, size=size)
    real = graph.add(layer, *map(graph.constant, stored.arrays))
    return real if axis == codes.ndim - 1 else real.transpose(np.argsort(order).tolist())
