"""Plans a 3 x 3 convolution by Winograd's method: transform, multiply and transform back.

It goes block by block of tiles, so that the transformed values never leave the cache.
"""

from functools import cache, partial

import numpy as np

from graphir.backends.cpu_simd.kernels.conv import ConvArguments, ConvKernel
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.kernels.winograd import (
    InputTransform,
    OutputTransform,
    TransformArguments,
)
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place
from graphir.backends.cpu_simd.planning.convolution import (
    flat_tiles,
    pack_panels,
    panels_among,
    with_prefetch,
)
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window
from graphir.backends.cpu_simd.planning.prefetch import Run, next_band, stream_arguments
from graphir.backends.cpu_simd.planning.splitting import (
    Stretch,
    each_piece,
    length,
    span,
)
from graphir.backends.cpu_simd.planning.tiling import Tiling, choose_tiling
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.formula import identity
from graphir.kernel.nest import copy
from graphir.kernel.views import View
from graphir.kernel.winograd import TILE_SIZES, transforms
from graphir.multiples import ceil_div, round_up
from graphir.sizes import at_least, is_open, larger, typical
from graphir.tensor import Array, Shape

# Weights come from the shared cache on every run, or in a larger model from main memory.
_LARGEST_CACHED_MODEL = 12 << 20
_CACHE_BYTES_PER_CYCLE = 14
_MEMORY_BYTES_PER_CYCLE = 4.5
# Cycles to transform one vector of channels of one tile: (input, output).
_TRANSFORM_CYCLES = {2: (35, 25), 4: (110, 80)}


def best_tile_size(
    target: Target, window: Window, depth: int, output: Shape, model_bytes: int
) -> int | None:
    """The m of the Winograd variant that beats the direct method, if one does."""
    if (window.vertical, window.horizontal) != (Axis(3), Axis(3)):
        return None
    _, height, width, columns = output = _typical(output)
    # The direct method skips the taps that fall on padding.
    top, left = map(typical, (window.top, window.left))
    visible = (1 - 2 * top / (3 * height)) * (1 - 2 * left / (3 * width))
    direct = choose_tiling(target, depth, columns, 9, width, True).cycles * height
    costs: dict[int | None, float] = {None: 0.95 * direct * max(visible, 0.4)}
    cached = model_bytes <= _LARGEST_CACHED_MODEL
    rate = _CACHE_BYTES_PER_CYCLE if cached else _MEMORY_BYTES_PER_CYCLE
    for m in TILE_SIZES:
        fetch = (m + 2) ** 2 * depth * columns * 4 / rate
        costs[m] = max(_Shape(target, m, depth, output).cycles, fetch) + 0.1 * fetch
    return min(costs, key=costs.__getitem__)


def _typical(shape: Shape) -> Shape:
    return tuple(max(typical(size), 1) for size in shape)


