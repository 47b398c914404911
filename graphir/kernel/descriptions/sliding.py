"""Pools of any rank and type, for what hand-written kernels leave.

Wide windows are taken one axis at a time and in stages, so the cost grows as their logarithm.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.casts import limits
from graphir.kernel.formula import Expr
from graphir.kernel.nest import combining
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.quantized.products import pooled_mean
from graphir.kernel.script import Script, TypedView
from graphir.kernel.storage import borders, interior
from graphir.kernel.views import View
from graphir.layers import Pool
from graphir.layers.reduction import ReduceFunction
from graphir.layers.spatial import reach
from graphir.sizes import is_open, larger
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, Shape

# With an element in more windows than this, they are better off sharing their work.
_MOST_OVERLAPS, _MOST_OVERLAPS_IN_A_ROW = 48, 24
# A larger window is worth cutting up for fewer overlaps.
_MOST_SHARED_TAPS = 256
_STAGE_TAPS, _MOST_UNROLLED_TAPS = 4, 8


def overlaps_much(layer: Pool, shape: Shape) -> bool:
    """On an input of that shape. A window as large as the image has none to overlap with."""
    counts = layer.output_sizes(shape[1:-1], layer.window, layer.ceil)
    pairs = zip(map(ceil_div, layer.window, layer.strides), counts, strict=True)
    overlaps = [most if is_open(count) else min(most, count) for most, count in pairs]
    is_wide = math.prod(layer.window) > _MOST_SHARED_TAPS
    most = _MOST_OVERLAPS_IN_A_ROW if is_wide else _MOST_OVERLAPS
    return math.prod(overlaps) > most or max(overlaps) > _MOST_OVERLAPS_IN_A_ROW


def padded(
    script: Script, x: Expr, shape: Shape, padding: Sequence[tuple[int, int]], filler: float
) -> View:
    """The values of x, which has `shape`, amid the filler."""
    whole = View.new([n + sum(pair) for n, pair in zip(shape, padding, strict=True)], x.dtype)
    script.store(interior(whole, padding), x)
    for border in borders(whole, padding):
        script.store(border, script.constant(filler, x.dtype))
    return whole


def windows(
    x: View, shape: Shape, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> View:
    """The axes of a window, and then those of `shape`, along which it slides. One of each."""
    steps = (n * s for each in (dilations, strides) for n, s in zip(each, x.strides, strict=True))
    return x.with_layout((*window, *shape), list(steps))


def pool(script: Script, layer: Pool, y: TypedView, x: TypedView) -> None:
    if layer.function == "max":
        values = script.real(x)
        values = values.cast(DType.UINT8) if values.dtype is DType.BOOL else values
        script.store_real(y, _combine(script, layer, "max", values, x.info.shape), layer.rounding)
        return
    counts = counted_taps(script, layer, x.info.shape)
    if layer.function == "average" and has_one_scale(x.info, y.info):
        total = _combine(script, layer, "sum", script.steps(x).cast(DType.INT64), x.info.shape)
        count = fn.maximum(counts, counts.like(1)).cast(DType.FLOAT64)
        source, to = Encoding.of(x.info), Encoding.of(y.info)
        script.store(y.view, pooled_mean(layer, total, count, source, to))
        return
    values = script.precise(x)
    terms = values * values if layer.function == "l2" else values
    mean = _combine(script, layer, "sum", terms, x.info.shape) / counts.cast(terms.dtype)
    script.store_real(y, fn.sqrt(mean) if layer.function == "l2" else mean, layer.rounding)


def _combine(script: Script, layer: Pool, function: ReduceFunction, x: Expr, shape: Shape) -> Expr:
    sizes = layer.output_sizes(shape[1:-1], layer.window, layer.ceil)
    axes = zip(shape[1:-1], sizes, layer.window, layer.strides, layer.dilations, strict=True)
    spans = [(count - 1) * stride + reach(k, d) - size for size, count, k, stride, d in axes]
    padding = [(a, larger(span - a, 0)) for span, (a, _) in zip(spans, layer.padding, strict=True)]
    filler = limits(x.dtype)[0] if function == "max" else 0
    source = padded(script, x, shape, [(0, 0), *padding, (0, 0)], filler)
    if overlaps_much(layer, shape):
        slides = zip(sizes, layer.window, layer.strides, layer.dilations, strict=True)
        total = script.load(source)
        for axis, each in enumerate(slides, start=1):
            total = combined_along(script, function, script.keep(total), axis, *each)
        return total
    result = View.new((shape[0], *sizes, shape[-1]), x.dtype)
    slide = ((1, *each, 1) for each in (layer.window, layer.strides, layer.dilations))
    terms = script.load(windows(source, result.shape, *slide))
    return script.load(script.reduce(function, range(len(shape)), terms, into=result))


def combined_along(
    script: Script,
    function: ReduceFunction,
    x: View,
    axis: int,
    count: int,
    taps: int,
    stride: int,
    dilation: int,
) -> Expr:
    """Combines `count` windows along one axis. A wide one is a window over narrow ones."""
    join = combining(function, x.dtype)

    def loads(some: range) -> list[Expr]:
        return [script.load(x.slice(axis, tap * dilation, count, stride)) for tap in some]

    if taps <= _MOST_UNROLLED_TAPS:
        return functools.reduce(join, loads(range(taps)))
    if taps <= _STAGE_TAPS * stride:
        first = x.slice(axis, 0, count, stride)
        terms = first.with_layout(
            (taps, *first.shape), (dilation * x.strides[axis], *first.strides)
        )
        totals = View.new(first.shape, x.dtype)
        return script.load(script.reduce(function, [0], script.load(terms), into=totals))
    groups, apart = taps // _STAGE_TAPS, _STAGE_TAPS * dilation
    unit = math.gcd(stride, apart)
    needed = (count - 1) * (stride // unit) + (groups - 1) * (apart // unit) + 1
    narrow = script.keep(
        combined_along(script, function, x, axis, needed, _STAGE_TAPS, unit, dilation)
    )
    most = combined_along(
        script, function, narrow, axis, count, groups, stride // unit, apart // unit
    )
    return functools.reduce(join, loads(range(groups * _STAGE_TAPS, taps)), most)


def has_known_counts(layer: Pool, shape: Shape) -> bool:
    """Whether `window_counts` can tell, though sizes may be open."""
    is_whole = not layer.ceil and (layer.count_padding or not any(map(any, layer.padding)))
    return is_whole or not is_open(*shape[1:-1], *(n for pair in layer.padding for n in pair))


def counted_taps(script: Script, layer: Pool, shape: Shape) -> Expr:
    """`window_counts` as int64, for any sizes."""
    if has_known_counts(layer, shape):
        return script.constant(window_counts(layer, shape), DType.INT64)
    counts, sizes = [], shape[1:-1]
    for axis, places in enumerate(layer.output_sizes(sizes, layer.window, layer.ceil)):
        (before, after), dilation = layer.padding[axis], layer.dilations[axis]
        starts = script.load(script.positions(places, DType.INT64, len(sizes) - axis))
        edges = (
            (0, before + sizes[axis] + after)
            if layer.count_padding
            else (before, before + sizes[axis])
        )
        first, stop = (
            fn.clip(script.size(edge + dilation - 1) - starts * layer.strides[axis], 0) / dilation
            for edge in edges
        )
        taps = fn.clip(stop, 0, layer.window[axis]) - fn.clip(first, 0, layer.window[axis])
        counts.append(script.load(script.keep(taps)))
    return functools.reduce(operator.mul, counts)


def window_counts(layer: Pool, shape: Shape) -> Array:
    """The divisor of each window's mean, shaped to broadcast against the output."""
    if is_open(*shape[1:-1]) and has_known_counts(layer, shape):
        return np.full((1,) * (len(shape) - 1), math.prod(layer.window))
    return np.asarray(math.prod(np.ix_(*layer.counts(shape[1:-1]))))[..., None]
