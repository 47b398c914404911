"""Plans a direct convolution, or a matrix product, as calls of ConvKernel."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.conv import FEWEST_BUSY_ROWS, ConvArguments, ConvKernel
from graphir.backends.cpu_simd.kernels.sliding import Axis, PixelTile, Row, cut_open_row, cut_row
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place
from graphir.backends.cpu_simd.planning.operation import (
    Destination,
    RowOperation,
    Window,
    has_even_pixels,
)
from graphir.backends.cpu_simd.planning.prefetch import LINE_ELEMENTS, next_band, stream_arguments
from graphir.backends.cpu_simd.planning.scheduling.splitting import Stretch, length
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.tiling import (
    Panels,
    Tiling,
    choose_tiling,
    row_widths,
    run_widths,
    tallest_without_conflicts,
)
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.sizes import is_open, is_positive, larger, smaller
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import Array, DType

# Beyond this many pixels in a run, its length no longer matters to the choice of a tile.
LONG_RUN = 840
# Weights smaller than this arrive quickly enough without being asked for.
_PREFETCH_FROM_BYTES = 16 * 1024
_MOST_PREFETCHES = 8
# What a sweep whose length is open is taken to have.
_USUAL_TILES, _USUAL_WIDTH = 8, 84
_MOST_WRITTEN_OUT_TAPS = 3
# Tiles of every width up to a larger one are too much code, but for dense layers.
_MOST_EVEN_WIDTHS = 6


class PanelWeights(NamedTuple):
    """The weights of some panels, and the strides between them."""

    view: View
    image: int
    group: int
    panel: int
    row: int


def pack_panels(
    store: WeightStore,
    identity: Hashable,
    shape: tuple[int, int, int, int],
    weights: Callable[[], Array],
    tiling: Tiling,
    lanes: int,
    dtype: DType = DType.FLOAT32,
) -> list[PanelWeights]:
    """Packs weights of `shape` [groups, columns, taps, depth] as ConvKernel reads them."""
    (groups, _, taps, depth), fold = shape, tiling.fold

    def fill(panels: Panels, packed: Array) -> None:
        part = weights().reshape(shape)[:, panels.first_column :][
            :, : panels.repeats * panels.columns
        ]
        part = part.reshape(groups, panels.repeats, panels.columns, taps, depth // fold, fold)
        packed[..., : panels.columns, :] = np.moveaxis(part, 2, 4)

    result = []
    for panels in tiling.panels:
        width = round_up(panels.columns * fold, lanes) // fold
        layout = (groups, panels.repeats, taps, depth // fold, width, fold)
        view = store.packed((identity, panels[:3]), layout, partial(fill, panels), dtype)
        result.append(PanelWeights(view, 0, view.strides[0], view.strides[1], 0))
    return result


def panels_among(tiling: Tiling, wanted: range) -> Iterator[tuple[int, range]]:
    """For each kind of panel that has any of the wanted ones: its position, and which."""
    before = 0
    for kind, panels in enumerate(tiling.panels):
        mine = range(max(wanted.start - before, 0), min(wanted.stop - before, panels.repeats))
        before += panels.repeats
        if mine:
            yield kind, mine


def with_prefetch(
    kernel: ConvKernel,
    weights: PanelWeights,
    tiles: int,
    pixels: int,
    lanes: int,
    any_rows: bool = False,
) -> tuple[ConvKernel, int]:
    """Spreads a panel's worth of prefetches over a sweep of `tiles`. Returns their step too.

    It asks for every line or for none: gaps stall the CPU's own prefetcher, which also does
    better alone where there is little arithmetic to hide the wait behind.
    """
    if not kernel.packed or weights.view.nbytes < _PREFETCH_FROM_BYTES:
        return kernel, 0
    # Rows of padding are skipped, so a clipped sweep is over sooner.
    steps = tiles * max(1, int(kernel.iterations(lanes) * (0.85 if kernel.clipped else 1)))
    floats = weights.panel * weights.view.dtype.itemsize // 4
    lines = ceil_div(floats, steps * LINE_ELEMENTS)
    pays = is_positive(_MOST_PREFETCHES + 1 - lines) * is_positive(pixels + 1 - FEWEST_BUSY_ROWS)
    if any_rows:
        count = _MOST_PREFETCHES
    elif is_open(lines):
        count = min(
            _MOST_PREFETCHES, ceil_div(floats, steps // tiles * _USUAL_TILES * LINE_ELEMENTS)
        )
        pays *= is_positive(count + 1 - lines)
    else:
        count = 1 << (lines - 1).bit_length() if pays else 0
    step = pays * ceil_div(floats, steps * count) if count else 0
    return attrs.evolve(kernel, prefetches=count), step


class Convolution(RowOperation):
    """`weights` is a constant [O, rows, columns, I / groups] of any type, or a computed view.

    A computed view is [images, taps * I / groups, O], with dense rows.
    """

    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        weights: Array | View,
        bias: View | None,
        groups: int,
        target: Target,
        store: WeightStore,
        from_memory: bool = False,
    ) -> None:
        super().__init__(source, window, destination)
        self._bias, self._groups, self._target = bias, groups, target
        _, height, width, channels = self.output.shape
        self._depth, self._columns = source.shape[3] // groups, channels // groups
        planar = self.source.strides[3] != 1
        # A 1x1 window does not care where rows end, so its tiles run on across them.
        self._flat = (
            window == Window()
            and self.source.shape[1:3] == (height, width)
            and all(map(has_even_pixels, (self.source, *self.destination.views)))
        )
        self._any_rows = self._flat and destination.any_rows
        self._signal = self.is_signal and not self._flat
        pixels = height * width if self._flat or self._signal else width
        if self._any_rows or is_open(pixels):
            run = LONG_RUN if self._flat or self._signal else _USUAL_WIDTH
        else:
            run = min(pixels, LONG_RUN)
        down, across = (
            (Axis(), window.vertical) if self._signal else (window.vertical, window.horizontal)
        )
        packed = not isinstance(weights, View)
        tallest = tallest_without_conflicts(4 * self.source.strides[2] * across.stride)
        if self._signal and self._columns >= 4 * target.lanes:
            # A short signal's tiles are low, and only wide ones then have enough sums under way.
            tallest = min(tallest, _MOST_EVEN_WIDTHS)
        by_lane = target.multiplies_by_lane and not planar and self._depth >= target.lanes
        self._tiling = tiling = choose_tiling(
            target,
            self._depth,
            self._columns,
            window.taps,
            run,
            packed and not planar,
            tallest,
            by_lane=by_lane,
        )
        if isinstance(weights, View):
            image, row, _ = weights.strides
            self._weights = [
                PanelWeights(
                    weights.slice(2, p.first_column, 1), image, self._columns, p.columns, row
                )
                for p in tiling.panels
            ]
            self.other_inputs.append(weights)
        else:
            shape = groups, self._columns, window.taps, self._depth
            identity = store.fingerprint(weights)
            self._weights = pack_panels(
                store,
                identity,
                shape,
                lambda: weights,
                tiling,
                target.lanes,
                DType.of(weights.dtype),
            )
        self.other_inputs += [bias] if bias else []
        self.parts = groups if groups > 1 else sum(panels.repeats for panels in tiling.panels)
        weight_type = self._weights[0].view.dtype
        self.weight_bytes = weight_type.itemsize * channels * window.taps * self._depth
        # A tile of a few rows waits for its weights as long as a taller one does.
        busy = max(self.typical_pixels, FEWEST_BUSY_ROWS if self._any_rows else 1)
        self.cycles = groups * tiling.cycles * busy / run
        self._kernel = partial(
            ConvKernel,
            depth=self._depth,
            vertical=down,
            horizontal=across,
            looped=is_open(pixels) and across.size > _MOST_WRITTEN_OUT_TAPS,
            x_pitch=self.source.strides[2],
            output=self.destination.output(),
            fold=tiling.fold,
            by_lane=by_lane and tiling.fold == 1,
            has_bias=bias is not None,
            clipped=self.overhangs and not self._signal,
            planar=planar,
            packed=packed,
            weight_type=weight_type,
            from_memory=from_memory and self._flat,
        )
        self._sweeps: dict[tuple[int, int, Row, int], tuple[ConvKernel, int, tuple[int, ...]]] = {}

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        is_one_row, row = self._flat or self._signal, self._row(rows)
        count = 1 if is_one_row else length(rows)
        all_panels = range(sum(panels.repeats for panels in self._tiling.panels))
        groups, wanted = (parts, all_panels) if self._groups > 1 else (range(1), parts)
        x_image, x_row, x_pitch, x_channel = source.strides
        x_group = self._depth * x_channel
        x = Place.of(source, number * x_image + groups.start * x_group - row.left * x_pitch)
        upcoming = []
        is_light = self.weight_bytes <= self._target.cache_bytes // 2
        if len(parts) == self.parts and is_light and not self._any_rows:
            upcoming = next_band(self, source, output, number, rows, self._target)
        calls: Chunk = []
        for kind, mine in panels_among(self._tiling, wanted):
            panels, w = self._tiling.panels[kind], self._weights[kind]
            ahead = [] if kind else upcoming
            kernel, prefetch_step, repeats = self._sweep(kind, count, row, len(ahead))
            tiles = len(groups) * len(mine) * _tile_count(row, panels, repeats) * count
            streams = stream_arguments(ahead, tiles * kernel.iterations(self._target.lanes))
            channel = (
                groups.start * self._columns + panels.first_column + mine.start * panels.columns
            )
            arguments = ConvArguments[int | Place](
                x=x,
                w=Place.of(
                    w.view, number * w.image + groups.start * w.group + mine.start * w.panel
                ),
                bias=Place.of(self._bias, channel) if self._bias else 0,
                groups=len(groups),
                x_group=x_group,
                w_group=w.group,
                y_group=self._columns,
                panels=len(mine),
                w_panel=w.panel,
                rows=count,
                top=0
                if self._signal
                else rows.start * self.window.vertical.stride - self.window.top,
                height=source.shape[1],
                x_row=x_row,
                x_channel=x_channel,
                w_row=w.row,
                prefetch_step=prefetch_step,
                left=-row.left,
                width=row.width,
            )
            written = self.destination.arguments(output, number, rows.start, channel)
            calls.append(Call(kernel, (*arguments, *repeats, *written, *streams)))
        return calls

    def _row(self, rows: Stretch) -> Row:
        if not self._flat:
            return self.row(rows)
        pixels = length(rows) * self.output.shape[2]
        return Row(Axis(), pixels, 0, pixels, has_edges=False)

    def _sweep(
        self, kind: int, rows: int, row: Row, streams: int
    ) -> tuple[ConvKernel, int, tuple[int, ...]]:
        """The kernel, its prefetch step and its tiles' repeats, for so many rows."""
        if (key := (kind, rows, row, streams)) not in self._sweeps:
            panels, lanes = self._tiling.panels[kind], self._target.lanes
            if self._flat:
                tiles, repeats = flat_tiles(row.pixels, panels.pixels, self._any_rows)
            elif row.is_open:
                tiles, repeats = cut_open_row(row, panels.pixels)
            else:
                widths = row_widths(row.pixels, panels.pixels)
                tiles, repeats = cut_row(widths, row.axis, row.left, row.width)
            kernel = self._kernel(columns=panels.columns, tiles=tiles, streams=streams)
            count, pixels = _tile_count(row, panels, repeats) * rows, row.pixels * rows
            kernel, step = with_prefetch(
                kernel, self._weights[kind], count, pixels, lanes, self._any_rows
            )
            self._sweeps[key] = kernel, step, repeats
        return self._sweeps[key]


