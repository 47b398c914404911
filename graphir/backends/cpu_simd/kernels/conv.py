"""Convolution and matrix product: register tiles of pixels by output channels."""

from collections.abc import Iterator
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import (
    Axis,
    PixelTile,
    each_block,
    each_tile,
    each_visible_row,
)
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes
from graphir.kernel.casts import convert
from graphir.kernel.formula import Formula, operand
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

T = TypeVar("T")

_PRODUCTS_PER_ITERATION = 96
FEWEST_BUSY_ROWS = 4


class ConvArguments(NamedTuple, Generic[T]):
    """Each tile's repeats follow, the Output's arguments, and a place and step for each stream."""

    x: T
    """Row 0 of the image, at the first output's first tap."""
    w: T
    bias: T
    groups: T
    x_group: T
    w_group: T
    y_group: T
    panels: T
    w_panel: T
    rows: T
    top: T
    """The input row of the first output row's first tap."""
    height: T
    x_row: T
    x_channel: T
    w_row: T
    prefetch_step: T
    left: T
    """The input column of the first output's first tap."""
    width: T


class _Stream:
    """Prefetches that walk through memory beside the arithmetic, so that they never bunch up."""

    def __init__(self, start: Pointer, step: Reg) -> None:
        self._next, self._step = start.code.variable(start.address), step

    def prefetch(self) -> None:
        (here := Pointer(self._next.get())).prefetch()
        self._next.set((here + self._step).opaque().address)


