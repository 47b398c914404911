"""Pooling, and means."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphir.backends.cl.emitter import dividing
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.formulas import compute
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.sliding import Sliding
from graphir.backends.cl.syntax import value_type
from graphir.backends.cl.windows import Slide
from graphir.kernel import functions as fn
from graphir.kernel.casts import convert, widen
from graphir.kernel.descriptions.sliding import has_known_counts, overlaps_much, window_counts
from graphir.kernel.formula import Expr, operand
from graphir.kernel.nest import combining, neutral, reduce
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.quantized.products import Parameters, pooled_maximum, pooled_mean
from graphir.kernel.quantized.reduction import sum_type
from graphir.kernel.views import View
from graphir.layers import Layer, Pool, Reduce
from graphir.layers.reduction import ReduceFunction
from graphir.sizes import typical
from graphir.tensor import DType, Shape, TensorInfo

# A larger window is shared among work-items, if it never leaves the image.
_MOST_TAPS_ALONE = 32


def takes_pool(layer: Pool, x: TensorInfo) -> bool:
    if overlaps_much(layer, x.shape):
        return False
    if layer.function != "max" and not has_known_counts(layer, x.shape):
        return False
    if x.quantization is None:
        return x.dtype is not DType.BOOL
    return layer.function != "l2" and x.dtype.itemsize <= 2 and has_one_scale(x, *layer.infer(x))


def lower_pool(
    layer: Pool, info: TensorInfo, views: Sequence[View], to: Epilogue, plan: Plan
) -> None:
    (x,), (y,), parameters = views, layer.infer(info), Parameters()
    term = widen(operand(0, x.dtype))
    if layer.function == "max":
        result = pooled_maximum(layer, operand(0, term.dtype), info, y)
    elif info.quantization is None:
        counts = window_counts(layer, x.shape).astype(term.dtype)
        result = operand(0, term.dtype) / parameters.number_or_table(counts)
        if layer.function == "l2":
            term, result = term * term, fn.sqrt(result)
    else:
        # A window with nothing in it sums to 0, which is the zero point whatever divides it.
        counts = np.maximum(window_counts(layer, x.shape), 1).astype(np.float64)
        source, count = Encoding.of(info), parameters.number_or_table(counts)
        term = source.steps(term).cast(sum_type(math.prod(layer.window), info))
        result = pooled_mean(layer, operand(0, term.dtype), count, source, Encoding.of(y))
    to = to.after(convert(result, y.dtype), parameters.views)
    function: ReduceFunction = "max" if layer.function == "max" else "sum"
    _combine(x, term, function, _slides(layer, x.shape, y.shape), to, plan)


def _slides(layer: Pool, x: Shape, y: Shape) -> list[Slide]:
    axes = zip(
        x[1:-1], y[1:-1], layer.window, layer.strides, layer.dilations, layer.padding, strict=True
    )
    return [
        Slide(size=size, outputs=outputs, taps=taps, start=-before, stride=stride, dilation=gap)
        for size, outputs, taps, stride, gap, (before, _) in axes
    ]


def _combine(
    x: View, term: Expr, function: ReduceFunction, windows: list[Slide], to: Epilogue, plan: Plan
) -> None:
    """Hands the maximum or the sum of each window's terms to the epilogue."""
    shape, dtype = to.output.shape, term.dtype
    taps = [slide.taps for slide in windows]
    if typical(math.prod(taps)) > _MOST_TAPS_ALONE and all(s.stays_inside for s in windows):
        pairs = list(zip(windows, x.strides[1:-1], strict=True))
        strides = [x.strides[0], *(slide.stride * step for slide, step in pairs), x.strides[-1]]
        strides += [slide.dilation * step for slide, step in pairs]
        cells, totals = x.with_layout((*shape, *taps), strides), View.new(shape, dtype)
        within = range(len(shape), len(strides))
        nest = reduce(totals.insert_axes(len(shape), len(taps)), function, within, cells, expr=term)
        to = to.map(lambda view: view.insert_axes(len(shape), len(taps)).broadcast(cells.shape))
        plan.reduce(nest, to)
        return
    width = dividing(8 if x.dtype.itemsize <= 2 else 4, shape[-1])
    sliding = Sliding(to, windows, 1, width, plan.device)
    code, source = sliding.code, sliding.code.read(x, "x")
    sums = [code.variable(value_type(dtype), neutral(function, dtype)) for _ in range(width)]
    for tap in sliding.taps():
        ((index, exists),) = sliding.sources(tap)
        values = source.run_or_zeros([*index, sliding.channel], width, exists)
        for total, value in zip(sums, values, strict=True):
            more = compute(code, combining(function, dtype), total, compute(code, term, value))
            total.set(code.select(exists, more, total))
    plan.add(sliding.launch("pool", [sums]))


def takes_mean(layer: Layer, x: TensorInfo) -> bool:
    return isinstance(layer, Reduce) and layer.function == "mean" and x.dtype.is_float


def lower_mean(layer: Reduce, views: Sequence[View], to: Epilogue, plan: Plan) -> None:
    """As a global pool is written. Its conversion and what follows take no launch."""
    (x,), axes = views, sorted(layer.axes)
    for axis in () if layer.keep_dims else axes:
        to = to.map(partial(View.insert_axes, position=axis))
    term = widen(operand(0, x.dtype))
    nest = reduce(View.new(to.output.shape, term.dtype), "mean", axes, x, expr=term)
    to = to.after(convert(operand(0, term.dtype), x.dtype)).map(lambda v: v.broadcast(x.shape))
    plan.reduce(nest, to)
