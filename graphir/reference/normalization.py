"""Kernels of the normalizations, computed in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphir.layers import BatchNorm, L2Normalize, LocalResponseNorm, Normalize
from graphir.reference.dispatch import ref_kernel
from graphir.tensor import Array


@ref_kernel
def batch_norm(layer: BatchNorm, x: Array, *parameters: Array) -> Array:
    scale, offset, mean, variance = (each.astype(np.float64) for each in parameters)
    y = (np.moveaxis(x, layer.axis, -1) - mean) * (scale / np.sqrt(variance + layer.epsilon))
    return np.moveaxis(y + offset, -1, layer.axis)


@ref_kernel
def normalize(
    layer: Normalize, x: Array, scale: Array | float = 1.0, offset: Array | float = 0.0
) -> Array:
    y = x.astype(np.float64)
    if layer.center:
        y = y - y.mean(layer.axes, keepdims=True)
    variance = np.square(y).mean(layer.axes, keepdims=True)
    return np.asarray(y / np.sqrt(variance + layer.epsilon) * scale + offset)


@ref_kernel
def l2_normalize(layer: L2Normalize, x: Array) -> Array:
    energy = np.square(x, dtype=np.float64).sum(layer.axes, keepdims=True)
    return np.asarray(x / np.sqrt(np.maximum(energy, layer.epsilon)))


@ref_kernel
def local_response_norm(layer: LocalResponseNorm, x: Array) -> Array:
    energy = np.square(x, dtype=np.float64)
    for axis in layer.axes:
        margins = layer.margins(x.shape[axis])
        padded = np.pad(energy, [margins if each == axis else (0, 0) for each in range(x.ndim)])
        energy = sliding_window_view(padded, sum(margins) + 1, axis).sum(-1)
    return np.asarray(x * (layer.bias + layer.alpha * energy) ** -layer.beta)
