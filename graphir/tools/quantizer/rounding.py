"""Rounds weights to codes."""

import numpy as np

from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array

BLOCK = 32
_TINY = np.finfo(np.float32).tiny
_TOP_NIBBLE = 15
_SHRINKAGES = (1.0, 0.96, 0.92, 0.88, 0.84)
# Blocks are searched so many at a time, which keeps the work in the cache.
_BLOCKS_AT_ONCE = 4096


def rows_as_int8(weights: Array, least_scales: Array | float = 0) -> tuple[Array, Array]:
    """Symmetric codes, and a scale for each index of the first axis."""
    rows = np.asarray(weights, np.float32).reshape(len(weights), -1)
    peaks = np.maximum(rows.max(1), -rows.min(1))
    scales = np.maximum(np.where(peaks > 0, peaks, peaks.max() or 1) / 127, least_scales)
    scales = np.maximum(scales, _TINY).astype(np.float32)
    codes = np.rint(rows / scales[:, None]).clip(-127, 127).astype(np.int8)
    return codes.reshape(weights.shape), scales


def rows_as_int4(weights: Array) -> tuple[Array, Array, Array]:
    """The codes, scales and zero points of a matrix, as `BlockProduct` takes them."""
    rows, size = weights.shape
    count = ceil_div(size, BLOCK)
    padded = np.zeros((rows, count * BLOCK), np.float32)
    padded[:, :size] = weights
    blocks = padded.reshape(-1, BLOCK)
    starts = range(0, len(blocks), _BLOCKS_AT_ONCE)
    parts = (_nibbles(blocks[start : start + _BLOCKS_AT_ONCE].T.copy()) for start in starts)
    codes, scales, zeros = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
    packed = np.ascontiguousarray((codes[::2] | codes[1::2] << 4).T)
    return packed.reshape(rows, count, -1), scales.reshape(rows, count), zeros.reshape(rows, count)


def _nibbles(blocks: Array) -> tuple[Array, Array, Array]:
    """Each column is a block. Of several ranges, it takes the one that fits it best."""
    low, high = blocks.min(0, initial=0), blocks.max(0, initial=0)
    widest = np.maximum(high / _TOP_NIBBLE - low / _TOP_NIBBLE, _TINY)
    zeros = np.rint(-low / widest)
    # In steps of the widest range, squares neither overflow nor vanish.
    values = blocks / widest

    def rounded(shrinkage: Array | float) -> Array:
        return np.asarray(np.rint(values / shrinkage).clip(-zeros, _TOP_NIBBLE - zeros))

    def fitted(steps: Array) -> tuple[Array, Array]:
        """The scale with the least squared error, and how much of the values it explains."""
        overlap = np.einsum("ib,ib->b", steps, values)
        scale = overlap / np.maximum(np.einsum("ib,ib->b", steps, steps), 1)
        return scale, scale * overlap

    explained = [fitted(rounded(each))[1] for each in _SHRINKAGES]
    steps = rounded(np.array(_SHRINKAGES, np.float32)[np.argmax(explained, 0)])
    return (steps + zeros).astype(np.uint8), fitted(steps)[0] * widest, zeros.astype(np.uint8)
