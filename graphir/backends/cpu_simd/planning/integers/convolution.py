"""Plans a convolution or a matrix product of codes as calls of IntegerConvKernel."""

import math
from functools import partial

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.amx.integer_conv import AmxConvKernel
from graphir.backends.cpu_simd.kernels.integer_conv import IntegerConvArguments, IntegerConvKernel
from graphir.backends.cpu_simd.kernels.staging import (
    OpenStagingKernel,
    Recoding,
    StagingArguments,
    StagingKernel,
)
from graphir.backends.cpu_simd.native.amx import has_amx
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Kernel, Place
from graphir.backends.cpu_simd.native.dots import Dot
from graphir.backends.cpu_simd.planning.integers.amx import amx_pays, amx_tiling
from graphir.backends.cpu_simd.planning.integers.weights import Layout, choose_method, narrowed
from graphir.backends.cpu_simd.planning.operation import (
    Destination,
    RowOperation,
    Window,
    has_even_pixels,
    overhangs,
)
from graphir.backends.cpu_simd.planning.scheduling.splitting import Stretch, each_piece, length
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.convolution import (
    LONG_RUN,
    flat_tiles,
    panels_among,
)
from graphir.backends.cpu_simd.planning.windows.tiling import choose_tiling
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import Nest
from graphir.kernel.views import Buffer, View
from graphir.sizes import is_open, larger, smaller
from graphir.sizes.multiples import ceil_div

# Staged rows are read once for each panel, so they should stay near.
_MOST_STAGED_BYTES = 96 * 1024
_TALLEST_TILE = 16


@attrs.frozen
class Operands:
    """What is known of a product's codes. The weights are steps, from `low` to `high`."""

    zero: int
    """The input's zero point, which is 0 if the weights are computed."""
    low: int
    high: int
    wide: bool
    """Whether a sum can overflow 32 bits. Those that can begin at 0."""
    reach: int = 255
    """How far an input can lie from its zero point."""


