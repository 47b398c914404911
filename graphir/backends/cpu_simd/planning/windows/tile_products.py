"""The middle of Winograd's method: for each position in a tile, a product over many tiles."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.conv import ConvArguments, ConvKernel
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place
from graphir.backends.cpu_simd.planning.prefetch import Run, stream_arguments
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.convolution import (
    flat_tiles,
    pack_panels,
    panels_among,
    with_prefetch,
)
from graphir.backends.cpu_simd.planning.windows.tiling import Tiling, choose_tiling
from graphir.backends.cpu_simd.target import COSTS, Target
from graphir.kernel.formula import identity
from graphir.kernel.views import View
from graphir.sizes import is_open, typical
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import Array

# Weights come from the shared cache on every run, or in a larger model from main memory.
_LARGEST_CACHED_MODEL = 12 << 20


class Blocking:
    """The sizes and costs of one variant on one layer."""

    def __init__(
        self,
        target: Target,
        positions: int,
        depth: int,
        columns: int,
        tiles: int,
        transform_cycles: tuple[int, int],
    ) -> None:
        """`transform_cycles` are for one vector of channels of one tile: (input, output)."""
        self.positions, self.depth, self.columns = positions, depth, columns
        self.x_pitch, self.y_pitch = (round_up(n, target.lanes) for n in (depth, columns))
        self.weight_bytes = 4 * self.positions * depth * columns
        self.tile_bytes = 4 * (self.positions + 1) * max(self.x_pitch, self.y_pitch)
        room = 0.7 * target.cache_bytes - self.weight_bytes
        if room < 8 * self.tile_bytes:
            # The weights stream through whatever happens, so let each pass do more.
            self.block = max(28, int(target.cache_bytes // self.tile_bytes))
        else:
            self.block = min(max(int(room // self.tile_bytes), 14), 28)
        tiles = max(typical(tiles), 1)
        run = ceil_div(tiles, ceil_div(tiles, self.block))
        self.tiling: Tiling = choose_tiling(
            target, depth, columns, 1, run, True, by_lane=target.multiplies_by_lane
        )
        forward, back = transform_cycles
        transform = (forward * self.x_pitch + back * self.y_pitch) / target.lanes
        self.cycles = tiles * (self.positions * self.tiling.cycles / run + transform)

    def cycles_with_fetch(self, model_bytes: int) -> float:
        cached = model_bytes <= _LARGEST_CACHED_MODEL
        fetch = self.weight_bytes / (COSTS.cached_weights_rate if cached else COSTS.memory_rate)
        return max(self.cycles, fetch) + 0.1 * fetch


class Block(NamedTuple):
    """The products of some tiles, and where their operands and their sums lie."""

    calls: Chunk
    inputs: Place
    sums: Place
    position_stride: int
    channels: range


class TileProducts:
    def __init__(
        self,
        shape: Blocking,
        key: Hashable,
        transformed: Callable[[], Array],
        target: Target,
        store: WeightStore,
    ) -> None:
        """`transformed` gives the weights as [position, column, depth]."""
        self.shape, self._target = shape, target
        layout = shape.positions, shape.columns, 1, shape.depth
        self._weights = pack_panels(
            store, key, layout, cache(transformed), shape.tiling, target.lanes
        )
        self.parts = sum(panels.repeats for panels in shape.tiling.panels)

    def may_prefetch(self, parts: range) -> bool:
        """Whether the cache has room for the next band beside the weights."""
        return len(parts) == self.parts and self.shape.weight_bytes < self._target.cache_bytes * 0.7

    def block(self, tiles: int, most: int, parts: range, upcoming: list[Run]) -> Block:
        """`most` bounds the number of tiles, if that is open."""
        shape, most = self.shape, most if is_open(tiles) else tiles
        # An odd number of lines, so that the positions do not all fall in one cache set.
        stride = (ceil_div(most * max(shape.x_pitch, shape.y_pitch), 16) | 1) * 16
        kinds = list(panels_among(shape.tiling, parts))
        # One sweep can write each position's sums over the inputs of the position before.
        lead = 1 if len(kinds) == 1 else shape.positions
        scratch = View.new(((shape.positions + lead) * stride,), local=True)
        sums, inputs = Place.of(scratch), Place.of(scratch, lead * stride)
        calls: Chunk = []
        channels: list[int] = []
        for kind, mine in kinds:
            panels = shape.tiling.panels[kind]
            channels += (panels.first_column + n * panels.columns for n in (mine.start, mine.stop))
            y = Place.of(scratch, channels[-2] - channels[0])
            calls.append(
                self._products(kind, mine, tiles, inputs, y, stride, [] if kind else upcoming)
            )
        return Block(calls, inputs, sums, stride, range(channels[0], channels[-1]))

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
        shape, w = self.shape, self._weights[kind]
        panels = shape.tiling.panels[kind]
        row, repeats = flat_tiles(tiles, panels.pixels, any_rows=is_open(tiles))
        count = ceil_div(tiles, panels.pixels) if is_open(tiles) else sum(repeats)
        kernel = ConvKernel(
            depth=shape.depth,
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
