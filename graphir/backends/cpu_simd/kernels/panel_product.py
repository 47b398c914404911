"""A product with narrow weights, for any number of rows: bands of rows times panels of columns."""

from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import vectors_together
from graphir.backends.cpu_simd.kernels.output import Output, Writer
from graphir.backends.cpu_simd.kernels.panel_layout import RowLayout
from graphir.backends.cpu_simd.kernels.panel_rows import is_uneven, stage_row
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg
from graphir.multiples import ceil_div

T = TypeVar("T")

# With this many rows each, threads do better to share the rows than the columns.
_FEWEST_ROWS_OF_A_THREAD = 32
TALLEST_BAND = 264
_LINE_ELEMENTS = 16


class PanelArguments(NamedTuple, Generic[T]):
    """The Output's arguments follow."""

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
    band_tiles: T
    """How many tiles that has room for."""
    rows: T
    threads: T
    share: T
    shares: T


class _Band(NamedTuple):
    x: Pointer
    rows: Reg
    tiles: Pointer
    are_uneven: Pointer


@attrs.frozen(kw_only=True, cache_hash=True)
class PanelKernel(Kernel):
    """Computes one of some equal shares, which it cuts for itself once it knows the rows.

    Few rows are one band, whose panels are shared out. Many are a band or more for each thread.
    """

    layout: RowLayout
    depth: int
    columns: int
    output: Output
    guarded: bool = False
    """Whether a row that rounding would harm is multiplied again, in float32."""

    def emit(self, code: KernelEmitter) -> None:
        a = PanelArguments(*code.integers(len(PanelArguments._fields)))
        writer, height = self.output.writer(code), self.layout.height
        x, memory = code.pointer(a.x), code.pointer(a.band, "i8")
        are_uneven = code.stack("i1", TALLEST_BAND)
        panels = ceil_div(self.columns, self.layout.weights.columns)
        tiles = _ceil_div(a.rows, height)
        fitting = _ceil_div(tiles, a.band_tiles)
        most = code.intrinsic("smax", a.rows // _FEWEST_ROWS_OF_A_THREAD, fitting)
        bands = code.intrinsic("smin", _ceil_div(fitting, a.threads) * a.threads, most)
        start, stop = (bands * panels * (a.share + n) // a.shares for n in (0, 1))
        for number in code.loop(_ceil_div(stop, panels), start // panels):
            top, bottom = (tiles * (number + n) // bands * height for n in (0, 1))
            rows = code.intrinsic("smin", bottom, a.rows) - top
            band = _Band(x + top * a.x_row, rows, memory, are_uneven)
            for row in code.loop(rows):
                tile, source = row // height, band.x + row * a.x_row
                place = tile * self._tile_bytes + (row - tile * height) * self.layout.record_bytes
                stage_row(source, self.depth, self.layout, memory + place)
                if self.guarded:
                    (are_uneven + row).store(is_uneven(source, self.depth))
            first, last = (code.clamp(end - number * panels, 0, panels) for end in (start, stop))
            for panel in code.loop(last, first):
                self._sweep(code, a, band, panel, writer.moved(pixels=top))

    @property
    def _groups(self) -> int:
        return ceil_div(self.depth, self.layout.weights.group)

    @property
    def _tile_bytes(self) -> int:
        return self._groups * self.layout.group_bytes

    def _sweep(
        self, code: KernelEmitter, a: PanelArguments[Reg], band: _Band, panel: Reg, writer: Writer
    ) -> None:
        """One panel with all the band's rows."""
        weights, height = self.layout.weights, self.layout.height
        sums = code.stack("float", height * weights.columns)
        w = code.pointer(a.w, "i8") + panel * (self._groups * weights.group_bytes)
        whole, rest = divmod(self.columns, weights.columns)
        for number in code.loop(_ceil_div(band.rows, height)):
            top = number * height
            count = code.intrinsic("smin", band.rows - top, height)
            here = writer.moved(pixels=top, channels=panel * weights.columns)
            self._prefetch(here, count)
            self._multiply(a.tile, w, band.tiles + number * self._tile_bytes, sums, count)
            for row in code.loop(count if self.guarded else 0):
                with code.when((band.are_uneven + (top + row)).load()):
                    floats = code.pointer(a.spare_row, "i8")
                    stage_row(band.x + (top + row) * a.x_row, self.depth, self.layout.alone, floats)
                    mine = sums + row * weights.columns
                    self._multiply(a.float_tile, w, floats, mine, count.like(1))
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

    def _multiply(self, tile: Reg, w: Pointer, x: Pointer, sums: Pointer, rows: Reg) -> None:
        code, words = tile.code, tile.code.stack("i64", 5)
        for at, word in enumerate(
            (w.address, x.address, sums.address, rows, rows.like(self._groups))
        ):
            (words + at).store(word)
        code.call("void", tile.convert("inttoptr", "ptr"), words.address, *code.parameters[1:])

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
