"""The kernel of Resize, whose `taps` say what to sample."""

import numpy as np

from graphir.layers import Resize
from graphir.reference.dispatch import ref_kernel
from graphir.reference.numbers import convert
from graphir.tensor import Array


@ref_kernel
def resize(layer: Resize, x: Array) -> Array:
    y, outside = x, np.zeros((), bool)
    for axis in layer.resampled_axes(x.shape):
        indices, weights = layer.taps(axis, x.shape[axis])
        along_axis = (-1, *[1] * (x.ndim - 1 - axis))
        if layer.method == "nearest":
            y = y.take(indices[:, 0], axis)
        else:
            taps = zip(indices.T, weights.T, strict=True)
            y = np.asarray(sum(y.take(i, axis) * w.reshape(along_axis) for i, w in taps))
        outside = outside | ~weights.any(axis=1).reshape(along_axis)
    return np.where(outside, convert(layer.extrapolation, y.dtype), y)
