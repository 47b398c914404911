"""Depthwise convolution and pooling of codes.

A dot product needs several terms in each lane. Here they are one channel's codes in a few rows of
the window, so one vector of them serves every column of the window.
"""

from collections.abc import Sequence
from functools import reduce

import attrs

from graphir.backends.cpu_simd.kernels.channelwise import ChannelwiseArguments, ChannelwiseKernel
from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.kernels.sliding import PixelTile, each_block, each_tile, each_vector
from graphir.backends.cpu_simd.kernels.staging import Recoding
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.dots import Dot, regrouped
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, Variable, vector_type
from graphir.backends.cpu_simd.native.lanes import joined, load_lanes
from graphir.kernel.integers import is_signed
from graphir.sizes.multiples import round_up


@attrs.frozen(kw_only=True, cache_hash=True)
class IntegerChannelwiseKernel(ChannelwiseKernel):
    """Gives int32 sums that begin at `bias`, or the largest codes.

    Weights are [stacks of rows, window columns, parts, channels in whole vectors, the dot's
    depth]. Outside the image it sees the code `filler`; a last argument is a row full of that.
    """

    dot: Dot
    recoding: Recoding
    filler: int
    parts: int = 1
    """A weight that is too large for the dot is the sum of this many."""

    def emit(self, code: KernelEmitter) -> None:
        a = ChannelwiseArguments(*code.integers(len(ChannelwiseArguments._fields)))
        repeats = code.integers(len(self.tiles))
        writer = self.output.writer(code)
        codes = element_type(self.recoding.source)
        image, outside = (code.pointer(word, codes) for word in (a.x, *code.integers(1)))
        weights, starts = code.pointer(a.w, self.dot.element), code.pointer(a.bias, "i32")
        for row in code.loop(a.rows):
            top = a.top + row * self.vertical.stride
            for tile, pixel in each_tile(code, self.tiles, repeats):
                left = pixel * (self.horizontal.stride * self.x_pitch)
                for channel, count in each_vector(code, self.channels):
                    start = self._start(starts + channel)
                    sums = [code.variable(start) for _ in self._groups(tile)]
                    for first, height in each_block(code, self.vertical.size, self.dot.depth):
                        taps = (top + (first + n) * self.vertical.dilation for n in range(height))
                        rows = [self._row(a, image, outside, y) + (left + channel) for y in taps]
                        stack = first * self.horizontal.size * self.parts * self._width(weights)
                        w = weights + (stack + channel * self.dot.depth)
                        self._add_rows(sums, tile, count, rows, w)
                    results = [total.get() for total in sums]
                    self._store(writer.moved(row, pixel, channel), tile, count, results)

    def _width(self, near: Pointer) -> int:
        """The channels, in whole vectors."""
        return round_up(self.channels, near.code.target.lanes)

    def _start(self, starts: Pointer) -> Reg:
        lanes = starts.code.target.lanes
        if self.combination == "max":
            codes = vector_type(lanes, element_type(self.recoding.source))
            return starts.code.constant(codes, self.filler)
        return starts.load(lanes)

    def _row(
        self, a: ChannelwiseArguments[Reg], image: Pointer, outside: Pointer, y: Reg
    ) -> Pointer:
        row = image + y * a.x_row
        if not self.clipped:
            return row
        inside = y.compare("", "ult", a.height)
        return Pointer(y.code.select(inside, row.address, outside.address), row.element)

    def _add_rows(
        self, sums: list[Variable], tile: PixelTile, channels: int, rows: list[Pointer], w: Pointer
    ) -> None:
        code, uses = w.code, self._uses(tile)
        if self.combination != "max" and self.filler != self.recoding.shift:
            # The starts take out the zero point for every tap, so padding has to put it in.
            taps = [(g, column) for g in range(len(sums)) for column in range(self.horizontal.size)]
            seen = {use for each in uses.values() for use in each}
            uses[()] = [tap for tap in taps if tap not in seen]
        weights: dict[int, list[Reg]] = {}
        for sources, readers in uses.items():
            offsets = [
                source * self.x_pitch + channel if tile.sees(source) else None
                for source in sources
                for channel in range(channels)
            ]
            filler = self.filler if None in offsets or not offsets else None
            vectors = [load_lanes(row, offsets, filler) for row in rows]
            if self.combination == "max":
                larger = "smax" if is_signed(self.recoding.source) else "umax"
                for group, _ in readers:
                    sums[group].set(code.intrinsic(larger, sums[group].get(), *vectors))
                continue
            inputs = self.recoding(self._stacked(vectors))
            for group, column in readers:
                if column not in weights:
                    weights[column] = self._weights(w, column, len(rows))
                for part in weights[column]:
                    sums[group].set(self.dot.add(sums[group].get(), [inputs], part))

    def _stacked(self, rows: Sequence[Reg]) -> Reg:
        """Each channel's codes side by side. Where rows are missing the weights are 0."""
        code, lanes, depth = rows[0].code, rows[0].lanes, self.dot.depth
        if depth == 4 and lanes == 8:
            # AVX2 cannot move bytes between the halves of a register.
            shifted = (row.convert("zext", "i32") << 8 * at for at, row in enumerate(rows))
            return regrouped(reduce(Reg.__or__, shifted), "i8")
        whole = joined([*rows, *[rows[0].like(0)] * (depth - len(rows))])
        picks = [row * lanes + lane for lane in range(lanes) for row in range(depth)]
        return code.shuffle(whole, None, picks)

    def _weights(self, w: Pointer, column: int, height: int) -> list[Reg]:
        code, depth = w.code, self.dot.depth
        size = code.target.lanes * depth
        if self.combination == "sum":
            present = code.mask([at % depth < height for at in range(size)])
            return [present.convert("zext", self.dot.element)]
        places = range(column * self.parts, (column + 1) * self.parts)
        return [(w + at * self._width(w) * depth).load(size) for at in places]
