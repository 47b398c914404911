"""Layers that combine many elements. Maxima and minima need no arithmetic of their own."""

import math

import numpy as np

from graphir.layers import L2Normalize, Pool, Reduce
from graphir.reference.codes import round_half_away
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized.fixed_point import Multiplier, inverse_sqrt
from graphir.reference.quantized.operands import (
    Encoding,
    centred,
    fixed_point_output,
    in_float64,
    output_of,
    scale_of,
)
from graphir.tensor import Array, DType, Shape


@stored_kernel
def pool(layer: Pool, x: StoredTensor) -> Array | None:
    infos = x.info, output_of(layer, x)
    if layer.function != "average" or any(
        info.quantization is None or len(info.quantization.scales) > 1 for info in infos
    ):
        return None
    source, y = map(Encoding.of, infos)
    mean = np.nan_to_num(in_float64(layer, centred(x)))
    if layer.rounding == "fixed_point" and y == source:
        # The zero point comes first: halves round away from code 0, not from the real 0.
        return round_half_away(mean + y.zero)
    nearest = np.rint if layer.rounding == "half_even" else round_half_away
    return y.codes(nearest(mean * (source.scale / y.scale)))


@stored_kernel
def reduce(layer: Reduce, x: StoredTensor) -> Array | None:
    y = fixed_point_output(layer, x)
    if y is None or x.info.size == 0 or layer.function in ("max", "min"):
        return None
    if layer.function == "prod":
        if y.dtype is DType.UINT8:
            return None
        steps = _product(centred(x), layer.axes, scale_of(x), y)
    else:
        multiplier = Multiplier.of(scale_of(x) / y.scale)
        if layer.function == "mean":
            multiplier = _over(multiplier, math.prod(x.info.shape[axis] for axis in layer.axes))
        steps = multiplier.rescale(centred(x).sum(layer.axes))
    return y.codes(steps).reshape(output_of(layer, x).shape)


@stored_kernel
def l2_normalize(layer: L2Normalize, x: StoredTensor) -> Array | None:
    y = fixed_point_output(layer, x)
    if y is None or y.dtype is DType.INT16 or not y.is_about(1 / 128, y.lowest + 128):
        return None
    steps = centred(x)
    inverse_norm = inverse_sqrt((steps * steps).sum(layer.axes, keepdims=True))
    if y.dtype is DType.UINT8:
        return y.codes(inverse_norm.rescale(steps << 7))
    return y.codes(inverse_norm.shifted(7).rescale(steps))


def _over(multiplier: Multiplier, count: int) -> Multiplier:
    shift = min(count.bit_length() - 1, 32, 31 + int(multiplier.exponent))
    return Multiplier((multiplier.mantissa << shift) // count, multiplier.exponent - shift)


def _product(x: Array, axes: Shape, scale: float, y: Encoding) -> Array:
    """Rescales after each of n factors by the n-th root of the whole factor, to stay in range."""
    leading = np.moveaxis(x, sorted(axes), range(len(axes)))
    factors = leading.reshape(-1, *leading.shape[len(axes) :])
    multiplier = Multiplier.of(scale / y.scale ** (1 / len(factors)))
    product = factors[0]
    for factor in factors[1:]:
        product = multiplier.rescale_wide(product * factor)
    return multiplier.rescale_wide(product)
