"""Convolution and matrix product of bytes. The weights lie as IntegerConvKernel reads them."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.kernels.amx.overlap import Backlog, lookahead
from graphir.backends.cpu_simd.kernels.integer_conv import IntegerConvArguments, IntegerConvKernel
from graphir.backends.cpu_simd.native.amx import ROW_BYTES, ROWS, SIDE, Halves, Square, configured
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg
from graphir.sizes.multiples import ceil_div

# Weights this small stay in the nearest cache while each square of pixels meets them all.
_MOST_NEAR_BYTES = 24 * 1024
_SQUARES_IN_A_BLOCK = 16


def words_at_once(steps: int) -> int:
    """Equal parts of a run, so that nothing beyond it is read."""
    return next(words for words in range(ROWS, 0, -1) if steps % words == 0)


class _Strip(NamedTuple):
    """Neighbouring pixels that fill a register. The first few may belong to the strip before."""

    row: Reg
    pixel: Reg
    repeated: Reg


class _Strips:
    """Cuts each row into strips of one height, and numbers them through all the rows."""

    def __init__(self, rows: Reg, pixels: Reg) -> None:
        self._pixels, self._in_a_row = pixels, (pixels + (ROWS - 1)) // ROWS
        self.height = (pixels + self._in_a_row - 1) // self._in_a_row
        self.count = rows * self._in_a_row

    def __getitem__(self, number: Reg) -> _Strip:
        row = number // self._in_a_row
        wanted = (number - row * self._in_a_row) * self.height
        pixel = number.code.intrinsic("smin", wanted, self._pixels - self.height)
        return _Strip(row, pixel, wanted - pixel)


@attrs.frozen(kw_only=True, cache_hash=True)
class AmxConvKernel(IntegerConvKernel):
    """It has no tiles, and takes the number of a row's pixels in place of their repeats."""

    def emit(self, code: KernelEmitter) -> None:
        a = IntegerConvArguments(*code.integers(len(IntegerConvArguments._fields)))
        (pixels,), writer = code.integers(1), self.output.writer(code)
        sums = code.stack("i32", SIDE * SIDE)
        offsets = code.stack("i32", _SQUARES_IN_A_BLOCK * SIDE + ROWS)
        square_offsets = code.stack("i32", SIDE)

        def finish(number: Reg, channel: Reg, upper_rows: Reg, *both: Reg) -> None:
            is_upper = number < upper_rows
            strip = _Strip(*map(code.select, [is_upper] * 3, both[:3], both[3:]))
            inside = strip.repeated + code.select(is_upper, number, number - upper_rows)
            place = code.select(is_upper, inside, inside + ROWS)
            totals = [
                (sums + (place * SIDE + at)).load(ROWS) for at in range(0, self.columns, ROWS)
            ]
            if self.has_offsets:
                totals = [each - code.splat((square_offsets + place).load()) for each in totals]
            here = writer.moved(strip.row, strip.pixel + inside, channel)
            here.store_tile([totals], self.columns)

        with code.when((pixels > 0) & (a.rows > 0)):
            strips, backlog = _Strips(a.rows, pixels), Backlog(code, 8, finish)
            with configured(code, strips.height, words_at_once(self.steps)):
                for first, count in self._blocks(strips, a.panels):
                    # The pitch of one word leaves each pixel's sum, which all columns share.
                    for at in code.loop(count if self.has_offsets else 0, step=2):
                        square, pair = self._square(strips, first + at, vectors=1)
                        square.clear()
                        for x, w in self._turns(code, a, pair, code.pointer(a.offsets, "i8")):
                            square.add_products(self.dot.x, x, w)
                        square.store(offsets + at * ROWS, pitch=1)
                    for panel in code.loop(a.panels):
                        channel = panel * self.columns
                        weights = code.pointer(a.w, "i8") + panel * self._panel_bytes
                        size = code.select(first.equals(0), first.like(self._panel_bytes), 0)
                        turns = (count + 1) // 2 * self._turn_count
                        ahead = lookahead(weights + self._panel_bytes, size, turns)
                        for at in code.loop(count, step=2):
                            square, pair = self._square(strips, first + at, self._vectors)
                            square.load(code.pointer(a.starts, "i32") + channel, pitch=0)
                            for x, w in self._turns(code, a, pair, weights):
                                square.add_products(self.dot.x, x, w)
                                ahead.advance()
                                backlog.work_off(ceil_div(SIDE, self._turn_count))
                            square.store(sums)
                            if self.has_offsets:
                                square_offsets.store((offsets + at * ROWS).load(SIDE))
                            upper, lower = (strips.height - strip.repeated for strip in pair)
                            rows = code.select(square.is_tall, upper + lower, upper)
                            backlog.begin(rows, channel, upper, *pair[0], *pair[1])
            backlog.work_off(SIDE)

    @property
    def _vectors(self) -> int:
        return ceil_div(self.columns, ROWS)

    @property
    def _stream_bytes(self) -> int:
        """The weights of one vector of columns."""
        return self.tap_rows * self.tap_columns * self.steps * ROW_BYTES

    @property
    def _panel_bytes(self) -> int:
        return self._vectors * self._stream_bytes

    @property
    def _turn_count(self) -> int:
        return self.tap_rows * self.tap_columns * self.steps // words_at_once(self.steps)

    def _blocks(self, strips: _Strips, panels: Reg) -> Iterator[tuple[Reg, Reg]]:
        """Loops over the strips that meet one panel before the next: the first, and how many."""
        code, are_near = panels.code, panels * self._panel_bytes <= _MOST_NEAR_BYTES
        size = code.select(are_near, panels.like(2), 2 * _SQUARES_IN_A_BLOCK)
        for number in code.loop((strips.count + size - 1) // size):
            yield number * size, code.intrinsic("smin", strips.count - number * size, size)

    def _square(self, strips: _Strips, first: Reg, vectors: int) -> tuple[Square, list[_Strip]]:
        return Square(first + 1 < strips.count, vectors), [strips[first], strips[first + 1]]

    def _turns(
        self, code: KernelEmitter, a: IntegerConvArguments[Reg], pair: list[_Strip], w: Pointer
    ) -> Iterator[tuple[Halves, Halves]]:
        """Loops over a window, a register's depth at a time."""
        image = code.pointer(a.x, "i8")
        firsts = [image + (strip.row * a.x_row + strip.pixel * self.x_pixel) for strip in pair]
        for row in code.loop(self.tap_rows):
            for column in code.loop(self.tap_columns):
                for step in code.loop(self.steps, step=words_at_once(self.steps)):
                    moved = row * a.x_tap_row + column * self.x_tap_column + 4 * step
                    here = w + ((row * self.tap_columns + column) * self.steps + step) * ROW_BYTES
                    yield (
                        Halves([first + moved for first in firsts], self.x_pixel),
                        Halves([here, here + self._stream_bytes], ROW_BYTES),
                    )
