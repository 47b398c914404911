"""Turns each layer into nests and row operations on views."""

import math
from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np

from graphir.backends.base import Precision
from graphir.backends.cpu_simd.kernels.channelwise import Combination
from graphir.backends.cpu_simd.kernels.sliding import Axis, cut_row
from graphir.backends.cpu_simd.planning.attention import is_fused_attention, lower_attention
from graphir.backends.cpu_simd.planning.matrices import Matrices
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window, as_image
from graphir.backends.cpu_simd.planning.rows import lower_rows, row_length
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.channelwise import Channelwise
from graphir.backends.cpu_simd.planning.windows.convolution import Convolution
from graphir.backends.cpu_simd.planning.windows.phases import phases, take
from graphir.backends.cpu_simd.planning.windows.signal_winograd import SignalWinograd, best_cut
from graphir.backends.cpu_simd.planning.windows.subpixels import Subpixels, has_many_phases
from graphir.backends.cpu_simd.planning.windows.thin_images import (
    SWAP,
    fold_long_row,
    is_open_row,
    is_too_narrow,
    swap_axes,
)
from graphir.backends.cpu_simd.planning.windows.tiling import row_widths
from graphir.backends.cpu_simd.planning.windows.volumes import depth_phases, slabs
from graphir.backends.cpu_simd.planning.windows.winograd import Winograd, best_tile_size
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node, Value
from graphir.kernel.describe import describe, reshaped, surround
from graphir.kernel.descriptions.sliding import (
    counted_taps,
    has_known_counts,
    overlaps_much,
    window_counts,
)
from graphir.kernel.formula import Formula, identity, operand
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.kernel.nest import Nest, compute, copy, reduce
from graphir.kernel.script import Script
from graphir.kernel.storage import Storage
from graphir.kernel.views import View
from graphir.layers import Conv, FullyConnected, Layer, MatMul, Pool, TransposeConv
from graphir.layers.products import Product
from graphir.layers.spatial import Windowed
from graphir.sizes import is_open, larger, needed, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType, Shape

HEAVY_LAYERS = (Conv, TransposeConv, Pool, FullyConnected, MatMul)

# A row's ends get code of their own. Past this many kinds of tile, padding a copy is better.
_MOST_TILE_KINDS = 6
_MOST_UNROLLED_TAPS, _MOST_TAPS_IN_A_ROW = 7, 32
# For this few rows, turning computed weights over would cost more than the product.
_MOST_DOT_ROWS = 4
# Planes are read in place when there are this few, as in a picture.
_MOST_PLANES = 4
# Past these, compiling would take many seconds.
_WIDEST_WINDOW = 128
_MOST_PHASES = 4096
_MOST_CACHED_BYTES = 32 << 20
_SMALLEST_FLOAT64_SIDE = 8


def fits_row_kernels(layer: Layer, inputs: Sequence[Value]) -> bool:
    """Whether a heavy layer has a shape for the hand-written kernels. The rest become nests."""
    if layer.kind == "l2_pool" or not all(value.info.size for value in inputs):
        return False
    shape = inputs[0].shape
    if isinstance(layer, Pool) and (overlaps_much(layer, shape) or is_open(shape[-1])):
        return False
    if isinstance(layer, Conv | TransposeConv) and not inputs[1].info.is_static:
        return False
    if isinstance(layer, TransposeConv):
        phased = layer.strides[:-2] if has_many_phases(layer) else layer.strides
        if math.prod(phased) > _MOST_PHASES:
            return False
    if not isinstance(layer, Conv | TransposeConv | Pool):
        return True
    # With its planes stacked, a depthwise convolution would fill one lane of each vector.
    if len(layer.strides) == 3 and (
        isinstance(layer, Pool) or inputs[1].shape[0] == layer.groups > 1
    ):
        return False
    return _unrolled_taps(layer, inputs) <= _WIDEST_WINDOW


def _unrolled_taps(layer: Conv | TransposeConv | Pool, inputs: Sequence[Value]) -> int:
    """The most taps that a kernel may write out one by one. Either axis can become the row."""
    if isinstance(layer, Pool):
        return max(layer.window)
    outputs, *window, depth = inputs[1].shape
    if layer.groups == max(layer.dilations) == 1 and outputs * depth > 1:
        return _MOST_UNROLLED_TAPS
    if len(window) == 1 < depth and isinstance(layer, Conv) and inputs[0].info.dtype.is_float:
        return _MOST_TAPS_IN_A_ROW
    if isinstance(layer, TransposeConv) and max(layer.dilations) == 1:
        return max(map(ceil_div, window, layer.strides))
    return max(window)


