"""Convolutions and matrix products of any rank and type, for what hand-written kernels leave.

They are right, but not fast: each sum is a reduction, and nothing is kept in registers.
"""

import math

import numpy as np

from graphir.kernel.descriptions.reduction import softmax
from graphir.kernel.descriptions.sliding import padded, windows
from graphir.kernel.formula import Expr
from graphir.kernel.quantized.codes import Encoding, has_one_scale
from graphir.kernel.quantized.products import Parameters, nearly_requantized, requantized
from graphir.kernel.quantized.reduction import sum_type
from graphir.kernel.script import Script, TypedView
from graphir.kernel.views import View, row_major
from graphir.layers import Attention, Conv, FullyConnected, MatMul, Softmax, TransposeConv
from graphir.layers.base import broadcast_shapes
from graphir.layers.products import Product
from graphir.layers.spatial import reach
from graphir.sizes import larger, smaller
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, Shape, TensorInfo


class _Parameters(Parameters):
    def __init__(self, script: Script) -> None:
        self._script = script

    def read(self, view: View) -> Expr:
        return self._script.load(view)


def why_not_product(
    layer: Product, y: TensorInfo, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
) -> str | None:
    if x.quantization is None:
        return None
    if _unit(layer, x, w) is None:
        return None if bias is None else "cannot add a bias to sums whose terms differ in scale"
    if not has_one_scale(y) or max(x.dtype.itemsize, w.dtype.itemsize) > 2:
        return f"makes codes of up to 16 bits that have one scale, not {y} from {w}"
    return None


def product(
    script: Script,
    layer: Product,
    y: TypedView,
    x: TypedView,
    w: TypedView,
    bias: TypedView | None = None,
) -> None:
    if (unit := _unit(layer, x.info, w.info)) is not None:
        terms = w.info.shape[-2] if isinstance(layer, MatMul) else math.prod(w.info.shape[1:])
        dtype = sum_type(terms, x.info, w.info)
        left, right = (script.steps(each).cast(dtype) for each in (x, w))
    else:
        left, right = script.real(x), script.real(w)
    sums, weights = View.new(y.info.shape, left.dtype), script.keep(right)
    if isinstance(layer, MatMul):
        _matmul(script, sums, script.keep(left), weights)
    elif isinstance(layer, FullyConnected):
        rows = script.keep(left).insert_axes(x.info.rank - 1)
        _matmul(script, sums.insert_axes(x.info.rank - 1), rows, weights.transpose((1, 0)))
    elif isinstance(layer, Conv):
        image = padded(script, left, x.info.shape, [(0, 0), *layer.padding, (0, 0)], 0)
        _convolve(script, sums, image, weights, layer.strides, layer)
    else:
        image = _spread(script, layer, script.keep(left), weights.shape[1:-1], y.info.shape)
        for axis, size in enumerate(weights.shape[1:-1], start=1):
            weights = weights.slice(axis, size - 1, size, -1)
        _convolve(script, sums, image, weights, (1,) * len(layer.strides), layer)
    total = script.load(sums)
    if unit is None:
        script.store_real(y, total if bias is None else total + script.real(bias), layer.rounding)
        return
    if bias is not None:
        total = total.cast(DType.INT64) + script.load(bias.view).cast(DType.INT64)
    to, parameters = Encoding.of(y.info), _Parameters(script)
    if script.exact:
        long = bias is None or bias.info.dtype is DType.INT64
        script.store(y.view, requantized(layer, total, unit, to, long, parameters))
    else:
        script.store(y.view, nearly_requantized(total, unit, to, parameters))


def attention(
    script: Script,
    layer: Attention,
    y: TypedView,
    q: TypedView,
    k: TypedView,
    v: TypedView,
    *mask: TypedView,
) -> None:
    queries, keys, values = (script.keep(script.real(each)) for each in (q, k, v))
    rank, batch = len(keys.shape), broadcast_shapes(queries.shape[:-2], keys.shape[:-2])
    products = View.new((*batch, queries.shape[-2], keys.shape[-2]), keys.dtype)
    _matmul(script, products, queries, keys.transpose((*range(rank - 2), rank - 1, rank - 2)))
    scores = sum(map(script.real, mask), start=script.load(products) * layer.scale)
    logits = TypedView.plain(script.keep(scores))
    shares, sums = View.like(logits.info), View.new(y.info.shape, keys.dtype)
    softmax(script, Softmax(axis=logits.info.rank - 1), TypedView.plain(shares), logits)
    _matmul(script, sums, shares, values)
    script.store_real(y, script.load(sums), layer.rounding)


def _unit(layer: Product, x: TensorInfo, w: TensorInfo) -> Array | None:
    """The real value of a 1 in each sum of steps, if all of its terms agree on that."""
    if x.quantization is None or w.quantization is None:
        return None
    left, right = (
        info.broadcast(rank)[0]
        for info, rank in ((x.quantization, x.rank), (w.quantization, w.rank))
    )
    if isinstance(layer, MatMul):
        summed = (left.shape[-1], right.shape[-2])
    else:
        first = -1 if isinstance(layer, FullyConnected) else 1
        summed, right = (*left.shape[first:], *right.shape[1:]), right.ravel()
    return np.multiply(left, right, dtype=np.float64) if max(summed) == 1 else None


def _matmul(script: Script, sums: View, a: View, b: View) -> None:
    rank = len(sums.shape)
    terms = script.load(a.insert_axes(len(a.shape))) * script.load(b.insert_axes(len(b.shape) - 2))
    script.reduce("sum", [rank - 1], terms, into=sums.insert_axes(rank - 1))


def _convolve(
    script: Script, sums: View, x: View, w: View, strides: Shape, layer: Conv | TransposeConv
) -> None:
    """The nest's axes are: tap..., channel, image, place..., group, output of the group."""
    (outputs, *window, depth), places = w.shape, sums.shape[:-1]
    shape = (*places, layer.groups, outputs // layer.groups)
    slide = (1, *window, depth), (1, *strides, depth), (1, *layer.dilations, 1)
    patches = windows(x, shape[:-1], *slide)
    patches = patches.insert_axes(len(patches.shape))
    filters = w.with_layout(
        (1, *window, depth, *[1] * len(places), *shape[-2:]),
        (0, *w.strides[1:], *[0] * len(places), shape[-1] * w.strides[0], w.strides[0]),
    )
    terms = script.load(patches) * script.load(filters)
    script.reduce("sum", range(len(w.shape)), terms, sums.with_layout(shape, row_major(shape)))


def _spread(script: Script, layer: TransposeConv, x: View, window: Shape, shape: Shape) -> View:
    """The image, with zeros between its pixels, on which the layer is a plain convolution."""
    margins = [reach(k, d) - 1 for k, d in zip(window, layer.dilations, strict=True)]
    sizes = [size + margin for size, margin in zip(shape[1:-1], margins, strict=True)]
    canvas = spots = View.new((shape[0], *sizes, x.shape[-1]), x.dtype)
    script.store(canvas, script.constant(0, x.dtype))
    axes = zip(margins, layer.padding, layer.strides, strict=True)
    for axis, (margin, (before, _), stride) in enumerate(axes, start=1):
        first = larger(-((margin - before) // stride), 0)
        start = margin - before + first * stride
        count = larger(
            smaller(ceil_div(canvas.shape[axis] - start, stride), x.shape[axis] - first), 0
        )
        x, spots = x.slice(axis, first, count), spots.slice(axis, start, count, stride)
    script.store(spots, script.load(x))
    return canvas
