"""Expresses each heavy layer in the kernels of this package."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np

from graphir.backends.cl.bottlenecks import Bottleneck
from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy import attention
from graphir.backends.cl.heavy.depthwise import Depthwise
from graphir.backends.cl.heavy.jobs import bands, tunable
from graphir.backends.cl.heavy.matrices import Matrix, transposed
from graphir.backends.cl.heavy.multipliers import ITEMS, multiplier_for
from graphir.backends.cl.heavy.product import MatrixProduct
from graphir.backends.cl.heavy.row_sums import CodeSum, Moments, Statistic
from graphir.backends.cl.heavy.stems import for_few_channels
from graphir.backends.cl.heavy.winograd import Winograd, transform_weights
from graphir.backends.cl.norms import Norm
from graphir.backends.cl.plan import Plan, is_whole
from graphir.backends.cl.windows import Phase, Slide, phases, slides
from graphir.kernel.casts import convert, widen
from graphir.kernel.formula import Formula, identity, operand
from graphir.kernel.views import View
from graphir.layers import Attention, Conv, FullyConnected, Layer, MatMul, TransposeConv
from graphir.sizes import is_open
from graphir.tensor import Array, DType, TensorInfo

# Each phase of a transposed convolution is a kernel to build. More than these are one kernel.
_MOST_PHASES = 16
_FEWEST_CODES_IN_GROUP = 16
# For each compute unit. With more, every tile's own sums of its rows cost more than a launch.
_MOST_RESULTS_WITH_NORM = 16_000


def takes(layer: Layer, inputs: Sequence[TensorInfo], device: Device) -> bool:
    """Whether there is a fast kernel. Other products get a plain one, and attention decomposes."""
    factors = inputs[:3]
    if not all(info.size and info.dtype in (DType.FLOAT32, DType.FLOAT16) for info in factors):
        return False
    if isinstance(layer, Attention):
        return attention.takes(inputs, device)
    is_product = isinstance(layer, Conv | TransposeConv | FullyConnected | MatMul)
    return is_product and device.largest_group >= 32


def takes_codes(layer: Layer, x: View, weights: View, device: Device) -> bool:
    """Whether there is a fast kernel for a quantized product whose sums fit in an int32."""
    if x.dtype.itemsize > 1 or weights.dtype.itemsize > 1 or weights.constant is None:
        return False
    if isinstance(layer, Conv):
        is_dense = layer.groups == 1 or weights.shape[-1] >= _FEWEST_CODES_IN_GROUP
    else:
        is_dense = isinstance(layer, FullyConnected | MatMul) and len(weights.shape) == 2
    # Elsewhere the plain kernel is as fast, and takes a tenth of the time to build.
    return is_dense and device.is_gpu and device.largest_group >= 32


def lower(layer: Layer, inputs: Sequence[View], to: Epilogue, plan: Plan) -> None:
    """Adds the launches of a layer that `takes` accepted. No tensor is empty.

    The inputs may have any strides.
    """
    if isinstance(layer, Attention):
        # A float32 cache is read where it lies.
        q, k, v, *limits = inputs
        plan.add(
            *attention.launches(
                layer, [q, plan.unrounded(k), plan.unrounded(v), *limits], to, plan.device
            )
        )
    else:
        x, weights, *bias = inputs
        _Lowering(plan).product(layer, x, weights, _with_bias(to, *bias))


def lower_codes(
    layer: Layer, x: View, weights: View, zeros: tuple[int, int], to: Epilogue, plan: Plan
) -> None:
    """Hands the epilogue the sums of products of x and the weights, less their zero points.

    The kernel multiplies the codes as they are, so what the zero points add is taken off after.
    """
    (x_zero, w_zero), known = zeros, weights.constant
    assert known is not None
    if weights.dtype is DType.UINT8:
        known, w_zero = (known ^ 128).view(np.int8), w_zero - 128
    columns = known.T if isinstance(layer, MatMul) else known.reshape(len(known), -1)
    is_flipped = x.dtype is DType.UINT8 and not multiplier_for(x.dtype, plan.device).is_warps
    totals = columns.sum(axis=1, dtype=np.int64) * (128 * is_flipped - x_zero)
    constant = View.of((totals + columns.shape[1] * x_zero * w_zero).astype(np.int32))
    sums, second, third = (operand(at, DType.INT32) for at in range(3))
    if w_zero:
        to = to.after(sums - second * w_zero + third, [constant], results=2)
    else:
        to = to.after(sums + second, [constant])
    _Lowering(plan, x_zero, w_zero).product(layer, x, View.of(known), to)


def _with_bias(to: Epilogue, bias: View | None = None) -> Epilogue:
    if bias is None:
        return to
    return to.after(operand(0) + operand(1, bias.dtype).cast(DType.FLOAT32), [bias])


@attrs.frozen
class _Lowering:
    """Of a product. The zero points are those of codes, whose weights are signed."""

    plan: Plan
    x_zero: int = 0
    w_zero: int = 0

    def product(self, layer: Layer, x: View, weights: View, to: Epilogue) -> None:
        if isinstance(layer, Conv | TransposeConv):
            whole = slides(layer, x.shape[1:-1], weights.shape[1:-1])
            if not 1 < math.prod(slide.spread for slide in whole) <= _MOST_PHASES:
                self._convolve(x, weights, whole, layer.groups, to)
                return
            for parts in itertools.product(*map(phases, whole)):
                self._convolve_phase(x, weights, parts, layer.groups, to)
            return
        b = weights.transpose((1, 0)) if isinstance(layer, FullyConnected) else weights
        if not to.output.shape[:-1]:
            to = to.map(lambda view: view.insert_axes(0))
        if len(b.shape) == 2:
            a = self.plan.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        else:
            a = x.broadcast((*to.output.shape[:-2], *x.shape[-2:]))
        self._multiply(Matrix(a), b, to)

    def _multiply(self, a: Matrix, b: View, to: Epilogue) -> None:
        device, known = self.plan.device, b.constant
        is_plain = not a.slides and a.view.buffer not in self.plan.norms
        if (
            (first := self.plan.bottlenecks.get(a.view.buffer))
            and is_plain
            and first.can_feed(a.view, b, to)
        ):
            self.plan.add(first.feeding(b, to, device))
            return
        if is_plain and (bottleneck := Bottleneck.of(a.view, b, to, device)):
            self.plan.bottlenecks[to.output.buffer] = bottleneck
        statistic: Statistic | None = CodeSum(self.x_zero) if self.w_zero else None
        if known is not None:
            norm = self._norm_to_fold(a, known)
            if norm and (folded := norm.fold(known.reshape(known.shape[-2:]).T, to)):
                known, to = folded[0].T, folded[1]
                moments = None if norm.moments else View.new((a.rows, 2))
                norm.moments = norm.moments or moments
                statistic = Moments(a.columns, norm.layer.epsilon, norm.layer.center, moments)
                a = Matrix(attrs.evolve(a.view, buffer=norm.x.buffer))
            b = _packed(known, by_depth=multiplier_for(b.dtype, device) is not ITEMS)
        a, b = attrs.evolve(a, filler=self.x_zero), b.broadcast((*a.batch, *b.shape[-2:]))
        for band in bands(a.rows, device):
            self.plan.add(tunable(MatrixProduct(a, b, to, device, statistic, band)))

    def _norm_to_fold(self, a: Matrix, weights: Array) -> Norm | None:
        norm = self.plan.norms.get(a.view.buffer)
        if norm is None or a.slides or math.prod(a.batch) != 1 or not is_whole(a.view):
            return None
        most_rows = _MOST_RESULTS_WITH_NORM * self.plan.device.compute_units // weights.shape[-1]
        is_cheap = is_open(a.rows) or a.rows <= most_rows
        return norm if is_cheap and a.columns == norm.x.shape[-1] else None

    def _convolve_phase(
        self, x: View, weights: View, parts: Sequence[Phase], groups: int, to: Epilogue
    ) -> None:
        for axis, part in enumerate(parts, start=1):
            weights = weights.slice(axis, part.taps.start, len(part.taps), part.taps.step)
            to = to.map(
                partial(
                    View.slice, axis=axis, start=part.first, size=part.slide.outputs, step=part.step
                )
            )
        self._convolve(x, weights, tuple(part.slide for part in parts), groups, to)

    def _convolve(
        self, x: View, weights: View, slides: tuple[Slide, ...], groups: int, to: Epilogue
    ) -> None:
        plan = self.plan
        if groups > 1 and weights.shape[-1] == 1 and len(slides) <= 2:
            _depthwise(x, weights, slides, to, plan)
            return
        winograd, known = Winograd(x, slides, to, plan.device), weights.constant
        if groups == 1 and known is not None and not plan.options.exact and winograd.pays:
            inputs, sums = winograd.room(x.shape[-1]), winograd.room(len(known))
            plan.add(winograd.transform_inputs(inputs))
            self._multiply(
                Matrix(inputs), View.of(transform_weights(known)), Epilogue(sums, identity())
            )
            plan.add(winograd.transform_sums(sums))
            return
        if groups == 1 and known is not None and not self.w_zero:
            x, weights, slides = for_few_channels(x, known, slides, plan)
        rank, outputs = len(weights.shape), weights.shape[0]
        filters = _groups_first(weights.transpose((*range(1, rank), 0)), groups)
        shape = (groups, weights.size // outputs, outputs // groups)
        known = filters.constant
        b = plan.reshape(filters, shape) if known is None else View.of(known.reshape(shape))
        if groups == 1 and all(s.is_identity for s in slides) and (gated := _gated(x, plan)):
            self._multiply(gated, b, to.map(lambda view: view.insert_axes(0)))
            return
        x = _groups_first(x, groups)
        pixels = x.reshape((groups, math.prod(x.shape[1:-1]), x.shape[-1]))
        is_pointwise = all(slide.is_identity for slide in slides)
        a = Matrix(pixels) if pixels and is_pointwise else Matrix(x, slides)
        self._multiply(a, b, to.map(lambda view: _groups_first(view, groups)))


def _gated(x: View, plan: Plan) -> Matrix | None:
    """The pixels of x, if that is a tensor times a factor for each image and channel."""
    made, images, pixels = plan.recipe(x), x.shape[0], math.prod(x.shape[1:-1])
    if made is None or not x.dtype.is_float or made.formula != _product_of_two(x.dtype):
        return None
    plain, gate = (view.reshape((1, images, pixels, x.shape[-1])) for view in made.operands)
    if not (plain and gate) or (plain.strides[2] == 0) == (gate.strides[2] == 0):
        return None
    each = Slide(size=pixels, outputs=pixels, taps=1, start=0, stride=1, dilation=1)
    return (
        Matrix(plain, (each,), gate=gate) if plain.strides[2] else Matrix(gate, (each,), gate=plain)
    )


def _product_of_two(dtype: DType) -> Formula:
    return Formula.of(convert(widen(operand(0, dtype)) * widen(operand(1, dtype)), dtype))


def _packed(weights: Array, by_depth: bool) -> View:
    """[..., depth, columns], in lines of whole chunks, which can be copied as they are."""
    lines = weights.swapaxes(-1, -2) if by_depth else weights
    if short := -lines.shape[-1] % (16 if weights.itemsize == 1 else 8):
        lines = np.pad(lines, [*[(0, 0)] * (lines.ndim - 1), (0, short)])
    view = View.of(np.ascontiguousarray(lines))
    return transposed(view) if by_depth else view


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
