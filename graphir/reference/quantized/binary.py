"""Element-wise layers of two tensors."""

from collections.abc import Callable

import attrs
import numpy as np

from graphir.layers import Binary, Compare
from graphir.reference.dispatch import StoredTensor, compute, stored_kernel
from graphir.reference.quantized.fixed_point import Multiplier, bit_length, reciprocal
from graphir.reference.quantized.operands import (
    Encoding,
    centred,
    fixed_point_output,
    follows_tflite,
    scale_of,
)
from graphir.tensor import Array, DType, TensorInfo


@stored_kernel
def binary(layer: Binary, a: StoredTensor, b: StoredTensor) -> Array | None:
    if layer.function not in _STEPS or (y := fixed_point_output(layer, a, b)) is None:
        return None
    steps = _STEPS[layer.function](a, b, y)
    return None if steps is None else y.codes(steps)


@stored_kernel
def compare(layer: Compare, a: StoredTensor, b: StoredTensor) -> Array | None:
    """TFLite compares the real values rounded to 1/256, and takes only scales under 1."""
    if not follows_tflite(layer, a.info, b.info) or max(scale_of(a), scale_of(b)) >= 1:
        return None
    # LiteRT orders int16 codes without looking at their scales.
    if a.info.dtype is DType.INT16 and layer.function not in ("equal", "not_equal"):
        return None
    sides = [
        StoredTensor(
            Multiplier.of(scale_of(x)).rescale(centred(x) << 8), TensorInfo(x.info.shape, "int64")
        )
        for x in (a, b)
    ]
    return compute(layer, sides, layer.infer(a.info, b.info))[0]


def _common_scale(a: StoredTensor, b: StoredTensor, extra_bits: int) -> tuple[Array, Array, float]:
    """Both tensors in steps of one finer scale, and that scale."""
    coarse = 2 * max(scale_of(a), scale_of(b))
    u, v = (Multiplier.of(scale_of(x) / coarse).rescale(centred(x) << extra_bits) for x in (a, b))
    return u, v, coarse / 2**extra_bits


def _add(a: StoredTensor, b: StoredTensor, y: Encoding, sign: int = 1) -> Array | None:
    u, v, scale = _common_scale(a, b, 15 if y.dtype is DType.INT16 else 20)
    if scale >= y.scale:
        return None
    return Multiplier.of(scale / y.scale).rescale(u + sign * v)


def _sub(a: StoredTensor, b: StoredTensor, y: Encoding) -> Array | None:
    return _add(a, b, y, -1)


def _squared_difference(a: StoredTensor, b: StoredTensor, y: Encoding) -> Array | None:
    if y.dtype is not DType.INT8:
        return None
    u, v, scale = _common_scale(a, b, 7)
    return Multiplier.of(scale * scale / y.scale).rescale((u - v) ** 2)


def _mul(a: StoredTensor, b: StoredTensor, y: Encoding) -> Array:
    return Multiplier.of(scale_of(a) * scale_of(b) / y.scale).rescale(centred(a) * centred(b))


def _div(a: StoredTensor, b: StoredTensor, y: Encoding) -> Array:
    divisor = centred(b)
    dividend = np.where(divisor < 0, -centred(a), centred(a))
    inverse = reciprocal(np.maximum(np.abs(divisor), 1), 31)
    headroom = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
    quotient = attrs.evolve(inverse, exponent=headroom).rescale(dividend)
    factor = Multiplier.of(scale_of(a) / (scale_of(b) * y.scale))
    steps = factor.shifted(inverse.exponent - headroom).rescale(quotient)
    # Division by zero saturates, as an infinity would.
    return np.where(divisor == 0, np.sign(dividend) << 31, steps)


def _prelu(x: StoredTensor, slope: StoredTensor, y: Encoding) -> Array:
    steps = centred(x)
    kept = Multiplier.of(scale_of(x) / y.scale).rescale(steps)
    return np.where(steps >= 0, kept, _mul(x, slope, y))


# Each gives the result in steps of the output's scale, or None where TFLite has no answer.
_STEPS: dict[str, Callable[[StoredTensor, StoredTensor, Encoding], Array | None]] = {
    "add": _add,
    "sub": _sub,
    "squared_difference": _squared_difference,
    "mul": _mul,
    "div": _div,
    "prelu": _prelu,
}
