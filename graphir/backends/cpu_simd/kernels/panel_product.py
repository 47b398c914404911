"""A product with narrow weights, for any number of rows: bands of rows times panels of columns."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import vectors_together
from graphir.backends.cpu_simd.kernels.output import Output, Writer
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout
from graphir.backends.cpu_simd.kernels.panel_rows import spread_of, stage_row
from graphir.backends.cpu_simd.kernels.panel_tiles import LOW_TILE
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg
from graphir.sizes.multiples import ceil_div

T = TypeVar("T")

# With this many rows each, threads do better to share the rows than the columns.
_FEWEST_ROWS_OF_A_THREAD = 32
TALLEST_BAND = 264
_LINE_ELEMENTS = 16


class PanelArguments(NamedTuple, Generic[T]):
    """A Share follows, and then the Output's arguments."""

    tile: T
    """The TileKernel."""
    float_tile: T
    """If it is guarded: one for a row of floats, and the thread's own memory for that row."""
    spare_row: T
    x: T
    x_row: T
    w: T
    band: T
    """The thread's own memory, for a band of rows."""


class Share(NamedTuple, Generic[T]):
    """One of the equal `shares` of a product."""

    number: T
    shares: T
    threads: T
    rows: T
    band_tiles: T
    """How many tiles of rows a thread has room for."""


class Band(NamedTuple):
    """Some rows, and the panels from `first` up to `last`."""

    top: Reg
    rows: Reg
    first: Reg
    last: Reg


def each_band(share: Share[Reg], height: int, panels: int, fewest_rows: int) -> Iterator[Band]:
    """Loops over a share, which is cut once the rows are known.

    Few rows are one band, whose panels are shared out. Many are a band or more for each thread.
    """
    code, tiles = share.rows.code, _ceil_div(share.rows, height)
    fitting = _ceil_div(tiles, share.band_tiles)
    most = code.intrinsic("smax", share.rows // fewest_rows, fitting)
    bands = code.intrinsic("smin", _ceil_div(fitting, share.threads) * share.threads, most)
    start, stop = (bands * panels * (share.number + n) // share.shares for n in (0, 1))
    for number in code.loop(_ceil_div(stop, panels), start // panels):
        top, bottom = (tiles * (number + n) // bands * height for n in (0, 1))
        first, last = (code.clamp(end - number * panels, 0, panels) for end in (start, stop))
        yield Band(top, code.intrinsic("smin", bottom, share.rows) - top, first, last)


class _Staged(NamedTuple):
    x: Pointer
    rows: Reg
    tiles: Pointer
    are_uneven: Pointer


@attrs.frozen(kw_only=True, cache_hash=True)
class PanelKernel(Kernel):
    layout: RowLayout
    depth: int
    columns: int
    output: Output
    guarded: bool = False
    """Whether a row that rounding would harm is multiplied again, in float32."""

    def emit(self, code: KernelEmitter) -> None:
        a = PanelArguments(*code.integers(len(PanelArguments._fields)))
        share = Share(*code.integers(len(Share._fields)))
        writer, height = self.output.writer(code), self.layout.height
        x, memory = code.pointer(a.x), code.pointer(a.band, "i8")
        are_uneven = code.stack("i1", TALLEST_BAND)
        panels = ceil_div(self.columns, self.layout.weights.columns)
        for top, rows, first, last in each_band(share, height, panels, _FEWEST_ROWS_OF_A_THREAD):
            band = _Staged(x + top * a.x_row, rows, memory, are_uneven)
            for row in code.loop(rows):
                tile, source = row // height, band.x + row * a.x_row
                place = tile * self._tile_bytes + (row - tile * height) * self.layout.record_bytes
                spread = spread_of(source, self.depth) if self.guarded else None
                stage_row(source, self.depth, self.layout, memory + place, spread)
                if spread:
                    (are_uneven + row).store(spread.is_uneven)
            for panel in code.loop(last, first):
                self._sweep(code, a, band, panel, writer.moved(pixels=top))

    @property
    def _groups(self) -> int:
        return ceil_div(self.depth, self.layout.weights.group)

    @property
    def _tile_bytes(self) -> int:
        return self._groups * self.layout.group_bytes

    def _sweep(
        self, code: KernelEmitter, a: PanelArguments[Reg], band: _Staged, panel: Reg, writer: Writer
    ) -> None:
        """One panel with all the band's rows."""
        weights, height = self.layout.weights, self.layout.height
        sums = code.stack("float", height * weights.columns)
        w = code.pointer(a.w, "i8") + panel * (self._groups * weights.group_bytes)
        whole, rest = divmod(self.columns, weights.columns)
        # Each tile fetches a part of the next panel, by its rows. A lone one would gain nothing.
        panel_bytes, asks = self._groups * weights.group_bytes, weights.steps * weights.step_lines
        for number in code.loop(_ceil_div(band.rows, height)):
            top = number * height
            count = code.intrinsic("smin", band.rows - top, height)
            here = writer.moved(pixels=top, channels=panel * weights.columns)
            self._prefetch(here, count)
            tile, groups = band.tiles + number * self._tile_bytes, count.like(self._groups)
            upcoming = (w + (top * panel_bytes // band.rows + panel_bytes)).address
            pace = _ceil_div(count * weights.group_bytes, band.rows * asks)
            pace = code.select(band.rows > LOW_TILE, pace, 0)
            places = w.address, tile.address, sums.address
            code.call_kernel(a.tile, *places, count, groups, upcoming, pace)
            for row in code.loop(count if self.guarded else 0):
                with code.when((band.are_uneven + (top + row)).load()):
                    floats = code.pointer(a.spare_row, "i8")
                    stage_row(band.x + (top + row) * a.x_row, self.depth, self.layout.alone, floats)
                    mine = sums + row * weights.columns
                    places = w.address, floats.address, mine.address
                    code.call_kernel(a.float_tile, *places, count.like(1), groups, upcoming, pace)
            if whole:
                with code.when(panel < whole):
                    self._finish(here, sums, count, weights.columns)
            if rest:
                with code.when(panel.equals(whole)):
                    self._finish(here, sums, count, rest)

    def _prefetch(self, writer: Writer, rows: Reg) -> None:
        """Where a tile's results go. A store that waits holds up those of the next tile."""
        pitch, _ = self.output.strides[0]
        for row in rows.code.loop(rows):
            for column in range(0, self.layout.weights.columns, _LINE_ELEMENTS):
                (writer.pointers[0] + (row * pitch + column)).prefetch()

    def _finish(self, writer: Writer, sums: Pointer, rows: Reg, columns: int) -> None:
        code, lanes, width = sums.code, sums.code.target.lanes, self.layout.weights.columns
        together = max(1, vectors_together(self.output.formula) * lanes // width)
        even = rows // together * together
        runs = [(rows.like(0), even, together), (even, rows, 1)]
        for start, stop, count in runs[: 1 + (together > 1)]:
            for row in code.loop(stop, start, count):
                starts = (sums + (row + n) * width for n in range(count))
                tile = [[(at + c).load(lanes) for c in range(0, columns, lanes)] for at in starts]
                writer.moved(pixels=row).store_tile(tile, columns)


def _ceil_div(count: Reg, size: Int) -> Reg:
    return (count + (size - 1)) // size
