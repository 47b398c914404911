"""Convolution and matrix product of codes: register tiles of 32-bit sums."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import Tile, each_tile, each_block
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.dots import Dot
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, Variable, vector_type
from graphir.tensor import DType

T = TypeVar("T")
Sums: TypeAlias = list[list[Variable]]

_PRODUCTS_PER_ITERATION = 48


class IntegerConvArguments(NamedTuple, Generic[T]):
    """Each tile's repeats follow, and then the Output's arguments. Strides count elements."""

    x: T
    """The first output's first tap."""
    w: T
    offsets: T
    starts: T
    panels: T
    rows: T
    x_row: T
    """From one output row's first tap to the next one's."""
    x_tap_row: T


@attrs.frozen(kw_only=True, cache_hash=True)
class IntegerConvKernel(Kernel):
    """For each panel of `columns` output channels, sweeps some rows of an image with no edges.

    A window is `tap_rows` by `tap_columns` runs of adjacent inputs, each `steps` dots long.
    Weights are [vectors of output channels, runs, steps, lanes, the dot's depth], whatever the
    tile is. Each channel's sum begins at its entry in `starts`.
    """

    dot: Dot
    weights: DType
    """They may be narrower than the dot takes them."""
    tap_rows: int
    tap_columns: int
    steps: int
    x_tap_column: int
    x_pixel: int
    columns: int
    tiles: tuple[Tile, ...]
    output: Output
    has_offsets: bool = False
    """Whether to subtract from every channel the sum for one more vector of weights.

    That takes out a zero point with which the weights would not fit in a byte.
    """
    widen_every: int = 0
    """If not 0, the sums are 64 bits wide, and 32 bits hold only this many steps."""

    def emit(self, code: KernelEmitter) -> None:
        a = IntegerConvArguments(*code.integers(len(IntegerConvArguments._fields)))
        repeats = code.integers(len(self.tiles))
        writer = self.output.writer(code)
        image, starts = code.pointer(a.x, self.dot.element), code.pointer(a.starts, "i32")
        w, offsets = (code.pointer(word, element_type(self.weights)) for word in (a.w, a.offsets))
        per_channel = self.tap_rows * self.tap_columns * self.steps * self.dot.depth
        for panel in code.loop(a.panels):
            channel = panel * self.columns
            firsts = [channel + at for at in range(0, self.columns, code.target.lanes)]
            streams = [w + first * per_channel for first in firsts] + [offsets] * self.has_offsets
            for row in code.loop(a.rows):
                for tile, pixel in each_tile(code, self.tiles, repeats):
                    x = image + (row * a.x_row + pixel * self.x_pixel)
                    taps = self._each_tap(x, a.x_tap_row, streams)
                    if self.widen_every:
                        sums = self._wide_tile(tile.pixels, taps, len(streams), code)
                    else:
                        first_sums = [(starts + at).load(code.target.lanes) for at in firsts]
                        sums = self._tile(tile.pixels, taps, first_sums)
                    writer.moved(row, pixel, channel).store_tile(sums, self.columns)

    def _each_tap(
        self, x: Pointer, x_tap_row: Reg, streams: list[Pointer]
    ) -> Iterator[tuple[Pointer, list[Pointer]]]:
        code = x.code
        for row in code.loop(self.tap_rows):
            for column in code.loop(self.tap_columns):
                before = (row * self.tap_columns + column) * self.steps
                moved = x + (row * x_tap_row + column * self.x_tap_column)
                yield moved, self._advanced(streams, before)

    def _advanced(self, streams: list[Pointer], steps: Reg) -> list[Pointer]:
        elements = steps * (steps.code.target.lanes * self.dot.depth)
        return [stream + elements for stream in streams]

    def _tile(
        self, pixels: int, taps: Iterator[tuple[Pointer, list[Pointer]]], starts: list[Reg]
    ) -> list[list[Reg]]:
        sums = self._start(pixels, starts + [starts[0].like(0)] * self.has_offsets)
        for x, streams in taps:
            self._multiply(sums, pixels, x, streams, self.steps)
        results = self._results(sums, pixels)
        if self.has_offsets:
            return [[total - offset for total in totals] for *totals, offset in results]
        return results

    def _wide_tile(
        self,
        pixels: int,
        taps: Iterator[tuple[Pointer, list[Pointer]]],
        vectors: int,
        code: KernelEmitter,
    ) -> list[list[Reg]]:
        zero = code.constant(vector_type(code.target.lanes, "i32"), 0)
        wide_zero = zero.convert("sext", "i64")
        totals = [[code.variable(wide_zero) for _ in range(vectors)] for _ in range(pixels)]
        for x, streams in taps:
            for first, count in each_block(code, self.steps, self.widen_every):
                sums, block = self._start(pixels, [zero] * vectors), x + first * self.dot.depth
                self._multiply(sums, pixels, block, self._advanced(streams, first), count)
                for row, parts in zip(totals, self._results(sums, pixels), strict=True):
                    for total, part in zip(row, parts, strict=True):
                        total.set(total.get() + part.convert("sext", "i64"))
        return [[total.get() for total in row] for row in totals]

    def _start(self, pixels: int, starts: list[Reg]) -> Sums:
        code = starts[0].code
        if self.dot.pixels == 2:
            starts = [code.shuffle(s, None, [at, at + 1] * 2) for s in starts for at in (0, 2)]
        return [[code.variable(s) for s in starts] for _ in range(0, pixels, self.dot.pixels)]

    def _results(self, sums: Sums, pixels: int) -> list[list[Reg]]:
        """The vectors of each pixel."""
        rows = [[total.get() for total in row] for row in sums]
        if self.dot.pixels == 1:
            return rows
        return [
            [x.code.shuffle(x, y, picks) for x, y in zip(row[::2], row[1::2], strict=True)]
            for row in rows
            for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
        ][:pixels]

    def _multiply(
        self, sums: Sums, pixels: int, x: Pointer, streams: list[Pointer], steps: int
    ) -> None:
        code, dot = x.code, self.dot
        size = code.target.lanes * dot.depth // dot.pixels
        unroll = max(1, min(4, _PRODUCTS_PER_ITERATION // (pixels * len(streams))))
        for first, count in each_block(code, steps, steps if steps < 2 * unroll else unroll):
            x_first, w_first = x + first * dot.depth, self._advanced(streams, first)
            for step in range(count):
                weights = [
                    (w + (step * dot.pixels + part) * size).load(size).convert("sext", dot.element)
                    for w in w_first
                    for part in range(dot.pixels)
                ]
                sources = [x_first + (step * dot.depth + p * self.x_pixel) for p in range(pixels)]
                for group, totals in enumerate(sums):
                    inputs = dot.spread(sources[group * dot.pixels :][: dot.pixels])
                    for total, weight in zip(totals, weights, strict=True):
                        total.set(dot.add(total.get(), inputs, weight))
