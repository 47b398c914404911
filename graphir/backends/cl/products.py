"""Convolutions and matrix products of any rank and type, in one plain kernel.

`heavy` has the fast kernels, for floats and for 8-bit codes with constant weights.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphir.backends.cl import heavy
from graphir.backends.cl.emitter import Variable, dividing
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.sliding import Sliding
from graphir.backends.cl.syntax import value_type
from graphir.backends.cl.windows import slides
from graphir.kernel.casts import convert, widened
from graphir.kernel.formula import Expr, operand
from graphir.kernel.quantized.codes import Encoding, has_one_scale, steps_type
from graphir.kernel.quantized.products import Parameters, nearly_requantized, requantized
from graphir.kernel.quantized.reduction import sum_type
from graphir.kernel.views import View
from graphir.layers import Conv, MatMul, TransposeConv
from graphir.layers.products import Product
from graphir.sizes import typical
from graphir.tensor import DType, TensorInfo

# With fewer outputs than this, a GPU is better off with more work-items than with larger tiles.
_OUTPUTS_FOR_TILES = 1 << 16


@attrs.frozen
class Factor:
    """One side of a product: the elements of a view, less `zero`."""

    view: View
    zero: int = 0


def takes_product(layer: Product, inputs: Sequence[TensorInfo]) -> bool:
    """Of quantized tensors, only the weights may have several scales: one for each output."""
    x, w, *_ = inputs
    if w.quantization is None:
        return True
    by_output = w.quantization.axis == (w.rank - 1 if isinstance(layer, MatMul) else 0)
    return (
        has_one_scale(x, *layer.infer(*inputs))
        and (by_output or has_one_scale(w))
        and len(set(w.quantization.zero_points)) == 1
        and x.dtype.itemsize <= 2
    )


def lower_product(
    layer: Product,
    infos: Sequence[TensorInfo],
    views: Sequence[View],
    to: Epilogue,
    plan: Plan,
) -> None:
    (x, w, *bias), parameters = views, Parameters()
    if (weights := infos[1].quantization) is None:
        dtype = widened(x.dtype) if x.dtype.is_float else steps_type(x.dtype)
        result = convert(_plus(operand(0, dtype), bias, parameters), x.dtype)
        multiply(layer, Factor(x), Factor(w), dtype, to.after(result, parameters.views), plan)
        return
    source, y = Encoding.of(infos[0]), Encoding.of(*layer.infer(*infos))
    depth = x.shape[-1] if isinstance(layer, MatMul) else math.prod(w.shape[1:])
    dtype, largest = (
        sum_type(depth, *infos[:2]),
        depth * 256 ** (x.dtype.itemsize + w.dtype.itemsize),
    )
    with_bias = dtype if all(_fits_beside(each, largest) for each in bias) else DType.INT64
    sums = _plus(operand(0, dtype).cast(with_bias), bias, parameters)
    scales = source.scale * np.array(weights.scales)
    if plan.options.exact or y.dtype.itemsize > 1:
        long = not bias or bias[0].dtype is not DType.INT32
        result = requantized(layer, sums, scales, y, long, parameters)
    else:
        result = nearly_requantized(sums, scales, y, parameters)
    to, zeros = to.after(result, parameters.views), (source.zero, weights.zero_point)
    if dtype is DType.INT32 and heavy.takes_codes(layer, x, w, plan.device):
        heavy.lower_codes(layer, x, w, zeros, to, plan)
    else:
        multiply(layer, Factor(x, zeros[0]), Factor(w, zeros[1]), dtype, to, plan)


def multiply(layer: Product, x: Factor, w: Factor, dtype: DType, to: Epilogue, plan: Plan) -> None:
    """Adds the launch that hands the layer's sums, of type `dtype`, to the epilogue."""
    source, weights = x.view, w.view
    if not isinstance(layer, MatMul):
        # With the outputs last, neighbouring work-items read neighbouring weights.
        weights = plan.dense(weights.transpose((*range(1, len(weights.shape)), 0)))
    if len(source.shape) == 1:
        source, to = source.insert_axes(0), to.map(lambda view: view.insert_axes(0))
    *places, columns, outputs = to.output.shape
    if isinstance(layer, Conv | TransposeConv):
        groups, windows = layer.groups, slides(layer, source.shape[1:-1], weights.shape[:-2])
    else:
        groups, windows = 1, ()
        source = source.broadcast((*places, columns, source.shape[-1]))
        weights = weights.broadcast((*places, *weights.shape[-2:]))
    depthwise = weights.shape[-2] == 1 and groups == outputs
    width = dividing(4, outputs if depthwise else outputs // groups)
    pixels = min(typical(columns), 4) if typical(to.output.size) >= _OUTPUTS_FOR_TILES else 1
    sliding = Sliding(to, windows, pixels, width, plan.device)
    # Without a sign, an overflow wraps round.
    kind = value_type(dtype) if dtype.is_float else f"u{value_type(dtype)}"
    totals = [[sliding.code.variable(kind, 0) for _ in range(width)] for _ in range(pixels)]
    _add_products(sliding, Factor(source, x.zero), Factor(weights, w.zero), groups, totals)
    plan.add(sliding.launch("plain_product", totals))


def _add_products(
    sliding: Sliding, x: Factor, w: Factor, groups: int, totals: list[list[Variable]]
) -> None:
    """The weights' last axes are the channels of one group, and all the outputs."""
    code, channel, kind, width = sliding.code, sliding.channel, totals[0][0].kind, len(totals[0])
    source, weights = code.read(x.view, "x"), code.read(w.view, "w")
    *_, depth, outputs = w.view.shape
    depthwise = depth == 1 and groups == outputs
    for taps in sliding.taps():
        sources = [*sliding.sources(taps)]
        for k in code.loop(0, depth):
            factors = weights.run([*(taps or sources[0][0][:-1]), k, channel], width)
            for sums, (index, exists) in zip(totals, sources, strict=True):
                with code.when(exists):
                    if depthwise:
                        values = source.run([*index, channel], width)
                    else:
                        values = (
                            source.run([*index, channel // (outputs // groups) * depth + k]) * width
                        )
                    for total, a, b in zip(sums, values, factors, strict=True):
                        total.set(total + (a.cast(kind) - x.zero) * (b.cast(kind) - w.zero))


def _plus(sums: Expr, bias: Sequence[View], parameters: Parameters) -> Expr:
    return sums + convert(parameters.read(bias[0]), sums.dtype) if bias else sums


def _fits_beside(bias: View, largest_sum: int) -> bool:
    """Whether adding the bias to a sum is known to stay within int32."""
    data = bias.constant
    return data is not None and np.abs(data.astype(np.float64)).max() + largest_sum < 2**31
