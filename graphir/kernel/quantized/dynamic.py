"""Quantization whose scale is found during the run.

Ranges are found on the bits of the floats. The largest int32 is the largest positive number, the
largest uint32 is the most negative one, and a NaN is larger still.
"""

from collections.abc import Sequence
from functools import cache

from graphir.kernel import functions as fn
from graphir.kernel.casts import convert
from graphir.kernel.formula import Expr, Formula, operand, select
from graphir.kernel.nest import Nest, compute, reduce
from graphir.kernel.views import View
from graphir.sizes import typical
from graphir.tensor import DType


def dynamic_quantize(x: View, codes: View, scale: View, zero: View) -> list[Nest]:
    """The nests of a DynamicQuantize layer."""
    axes = range(len(x.shape))
    low_nests, low = _largest(x, operand(0).bitcast(DType.UINT32), axes)
    high_nests, high = _largest(x, operand(0).bitcast(DType.INT32), axes)
    ends = [end.with_layout((), ()) for end in (low, high)]
    find_scale, find_zero, find_codes = quantizing_formulas()
    return [
        *low_nests,
        *high_nests,
        compute(scale, find_scale, *ends),
        compute(zero, find_zero, *ends),
        compute(codes, find_codes, x, scale, zero),
    ]


@cache
def quantizing_formulas() -> list[Formula]:
    """The scale and the zero point from the two ends, and then a code from x and those two."""
    least = fn.clip(operand(0, DType.UINT32).bitcast(DType.FLOAT32), high=0)
    most = fn.clip(operand(1, DType.INT32).bitcast(DType.FLOAT32), low=0)
    step = select(most.equals(least), 1, (most - least) / 255)
    zero = convert(fn.round_half_even(-least / step), DType.UINT8)
    codes = _byte(operand(0) / operand(1), operand(2, DType.UINT8))
    return [Formula.of(each) for each in (step, zero, codes)]


def _largest(x: View, bits: Expr, axes: Sequence[int]) -> tuple[list[Nest], View]:
    """The longest of the leading axes is left for a second nest, so that threads can share it."""
    last = sorted(axes[:-1], key=lambda axis: (typical(x.shape[axis]), axis))[-1:]
    nests = []
    for group in ([axis for axis in axes if axis not in last], last)[: 1 + len(last)]:
        shape = [1 if axis in group else size for axis, size in enumerate(x.shape)]
        nests.append(reduce(result := View.new(shape, bits.dtype), "max", group, x, expr=bits))
        x, bits = result, operand(0, result.dtype)
    return nests, x


def _byte(steps: Expr, zero: Expr) -> Expr:
    """The saturated code. NaN becomes 0."""
    centre = zero.cast(DType.FLOAT32)
    inside = fn.clip(select(steps > -centre, steps, -centre), high=255 - centre)
    return fn.to_int32_half_even(inside).cast(DType.UINT8) + zero
