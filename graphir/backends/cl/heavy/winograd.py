"""3 x 3 convolution by Winograd's method: transform, a batch of products, and transform back."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term, all_of
from graphir.backends.cl.epilogue import Ending, Epilogue
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.kernel.winograd import transforms
from graphir.sizes import typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType, Shape

_TILE = 4
_SPAN = _TILE + 2
POSITIONS = _SPAN**2

_FEWEST_CHANNELS = 64
# For each compute unit. With less work, the two further launches cost more than is saved.
_FEWEST_PRODUCTS = 2_000_000
# With fewer, reading weights that are four times as large takes longer than the products.
_FEWEST_TILES = 32


@attrs.frozen
class Winograd:
    """Transformed values are [position in a tile, tile, channel]."""

    x: View
    slides: tuple[Slide, ...]
    to: Epilogue
    device: Device

    @property
    def pays(self) -> bool:
        windows = [(s.taps, s.stride, s.dilation, s.spread) for s in self.slides]
        if windows != [(3, 1, 1, 1)] * 2 or self.x.dtype is not DType.FLOAT32:
            return False
        y, inputs, tiles = self.to.output, self.x.shape[-1], typical(math.prod(self._tiles))
        direct = 9 * typical(y.size) * inputs
        transformed = POSITIONS * tiles * y.shape[-1] * inputs
        return (
            min(inputs, y.shape[-1]) >= _FEWEST_CHANNELS
            and tiles >= _FEWEST_TILES
            and direct >= max(2 * transformed, _FEWEST_PRODUCTS * self.device.compute_units)
            and POSITIONS * tiles * max(inputs, y.shape[-1]) * 4 <= self._most_bytes
        )

    def room(self, channels: int) -> View:
        return View.new((POSITIONS, math.prod(self._tiles), channels))

    def transform_inputs(self, room: View) -> Launch:
        # The last tiles may overhang the output, so their reads need checks too.
        down, across = (
            attrs.evolve(slide, outputs=count * _TILE)
            for slide, count in zip(self.slides, self._tiles[1:], strict=True)
        )
        code, groups, tile, (image, top, left, channel) = self._start(room)
        x, transformed = code.read(self.x, "x"), code.write(room, "room")

        def pixel(i: int, j: int) -> Term:
            (row, in_rows), (column, in_columns) = down.read(top, i), across.read(left, j)
            at = x.offset([image, row, column, channel])
            return code.let(x.load(at, 1, all_of([in_rows, in_columns])))

        pixels = [[pixel(i, j) for j in range(_SPAN)] for i in range(_SPAN)]
        for at, value in enumerate(_transformed(transforms(_TILE).inputs, pixels)):
            transformed.store([at, tile, channel], [value])
        return code.launch("winograd_in", groups)

    def transform_sums(self, room: View) -> Launch:
        code, groups, tile, (image, top, left, channel) = self._start(room)
        sums, ending = code.read(room, "room"), Ending(code, self.to)
        rows = (range(first, first + _SPAN) for first in range(0, POSITIONS, _SPAN))
        values = [[sums.run([at, tile, channel])[0] for at in row] for row in rows]
        _, height, width, _ = self.to.output.shape
        for at, value in enumerate(_transformed(transforms(_TILE).outputs, values)):
            row, column = top + at // _TILE, left + at % _TILE
            tests = code.is_inside(row, height, _TILE), code.is_inside(column, width, _TILE)
            ending.store([image, row, column, channel], [value], when=all_of(tests))
        return code.launch("winograd_out", groups)

    @property
    def _tiles(self) -> Shape:
        return (self.x.shape[0], *(ceil_div(slide.outputs, _TILE) for slide in self.slides))

    @property
    def _most_bytes(self) -> int:
        return min(int(self.device.cl.max_mem_alloc_size) // 4, 2**31)

    def _start(self, room: View) -> tuple[Code, int, Term, list[Term]]:
        """A work-item for each channel of each tile: its tile's number, and its first pixel."""
        code = Code(min(128, self.device.largest_group), self.device.has_ptx)
        (tile, channel), groups = code.spread(room.shape[1:])
        image, down, across = code.unravel(tile, self._tiles)
        return code, groups, tile, [image, down * _TILE, across * _TILE, channel]


def transform_weights(weights: Array) -> Array:
    """[O, 3, 3, C] as [position, C, O]."""
    g = transforms(_TILE).weights
    outputs, _, _, inputs = weights.shape
    taps = weights.transpose(1, 2, 3, 0).reshape(9, inputs * outputs)
    with np.errstate(all="ignore"):
        transformed = (np.kron(g, g) @ taps).astype(np.float32)
    return np.asarray(transformed.reshape(POSITIONS, inputs, outputs))


def _transformed(matrix: Array, values: Sequence[Sequence[Term]]) -> list[Term]:
    """matrix @ values @ transposed matrix, row by row."""

    def dot(factors: Array, terms: Sequence[Term]) -> Term:
        (scale, first), *rest = ((float(f), x) for f, x in zip(factors, terms, strict=True) if f)
        code, total = first.code, first * scale
        for scale, term in rest:
            total = code.apply("fma", term, scale, total)
        return code.let(total)

    middle = [[dot(row, column) for column in zip(*values, strict=True)] for row in matrix]
    return [dot(row, terms) for terms in middle for row in matrix]
