"""Kernels that rearrange stored numbers.

Every size is spelt out, since numpy cannot solve -1 for an empty tensor.
"""

import itertools
import math

import numpy as np

from graphir.layers import (
    BatchToSpace,
    BroadcastTo,
    Concat,
    DepthToSpace,
    Pad,
    Reshape,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Tile,
    Transpose,
)
from graphir.layers.spatial import Padding
from graphir.reference.codes import quantize
from graphir.reference.dispatch import StoredTensor, ref_kernel, stored_kernel
from graphir.reference.numbers import convert
from graphir.tensor import Array, Shape


@stored_kernel
def reshape(layer: Reshape, x: StoredTensor) -> Array:
    return x.data.reshape(layer.shape)


@stored_kernel
def transpose(layer: Transpose, x: StoredTensor) -> Array:
    return x.data.transpose(layer.perm)


@stored_kernel
def strided_slice(layer: Slice, x: StoredTensor) -> Array:
    onward = tuple(slice(a, None, step) for a, step in zip(layer.starts, layer.steps, strict=True))
    return np.asarray(x.data[onward][tuple(map(slice, layer.sizes))])


@ref_kernel
def concat(layer: Concat, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@stored_kernel
def tile(layer: Tile, x: StoredTensor) -> Array:
    return np.tile(x.data, layer.repeats)


@stored_kernel
def broadcast_to(layer: BroadcastTo, x: StoredTensor) -> Array:
    return np.broadcast_to(x.data, layer.shape)


@stored_kernel
def pad(layer: Pad, x: StoredTensor) -> Array:
    if layer.mode == "constant" or not layer.padding:
        return _surround(x, layer.padding, layer.value)
    return np.pad(x.data, layer.padding, layer.mode)


def _surround(x: StoredTensor, padding: Padding, value: float) -> Array:
    """x amid the stored number for the real `value`."""
    if x.info.quantization is None:
        filler = convert(value, x.data.dtype)
    else:
        filler = quantize(np.full((1,) * x.info.rank, value, np.float32), x.info, "fixed_point")
    axes = list(zip(x.info.shape, padding, strict=True))
    y = np.full([size + sum(pair) for size, pair in axes], filler)
    y[tuple(slice(before, before + size) for size, (before, _) in axes)] = x.data
    return y


@stored_kernel
def space_to_depth(layer: SpaceToDepth, x: StoredTensor) -> Array:
    b = layer.block
    return np.concatenate([x.data[:, i::b, j::b] for i, j in np.ndindex(b, b)], axis=3)


@stored_kernel
def depth_to_space(layer: DepthToSpace, x: StoredTensor) -> Array:
    n, h, w, depth = x.info.shape
    b = layer.block
    c = depth // (b * b)
    y = np.empty((n, h * b, w * b, c), x.data.dtype)
    for k, (i, j) in enumerate(np.ndindex(b, b)):
        channels = slice(k, None, b * b) if layer.channels_first else slice(k * c, (k + 1) * c)
        y[:, i::b, j::b] = x.data[..., channels]
    return y


@stored_kernel
def space_to_batch(layer: SpaceToBatch, x: StoredTensor) -> Array:
    untouched = [(0, 0)] * (x.info.rank - 1 - len(layer.blocks))
    padded = _surround(x, ((0, 0), *layer.padding, *untouched), 0.0)
    return np.concatenate([padded[:, *grid] for grid in _grids(layer.blocks)])


@stored_kernel
def batch_to_space(layer: BatchToSpace, x: StoredTensor) -> Array:
    parts = np.split(x.data, math.prod(layer.blocks))
    stretch = itertools.zip_longest(parts[0].shape, (1, *layer.blocks), fillvalue=1)
    y = np.empty([size * block for size, block in stretch], x.data.dtype)
    for grid, part in zip(_grids(layer.blocks), parts, strict=True):
        y[:, *grid] = part
    return y[:, *(slice(before, -after or None) for before, after in layer.crops)]


def _grids(blocks: Shape) -> list[tuple[slice, ...]]:
    """For each offset within a block, the slices that pick it from every block."""
    return list(itertools.product(*([slice(i, None, b) for i in range(b)] for b in blocks)))
