"""Pooling."""

import math
from collections.abc import Sequence

import numpy as np

from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.formulas import render
from graphir.backends.cl.nests import combination
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.sliding import Tiling
from graphir.backends.cl.syntax import literal, load_run, value_type
from graphir.backends.cl.windows import Slide
from graphir.kernel import functions as fn
from graphir.kernel.casts import convert, widen
from graphir.kernel.descriptions.sliding import window_counts
from graphir.kernel.formula import Expr, Formula, operand
from graphir.kernel.nest import compute, neutral, reduce
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.quantized.products import Parameters, pooled_maximum, pooled_mean
from graphir.kernel.quantized.reduction import sum_type
from graphir.kernel.views import View
from graphir.layers import Pool
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType, Shape, TensorInfo

# A larger window is shared among work-items, if it never leaves the image.
_MOST_TAPS_ALONE = 32


def takes_pool(layer: Pool, x: TensorInfo) -> bool:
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


def _stays_inside(slide: Slide) -> bool:
    last = (slide.outputs - 1) * slide.stride + (slide.taps - 1) * slide.dilation
    return not slide.start and last < slide.size


def _combine(
    x: View, term: Expr, function: ReduceFunction, windows: list[Slide], to: Epilogue, plan: Plan
) -> None:
    """Hands the maximum or the sum of each window's terms to the epilogue."""
    shape, dtype = to.output.shape, term.dtype
    taps = [slide.taps for slide in windows]
    if math.prod(taps) > _MOST_TAPS_ALONE and all(map(_stays_inside, windows)):
        pairs = list(zip(windows, x.strides[1:-1], strict=True))
        strides = [x.strides[0], *(slide.stride * step for slide, step in pairs), x.strides[-1]]
        strides += [slide.dilation * step for slide, step in pairs]
        cells, totals = x.with_layout((*shape, *taps), strides), View.new(shape, dtype)
        within = range(len(shape), len(strides))
        plan.add(
            reduce(totals.insert_axes(len(shape), len(taps)), function, within, cells, expr=term),
            compute(to.output, to.formula, totals, *to.operands),
        )
        return
    tiling = Tiling(to, windows, pixels=1, width=math.gcd(shape[-1], 4))
    index, exists = tiling.source()
    lines, values = load_run("input", "x", x, [*index, "channel"], tiling.width)
    for lane, value in enumerate(values):
        lines += render(Formula.of(term), [value], f"term{lane}")
        lines.append(combination(function, dtype, f"totals[pixel][{lane}]", f"term{lane}"))
    loops = [*tiling.tap_loops, f"{tiling.pixel_loop} if ({exists}) {{", *lines, "}"]
    start = literal(neutral(function, dtype), dtype)
    plan.add(tiling.launch("pool", value_type(dtype), start, loops, {"x": x}, plan.device))