class _Shape:
    """The sizes and costs of one variant on one layer."""

    def __init__(self, target: Target, m: int, depth: int, output: Shape) -> None:
        _, height, width, columns = output
        self.positions = (m + 2) ** 2
        self.tile_rows, self.tile_columns = ceil_div(height, m), ceil_div(width, m)
        self.x_pitch, self.y_pitch = (round_up(n, target.lanes) for n in (depth, columns))
        self.weight_bytes = 4 * self.positions * depth * columns
        self.tile_bytes = 4 * (self.positions + 1) * max(self.x_pitch, self.y_pitch)
        room = 0.7 * target.cache_bytes - self.weight_bytes
        if room < 8 * self.tile_bytes:
            # The weights stream through whatever happens, so let each pass do more.
            self.block = max(28, int(target.cache_bytes // self.tile_bytes))
        else:
            self.block = min(max(int(room // self.tile_bytes), 14), 28)
        tiles = max(typical(self.tile_rows * self.tile_columns), 1)
        run = ceil_div(tiles, ceil_div(tiles, self.block))
        self.tiling: Tiling = choose_tiling(
            target, depth, columns, 1, run, True, by_lane=target.multiplies_by_lane
        )
        forward, back = _TRANSFORM_CYCLES[m]
        transform = (forward * self.x_pitch + back * self.y_pitch) / target.lanes
        self.cycles = tiles * (self.positions * self.tiling.cycles / run + transform)


class Winograd(RowOperation):
    """Run `preparation` first."""

    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        weights: Array,
        bias: View | None,
        m: int,
        target: Target,
        store: WeightStore,
    ) -> None:
        super().__init__(source, window, destination)
        columns, _, _, depth = weights.shape
        self._m, self._bias, self._target = m, bias, target
        self._shape = shape = _Shape(target, m, depth, self.output.shape)

        @cache
        def transformed() -> Array:
            g = transforms(m).weights
            with np.errstate(all="ignore"):
                taps = weights.transpose(1, 2, 0, 3).reshape(9, -1)
                return np.asarray(np.kron(g, g).astype(np.float32) @ taps)

        layout, key = (shape.positions, columns, 1, depth), (store.fingerprint(weights), m)
        self._weights = pack_panels(store, key, layout, transformed, shape.tiling, target.lanes)
        _, _, width, _ = source.shape
        at_least(width, 1)  # A column outside the image is read as the nearest inside, and dropped.
        reach = abs(self.source.strides[2]) * width + depth
        zeros = View.new((2 * reach,)) if is_open(reach) else View.of(np.zeros(2 * reach, "f"))
        self.preparation = [copy(zeros, View.of(np.zeros((), "f")))] if is_open(reach) else []
        self._zeros = zeros.slice(0, reach, 1)
        self._forward = InputTransform(
            m=m, channels=depth, x_pitch=self.source.strides[2], pitch=shape.x_pitch
        )
        self.other_inputs += [bias] if bias else []
        self.parts = sum(panels.repeats for panels in shape.tiling.panels)
        self.row_multiple, self.cycles = m, shape.cycles
        self.weight_bytes, self.scratch_bytes = shape.weight_bytes, shape.block * shape.tile_bytes

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        shape, m = self._shape, self._m
        tile_rows, columns = span(rows.start // m, ceil_div(rows.stop, m)), shape.tile_columns
        rows_per_block = larger(1, shape.block // columns)

        def each_block(down: Stretch) -> Chunk:
            block = partial(self._block, source, output, number, down, parts=parts)
            return each_piece(span(0, columns), ceil_div(columns, shape.block), "across", block)

        return each_piece(
            tile_rows, ceil_div(length(tile_rows), rows_per_block), "down", each_block
        )

    def _block(
        self, source: View, output: View, number: int, down: Stretch, across: Stretch, parts: range
    ) -> Chunk:
        shape, m, tiles = self._shape, self._m, length(down) * length(across)
        most = shape.block if is_open(tiles) else tiles
        # An odd number of lines, so that the positions do not all fall in one cache set.
        stride = (ceil_div(most * max(shape.x_pitch, shape.y_pitch), 16) | 1) * 16
        kinds = list(panels_among(shape.tiling, parts))
        # One sweep can write each position's sums over the inputs of the position before.
        lead = 1 if len(kinds) == 1 else shape.positions
        scratch = View.new(((shape.positions + lead) * stride,), local=True)
        sums, inputs = Place.of(scratch), Place.of(scratch, lead * stride)
        corner = down.start * m, across.start * m

        def block(at: Place, top: int, left: int, image: View) -> TransformArguments[int | Place]:
            sizes = length(down), length(across)
            return TransformArguments(at, stride, *sizes, top, left, image.shape[1], image.shape[2])

        image = Place.of(source, number * source.strides[0])
        read = block(inputs, corner[0] - self.window.top, corner[1] - self.window.left, source)
        calls: Chunk = [
            Call(self._forward, (*read, image, source.strides[1], Place.of(self._zeros)))
        ]
        upcoming = []
        if len(parts) == self.parts and self.weight_bytes < self._target.cache_bytes * 0.7:
            rows = span(corner[0], down.stop * m)
            band = next_band(self, source, output, number, rows, self._target)
            upcoming = [stretch.piece(across, shape.tile_columns) for stretch in band]
        channels: list[int] = []
        for kind, mine in kinds:
            panels = shape.tiling.panels[kind]
            channels += (panels.first_column + n * panels.columns for n in (mine.start, mine.stop))
            y = Place.of(scratch, channels[-2] - channels[0])
            calls.append(
                self._products(kind, mine, tiles, inputs, y, stride, [] if kind else upcoming)
            )
        back = OutputTransform(
            m=m,
            channels=channels[-1] - channels[0],
            pitch=shape.y_pitch,
            output=self.destination.output(),
            has_bias=self._bias is not None,
        )
        bias = Place.of(self._bias, channels[0]) if self._bias else 0
        written = self.destination.arguments(output, number, 0, channels[0])
        return [*calls, Call(back, (*block(sums, *corner, output), bias, *written))]

    def _products(
        self,
        kind: int,
        mine: range,
        tiles: int,
        x: Place,
        y: Place,
        stride: int,
        ahead: list[Run],
    ) -> Call:
        shape, w = self._shape, self._weights[kind]
        panels = shape.tiling.panels[kind]
        row, repeats = flat_tiles(tiles, panels.pixels, any_rows=is_open(tiles))
        count = ceil_div(tiles, panels.pixels) if is_open(tiles) else sum(repeats)
        kernel = ConvKernel(
            depth=self._forward.channels,
            columns=panels.columns,
            vertical=Axis(),
            horizontal=Axis(),
            tiles=row,
            x_pitch=shape.x_pitch,
            output=Output(identity(), ((shape.y_pitch, 1),)),
            fold=shape.tiling.fold,
            by_lane=self._target.multiplies_by_lane and shape.tiling.fold == 1,
            streams=len(ahead),
        )
        kernel, prefetch_step = with_prefetch(
            kernel, w, count, tiles, self._target.lanes, is_open(tiles)
        )
        arguments = ConvArguments[int | Place](
            x=x,
            w=Place.of(w.view, mine.start * w.panel),
            bias=0,
            groups=shape.positions,
            x_group=stride,
            w_group=w.group,
            y_group=stride,
            panels=len(mine),
            w_panel=w.panel,
            rows=1,
            top=0,
            height=1,
            x_row=0,
            x_channel=1,
            w_row=0,
            prefetch_step=prefetch_step,
            left=0,
            width=0,
        )
        iterations = shape.positions * len(mine) * count * kernel.iterations(self._target.lanes)
        return Call(kernel, (*arguments, *repeats, y, 0, *stream_arguments(ahead, iterations)))
