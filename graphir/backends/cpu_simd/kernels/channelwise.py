"""Depthwise convolution and pooling: windows that keep their channels apart."""

import math
from collections import defaultdict
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.output import Output, Writer
from graphir.backends.cpu_simd.kernels.sliding import (
    Axis,
    PixelTile,
    each_block,
    each_tile,
    each_vector,
    each_visible_row,
)
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes

T = TypeVar("T")
Combination: TypeAlias = Literal["weighted", "sum", "max"]


class ChannelwiseArguments(NamedTuple, Generic[T]):
    """As ConvArguments, and followed by the same."""

    x: T
    w: T
    bias: T
    rows: T
    top: T
    height: T
    x_row: T
    left: T
    width: T


@attrs.frozen(kw_only=True, cache_hash=True)
class ChannelwiseKernel(Kernel):
    """Sweeps some rows of the output. Weights are [window rows, window columns, channels]."""

    combination: Combination
    channels: int
    block: int
    """Channels in one sweep: few enough that a window's rows stay in the nearest cache."""
    vertical: Axis
    horizontal: Axis
    tiles: tuple[PixelTile, ...]
    x_pitch: int
    output: Output
    has_bias: bool = False
    clipped: bool = False
    pixels_per_vector: int = 1
    """With few channels, a vector holds those of several neighbouring pixels."""

    def emit(self, code: KernelEmitter) -> None:
        a = ChannelwiseArguments(*code.integers(len(ChannelwiseArguments._fields)))
        repeats = code.integers(len(self.tiles))
        writer = self.output.writer(code)
        image, w, bias = code.pointer(a.x), code.pointer(a.w), code.pointer(a.bias)
        for block, size in each_block(code, self.channels, self.block):
            for row in code.loop(a.rows):
                top = a.top + row * self.vertical.stride
                for tile, pixel in each_tile(code, self.tiles, repeats):
                    x = image + (top * a.x_row + pixel * (self.horizontal.stride * self.x_pitch))
                    left = a.left + pixel * self.horizontal.stride
                    for offset, count in each_vector(code, size):
                        first = block + offset
                        corner, places = (top, left), (x + first, w + first, bias + first)
                        sums = self._tile(a, tile, count, corner, *places)
                        self._store(writer.moved(row, pixel, first), tile, count, sums)

    def _groups(self, tile: PixelTile) -> list[range]:
        """The pixels of each vector."""
        pixels, step = range(tile.pixels), self.pixels_per_vector
        return [pixels[first : first + step] for first in pixels[::step]]

    def _tile(
        self,
        a: ChannelwiseArguments[Reg],
        tile: PixelTile,
        channels: int,
        corner: tuple[Reg, Reg],
        x: Pointer,
        w: Pointer,
        bias: Pointer,
    ) -> list[Reg]:
        code, groups = x.code, self._groups(tile)
        nothing = -math.inf if self.combination == "max" else 0.0
        repeated = [*range(channels)] * self.pixels_per_vector
        start = load_lanes(bias, repeated) if self.has_bias else code.vector(nothing)
        sums = [code.variable(start) for _ in groups]
        for tap in each_visible_row(self.vertical, corner[0], a.height, self.clipped):
            x_tap = (x + tap * self.vertical.dilation * a.x_row).opaque()
            w_tap = w + tap * (self.horizontal.size * self.channels)
            if tile.is_edge:
                for at in each_visible_row(self.horizontal, corner[1], a.width, clipped=True):
                    source = x_tap + at * (self.horizontal.dilation * self.x_pitch)
                    is_weighted = self.combination == "weighted"
                    weight = load_lanes(w_tap + at * self.channels, repeated * is_weighted)
                    self._combine(sums[0], load_lanes(source, range(channels)), [weight], 0)
                continue
            weights = [
                load_lanes(w_tap + column * self.channels, repeated)
                for column in range(self.horizontal.size * (self.combination == "weighted"))
            ]
            # Each vector of inputs is loaded once, for all the windows that it is part of.
            for sources, uses in self._uses(tile).items():
                offsets = [
                    source * self.x_pitch + channel if tile.sees(source) else None
                    for source in sources
                    for channel in range(channels)
                ]
                inputs = load_lanes(x_tap, offsets, nothing if None in offsets else None)
                for group, column in uses:
                    self._combine(sums[group], inputs, weights, column)
        return [total.get() for total in sums]

    def _uses(self, tile: PixelTile) -> dict[tuple[int, ...], list[tuple[int, int]]]:
        """For each vector of input pixels, left to right: the (group, tap) pairs that read it."""
        uses = defaultdict(list)
        for group, pixels in enumerate(self._groups(tile)):
            for column in range(self.horizontal.size):
                sources = tuple(self.horizontal.source(pixel, column) for pixel in pixels)
                if any(map(tile.sees, sources)):
                    uses[sources].append((group, column))
        return dict(sorted(uses.items()))

    def _combine(self, total: Variable, inputs: Reg, weights: list[Reg], column: int) -> None:
        code, so_far = inputs.code, total.get()
        if self.combination == "weighted":
            total.add_product(inputs, weights[column])
        elif self.combination == "sum":
            total.set(so_far + inputs)
        else:
            larger = code.select(so_far > inputs, so_far, inputs)
            total.set(code.select(so_far.equals(so_far), larger, so_far))

    def _store(self, writer: Writer, tile: PixelTile, channels: int, sums: list[Reg]) -> None:
        if self.pixels_per_vector == 1:
            writer.store_tile([[total] for total in sums], channels)
            return
        for pixels, total in zip(self._groups(tile), sums, strict=True):
            writer.store(total, [(pixel, c) for pixel in pixels for c in range(channels)])
