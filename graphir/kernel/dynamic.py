"""Quantization whose scale is found during the run."""

from collections.abc import Sequence

from graphir.kernel import functions as fn
from graphir.kernel.casts import convert
from graphir.kernel.formula import Expr, operand, select
from graphir.kernel.nest import Nest, compute, reduce
from graphir.kernel.views import View
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType

_LARGEST_WORD = 2**15 - 1
# Below this, the reciprocal of a scale would overflow.
_SMALLEST_RANGE = 1e-33


def dynamic_quantize(x: View, codes: View, scale: View, zero: View) -> list[Nest]:
    """The nests of a DynamicQuantize layer."""
    low_nests, low = _extreme(x, "min")
    high_nests, high = _extreme(x, "max")
    least, most = fn.clip(operand(0), high=0), fn.clip(operand(1), low=0)
    step = select(most.equals(least), 1, (most - least) / 255)
    centre = operand(2, DType.UINT8).cast(DType.FLOAT32)
    return [
        *low_nests,
        *high_nests,
        compute(scale, step, low, high),
        compute(zero, convert(fn.round_half_even(-least / step), DType.UINT8), low, high),
        compute(codes, _byte(operand(0) / operand(1), centre), x, scale, zero),
    ]


def to_words(x: View, axes: Sequence[int]) -> tuple[list[Nest], View, View]:
    """The nests, the int16 codes, and their scales: one for all that differ only along `axes`."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    ranges, scales, inverses = (View.new(shape) for _ in range(3))
    words = View.new(x.shape, DType.INT16)
    size = fn.clip(operand(0), low=_SMALLEST_RANGE)
    nests = [
        reduce(ranges, "max", axes, x, expr=abs(operand(0))),
        compute(scales, size / _LARGEST_WORD, ranges),
        compute(inverses, _LARGEST_WORD / size, ranges),
        compute(
            words, fn.to_int32_half_even(operand(0) * operand(1)).cast(words.dtype), x, inverses
        ),
    ]
    return nests, words, scales


def _extreme(x: View, function: ReduceFunction) -> tuple[list[Nest], View]:
    """Row by row first, so that threads can share it."""
    x = x.insert_axes(0)
    rows, result = View.new((*x.shape[:-1], 1)), View.new((1,) * len(x.shape))
    nests = [
        reduce(rows, function, [len(x.shape) - 1], x),
        reduce(result, function, range(len(x.shape)), rows),
    ]
    return nests, result.with_layout((), ())


def _byte(steps: Expr, zero: Expr) -> Expr:
    """The saturated code. NaN becomes 0."""
    inside = fn.clip(select(steps > -zero, steps, -zero), high=255 - zero)
    return (fn.to_int32_half_even(inside) + zero.cast(DType.INT32)).cast(DType.UINT8)
