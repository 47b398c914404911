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
    scale, zero = info.quantization.broadcast(real.ndim)
    steps = np.nan_to_num(real / scale).astype(np.float64)
    nearest = np.rint(steps) if rounding == "half_even" else round_half_away(steps)
    limits = np.iinfo(info.dtype.numpy)
    return np.asarray(np.clip(nearest + zero, limits.min, limits.max)).astype(info.dtype)


def round_half_away(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))
