"""Layers that combine the elements along some axes."""

import math
from collections.abc import Sequence

from graphir.kernel import functions as fn
from graphir.kernel import integers
from graphir.kernel.casts import widen
from graphir.kernel.formula import Expr, select
from graphir.kernel.fusion import FusedReduce
from graphir.kernel.quantized import reduction as quantized
from graphir.kernel.quantized.codes import has_one_scale
from graphir.kernel.script import Script, TypedView
from graphir.kernel.views import View
from graphir.layers import ArgReduce, CumSum, Reduce, Softmax
from graphir.limits import LONGEST_AXIS
from graphir.sizes import larger, never_negative
from graphir.tensor import DType

# A float32 running total of more terms than this starts to lose digits.
_LONGEST_NARROW_SCAN = 256


def reduce(script: Script, layer: Reduce, y: TypedView, x: TypedView) -> None:
    function, axes = layer.function, layer.axes
    view = y.view if layer.keep_dims else _restore_axes(y.view, axes)
    count = math.prod(x.info.shape[axis] for axis in axes)
    if (codes := quantized.reduce(script, layer, y.info, x)) is not None:
        script.store(view, codes)
        return
    terms = script.real(x) if function in ("max", "min") else script.precise(x)
    terms = terms.cast(DType.UINT8) if terms.dtype is DType.BOOL else terms
    if function == "mean" and terms.dtype.is_integer:
        wide = DType.INT64 if integers.is_signed(terms.dtype) else DType.UINT64
        total = script.total("sum", axes, terms.cast(wide))
        script.store(
            view, integers.divide(total, script.size(larger(count, 1)).cast(wide)).cast(view.dtype)
        )
    elif terms.dtype is view.dtype:
        script.reduce(function, axes, terms, into=view)
    else:
        totals = View.new(y.info.shape, terms.dtype)
        script.reduce(function, axes, terms, totals.reshape(view.shape))
        script.store_real(y, script.load(totals), layer.rounding)


def fused_reduce(script: Script, layer: FusedReduce, y: TypedView, *xs: TypedView) -> None:
    function, axes = layer.reduce.function, layer.reduce.axes
    view = y.view if layer.reduce.keep_dims else _restore_axes(y.view, axes)
    script.reduce(function, axes, layer.formula(*(script.load(x.view) for x in xs)), into=view)


def arg_reduce(script: Script, layer: ArgReduce, y: TypedView, x: TypedView) -> None:
    axes, size = [layer.axis], x.info.shape[layer.axis]
    view = y.view if layer.keep_dims else _restore_axes(y.view, axes)
    values = comparable(script, x)
    position = script.load(script.positions(size, DType.INT32, x.info.rank - 1 - layer.axis))
    spare_bits = 31 - 8 * values.dtype.itemsize
    if spare_bits > 0 and never_negative((1 << spare_bits) - size):
        # One pass will do: the position goes below the value, where it breaks the ties.
        mask = (1 << spare_bits) - 1
        flip = 0 if layer.last == (layer.function == "max") else mask
        keys = values.cast(DType.INT32) << spare_bits | position ^ flip
        index = script.total(layer.function, axes, keys) & mask ^ flip
    else:
        wins = values.equals(script.total(layer.function, axes, values)) | fn.is_nan(values)
        candidate = select(wins, position, 0 if layer.last else LONGEST_AXIS)
        index = script.total("max" if layer.last else "min", axes, candidate)
    script.store(view, index.cast(view.dtype))


def comparable(script: Script, x: TypedView) -> Expr:
    """Numbers that are in the same order as the real values."""
    if x.info.dtype is DType.BOOL or (has_one_scale(x.info) and x.info.dtype.itemsize <= 2):
        codes = script.load(x.view)
        return codes.cast(DType.UINT8) if codes.dtype is DType.BOOL else codes
    return script.real(x)


def softmax(script: Script, layer: Softmax, y: TypedView, x: TypedView) -> None:
    if (codes := quantized.softmax(script, layer, y.info, x)) is not None:
        script.store(y.view, codes)
        return
    axes, logits = [layer.axis], script.precise(x)
    shifted = logits - script.total("min" if layer.beta < 0 else "max", axes, logits)
    shifted = shifted if layer.beta == 1 else shifted * layer.beta
    if layer.log:
        # The largest power is exactly 1. Kept out of the sum, it cannot swallow the small ones.
        is_peak = shifted.equals(0)
        rest = script.total("sum", axes, select(is_peak, 0, fn.exp(shifted)))
        peaks = script.total("sum", axes, is_peak.cast(logits.dtype))
        result = shifted - script.load(script.keep(fn.log1p(rest + (peaks - 1))))
    else:
        powers = script.load(script.keep(fn.exp(shifted)))
        result = powers / script.total("sum", axes, powers)
    script.store_real(y, result.cast(script.real(x).dtype), layer.rounding)


def cumulative_sum(script: Script, layer: CumSum, y: TypedView, x: TypedView) -> None:
    axis, size, terms = layer.axis, x.info.shape[layer.axis], script.precise(x)
    if terms.dtype.is_float and not never_negative(_LONGEST_NARROW_SCAN - size):
        terms = terms.cast(DType.FLOAT64)
    source = script.keep(terms) if x.info.quantization else x.view
    # One place more than x, for the total of nothing.
    totals = View.new((*x.info.shape[:axis], size + 1, *x.info.shape[axis + 1 :]), terms.dtype)
    walked = totals
    if layer.reverse:
        source, walked = (
            source.slice(axis, size - 1, size, -1),
            totals.slice(axis, size, size + 1, -1),
        )
    script.store(walked.slice(axis, 0, 1), script.constant(int(layer.product), terms.dtype))
    before, term = script.load(walked.slice(axis, 0, size)), widen(script.load(source))
    term = term.cast(terms.dtype)
    after = before * term if layer.product else before + term
    script.store(walked.slice(axis, 1, size), after, ordered=[axis])
    wanted = totals.slice(axis, int(layer.exclusive == layer.reverse), size)
    script.store_real(y, script.load(wanted), layer.rounding)


def _restore_axes(y: View, axes: Sequence[int]) -> View:
    for axis in sorted(axes):
        y = y.insert_axes(axis)
    return y
