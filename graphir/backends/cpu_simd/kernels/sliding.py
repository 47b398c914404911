"""How a window slides over an image, for the kernels that skip padding instead of reading it.

Above and below the image, a loop over the window's rows is cut short at run time. Left and
right, the tiles at the ends of a row get code of their own, without the missing taps. In a row
whose length is open, each pixel at an end is a tile, whose loop over the columns is cut short too.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from graphir.backends.cpu_simd.native.emitter import Emitter, Reg
from graphir.sizes import is_open, larger, smaller
from graphir.sizes.multiples import ceil_div


class Axis(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def source(self, output: int, tap: int) -> int:
        """The input that a tap reads, counted from the first output's first tap."""
        return output * self.stride + tap * self.dilation


class PixelTile(NamedTuple):
    """Neighbouring outputs, whose inputs exist from `first` up to `stop`."""

    pixels: int
    first: int
    stop: int
    is_edge: bool = False
    """Whether only the run can tell which inputs exist."""

    def sees(self, source: int) -> bool:
        return self.first <= source < self.stop


class Row(NamedTuple):
    """Windows along a row of `width` inputs. The first of the `pixels` starts `left` before it."""

    axis: Axis
    pixels: int
    left: int
    width: int
    has_edges: bool

    @property
    def is_open(self) -> bool:
        return is_open(self.pixels, self.left, self.width)


@lru_cache(maxsize=256)
def cut_open_row(row: Row, widest: int) -> tuple[tuple[PixelTile, ...], tuple[int, ...]]:
    """As `cut_row`: the same tiles for every length, with repeats that are open."""
    axis, first, stop = row.axis, 0, row.pixels
    if row.has_edges:
        first = smaller(larger(ceil_div(row.left, axis.stride), 0), row.pixels)
        stop = smaller(larger((row.width + row.left - axis.reach) // axis.stride + 1, first), stop)
    widths = [widest, *(1 << n for n in reversed(range((widest - 1).bit_length())))]
    tiles = [PixelTile(width, 0, axis.source(width - 1, axis.size - 1) + 1) for width in widths]
    repeats, rest = [], stop - first
    for width in widths:
        repeats.append(rest // width)
        rest -= repeats[-1] * width
    if not row.has_edges:
        return tuple(tiles), tuple(repeats)
    edge = PixelTile(1, 0, axis.reach, is_edge=True)
    return (edge, *tiles, edge), (first, *repeats, row.pixels - stop)


def cut_row(
    widths: Sequence[int], axis: Axis, padding: int, size: int
) -> tuple[tuple[PixelTile, ...], tuple[int, ...]]:
    """Tiles of these widths over an input of `size`: the distinct ones, and their repeats."""
    tiles = []
    for width, start in zip(widths, itertools.accumulate(widths, initial=0), strict=False):
        left, span = start * axis.stride - padding, axis.source(width - 1, axis.size - 1) + 1
        if left >= 0 and left + span <= size:
            tiles.append(PixelTile(width, 0, span))
            continue
        sources = (axis.source(pixel, tap) for pixel in range(width) for tap in range(axis.size))
        seen = [source for source in sources if 0 <= left + source < size]
        tiles.append(PixelTile(width, min(seen, default=0), max(seen, default=-1) + 1))
    runs = [(tile, len(list(repeats))) for tile, repeats in itertools.groupby(tiles)]
    return tuple(tile for tile, _ in runs), tuple(count for _, count in runs)


def each_tile(
    code: Emitter, tiles: Sequence[PixelTile], repeats: Sequence[Reg]
) -> Iterator[tuple[PixelTile, Reg]]:
    """Loops over a row. Yields each distinct tile with the number of its first pixel."""
    start = code.constant("i64", 0)
    for tile, count in zip(tiles, repeats, strict=True):
        stop = start + count * tile.pixels
        for pixel in code.loop(stop, start, tile.pixels):
            yield tile, pixel
        start = stop


def each_visible_row(axis: Axis, top: Reg, height: Reg, clipped: bool) -> Iterator[Reg]:
    """Loops over the taps of a window, whose first is at row `top`, that are inside the image."""
    code = top.code
    if not clipped:
        return code.loop(axis.size)
    first, stop = (
        code.clamp((edge - top + (axis.dilation - 1)) // axis.dilation, 0, axis.size)
        for edge in (0, height)
    )
    return code.loop(stop, first)


def each_block(code: Emitter, count: int, size: int) -> Iterator[tuple[Reg, int]]:
    """Loops over whole blocks of `size`, then the rest. Yields (first, how many)."""
    whole = count - count % size
    for first in code.loop(whole, step=size):
        yield first, size
    if whole < count:
        yield code.constant("i64", whole), count - whole


def each_vector(code: Emitter, channels: int) -> Iterator[tuple[Reg, int]]:
    return each_block(code, channels, code.target.lanes)
