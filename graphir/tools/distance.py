"""How far one tensor is from another, whatever the type of each."""

import math

import numpy as np

from graphir.graph import Value
from graphir.layers import Cast
from graphir.tensor import Array, TensorInfo


def meaning(value: Value) -> TensorInfo:
    """Its type. An ONNX file's codes are plain integers, whose scale is known a layer earlier."""
    cast = value.made_by(Cast)
    if value.info.quantization is None and cast and cast.inputs[0].info.dtype is value.info.dtype:
        return cast.inputs[0].info
    return value.info


def real_values(array: Array, info: TensorInfo) -> Array:
    """In float64."""
    reals = array.astype(np.float64)
    if info.quantization is not None:
        scales, zero_points = info.quantization.broadcast(array.ndim)
        reals = (reals - zero_points) * scales
    return np.asarray(reals)


def converted(array: Array, source: TensorInfo, target: TensorInfo) -> Array:
    """The same real values, as nearly as another type holds them."""
    if source == target:
        return array
    reals = real_values(array, source)
    if target.quantization is not None:
        scales, zero_points = target.quantization.broadcast(array.ndim)
        reals = reals / scales + zero_points
    with np.errstate(all="ignore"):
        if target.dtype.is_integer:
            limits = np.iinfo(target.dtype.numpy)
            reals = np.rint(reals).clip(limits.min, limits.max)
        return np.asarray(reals).astype(target.dtype.numpy)


def magnitude(expected: Array) -> float:
    """The largest finite size in a tensor, or 1 if that is next to nothing."""
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return largest if largest > 1e-30 else 1.0


def largest_error(found: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value."""
    return float(_gaps(found, expected).max(initial=0)) / magnitude(expected)


def rms_error(found: Array, expected: Array) -> float:
    """The root mean square of the differences, as a share of the expected values'."""
    scale = magnitude(expected)
    with np.errstate(all="ignore"):
        noise = np.square(_gaps(found, expected) / scale).sum()
    signal = np.square(expected[np.isfinite(expected)] / scale).sum()
    return math.sqrt(noise / (signal or max(expected.size, 1)))


def _gaps(found: Array, expected: Array) -> Array:
    """A NaN or an infinity is either matched, or infinitely far off."""
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    with np.errstate(all="ignore"):
        gaps = np.abs(found - expected)
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
