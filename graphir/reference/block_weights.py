"""Kernels of the layers that read block-quantized weights."""

import numpy as np

from graphir.layers import BlockProduct, DequantizeBlocks, FullyConnected
from graphir.reference.dispatch import ref_kernel
from graphir.reference.products import fully_connected
from graphir.tensor import Array


@ref_kernel
def dequantize_blocks(
    layer: DequantizeBlocks, codes: Array, scales: Array, zeros: Array | None = None
) -> Array:
    *rows, blocks = scales.shape
    apart = codes[..., None] >> np.arange(0, 8, layer.bits, dtype=np.uint8) & (2**layer.bits - 1)
    real: Array = apart.reshape(*rows, blocks, layer.block).astype(scales.dtype)
    real -= 2 ** (layer.bits - 1) if zeros is None else zeros[..., None]
    real *= scales[..., None]
    return real.reshape(*rows, blocks * layer.block)[..., : layer.size]


@ref_kernel
def block_product(
    layer: BlockProduct, x: Array, codes: Array, scales: Array, zeros: Array | None = None
) -> Array:
    stored = DequantizeBlocks(bits=layer.bits, block=layer.block, size=x.shape[-1])
    weights = dequantize_blocks(stored, codes, scales.astype(x.dtype), zeros)
    return np.asarray(fully_connected(FullyConnected(), x, weights))
