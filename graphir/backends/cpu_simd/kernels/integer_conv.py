"""Convolution and matrix product of codes: register tiles of 32-bit sums."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import itemgetter
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import PixelTile, each_block, each_tile
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.dots import Dot, narrow_dot, unfenced
from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer, Reg, Variable, vector_type
from graphir.backends.cpu_simd.target import Target
from graphir.tensor import DType

T = TypeVar("T")
Taps: TypeAlias = Iterator[tuple[Pointer, list[Pointer]]]
"""A loop over a window's runs: where the inputs are, and each vector of channels' weights."""

_PRODUCTS_PER_ITERATION = 48


class IntegerConvArguments(NamedTuple, Generic[T]):
    """Each tile's repeats follow, then the Output's arguments and any Excess.

    Strides count elements.
    """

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


class Excess(NamedTuple, Generic[T]):
    """A list of further dots, four inputs deep, for the weights that a narrow dot left out."""

    bounds: T
    """Where those of each vector of channels start in the list."""
    runs: T
    firsts: T
    """Where each one's inputs are in its run."""
    weights: T


class _Sums:
    """The registers of a tile. A small tile has several `copies`, which take steps in turn."""

    def __init__(self, dot: Dot, pixels: int, starts: Sequence[Reg]) -> None:
        self.dot, self.pixels, code = dot, pixels, starts[0].code
        if dot.pixels == 2:
            starts = [code.shuffle(s, None, [at, at + 1] * 2) for s in starts for at in (0, 2)]
        groups = range(0, pixels, dot.pixels)
        # Enough separate sums to hide the latency of a dot product.
        cost = dot.cost(code.target)
        count = max(1, int(cost.latency / cost.cycles) // (len(groups) * len(starts)))
        self.copies = [
            [[code.variable(s.like(0) if copy else s) for s in starts] for _ in groups]
            for copy in range(count)
        ]

    def results(self) -> list[list[Reg]]:
        """The vectors of each pixel."""
        rows = [
            [reduce(Reg.__add__, (part.get() for part in same)) for same in zip(*row, strict=True)]
            for row in zip(*self.copies, strict=True)
        ]
        if self.dot.pixels == 1:
            return rows
        return [
            [x.code.shuffle(x, y, picks) for x, y in zip(row[::2], row[1::2], strict=True)]
            for row in rows
            for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
        ][: self.pixels]


@attrs.frozen(kw_only=True, cache_hash=True)
class IntegerConvKernel(Kernel):
    """For each panel of `columns` output channels, sweeps some rows of an image with no edges.

    A window is `tap_rows` by `tap_columns` runs of adjacent inputs, each `steps` dots long.
    Weights are [vectors of output channels, runs, steps, what a dot takes], whatever the tile is.
    Each channel's sum begins at its entry in `starts`.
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
    tiles: tuple[PixelTile, ...]
    output: Output
    flips: bool = False
    """Whether the inputs are int8 where the dot takes uint8, or the reverse."""
    has_offsets: bool = False
    """Whether to subtract from every channel the sum for one more vector of weights.

    That takes out a zero point with which the weights would not fit in a byte.
    """
    has_excess: bool = False
    from_memory: bool = False
    """Whether the weights are too many for the cache. A lone pixel then reads them in order."""
    widen_every: int = 0
    """If not 0, the sums are 64 bits wide and begin at 0, and 32 bits hold this many steps."""

    def emit(self, code: KernelEmitter) -> None:
        a = IntegerConvArguments(*code.integers(len(IntegerConvArguments._fields)))
        repeats, lanes = code.integers(len(self.tiles)), code.target.lanes
        writer = self.output.writer(code)
        lists = ("i32", "i32", "i32", "i8") if self.has_excess else ()
        excess = [*map(code.pointer, code.integers(len(lists)), lists)]
        image, starts = code.pointer(a.x, self.dot.element), code.pointer(a.starts, "i32")
        w, offsets = (code.pointer(word, element_type(self.weights)) for word in (a.w, a.offsets))
        per_channel = self.tap_rows * self.tap_columns * self.steps * self.dot.depth
        for panel in code.loop(a.panels):
            channel = panel * self.columns
            firsts = [channel + at for at in range(0, self.columns, lanes)]
            streams = [w + first * per_channel for first in firsts] + [offsets] * self.has_offsets
            for row in code.loop(a.rows):
                for tile, pixel in each_tile(code, self.tiles, repeats):
                    x = image + (row * a.x_row + pixel * self.x_pixel)
                    taps = self._each_tap(x, a.x_tap_row, streams)
                    if self.widen_every:
                        sums = self._wide_tile(code, tile.pixels, taps, len(streams))
                    elif self.from_memory and tile.pixels == 1 and not self.has_offsets:
                        sums = [self._lone_pixel(x, a.x_tap_row, streams, starts + channel)]
                    else:
                        first_sums = [(starts + first).load(lanes) for first in firsts]
                        sums = self._tile(tile.pixels, taps, first_sums)
                    if excess:
                        mine = Excess(excess[0] + channel // lanes, *excess[1:])
                        sums = self._with_excess(sums, x, a.x_tap_row, mine)
                    writer.moved(row, pixel, channel).store_tile(sums, self.columns)

    def _each_tap(self, x: Pointer, x_tap_row: Reg, streams: list[Pointer]) -> Taps:
        code = x.code
        for row in code.loop(self.tap_rows):
            for column in code.loop(self.tap_columns):
                before = (row * self.tap_columns + column) * self.steps
                moved = x + (row * x_tap_row + column * self.x_tap_column)
                yield moved.opaque(), [each.opaque() for each in self._advanced(streams, before)]

    def _advanced(self, streams: list[Pointer], steps: Reg) -> list[Pointer]:
        elements = steps * (steps.code.target.lanes * self.dot.depth)
        return [stream + elements for stream in streams]

    def _tile(self, pixels: int, taps: Taps, starts: list[Reg]) -> list[list[Reg]]:
        sums = _Sums(self.dot, pixels, starts + [starts[0].like(0)] * self.has_offsets)
        for x, streams in taps:
            self._multiply(sums, x, streams, self.steps)
        if self.has_offsets:
            return [[total - offset for total in totals] for *totals, offset in sums.results()]
        return sums.results()

    def _lone_pixel(
        self, x: Pointer, x_tap_row: Reg, streams: list[Pointer], starts: Pointer
    ) -> list[Reg]:
        """One vector of channels after another: a core fetches one stream faster than several."""
        lanes, sums = x.code.target.lanes, []
        for at, stream in enumerate(streams):
            start = (starts + at * lanes).load(lanes)
            sums += self._tile(1, self._each_tap(x, x_tap_row, [stream]), [start])[0]
        return sums

    def _with_excess(
        self, tile: list[list[Reg]], x: Pointer, x_tap_row: Reg, excess: Excess[Pointer]
    ) -> list[list[Reg]]:
        code, single = x.code, attrs.evolve(self, dot=narrow_dot(1))
        sums = [[code.variable(total) for total in pixel] for pixel in tile]

        def number(table: Pointer, at: Reg | int) -> Reg:
            return (table + at).load().convert("zext", "i64")

        for vector in range(len(tile[0])):
            for at in code.loop(number(excess.bounds, vector + 1), number(excess.bounds, vector)):
                inputs = x + number(excess.firsts, at)
                if self.tap_rows * self.tap_columns > 1:
                    run = number(excess.runs, at)
                    row = run // self.tap_columns
                    inputs += row * x_tap_row + (run - row * self.tap_columns) * self.x_tap_column
                weights = excess.weights + at * (4 * code.target.lanes)
                column = [pixel[vector : vector + 1] for pixel in sums]
                single._add(column, len(tile), inputs, [weights], range(1))
        return [[total.get() for total in pixel] for pixel in sums]

    def _wide_tile(self, code: Emitter, pixels: int, taps: Taps, vectors: int) -> list[list[Reg]]:
        zero = code.constant(vector_type(code.target.lanes, "i32"), 0)
        wide_zero = zero.convert("sext", "i64")
        totals = [[code.variable(wide_zero) for _ in range(vectors)] for _ in range(pixels)]
        for x, streams in taps:
            for first, count in each_block(code, self.steps, self.widen_every):
                sums, block = _Sums(self.dot, pixels, [zero] * vectors), x + first * self.dot.depth
                self._multiply(sums, block, self._advanced(streams, first), count)
                for row, parts in zip(totals, sums.results(), strict=True):
                    for total, part in zip(row, parts, strict=True):
                        total.set(total.get() + unfenced(part).convert("sext", "i64"))
        return [[total.get() for total in row] for row in totals]

    def _multiply(self, sums: _Sums, x: Pointer, streams: list[Pointer], steps: int) -> None:
        code, copies = x.code, len(sums.copies)
        period = self._period(sums, len(streams), steps, code.target)
        products = sums.pixels * len(streams) * steps // period * self.dot.parts
        unroll = copies if copies > 1 else max(_PRODUCTS_PER_ITERATION // products, 1)
        size = period if period < 2 * unroll else unroll
        if self.dot.holds_inputs:
            # A step fills the registers, and LLVM would spill to load the next one's early.
            size = copies
        for first, count in each_block(code, period, size):
            x_first, w_first = x + first * self.dot.depth, self._advanced(streams, first)
            if self.from_memory and sums.pixels == 1:
                for each in w_first:
                    each.stream(count * code.target.lanes * self.dot.depth * self.weights.itemsize)
            for step in range(count):
                together = range(step, step + steps, period)
                self._add(sums.copies[step % copies], sums.pixels, x_first, w_first, together)

    def _period(self, sums: _Sums, vectors: int, steps: int, target: Target) -> int:
        """Steps this far apart meet the same inputs, a pixel later, and are taken together.

        A panel of one vector would otherwise need a load for every product.
        """
        period, rest = divmod(self.x_pixel, self.dot.depth)
        if vectors > 1 or self.dot.holds_inputs or rest or not period or steps % period:
            return steps
        cost = self.dot.cost(target)
        needed = sums.pixels + (steps // period + 1) * cost.width + max(cost.spare, 1)
        return period if needed <= target.registers else steps

    def _add(
        self,
        sums: list[list[Variable]],
        pixels: int,
        x: Pointer,
        streams: list[Pointer],
        steps: range,
    ) -> None:
        dot = self.dot
        size = x.code.target.lanes * dot.depth // dot.pixels
        held = dot.cost(x.code.target).holds_weights or len(streams) == 1

        def load(w: Pointer) -> Reg:
            return w.load_in_order(size).convert("sext", dot.element)

        uses: dict[tuple[int, ...], list[tuple[Variable, Reg | Pointer]]] = defaultdict(list)
        for step in steps:
            parts = range(step * dot.pixels, (step + 1) * dot.pixels)
            places = [w + part * size for w in streams for part in parts]
            weights = [load(w) if held else w for w in places]
            sources = [step * dot.depth + pixel * self.x_pixel for pixel in range(pixels)]
            for first, totals in zip(range(0, pixels, dot.pixels), sums, strict=True):
                uses[*sources[first : first + dot.pixels]] += zip(totals, weights, strict=True)
        for offsets, products in sorted(uses.items(), key=itemgetter(0)):
            inputs = dot.spread([x + offset for offset in offsets])
            inputs = [each.binary("xor", -128) for each in inputs] if self.flips else inputs
            for total, weight in products:
                w = weight if isinstance(weight, Reg) else load(weight)
                total.set(dot.add(total.get(), inputs, w))
