"""Element-wise layers on codes: TFLite's integer arithmetic, and quicker ways to get near it.

Each function gives the output's codes, or None where the real values are to be used instead.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr, select
from graphir.kernel.integers import bit_length
from graphir.kernel.quantized.codes import Encoding, follows_tflite, has_one_scale
from graphir.kernel.quantized.fixed_point import Multiplier, reciprocal
from graphir.layers import Binary, Clip, Compare, Layer, Quantize, Select
from graphir.tensor import DType, TensorInfo

# With a larger factor between two scales, float32 could miss the result by more than a step.
_LARGEST_QUICK_FACTOR = 32


class ScaledCounts(NamedTuple):
    """Real values, as integer counts of a scale."""

    number: Expr
    scale: float

    @staticmethod
    def of(codes: Expr, info: TensorInfo) -> "ScaledCounts":
        encoding = Encoding.of(info)
        return ScaledCounts(encoding.steps(codes), encoding.scale)

    def rescaled(self, scale: float) -> Expr:
        """The count in another scale. A factor of 1 only changes counts that fill an int32."""
        if scale == self.scale and self.number.dtype is DType.INT32:
            return self.number
        return Multiplier.of(self.scale / scale).rescale(self.number)


def exact_codes(
    layer: Layer, xs: Sequence[Expr], inputs: Sequence[TensorInfo], output: TensorInfo
) -> Expr | None:
    # The last two inputs leave out Select's condition.
    same_encoding = {info.quantization for info in inputs[-2:]} == {output.quantization}
    if same_encoding and output.dtype.itemsize <= 2:
        match layer:
            case Select():
                return select(*xs)
            case Binary(function="maximum" | "minimum" as name):
                return (fn.maximum if name == "maximum" else fn.minimum)(*xs)
    if isinstance(layer, Quantize) and follows_tflite(layer.rounding, *inputs, output, int32=True):
        y = Encoding.of(output)
        return y.codes(ScaledCounts.of(xs[0], inputs[0]).rescaled(y.scale))
    if not isinstance(layer, Binary | Clip) or not follows_tflite(layer.rounding, *inputs, output):
        return None
    y, steps = Encoding.of(output), list(map(ScaledCounts.of, xs, inputs))
    if isinstance(layer, Clip):
        codes = xs[0] if Encoding.of(inputs[0]) == y else y.codes(steps[0].rescaled(y.scale))
        return _clip(layer, codes, y)
    result = _BINARY[layer.function](*steps, y) if layer.function in _BINARY else None
    return None if result is None else y.codes(result)


def quick_codes(
    layer: Layer, xs: Sequence[Expr], inputs: Sequence[TensorInfo], output: TensorInfo
) -> Expr | None:
    """In float32, and at most one step from the exact codes."""
    if not isinstance(layer, Binary) or not has_one_scale(*inputs, output):
        return None
    y, (a, b) = Encoding.of(output), map(ScaledCounts.of, xs, inputs)
    u, v = (each.number.cast(DType.FLOAT32) for each in (a, b))
    if layer.function == "mul" and y.dtype.itemsize <= 2:
        factors = [a.scale * b.scale / y.scale]
        steps = u * v * factors[0]
    elif layer.function in ("add", "sub") and y.dtype.itemsize <= 2:
        factors = [a.scale / y.scale, b.scale / y.scale]
        steps = fn.multiply_add(
            u, factors[0], v * (factors[1] if layer.function == "add" else -factors[1])
        )
    else:
        return None
    return y.nearest(steps, layer.rounding) if max(factors) <= _LARGEST_QUICK_FACTOR else None


def compared(layer: Compare, xs: Sequence[Expr], inputs: Sequence[TensorInfo]) -> list[Expr] | None:
    """What TFLite compares: the real values in steps of 1/256, where the scales are under 1."""
    if not follows_tflite(layer.rounding, *inputs):
        return None
    sides = list(map(ScaledCounts.of, xs, inputs))
    ordered = layer.function not in ("equal", "not_equal")
    if max(side.scale for side in sides) >= 1 or (ordered and inputs[0].dtype is DType.INT16):
        return None
    return [Multiplier.of(side.scale).rescale(side.number << 8) for side in sides]


def _clip(layer: Clip, codes: Expr, y: Encoding) -> Expr:
    with np.errstate(over="ignore"):
        steps = (np.array([layer.low, layer.high], np.float32) / y.scale).astype(np.float64)
    low, high = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + y.zero, *limits(y.dtype))
    return fn.clip(codes, int(low), int(high))


def _in_finer_steps(a: ScaledCounts, b: ScaledCounts, bits: int) -> tuple[Expr, Expr, float]:
    """Both as counts of one scale, and that scale."""
    twice = 2 * max(a.scale, b.scale)
    u, v = (Multiplier.of(x.scale / twice).rescale(x.number << bits) for x in (a, b))
    return u, v, twice / 2**bits


def _add(a: ScaledCounts, b: ScaledCounts, y: Encoding, subtract: bool = False) -> Expr | None:
    u, v, scale = _in_finer_steps(a, b, 15 if y.dtype is DType.INT16 else 20)
    return (
        ScaledCounts(u - v if subtract else u + v, scale).rescaled(y.scale)
        if scale < y.scale
        else None
    )


def _squared_difference(a: ScaledCounts, b: ScaledCounts, y: Encoding) -> Expr | None:
    if y.dtype is not DType.INT8:
        return None
    u, v, scale = _in_finer_steps(a, b, 7)
    return Multiplier.of(scale * scale / y.scale).rescale((u - v) * (u - v))


def _mul(a: ScaledCounts, b: ScaledCounts, y: Encoding) -> Expr:
    wide = DType.INT64 if y.dtype is DType.INT16 else DType.INT32
    return Multiplier.of(a.scale * b.scale / y.scale).rescale(
        a.number.cast(wide) * b.number.cast(wide)
    )


def _div(a: ScaledCounts, b: ScaledCounts, y: Encoding) -> Expr:
    """Multiplies by a reciprocal, with the dividend shifted as far left as it goes."""
    dividend = select(b.number < 0, -a.number, a.number)
    inverse = reciprocal(fn.clip(abs(b.number), low=1), 31)
    room = 31 - bit_length(dividend ^ dividend >> 31)
    quotient = Multiplier(inverse.mantissa, room).rescale(dividend)
    factor = Multiplier.of(a.scale / (b.scale * y.scale)).shifted(inverse.exponent - room)
    return select(b.number.equals(0), fn.clip(dividend, -1, 1) << 30, factor.rescale(quotient))


def _prelu(x: ScaledCounts, slope: ScaledCounts, y: Encoding) -> Expr:
    return select(x.number < 0, _mul(x, slope, y), x.rescaled(y.scale))


_BINARY: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "sub": lambda a, b, y: _add(a, b, y, subtract=True),
    "squared_difference": _squared_difference,
    "mul": _mul,
    "div": _div,
    "prelu": _prelu,
}
