"""Kernels of the layers that slide a window."""

import math
from collections.abc import Iterator

import numpy as np

from graphir.layers import Conv, Pool, TransposeConv
from graphir.layers.spatial import Windowed, reach
from graphir.reference.dispatch import ref_kernel
from graphir.reference.numbers import limits, matmul
from graphir.tensor import Array, Shape


@ref_kernel
def conv(layer: Conv, x: Array, w: Array, bias: Array | None = None) -> Array:
    window = w.shape[1:-1]
    counts = layer.output_sizes(x.shape[1:-1], window)
    padded = np.pad(x, ((0, 0), *layer.padding, (0, 0)))
    y = np.zeros((len(x), *counts, len(w)), np.result_type(x, w))
    for tap, places in _taps(layer, window, counts):
        y += _mix_channels(padded[:, *places], np.moveaxis(w, 0, -2)[tap], layer.groups)
    return y if bias is None else y + bias


@ref_kernel
def transpose_conv(layer: TransposeConv, x: Array, w: Array, bias: Array | None = None) -> Array:
    sizes, window = x.shape[1:-1], w.shape[1:-1]
    axes = list(zip(layer.output_sizes(sizes, window), layer.padding, strict=True))
    # The output, with the margins that positive padding cuts off.
    canvas_sizes = (max(before, 0) + size + max(after, 0) for size, (before, after) in axes)
    canvas = np.zeros((len(x), *canvas_sizes, len(w)), np.result_type(x, w))
    reached = canvas[:, *(slice(max(-before, 0), None) for before, _ in layer.padding)]
    for tap, places in _taps(layer, window, sizes):
        reached[:, *places] += _mix_channels(x, np.moveaxis(w, 0, -2)[tap], layer.groups)
    y = canvas[:, *(slice(max(before, 0), max(before, 0) + size) for size, (before, _) in axes)]
    return y if bias is None else y + bias


def _taps(
    layer: Windowed, window: Shape, counts: Shape
) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each position within the window, with the places it visits as the window slides."""
    for tap in np.ndindex(window):
        axes = zip(tap, layer.dilations, layer.strides, counts, strict=True)
        yield tap, tuple(slice(i * d, i * d + count * s, s) for i, d, s, count in axes)


def _mix_channels(x: Array, w: Array, groups: int) -> Array:
    """Each pixel of x [..., C] times w [O, C / groups], group by group."""
    outputs, depth = w.shape
    pixels = x.reshape(math.prod(x.shape[:-1]), groups, depth)
    filters = np.ascontiguousarray(w).reshape(groups, outputs // groups, depth)
    if depth == 1:
        y = pixels * filters[..., 0]
    else:
        y = matmul(pixels.swapaxes(0, 1), filters.mT).swapaxes(0, 1)
    return np.asarray(y.reshape(*x.shape[:-1], outputs))


@ref_kernel
def pool(layer: Pool, x: Array) -> Array:
    if layer.function == "max":
        lowest, _ = limits(x.dtype)
        return combine_windows(layer, x, np.maximum, lowest, lowest)
    terms = x.astype(np.float64) ** (2 if layer.function == "l2" else 1)
    mean = combine_windows(layer, terms, np.add) / window_counts(layer, x.shape)
    return np.asarray(np.sqrt(mean) if layer.function == "l2" else mean)


def window_counts(layer: Pool, shape: Shape) -> Array:
    """The divisor of each window's mean, shaped to broadcast against the output."""
    cells = np.ones((1, *shape[1:-1], 1), np.int64)
    return combine_windows(layer, cells, np.add, padding=int(layer.count_padding))


def combine_windows(
    layer: Pool, x: Array, combine: np.ufunc, padding: float = 0, overhang: float = 0
) -> Array:
    """Combines each window, one axis at a time. Cells outside x hold the two given values."""
    counts = layer.output_sizes(x.shape[1:-1], layer.window, layer.ceil)
    axes = zip(counts, layer.window, layer.strides, layer.dilations, strict=True)
    x = np.pad(x, ((0, 0), *layer.padding, (0, 0)), constant_values=np.array(padding, x.dtype))
    for axis, (count, size, stride, dilation) in enumerate(axes, start=1):
        rows = np.moveaxis(x, axis, 0)
        missing = (count - 1) * stride + reach(size, dilation) - len(rows)
        if missing > 0:
            rows = np.concatenate([rows, np.full((missing, *rows.shape[1:]), overhang, x.dtype)])
        total = rows[::stride][:count].copy()
        for tap in range(1, size):
            combine(total, rows[tap * dilation :: stride][:count], out=total)
        x = np.moveaxis(total, 0, axis)
    return x