@attrs.frozen(kw_only=True, cache_hash=True)
class ConvKernel(Kernel):
    """For each group's each panel of `columns` output channels, sweeps some rows of the output.

    A panel's weights are [window rows, window columns, depth / fold, columns, fold]. Groups are
    any strides apart, so they also serve as a batch of separate products.
    """

    depth: int
    columns: int
    vertical: Axis
    horizontal: Axis
    tiles: tuple[PixelTile, ...]
    x_pitch: int
    output: Output
    fold: int = 1
    """Input channels that share a vector. With few columns, that fills lanes that would idle."""
    by_lane: bool = False
    """Whether to load a vector of each pixel's channels, and multiply by its lanes in turn."""
    has_bias: bool = False
    clipped: bool = False
    """Whether windows can overhang the top or the bottom of the image."""
    looped: bool = False
    """Whether the window's columns are a loop, instead of being written out."""
    planar: bool = False
    """Whether input channels are `x_channel` apart instead of adjacent."""
    packed: bool = True
    """Whether weight rows are whole vectors, end to end, instead of `w_row` apart."""
    weight_type: DType = DType.FLOAT32
    """How packed weights are stored. They become float32 as they are loaded."""
    prefetches: int = 0
    """Lines of the next panel's weights to ask for in each iteration."""
    streams: int = 0
    """Stretches of memory that the next call needs, to ask for a line of in each iteration."""
    from_memory: bool = False
    """Whether packed weights are too many for the cache, so that a low tile waits for them."""

    def vectors(self, lanes: int) -> int:
        return ceil_div(self.columns * self.fold, lanes)

    def unroll(self, lanes: int) -> int:
        if self.by_lane:
            return lanes
        pixels = max(tile.pixels for tile in self.tiles)
        products = pixels * self.vectors(lanes) * (1 if self.looped else self.horizontal.size)
        most = max(1, min(8, _PRODUCTS_PER_ITERATION // products))
        steps = self.depth // self.fold
        return max((n for n in range(1, most + 1) if steps % n == 0 and 2 * n > most), default=most)

    def iterations(self, lanes: int) -> int:
        """Of the innermost loop, for one tile."""
        taps = self.vertical.size * (self.horizontal.size if self.looped else 1)
        return taps * ceil_div(self.depth // self.fold, self.unroll(lanes))

    def emit(self, code: KernelEmitter) -> None:
        a = ConvArguments(*code.integers(len(ConvArguments._fields)))
        repeats = code.integers(len(self.tiles))
        writer = self.output.writer(code)
        words = code.integers(2 * self.streams)
        streams = [
            _Stream(code.pointer(at), step)
            for at, step in zip(words[::2], words[1::2], strict=True)
        ]
        weights = code.pointer(a.w, element_type(self.weight_type))
        image, biases = code.pointer(a.x), code.pointer(a.bias)
        for group in code.loop(a.groups):
            for panel in code.loop(a.panels):
                channel = group * a.y_group + panel * self.columns
                w = weights + (group * a.w_group + panel * a.w_panel)
                ahead = [_Stream(w + a.w_panel, a.prefetch_step)] * self.prefetches + streams
                for row in code.loop(a.rows):
                    top = a.top + row * self.vertical.stride
                    x = image + (group * a.x_group + top * a.x_row)
                    for tile, pixel in each_tile(code, self.tiles, repeats):
                        here = writer.moved(row, pixel, channel)
                        start = x + pixel * (self.horizontal.stride * self.x_pitch)
                        corner = top, a.left + pixel * self.horizontal.stride
                        sums = self._tile(a, tile, corner, start, w, biases + channel, ahead)
                        here.store_tile(sums, self.columns)

    def _tile(
        self,
        a: ConvArguments[Reg],
        tile: PixelTile,
        corner: tuple[Reg, Reg],
        x: Pointer,
        w: Pointer,
        bias: Pointer,
        ahead: list[_Stream],
    ) -> list[list[Reg]]:
        """One tile of outputs, summed in registers."""
        code, lanes = x.code, x.code.target.lanes
        vectors, steps = self.vectors(lanes), self.depth // self.fold
        biased = self.has_bias and self.fold == 1
        starts = self._load_row(bias) if biased else [code.vector(0)] * vectors
        sums = [[code.variable(start) for start in starts] for _ in range(tile.pixels)]
        w_row: Int = vectors * lanes if self.packed else a.w_row
        x_step: Int = a.x_channel if self.planar else self.fold
        written_out = 1 if self.looped or tile.is_edge else self.horizontal.size
        for x_tap, tap in self._each_tap(a, tile, corner, x):
            x_tap, w_tap = x_tap.opaque(), (w + tap * steps * w_row).opaque()
            for first, count in each_block(code, steps, self.unroll(lanes)):
                for stream in ahead:
                    stream.prefetch()
                x_first, w_first = x_tap + first * x_step, w_tap + first * w_row
                # Loading by lane, a pixel's steps share a register, so they follow each other.
                together = count if self.by_lane else 1
                for step in range(0, count, together):
                    for column in range(written_out):
                        rows = [
                            w_first + (column * steps + step + n) * w_row for n in range(together)
                        ]
                        self._multiply(tile, column, x_first + step * x_step, rows, sums)
        results = [_unfold([total.get() for total in pixel], self.fold) for pixel in sums]
        if self.has_bias and not biased:
            biases = self._load_row(bias)
            return [[total + b for total, b in zip(row, biases, strict=True)] for row in results]
        return results

    def _each_tap(
        self, a: ConvArguments[Reg], tile: PixelTile, corner: tuple[Reg, Reg], x: Pointer
    ) -> Iterator[tuple[Pointer, Reg]]:
        """Loops over the taps that are not written out. Yields each one's input and number."""
        across = self.horizontal
        for row in each_visible_row(self.vertical, corner[0], a.height, self.clipped):
            start = x + row * self.vertical.dilation * a.x_row
            if not (self.looped or tile.is_edge):
                yield start, row * across.size
                continue
            for column in each_visible_row(across, corner[1], a.width, tile.is_edge):
                yield start + column * (across.dilation * self.x_pitch), row * across.size + column

    def _multiply(
        self,
        tile: PixelTile,
        column: int,
        x: Pointer,
        rows: list[Pointer],
        sums: list[list[Variable]],
    ) -> None:
        """Adds the products of one tap with some neighbouring rows of weights."""
        code, lanes = x.code, x.code.target.lanes
        inputs: dict[int, Reg] = {}
        for step, w in enumerate(rows):
            # Weights first: they and the inputs are all that lives beside the sums.
            if self.from_memory and tile.pixels < FEWEST_BUSY_ROWS:
                w.stream(self.vectors(lanes) * lanes * self.weight_type.itemsize)
            if self.packed:
                weights = [self._load_packed(w + at * lanes) for at in range(self.vectors(lanes))]
            else:
                weights = self._load_row(w)
            picks = [step + lane % self.fold for lane in range(lanes)]
            for pixel, totals in enumerate(sums):
                if tile.sees(source := self.horizontal.source(pixel, column)):
                    if not step:
                        inputs[pixel] = (x + source * self.x_pitch).load(self.fold * len(rows))
                    splat = code.shuffle(inputs[pixel], None, picks)
                    for total, weight in zip(totals, weights, strict=True):
                        total.add_product(splat, weight)

    def _load_packed(self, at: Pointer) -> Reg:
        stored = at.load_in_order(at.code.target.lanes)
        return render(at.code, _as_float32(self.weight_type), [stored])

    def _load_row(self, row: Pointer) -> list[Reg]:
        lanes, columns = row.code.target.lanes, range(self.columns)
        return [load_lanes(row, columns[at : at + lanes]) for at in columns[::lanes]]


@cache
def _as_float32(dtype: DType) -> Formula:
    return Formula.of(convert(operand(0, dtype), DType.FLOAT32))


def _unfold(vectors: list[Reg], fold: int) -> list[Reg]:
    """Adds up each `fold` neighbouring lanes, and packs the totals."""
    code, lanes = vectors[0].code, vectors[0].lanes
    even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while fold > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [code.shuffle(x, y, even) + code.shuffle(x, y, odd) for x, y in pairs]
        fold //= 2
    return vectors
