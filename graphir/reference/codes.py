"""From real values to quantized codes, and back."""

import numpy as np

from graphir.layers.base import Rounding
from graphir.tensor import Array, Quantization, TensorInfo


def dequantize(codes: Array, quantization: Quantization) -> Array:
    scale, zero = quantization.broadcast(codes.ndim)
    return np.asarray((codes.astype(np.int64) - zero).astype(np.float32) * scale)


def quantize(real: Array, info: TensorInfo, rounding: Rounding) -> Array:
    """The nearest codes of `info`, saturated. NaN becomes the zero point."""
    assert info.quantization is not None
    steps = real / info.quantization.broadcast(real.ndim)[0]
    nearest = np.rint(steps) if rounding == "half_even" else round_half_away(steps)
    return saturated_codes(nearest, info)


def saturated_codes(steps: Array, info: TensorInfo) -> Array:
    """The codes that lie whole `steps` from the zero point of `info`, or its type's limits."""
    assert info.quantization is not None
    _, zero = info.quantization.broadcast(steps.ndim)
    limits = np.iinfo(info.dtype.numpy)
    codes = np.clip(np.nan_to_num(steps) + zero, limits.min, limits.max)
    return np.asarray(codes).astype(info.dtype)


def round_half_away(x: Array) -> Array:
    """The nearest whole numbers, as C's `round` finds them."""
    fraction, whole = np.modf(x)
    return np.asarray(whole + np.trunc(2 * fraction))
