"""Kernels of the layers that work out their own quantization, in float32."""

import numpy as np

from graphir.layers import DynamicQuantize, FakeQuantize
from graphir.reference.codes import round_half_away
from graphir.reference.dispatch import ref_kernel
from graphir.reference.numbers import convert
from graphir.tensor import Array, DType


@ref_kernel
def dynamic_quantize(layer: DynamicQuantize, x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = convert(np.rint(-low / scale), DType.UINT8.numpy)
    return convert(np.rint(x / scale) + zero_point, DType.UINT8.numpy), scale, zero_point


@ref_kernel
def fake_quantize(layer: FakeQuantize, x: Array) -> Array:
    first, last = int(layer.narrow_range), 2**layer.bits - 1
    low, high = np.array([layer.low, layer.high], np.float32)
    step = (high - low) / (last - first)
    zero_point = np.clip(round_half_away(first - low / step), first, last).astype(np.float32)
    low, high = (first - zero_point) * step, (last - zero_point) * step
    steps = round_half_away((np.clip(x, low, high) - low) * (1 / step)).astype(x.dtype)
    return np.asarray(steps * step + low)
