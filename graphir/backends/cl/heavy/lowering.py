"""Expresses each heavy layer in the kernels of this package."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy import attention
from graphir.backends.cl.heavy.depthwise import Depthwise
from graphir.backends.cl.heavy.jobs import tunable
from graphir.backends.cl.heavy.matrices import Matrix
from graphir.backends.cl.heavy.product import Product
from graphir.backends.cl.heavy.winograd import Winograd, transform_weights
from graphir.backends.cl.plan import Plan
from graphir.backends.cl.windows import Phase, Slide, phases, slides
from graphir.kernel.formula import Formula, identity, operand
from graphir.kernel.views import View
from graphir.layers import Attention, Conv, FullyConnected, Layer, MatMul, TransposeConv
from graphir.tensor import DType, TensorInfo

# Each phase of a transposed convolution is a kernel to build. More than these are one kernel.
_MOST_PHASES = 16


def takes(layer: Layer, inputs: Sequence[TensorInfo], device: Device) -> bool:
    """Whether there is a fast kernel. Other products get a plain one, and attention decomposes."""
    if not all(info.size and info.dtype in (DType.FLOAT32, DType.FLOAT16) for info in inputs):
        return False
    if isinstance(layer, Attention):
        fits = attention.fits(inputs[0].shape[-1], inputs[2].shape[-1], device)
        return fits and layer.is_plain(inputs)
    is_product = isinstance(layer, Conv | TransposeConv | FullyConnected | MatMul)
    return is_product and device.largest_group >= 32


def lower(layer: Layer, inputs: Sequence[View], to: Epilogue, plan: Plan) -> None:
    """Adds the launches of a layer that `takes` accepted. No tensor is empty.

    The inputs may have any strides. The output's rows are dense and evenly spaced.
    """
    x, weights, *bias = inputs
    match layer:
        case Attention(scale=scale):
            plan.add(attention.attention_launch(scale, inputs, to, plan.device))
        case MatMul():
            _matrix_product(x, weights, to, plan)
        case FullyConnected():
            _matrix_product(x, weights.transpose((1, 0)), _with_bias(to, *bias), plan)
        case Conv() | TransposeConv():
            whole = slides(layer, x.shape[1:-1], weights.shape[1:-1])
            _convolve_by_phase(x, weights, whole, layer.groups, _with_bias(to, *bias), plan)


def _with_bias(to: Epilogue, bias: View | None = None) -> Epilogue:
    if bias is None:
        return to
    others = [operand(at, view.dtype) for at, view in enumerate(to.operands, start=1)]
    biased = operand(0) + operand(len(others) + 1, bias.dtype).cast(DType.FLOAT32)
    formula = Formula.of(to.formula(biased, *others))
    return Epilogue(to.output, formula, (*to.operands, bias.broadcast(to.output.shape)))


def _matrix_product(a: View, b: View, to: Epilogue, plan: Plan) -> None:
    if not to.output.shape[:-1]:
        to = to.map(lambda view: view.insert_axes(0))
    if len(b.shape) == 2:
        a = plan.reshape(a, (a.size // a.shape[-1], a.shape[-1]))
    else:
        a = a.broadcast((*to.output.shape[:-2], *a.shape[-2:]))
    _multiply(Matrix(a), b, to, plan)


def _multiply(a: Matrix, b: View, to: Epilogue, plan: Plan) -> None:
    if (known := b.constant) is not None:
        # Rows of whole chunks can be copied as they are.
        b = View.of(np.pad(known, [*[(0, 0)] * (known.ndim - 1), (0, -known.shape[-1] % 8)]))
    b = b.broadcast((*a.batch, *b.shape[-2:]))
    plan.add(tunable(Product(a, Matrix(b), to, plan.device)))


def _convolve_by_phase(
    x: View, weights: View, whole: Sequence[Slide], groups: int, to: Epilogue, plan: Plan
) -> None:
    if not 1 < math.prod(slide.spread for slide in whole) <= _MOST_PHASES:
        _convolve(x, weights, tuple(whole), groups, to, plan)
        return
    for parts in itertools.product(*map(phases, whole)):
        _convolve_phase(x, weights, parts, groups, to, plan)


def _convolve_phase(
    x: View, weights: View, parts: Sequence[Phase], groups: int, to: Epilogue, plan: Plan
) -> None:
    def pick(view: View, places: Sequence[range]) -> View:
        for axis, each in enumerate(places, start=1):
            view = view.slice(axis, each.start, len(each), each.step)
        return view

    outputs, taps, part_slides = zip(*parts, strict=True)
    to = to.map(lambda view: pick(view, outputs))
    _convolve(x, pick(weights, taps), part_slides, groups, to, plan)


def _convolve(
    x: View, weights: View, slides: tuple[Slide, ...], groups: int, to: Epilogue, plan: Plan
) -> None:
    if groups > 1 and weights.shape[-1] == 1 and len(slides) <= 2:
        _depthwise(x, weights, slides, to, plan)
        return
    winograd, known = Winograd(x, slides, to, plan.device), weights.constant
    if groups == 1 and known is not None and not plan.options.exact and winograd.pays:
        inputs, sums = winograd.room(x.shape[-1]), winograd.room(len(known))
        plan.add(winograd.transform_inputs(inputs))
        transformed = View.of(transform_weights(known))
        _multiply(Matrix(inputs), transformed, Epilogue(sums, identity()), plan)
        plan.add(winograd.transform_sums(sums))
        return
    rank, outputs = len(x.shape), weights.shape[0]
    filters = _groups_first(weights.transpose((*range(1, rank), 0)), groups)
    shape = (groups, weights.size // outputs, outputs // groups)
    known = filters.constant
    b = plan.reshape(filters, shape) if known is None else View.of(known.reshape(shape))
    x = _groups_first(x, groups)
    pixels = x.reshape((groups, math.prod(x.shape[1:-1]), x.shape[-1]))
    is_pointwise = all(slide.is_identity for slide in slides)
    a = Matrix(pixels) if pixels and is_pointwise else Matrix(x, slides)
    _multiply(a, b, to.map(lambda view: _groups_first(view, groups)), plan)


def _groups_first(view: View, groups: int) -> View:
    """[..., C] as [groups, ..., C / groups]."""
    size = view.shape[-1] // groups
    return view.with_layout(
        (groups, *view.shape[:-1], size), (size * view.strides[-1], *view.strides)
    )


def _depthwise(x: View, weights: View, slides: tuple[Slide, ...], to: Epilogue, plan: Plan) -> None:
    if len(slides) == 1:
        x, weights = x.insert_axes(1), weights.insert_axes(1)
        to = to.map(lambda view: view.insert_axes(1))
        slides = (Slide(size=1, outputs=1, taps=1, start=0, stride=1, dilation=1), *slides)
    taps = weights.transpose((1, 2, 0, 3))
    taps = plan.dense(taps.with_layout(taps.shape[:3], taps.strides[:3]))
    plan.add(tunable(Depthwise(x, taps, slides, to, plan.device)))
