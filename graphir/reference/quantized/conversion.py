"""Layers that keep real values and may change their encoding."""

import numpy as np

from graphir.layers import Clip, Concat, Quantize
from graphir.reference.codes import quantize, round_half_away
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized.fixed_point import Multiplier
from graphir.reference.quantized.operands import (
    Encoding,
    centred,
    fixed_point_output,
    output_of,
    scale_of,
)
from graphir.tensor import Array


@stored_kernel
def quantize_or_requantize(layer: Quantize, x: StoredTensor) -> Array:
    if (y := fixed_point_output(layer, x)) is None:
        return quantize(x.real, output_of(layer, x), layer.rounding)
    return y.codes(Multiplier.of(scale_of(x) / y.scale).rescale(centred(x)))


@stored_kernel
def clip(layer: Clip, x: StoredTensor) -> Array | None:
    if (y := fixed_point_output(layer, x)) is None:
        return None
    bounds = np.array([layer.low, layer.high], np.float32)
    low, high = y.codes(round_half_away(bounds / y.scale)).astype(y.dtype)
    if y == Encoding.of(x.info):
        return np.asarray(np.clip(x.data, low, high))
    steps = Multiplier.of(scale_of(x) / y.scale).rescale(centred(x))
    return np.asarray(np.clip(y.codes(steps), low, high))


@stored_kernel
def concat(layer: Concat, *parts: StoredTensor) -> Array | None:
    quantization = output_of(layer, *parts).quantization
    if all(x.info.quantization == quantization for x in parts):
        return np.concatenate([x.data for x in parts], layer.axis)
    if (y := fixed_point_output(layer, *parts)) is None:
        return None
    return np.concatenate([_joined(x, y) for x in parts], layer.axis)


def _joined(x: StoredTensor, y: Encoding) -> Array:
    encoding = Encoding.of(x.info)
    ratio = np.float32(encoding.scale) * np.float32(1 / y.scale)
    return y.codes(round_half_away(x.data * ratio - encoding.zero * ratio))