class IntegerConvolution(RowOperation):
    """`weights` is [1 or images, O, rows, columns, I / groups]. Run `preparation` first."""

    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        weights: View,
        bias: View | None,
        groups: int,
        operands: Operands,
        target: Target,
        store: WeightStore,
        from_memory: bool = False,
    ) -> None:
        super().__init__(source, window, destination)
        _, height, width, outputs = self.output.shape
        channels, across = source.shape[3], window.horizontal
        self._groups, self._depth, self._columns = groups, channels // groups, outputs // groups
        method = choose_method(target, source.dtype, operands.low, operands.high, operands.wide)
        if (data := weights.constant) is None:
            method = method._replace(dtype=weights.dtype)
        elif source.dtype.itemsize < method.dot.x.itemsize and not operands.wide:
            length = self._depth * (across.size if groups == across.dilation == 1 else 1)
            method = store.remembered(
                (store.fingerprint(data), target, length),
                lambda: narrowed(method, target, data.reshape(outputs, -1, length)),
            )
        self._uses_amx = has_amx(target) and method.dot.depth == 4 and self._amx_pays()
        if self._uses_amx:
            method = method._replace(dot=Dot(source.dtype, 4))
        recoding = Recoding.between(source.dtype, method.dot.x)
        self._filler = operands.zero - recoding.shift
        # One pixel is recoded in registers sooner than it is staged.
        recodes = recoding.source is not recoding.to
        flips = recodes and height * width == 1 and method.dot.x.itemsize == 1
        self._staging = self._plan_staging(recoding, method.dot.depth, recodes and not flips)
        pitch = channels if self._staging else self.source.strides[2]
        # The pixels of a window's row are one run if they touch, as a picture's three channels do.
        together = across.size if pitch * across.dilation == self._depth else 1
        matrices, runs = weights.shape[0] * groups, window.taps // together
        shape = matrices, self._columns, runs, together * self._depth
        self._layout = layout = Layout(shape, target.lanes, method)
        self._take_weights(weights, bias, store)

        # A 1x1 window does not care where rows end, so its tiles run on across them.
        read = [] if self._staging else [self.source]
        self._flat = (
            window == Window()
            and self.source.shape[1:3] == (height, width)
            and all(map(has_even_pixels, (*read, *self.destination.views)))
        )
        self._any_rows = self._flat and destination.any_rows and not flips
        pixels = height * width if self._flat else width
        run = LONG_RUN if self._any_rows or is_open(pixels) else min(pixels, LONG_RUN)
        if self._uses_amx:
            tiling = amx_tiling(layout.steps, self._columns, runs, run)
        else:
            tiling = choose_tiling(
                target,
                layout.steps,
                self._columns,
                runs,
                run,
                may_fold=False,
                tallest=_TALLEST_TILE,
                extra=bool(method.offset),
                by_lane=method.dot.holds_inputs,
                multiply=method.dot.cost(target),
            )
        self._tiling = tiling
        self.parts = groups if groups > 1 else sum(panels.repeats for panels in tiling.panels)
        self.weight_bytes = math.prod(layout.padded[1:]) * groups * method.dtype.itemsize
        self.cycles = groups * tiling.cycles * self.typical_pixels / run
        self._kernel = partial(
            AmxConvKernel if self._uses_amx else IntegerConvKernel,
            dot=method.dot,
            weights=method.dtype,
            tap_rows=window.vertical.size,
            tap_columns=across.size // together,
            steps=layout.steps,
            x_tap_column=across.dilation * pitch,
            x_pixel=across.stride * pitch,
            output=self.destination.output(),
            flips=flips and not self._staging,
            has_offsets=method.offset != 0,
            has_excess=self._excess is not None,
            from_memory=from_memory,
            widen_every=method.widen_every,
        )
        self._sweeps: dict[tuple[int, int], tuple[Kernel, tuple[int, ...]]] = {}

    def _amx_pays(self) -> bool:
        (_, height, width, _), window = self.output.shape, self.window
        pixels = height * width if window == Window() else width
        together = window.horizontal.size if self._groups == window.horizontal.dilation == 1 else 1
        steps, runs = ceil_div(together * self._depth, 4), window.taps // together
        return amx_pays(steps, self._columns, runs, LONG_RUN if is_open(pixels) else pixels)

    def _plan_staging(
        self, recoding: Recoding, dot_depth: int, needed: bool
    ) -> StagingKernel | None:
        """None if the source can be read where it is."""
        (_, _, size, channels), pitch = self.source.shape, self.source.strides[2]
        across, before = self.window.horizontal, self.window.left
        span = across.source(self.output.shape[2] - 1, across.size - 1) + 1
        left = smaller(larger(before, 0), span)
        pixels = larger(smaller(size - larger(-before, 0), span - left), 0)
        self._staged_row = left, pixels, span - left - pixels
        padded = self.overhangs or overhangs(across, before, self.output.shape[2], size)
        if not needed and not padded and self._depth % dot_depth == 0:
            return None
        if is_open(*self._staged_row):
            return OpenStagingKernel(
                recoding=recoding, left=0, runs=0, length=channels, right=0, x_run=pitch
            )
        return StagingKernel(
            recoding=recoding,
            left=left * channels,
            runs=1 if pitch == channels else pixels,
            length=pixels * channels if pitch == channels else channels,
            right=(span - left - pixels) * channels,
            x_run=pitch,
        )

    def _take_weights(self, weights: View, bias: View | None, store: WeightStore) -> None:
        layout, data = self._layout, weights.constant
        self.preparation: list[Nest] = []
        self._images, self._excess = weights.shape[0], None
        if data is None:
            self.preparation, self._weights = layout.pack_at_run_time(weights)
            self.other_inputs.append(self._weights)
        elif layout.method.dot.narrow:
            self._weights, self._excess = layout.pack_narrow(data, store)
        else:
            self._weights = layout.pack(data, store)
        starts = np.zeros(layout.padded[:2], np.int32)
        firsts = np.zeros(weights.shape[:2], np.int64) + np.asarray(bias.constant if bias else 0)
        if self._filler:
            assert data is not None, "computed weights need an input whose zero point is 0"
            add_up = partial(np.sum, data, (2, 3, 4), np.int64)
            firsts -= self._filler * store.remembered((store.fingerprint(data), "totals"), add_up)
        starts[:, : self._columns] = firsts.reshape(-1, self._columns)
        self._starts = store.constant(starts)
        self._offsets = Place.of(layout.offsets(store)) if layout.method.offset else 0

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        x_image, x_row, x_pitch, _ = source.strides
        down, staging = self.window.vertical, self._staging
        if staging is None:
            top = rows.start * down.stride - self.window.top
            first = number * x_image + top * x_row - self.window.left * x_pitch
            x = source.with_layout((), (x_row,), first)
            return self._products(x, output, number, rows, parts)
        dtype, row_size = staging.recoding.to, sum(self._staged_row) * source.shape[3]
        room = max(_MOST_STAGED_BYTES, self.weight_bytes // 2) // dtype.itemsize
        most = larger(room // (down.stride * row_size), down.reach)

        def staged(band: Stretch) -> Chunk:
            height = down.source(length(band) - 1, down.size - 1) + 1
            tallest = down.source(most - 1, down.size - 1) + 1 if is_open(height) else height
            # The last dot may read past the last run, where its weights are 0.
            size = tallest * row_size + self._layout.method.dot.depth
            x = View(Buffer(size * dtype.itemsize, local=True), dtype, (), (row_size,))
            arguments = StagingArguments[int | Place](
                Place.of(source, number * x_image + larger(-self.window.left, 0) * x_pitch),
                Place.of(x),
                height,
                band.start * down.stride - self.window.top,
                source.shape[1],
                x_row,
                self._filler,
                *self._staged_row,
            )
            return [Call(staging, arguments), *self._products(x, output, number, band, parts)]

        return each_piece(rows, ceil_div(length(rows), most), "staged", staged)

    def _products(self, x: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        """`x` starts at the first tap of the first row, and has the stride between rows."""
        all_panels = range(sum(panels.repeats for panels in self._tiling.panels))
        groups, wanted = (parts, all_panels) if self._groups > 1 else (range(1), parts)
        _, columns, runs, depth = self._layout.padded
        calls: Chunk = []
        for group in groups:
            matrix = number % self._images * self._groups + group
            for kind, mine in panels_among(self._tiling, wanted):
                panels = self._tiling.panels[kind]
                kernel, repeats = self._sweep(kind, length(rows))
                column = panels.first_column + mine.start * panels.columns
                arguments = IntegerConvArguments[int | Place](
                    x=Place.of(x, group * self._depth),
                    w=Place.of(self._weights, (matrix * columns + column) * runs * depth),
                    offsets=self._offsets,
                    starts=Place.of(self._starts, matrix * columns + column),
                    panels=len(mine),
                    rows=1 if self._flat else length(rows),
                    x_row=x.strides[0] * self.window.vertical.stride,
                    x_tap_row=x.strides[0] * self.window.vertical.dilation,
                )
                channel = group * self._columns + column
                written = self.destination.arguments(output, number, rows.start, channel)
                excess = self._excess_from(matrix * columns + column)
                calls.append(Call(kernel, (*arguments, *repeats, *written, *excess)))
        return calls

    def _excess_from(self, column: int) -> list[Place]:
        if self._excess is None:
            return []
        bounds, *lists = self._excess
        return [Place.of(bounds, column // self._layout.lanes), *map(Place.of, lists)]

    def _sweep(self, kind: int, rows: int) -> tuple[Kernel, tuple[int, ...]]:
        """The kernel and its tiles' repeats, for a band of `rows`."""
        run = self.output.shape[2] * (rows if self._flat else 1)
        if (kind, run) not in self._sweeps:
            panels = self._tiling.panels[kind]
            if self._uses_amx:
                return self._kernel(columns=panels.columns, tiles=()), (run,)
            tiles, repeats = flat_tiles(run, panels.pixels, self._any_rows)
            self._sweeps[kind, run] = self._kernel(columns=panels.columns, tiles=tiles), repeats
        return self._sweeps[kind, run]