def _tile_count(row: Row, panels: Panels, repeats: tuple[int, ...]) -> int:
    return ceil_div(row.pixels, panels.pixels) if row.is_open else sum(repeats)


def flat_tiles(
    pixels: int, widest: int, any_rows: bool = False
) -> tuple[tuple[PixelTile, ...], tuple[int, ...]]:
    """With `any_rows` the tiles are the same for every run, and only their repeats differ."""
    if is_open(pixels):
        if not any_rows and widest > _MOST_EVEN_WIDTHS:
            return cut_open_row(Row(Axis(), pixels, 0, pixels, has_edges=False), widest)
        return _even_open_tiles(pixels, widest)
    counts = run_widths(pixels, widest)
    if any_rows:
        counts = {width: counts.get(width, 0) for width in range(widest, 0, -1)}
    return tuple(PixelTile(width, 0, width) for width in counts), tuple(counts.values())


@lru_cache(maxsize=256)
def _even_open_tiles(pixels: int, widest: int) -> tuple[tuple[PixelTile, ...], tuple[int, ...]]:
    """As few tiles as will do, whose widths differ by at most 1."""
    count, widths = ceil_div(pixels, widest), range(widest, 0, -1)
    so_wide = [0, *(smaller(larger(pixels - (width - 1) * count, 0), count) for width in widths)]
    repeats = (these - wider for wider, these in itertools.pairwise(so_wide))
    return tuple(PixelTile(width, 0, width) for width in widths), tuple(repeats)