@attrs.define
class Lowering:
    """Collects the `work` of a partition's nodes, which `add` takes in order."""

    storage: Storage
    target: Target
    store: WeightStore
    exact: bool
    dynamic: bool
    precision: Precision = "float32"
    model_bytes: int = 0
    """The size of all the partition's weights."""
    work: list[Nest | Standalone | RowOperation] = attrs.Factory(list)

    @property
    def from_memory(self) -> bool:
        """Whether the weights are too many for any cache."""
        return self.model_bytes > _MOST_CACHED_BYTES

    def add(self, node: Node[Layer]) -> None:
        if is_fused_attention(node):
            self.work += lower_attention(
                node, self.storage, self.target, self.dynamic, self.precision == "bfloat16"
            )
            return
        if row_length(node):
            self.work += lower_rows(node, self.storage)
            return
        layer, own = anchor_of(node)
        takes = isinstance(layer, HEAVY_LAYERS) and own[0].info.dtype is DType.FLOAT32
        takes |= _is_large_in_float64(layer, node.output, own)
        if not (takes and fits_row_kernels(layer, own) and node.output.info.size):
            self.work += describe(node, self.storage, self.exact)
            return
        assert isinstance(layer, HEAVY_LAYERS)
        fused = as_fused(node)
        views = [self.storage.read(value) for value in node.inputs]
        x, *parameters = views[: fused.anchor_inputs]
        y = self.storage.write(node.output)
        destination = Destination.of(y, fused.chosen(self.exact), views[fused.anchor_inputs :])
        self.heavy(layer, destination, x, *parameters)

    def heavy(
        self, layer: Product | Pool, destination: Destination, x: View, *others: View
    ) -> None:
        parameters = list(others)
        if isinstance(layer, FullyConnected):
            self._fully_connected(destination, x, *parameters)
        elif isinstance(layer, MatMul):
            self._matmul(destination, x, *parameters)
        elif not isinstance(layer, Pool) and len(layer.strides) == 3:
            self._volume(layer, destination, x, *parameters)
        else:
            if len(layer.strides) == 1:
                destination = destination.map(lambda view: view.insert_axes(1))
                x, parameters[:1] = x.insert_axes(1), [w.insert_axes(1) for w in parameters[:1]]
            if isinstance(layer, Pool):
                self._pool(layer, _window(layer, (1, *layer.window)[-2:]), destination, x)
            elif isinstance(layer, TransposeConv):
                self._transpose_conv(layer, destination, x, *parameters)
            else:
                window = _window(layer, parameters[0].shape[1:3])
                self._conv(window, layer.groups, destination, x, *parameters)

    def _conv(
        self,
        window: Window,
        groups: int,
        to: Destination,
        x: View,
        w: View,
        bias: View | None = None,
    ) -> None:
        if groups == 1 and self._signal_winograd(window, to, x, w, bias):
            return
        if is_too_narrow(window, to.image) or is_open_row(x, window, to):
            x, window, to = swap_axes(x, window, to)
            w = w.transpose(SWAP)
        to = self._with_known_pitches(to)
        bias = bias and self._dense(bias)
        channels, outputs = x.shape[3], w.shape[0]
        if groups == channels > 1 or channels == outputs == 1:
            x = self._repeat_channels(x, outputs)
            weights = self._dense(w.transpose((1, 2, 3, 0)))
            for piece in fold_long_row(*self._prepare(x, window, to, 0), to):
                self.work.append(Channelwise(*piece, "weighted", self.target, weights, bias))
            return
        axis = window.horizontal
        if is_open(x.shape[2], to.image.shape[2], window.left):
            pass  # The kernel loops over a long window's taps.
        elif axis.size > _MOST_UNROLLED_TAPS and axis.dilation == groups == 1:
            # A row of taps is one stretch of memory, so it can be one tap of many channels.
            x, window = self._pad_sides(self._dense(x), window, to, 0)
            images, height, width, _ = x.shape
            x = x.with_layout(
                (images, height, width - axis.size + 1, axis.size * channels), x.strides
            )
            window = attrs.evolve(window, horizontal=Axis(stride=axis.stride))
            w = self._reshape(self._dense(w), (*w.shape[:2], 1, x.shape[3]))
        elif axis.size > _MOST_TAPS_IN_A_ROW and _is_one_row(x, window, to):
            # Taps down a column are a loop, so each tap gets a shifted row of its own.
            x, window = self._pad_sides(self._with_adjacent_channels(x), window, to, 0)
            image, _, pixel, channel = x.strides
            shape = x.shape[0], axis.size, to.image.shape[2], channels
            strides = image, axis.dilation * pixel, axis.stride * pixel, channel
            x = x.with_layout(shape, strides, -window.left * pixel)
            window, w = Window(vertical=Axis(axis.size)), w.transpose(SWAP)
        x, window = self._prepare(x, window, to, 0, planes=_MOST_PLANES)
        adjacent = x.strides[3] == 1 or channels == 1
        if (data := w.constant) is None:
            matrix = self._reshape(
                self._dense(w.transpose((1, 2, 3, 0))), (1, w.size // outputs, outputs)
            )
            w = matrix.broadcast((x.shape[0], *matrix.shape[1:]))
        elif not self.exact and groups == 1 and adjacent:
            m = best_tile_size(self.target, window, x.shape[3], to.image.shape, self.model_bytes)
            if m is not None:
                operation = Winograd(x, window, to, data, bias, m, self.target, self.store)
                self.work += *operation.preparation, operation
                return
        given = w if data is None else data
        rest = bias, groups, self.target, self.store, self.from_memory and data is not None
        for source, shifted, part in fold_long_row(x, window, to):
            self.work.append(Convolution(source, shifted, part, given, *rest))

    def _signal_winograd(
        self, window: Window, to: Destination, x: View, w: View, bias: View | None
    ) -> bool:
        """Plans a convolution of one row or one column by that method, if it pays."""
        if window.vertical.size == 1:
            (x, window, to), w = swap_axes(x, window, to), w.transpose(SWAP)
        if self.exact or w.constant is None:
            return False
        if cut := best_cut(self.target, x, window, to.image, self.model_bytes):
            x, to = self._with_adjacent_channels(x), self._with_known_pitches(to)
            rest = w.constant, bias and self._dense(bias), cut, self.target, self.store
            self.work.append(SignalWinograd(x, window, to, *rest))
        return cut is not None

    def _transpose_conv(
        self, layer: TransposeConv, to: Destination, x: View, w: View, bias: View | None = None
    ) -> None:
        full = _window(layer, w.shape[1:3])
        x = self._with_adjacent_channels(x)
        if has_many_phases(layer):
            self._subpixels(Subpixels(full, layer.groups, to.image.shape), to, x, w, bias)
            return
        for down in phases(full.vertical, full.top, to.image.shape[1]):
            for across in phases(full.horizontal, full.left, to.image.shape[2]):
                part = to.map(lambda v, d=down, a=across: a.outputs_of(d.outputs_of(v, 1), 2))
                if down.taps and across.taps:
                    window = Window(down.axis, across.axis, down.padding, across.padding)
                    taps = take(take(w, 1, down.taps), 2, across.taps)
                    self._conv(window, layer.groups, part, x, taps, bias)
                else:
                    self._bias_alone(part, bias)

    def _subpixels(
        self, plan: Subpixels, to: Destination, x: View, w: View, bias: View | None
    ) -> None:
        def made(nests: list[Nest], view: View) -> View:
            self.work += nests
            return view

        patches = plan.patches(self._sum_type)
        w, biases = made(*plan.weights(w)), bias and made(*plan.bias(bias))
        sums = Destination(patches, identity(patches.dtype))
        self._conv(plan.window, plan.groups, sums, x, w, biases)
        image = made(*plan.spread(patches, bias))
        self.work.append(compute(to.image, to.formula, image, *to.operands))

    def _volume(
        self, layer: Conv | TransposeConv, to: Destination, x: View, w: View, *bias: View
    ) -> None:
        flat = attrs.evolve(
            layer,
            strides=layer.strides[1:],
            dilations=layer.dilations[1:],
            padding=layer.padding[1:],
        )
        for phase in depth_phases(layer, w.shape[1], to.image.shape[1]):
            if not phase.taps:
                self._bias_alone(to.map(partial(phase.outputs_of, axis=1)), *bias)
                continue
            taps = self._dense(take(w, 1, phase.taps).transpose((0, 2, 3, 1, 4)))
            taps = self._reshape(taps, (*taps.shape[:3], math.prod(taps.shape[3:])))
            for slab in slabs(phase, x, to.image):
                nests, images = slab.stack(x, layer.groups, self._filler)
                self.work += nests
                shape = (images.shape[0], *to.image.shape[2:])
                part = to.map(slab.of).map(partial(self._reshape, shape=shape))
                self.heavy(flat, part, images, taps, *bias)

    def _bias_alone(self, to: Destination, bias: View | None = None) -> None:
        sums = bias or View.of(np.zeros((), self._sum_type))
        self.work.append(compute(to.image, to.formula, sums, *to.operands))

    def _pool(self, layer: Pool, window: Window, to: Destination, x: View) -> None:
        if layer.function == "max":
            self._combine("max", x, window, to)
            return
        shares = self._shares(layer, x)
        others = map(operand, range(2, 2 + len(to.operands)))
        formula = Formula.of(to.formula(operand(0) * operand(1), *others))
        to = Destination(to.image, formula, [shares.broadcast(to.image.shape), *to.operands])
        self._combine("sum", x, window, to)

    def _shares(self, layer: Pool, x: View) -> View:
        """What each window's sum is multiplied by."""
        shape = (1, *x.shape[-1 - len(layer.window) :])
        if not has_known_counts(layer, shape):
            script = Script(layer.kind, self.exact)
            shares = script.keep(1 / counted_taps(script, layer, shape).cast(DType.FLOAT32))
            self.work += script.nests
            return shares
        with np.errstate(divide="ignore"):
            known = (1 / window_counts(layer, shape)).astype(np.float32)
        return View.of(known.flat[:1] if (known == known.flat[0]).all() else known)

    def _combine(self, how: Combination, x: View, window: Window, to: Destination) -> None:
        if is_too_narrow(window, to.image) or is_open_row(x, window, to):
            x, window, to = swap_axes(x, window, to)
        to = self._with_known_pitches(to)
        x, window = self._prepare(x, window, to, -math.inf if how == "max" else 0)
        self.work += (
            Channelwise(*piece, how, self.target) for piece in fold_long_row(x, window, to)
        )

    def _fully_connected(self, to: Destination, x: View, w: View, bias: View | None = None) -> None:
        outputs, depth = w.shape
        if is_open(outputs, depth) or x.dtype is DType.FLOAT64:
            self._open_product(to, x, w.transpose((1, 0)), bias)
            return
        rows = x.size // depth
        to = to.map(lambda view: self._reshape(view, (1, rows, 1, outputs)))
        to = attrs.evolve(to, any_rows=self.dynamic)
        x = self._with_adjacent_channels(self._reshape(x, (1, rows, 1, depth)))
        is_few = not self.dynamic and isinstance(rows, int) and rows <= _MOST_DOT_ROWS
        if is_few and w.constant is None and w.strides[1] == 1 and x.dtype.is_float:
            self._dot_products(to, x, w, bias)
        else:
            self._conv(Window(), 1, to, x, w.insert_axes(1, 2), bias)

    def _dot_products(self, to: Destination, x: View, w: View, bias: View | None) -> None:
        sums, shape = View.new(to.image.shape), (*to.image.shape, w.shape[1])
        terms = w.broadcast(shape), x.insert_axes(3)
        self.work.append(
            reduce(sums.insert_axes(4), "sum", [4], *terms, expr=operand(0) * operand(1))
        )
        if bias is not None:
            self.work.append(compute(sums, operand(0) + operand(1), sums, bias))
        self.work.append(compute(to.image, to.formula, sums, *to.operands))

    def _matmul(self, to: Destination, a: View, b: View) -> None:
        *batch, rows, columns = to.image.shape
        depth, count = a.shape[-1], math.prod(batch)
        if is_open(depth, columns, *b.shape[-2:]) or a.dtype is DType.FLOAT64:
            self._open_product(to, a, b)
            return
        if b.size == depth * columns:
            self._fully_connected(to, a, self._reshape(b, (depth, columns)).transpose((1, 0)))
            return
        to = to.map(lambda view: self._reshape(view, (count, rows, 1, columns)))
        a, b = self._with_adjacent_channels(a), self._with_adjacent_channels(b)
        a = self._reshape(a.broadcast((*batch, rows, depth)), (count, rows, 1, depth))
        b = self._reshape(b.broadcast((*batch, depth, columns)), (count, depth, columns))
        self._separate_products(to, a, b)

    def _separate_products(self, to: Destination, a: View, b: View) -> None:
        a, to = self._with_adjacent_channels(a), self._with_known_pitches(to)
        self.work.append(Convolution(a, Window(), to, b, None, 1, self.target, self.store))

    def _open_product(self, to: Destination, a: View, b: View, bias: View | None = None) -> None:
        if not a.dtype.is_float or b.dtype is not a.dtype:
            raise needed(sum(b.shape[-2:]), "multiplies these types at known sizes only")
        is_plain = to.formula == identity(a.dtype) and bias is None and to.image.is_dense
        sums = to.image if is_plain else View.new(to.image.shape, a.dtype)
        self._float_matrices(a, b, sums)
        if bias is not None:
            self.work.append(compute(sums, operand(0, a.dtype) + operand(1, a.dtype), sums, bias))
        if not is_plain:
            self.work.append(compute(to.image, to.formula, sums, *to.operands))

    def _float_matrices(self, a: View, b: View, sums: View) -> None:
        *batch, rows, columns = (1, *sums.shape)

        def matrices(x: View, *shape: int) -> View:
            x = x if x.shape[-1] == 1 or x.strides[-1] == 1 else self._dense(x)
            return self._reshape(x.broadcast((*batch, *shape)), (math.prod(batch), *shape))

        depth = a.shape[-1]
        shapes = (rows, depth), (depth, columns), (rows, columns)
        self.work.append(
            Matrices([matrices(x, *s) for x, s in zip((a, b, sums), shapes, strict=True)])
        )

    def _with_known_pitches(self, to: Destination) -> Destination:
        """Kernels are written for the distances between pixels and between channels."""
        operands = [self._dense(x) if is_open(*as_image(x).strides[2:]) else x for x in to.operands]
        return attrs.evolve(to, operands=operands)

    @property
    def _sum_type(self) -> DType:
        return DType.FLOAT32

    @property
    def _filler(self) -> int:
        """The input that adds nothing to a sum."""
        return 0

    def _repeat_channels(self, x: View, outputs: int) -> View:
        """With a channel for each output of a depthwise convolution."""
        repeated = x.insert_axes(4).broadcast((*x.shape, outputs // x.shape[3]))
        return x if outputs == x.shape[3] else self._reshape(repeated, (*x.shape[:3], outputs))

    def _prepare(
        self, x: View, window: Window, to: Destination, filler: float, planes: int = 0
    ) -> tuple[View, Window]:
        """A source that the kernels can read, and the window on it."""
        axis, width = window.horizontal, to.image.shape[2]
        if not is_open(width, window.left, x.shape[2]):
            kinds, _ = cut_row(row_widths(width, 6), axis, window.left, x.shape[2])
            if len(kinds) > _MOST_TILE_KINDS:
                x, window = self._pad_sides(x, window, to, filler)
        is_planar = x.shape[3] <= planes and not is_open(as_image(x).strides[2])
        return (x if is_planar else self._with_adjacent_channels(x)), window

    def _pad_sides(
        self, x: View, window: Window, to: Destination, filler: float
    ) -> tuple[View, Window]:
        """A source that no window overhangs on the left or the right."""
        axis, left = window.horizontal, larger(window.left, 0)
        stop = axis.source(to.image.shape[2] - 1, axis.size - 1) + 1 - window.left
        right = larger(stop - x.shape[2], 0)
        if not left and not right:
            return x, window
        padded = View.new((*x.shape[:2], left + x.shape[2] + right, x.shape[3]), x.dtype)
        self.work += surround(padded, x, ((0, 0), (0, 0), (left, right), (0, 0)), filler)
        return padded, attrs.evolve(window, left=window.left - left)

    def _with_adjacent_channels(self, x: View) -> View:
        """And, in an image, with pixels a known distance apart."""
        is_even = len(x.shape) != 4 or not is_open(as_image(x).strides[2])
        return x if is_even and (x.shape[-1] == 1 or x.strides[-1] == 1) else self._dense(x)

    def _dense(self, x: View) -> View:
        if (data := x.constant) is not None:
            return self.store.constant(data)
        if x.is_dense:
            return self._reshape(x, x.shape)
        self.work.append(copy(dense := View.new(x.shape, x.dtype), x))
        return dense

    def _reshape(self, x: View, shape: Shape) -> View:
        nests, view = reshaped(x, shape)
        self.work += nests
        return view


def _is_large_in_float64(layer: Layer | None, y: Value, inputs: Sequence[Value]) -> bool:
    """A nest does as well for a product that fills no tile."""
    is_product = isinstance(layer, FullyConnected | MatMul) and y.info.rank > 1
    is_wide = is_product and inputs[0].info.dtype is DType.FLOAT64
    return is_wide and min(map(typical, y.shape[-2:])) >= _SMALLEST_FLOAT64_SIDE


def _is_one_row(x: View, window: Window, to: Destination) -> bool:
    return x.shape[1] == to.image.shape[1] == window.vertical.size == 1 and not window.top


def _window(layer: Windowed, sizes: Sequence[int]) -> Window:
    """A layer with one spatial axis slides along the one row of an image."""
    strides, dilations = (1, *layer.strides)[-2:], (1, *layer.dilations)[-2:]
    (top, _), (left, _) = ((0, 0), *layer.padding)[-2:]
    vertical, horizontal = (
        Axis(size, stride, dilation if size > 1 else 1)
        for size, stride, dilation in zip(sizes, strides, dilations, strict=True)
    )
    return Window(vertical, horizontal, top, left)
