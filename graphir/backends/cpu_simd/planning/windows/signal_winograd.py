"""Plans a convolution along one axis by Winograd's method, whatever its length and dilation.

The signal is a column of pixels. A long window is cut into pieces, which count as more channels.
"""

from functools import partial

import numpy as np

from graphir.backends.cpu_simd.kernels.winograd import (
    SignalArguments,
    SignalCut,
    SignalInputTransform,
    SignalOutputTransform,
)
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window
from graphir.backends.cpu_simd.planning.prefetch import next_band
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Stretch,
    each_piece,
    length,
    span,
)
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.convolution import LONG_RUN
from graphir.backends.cpu_simd.planning.windows.tile_products import Blocking, TileProducts
from graphir.backends.cpu_simd.planning.windows.tiling import choose_tiling
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.kernel.winograd import transforms
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array

# More points lose precision quickly.
_POSITIONS = 8
# Each piece has code of its own.
_MOST_TAPS = 20
_TRANSFORM_CYCLES = (22, 20)
# What a signal of open length is taken to have.
_USUAL_LENGTH = 256
# Smaller ones mostly get a few frames at a time, and then wait for their weights.
_LARGEST_STREAMING_MODEL = 2 << 20
# The gain that it takes to be worth the lost bits.
_LEAST_GAIN = 1.15


def best_cut(
    target: Target, x: View, window: Window, output: View, model_bytes: int
) -> SignalCut | None:
    """The variant that beats the direct method on a column of pixels, if one does."""
    axis, (_, rows, width, columns), depth = window.vertical, output.shape, x.shape[3]
    is_column = x.shape[2] == width == window.horizontal.size == 1 and window.left == 0
    if not is_column or axis.stride != 1 or not 3 <= axis.size <= _MOST_TAPS:
        return None
    if is_open(rows) and model_bytes < _LARGEST_STREAMING_MODEL:
        return None
    rows = _USUAL_LENGTH if is_open(rows) else max(rows, 1)
    run = min(rows, LONG_RUN)
    direct = choose_tiling(target, depth, columns, axis.size, run, True).cycles * rows / run
    costs: dict[SignalCut | None, float] = {None: direct / _LEAST_GAIN}
    for r in 3, 4, 5:
        cut = SignalCut(axis.size, axis.dilation, ceil_div(axis.size, r), r, _POSITIONS + 1 - r)
        costs[cut] = _blocking(target, cut, depth, columns, rows).cycles_with_fetch(model_bytes)
    return min(costs, key=costs.__getitem__)


def _blocking(target: Target, cut: SignalCut, depth: int, columns: int, rows: int) -> Blocking:
    tiles = ceil_div(rows, cut.m * cut.dilation) * cut.dilation
    return Blocking(target, _POSITIONS, cut.pieces * depth, columns, tiles, _TRANSFORM_CYCLES)


class SignalWinograd(RowOperation):
    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        weights: Array,
        bias: View | None,
        cut: SignalCut,
        target: Target,
        store: WeightStore,
    ) -> None:
        super().__init__(source, window, destination)
        (columns, taps, _, depth), rows = weights.shape, self.output.shape[1]
        usual = _USUAL_LENGTH if is_open(rows) else rows
        shape = _blocking(target, cut, depth, columns, usual)

        def transformed() -> Array:
            padded = np.zeros((columns, cut.pieces * cut.r, depth), np.float32)
            padded[:, :taps] = weights[:, :, 0]
            pieces = padded.reshape(columns, cut.pieces, cut.r, depth).transpose(2, 0, 1, 3)
            with np.errstate(all="ignore"):
                g = transforms(cut.m, cut.r).weights.astype(np.float32)
                return np.asarray(g @ pieces.reshape(cut.r, -1))

        self._cut, self._bias, self._target = cut, bias, target
        key = store.fingerprint(weights), "signal", cut.r
        self._products = TileProducts(shape, key, transformed, target, store)
        self._zeros = View.of(np.zeros(depth, np.float32))
        self._forward = SignalInputTransform(cut=cut, channels=depth, pitch=shape.x_pitch)
        self._runs_per_block = max(1, shape.block // cut.dilation)
        self.other_inputs += [bias] if bias else []
        self.parts, self.row_multiple = self._products.parts, cut.m * cut.dilation
        self.cycles = shape.cycles * self.typical_pixels / usual
        self.weight_bytes, self.scratch_bytes = shape.weight_bytes, shape.block * shape.tile_bytes

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        runs = span(rows.start // self.row_multiple, ceil_div(rows.stop, self.row_multiple))
        block = partial(self._block, source, output, number, parts=parts)
        return each_piece(runs, ceil_div(length(runs), self._runs_per_block), "down", block)

    def _block(self, source: View, output: View, number: int, runs: Stretch, parts: range) -> Chunk:
        products, dilation = self._products, self._cut.dilation
        rows, upcoming = span(runs.start * self.row_multiple, runs.stop * self.row_multiple), []
        if products.may_prefetch(parts):
            upcoming = next_band(self, source, output, number, rows, self._target)
        calls, inputs, sums, stride, channels = products.block(
            length(runs) * dilation, self._runs_per_block * dilation, parts, upcoming
        )

        def block(at: Place, top: int, signal: View) -> SignalArguments[int | Place]:
            return SignalArguments(at, stride, length(runs), top, signal.shape[1])

        read = block(inputs, rows.start - self.window.top, source)
        signal = Place.of(source, number * source.strides[0])
        back = SignalOutputTransform(
            cut=self._cut,
            channels=len(channels),
            pitch=products.shape.y_pitch,
            output=self.destination.output(),
            has_bias=self._bias is not None,
        )
        bias = Place.of(self._bias, channels.start) if self._bias else 0
        written = self.destination.arguments(output, number, 0, channels.start)
        return [
            Call(self._forward, (*read, signal, source.strides[1], Place.of(self._zeros))),
            *calls,
            Call(back, (*block(sums, rows.start, output), bias, *written)),
        ]
