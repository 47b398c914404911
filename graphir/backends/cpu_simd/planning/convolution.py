"""Plans a direct convolution, or a matrix product, as calls of ConvKernel."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.conv import ConvArguments, ConvKernel
from graphir.backends.cpu_simd.kernels.sliding import Tile, cut_row
from graphir.backends.cpu_simd.native.calls import Call, Place
from graphir.backends.cpu_simd.planning.operation import (
    Destination,
    RowOperation,
    Window,
    has_even_pixels,
)
from graphir.backends.cpu_simd.planning.prefetch import LINE_ELEMENTS, next_band, stream_arguments
from graphir.backends.cpu_simd.planning.tiling import (
    Panels,
    Tiling,
    choose_tiling,
    row_widths,
    run_widths,
    tallest_without_conflicts,
)
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.multiples import ceil_div, round_up
from graphir.tensor import Array, DType

# Beyond this many pixels in a run, its length no longer matters to the choice of a tile.
LONG_RUN = 840
_FEWEST_BUSY_ROWS = 4
# Weights smaller than this arrive quickly enough without being asked for.
_PREFETCH_FROM_BYTES = 16 * 1024
_MOST_PREFETCHES = 8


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
    pays = lines <= _MOST_PREFETCHES and pixels >= _FEWEST_BUSY_ROWS
    count = _MOST_PREFETCHES if any_rows else 1 << (lines - 1).bit_length() if pays else 0
    step = ceil_div(floats, steps * count) if pays else 0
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
        run = LONG_RUN if self._any_rows else min(height * width if self._flat else width, LONG_RUN)
        packed = not isinstance(weights, View)
        tallest = tallest_without_conflicts(4 * self.source.strides[2] * window.horizontal.stride)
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
        pixels = max(height * width, _FEWEST_BUSY_ROWS) if self._any_rows else height * width
        self.cycles = groups * tiling.cycles * pixels / run
        self._kernel = partial(
            ConvKernel,
            depth=self._depth,
            vertical=window.vertical,
            horizontal=window.horizontal,
            x_pitch=self.source.strides[2],
            output=self.destination.output(),
            fold=tiling.fold,
            by_lane=by_lane and tiling.fold == 1,
            has_bias=bias is not None,
            clipped=self.overhangs,
            planar=planar,
            packed=packed,
            weight_type=weight_type,
        )
        self._sweeps: dict[tuple[int, int, int], tuple[ConvKernel, int, tuple[int, ...]]] = {}

    def calls(
        self, source: View, output: View, number: int, rows: range, parts: range
    ) -> list[Call]:
        all_panels = range(sum(panels.repeats for panels in self._tiling.panels))
        groups, wanted = (parts, all_panels) if self._groups > 1 else (range(1), parts)
        x_image, x_row, x_pitch, x_channel = source.strides
        x_group = self._depth * x_channel
        x = Place.of(source, number * x_image + groups.start * x_group - self.window.left * x_pitch)
        upcoming = []
        is_light = self.weight_bytes <= self._target.cache_bytes // 2
        if len(parts) == self.parts and is_light and not self._any_rows:
            upcoming = next_band(self, source, output, number, rows, self._target)
        calls = []
        for kind, mine in panels_among(self._tiling, wanted):
            panels, w = self._tiling.panels[kind], self._weights[kind]
            ahead = [] if kind else upcoming
            kernel, prefetch_step, repeats = self._sweep(kind, len(rows), len(ahead))
            tiles = len(groups) * len(mine) * sum(repeats) * (1 if self._flat else len(rows))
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
                rows=1 if self._flat else len(rows),
                top=rows.start * self.window.vertical.stride - self.window.top,
                height=source.shape[1],
                x_row=x_row,
                x_channel=x_channel,
                w_row=w.row,
                prefetch_step=prefetch_step,
            )
            written = self.destination.arguments(output, number, rows.start, channel)
            calls.append(Call(kernel, (*arguments, *repeats, *written, *streams)))
        return calls

    def _sweep(self, kind: int, rows: int, streams: int) -> tuple[ConvKernel, int, tuple[int, ...]]:
        """The kernel, its prefetch step and its tiles' repeats, for a band of `rows`."""
        if (kind, rows, streams) not in self._sweeps:
            panels, width = self._tiling.panels[kind], self.output.shape[2]
            if self._flat:
                tiles, repeats = flat_tiles(rows * width, panels.pixels, self._any_rows)
            else:
                widths, window = row_widths(width, panels.pixels), self.window
                tiles, repeats = cut_row(
                    widths, window.horizontal, window.left, self.source.shape[2]
                )
            kernel = self._kernel(columns=panels.columns, tiles=tiles, streams=streams)
            count = sum(repeats) * (1 if self._flat else rows)
            kernel, step = with_prefetch(
                kernel, self._weights[kind], count, rows * width, self._target.lanes, self._any_rows
            )
            self._sweeps[kind, rows, streams] = kernel, step, repeats
        return self._sweeps[kind, rows, streams]


def flat_tiles(
    pixels: int, widest: int, any_rows: bool = False
) -> tuple[tuple[Tile, ...], tuple[int, ...]]:
    """With `any_rows` the tiles are the same for every run, and only their repeats differ."""
    counts = run_widths(pixels, widest)
    if any_rows:
        counts = {width: counts.get(width, 0) for width in range(widest, 0, -1)}
    return tuple(Tile(width, 0, width) for width in counts), tuple(counts.values())
