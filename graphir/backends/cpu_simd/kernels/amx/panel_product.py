"""A product of many rows of floats with weights in panels, as products of bfloat16 planes.

With three planes on each side, six products give float32's accuracy in under half its time.
"""

from functools import partial
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.amx.overlap import Backlog, Errand, lookahead
from graphir.backends.cpu_simd.kernels.amx.planes import PLANE_BYTES, TERMS
from graphir.backends.cpu_simd.kernels.output import Output, Writer
from graphir.backends.cpu_simd.kernels.panel_layout import WeightLayout
from graphir.backends.cpu_simd.kernels.panel_product import Share, each_band
from graphir.backends.cpu_simd.native.amx import ROW_BYTES, ROWS, SIDE, Halves, Square, configured
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import DType

T = TypeVar("T")

PANELS_TOGETHER = 24
"""Those whose partial sums are kept while the depth is taken in blocks."""
SUMS_BYTES = SIDE * SIDE * 4
# A thread that takes rows reads and cuts all the weights, which only many rows repay.
_FEWEST_ROWS_OF_A_THREAD = 128
# (plane of x, plane of w), in an order that changes one side at a time. Smaller terms are left out.
_PRODUCTS = {
    (1, 1): [(0, 0)],
    (2, 1): [(1, 0), (0, 0)],
    (3, 1): [(2, 0), (1, 0), (0, 0)],
    (2, 2): [(0, 1), (0, 0), (1, 0)],
    (3, 2): [(2, 0), (1, 0), (1, 1), (0, 1), (0, 0)],
    (3, 3): [(0, 2), (0, 1), (1, 1), (1, 0), (2, 0), (0, 0)],
}


class AmxPanelArguments(NamedTuple, Generic[T]):
    """A Share follows, and then the Output's arguments."""

    cut_rows: T
    """The RowPlanesKernel."""
    cut_weights: T
    """The WeightPlanesKernel, unless the weights are read in place."""
    x: T
    x_row: T
    w: T
    x_planes: T
    w_planes: T
    sums: T
    """Those three are the thread's own memory."""


@attrs.frozen(kw_only=True, cache_hash=True)
class AmxPanelKernel(Kernel):
    weights: WeightLayout
    planes: tuple[int, int]
    """Of x and of the weights."""
    depth: int
    block: int
    """Terms that are cut at once: whole groups, and a multiple of TERMS."""
    columns: int
    output: Output

    @property
    def reads_in_place(self) -> bool:
        stored = round_up(self.depth, self.weights.group)
        return self.weights.dtype is DType.BFLOAT16 and stored % TERMS == 0

    @property
    def blocks(self) -> int:
        return ceil_div(self.depth, self.block)

    def emit(self, code: KernelEmitter) -> None:
        a = AmxPanelArguments(*code.integers(len(AmxPanelArguments._fields)))
        share, writer = Share(*code.integers(len(Share._fields))), self.output.writer(code)
        backlog = Backlog(
            code, 3, lambda *facts: self._finish(writer, code.pointer(a.sums), *facts)
        )
        panels = ceil_div(self.columns, SIDE)
        together = PANELS_TOGETHER if self.blocks > 1 else panels
        with configured(code):
            for band in each_band(share, SIDE, panels, _FEWEST_ROWS_OF_A_THREAD):
                for first in code.loop(band.last, band.first, together):
                    last = code.intrinsic("smin", first + together, band.last)
                    for block in code.loop(self.blocks):
                        depth = code.intrinsic("smin", self.depth - block * self.block, self.block)
                        x = code.pointer(a.x) + (band.top * a.x_row + block * self.block)
                        staged = code.pointer(a.x_planes).address
                        code.call_kernel(a.cut_rows, x.address, a.x_row, staged, band.rows, depth)
                        for panel in code.loop(last, first):
                            piece = _Piece(band.top, band.rows, first, last, panel, block, depth)
                            self._sweep(code, a, piece, backlog)
        backlog.work_off(SIDE)

    def _sweep(
        self, code: KernelEmitter, a: AmxPanelArguments[Reg], piece: "_Piece", backlog: Backlog
    ) -> None:
        (x_planes, w_planes), products = self.planes, _PRODUCTS[self.planes]
        runs, squares = (piece.depth + (TERMS - 1)) // TERMS, (piece.rows + (SIDE - 1)) // SIDE
        w, errand = self._weights(code, a, piece, runs * squares * len(products))
        rows_in_a_turn = (runs + (SIDE - 1)) // runs
        for number in code.loop(squares):
            rows = code.intrinsic("smin", piece.rows - number * SIDE, SIDE)
            slot = (piece.panel - piece.first) * squares + number
            place = slot * (SIDE * SIDE if self.blocks > 1 else 0)
            square, sums = Square(rows > ROWS), code.pointer(a.sums) + place
            square.clear()
            with code.when(piece.block > 0):
                square.load(sums)
            for run in code.loop(runs):
                x = code.pointer(a.x_planes, "i8") + (number * runs + run) * x_planes * PLANE_BYTES
                here, held = w + run * w_planes * PLANE_BYTES, (-1, -1)
                for i, j in products:
                    xs = [x + (i * PLANE_BYTES + half * ROWS * ROW_BYTES) for half in (0, 1)]
                    ws = [here + (2 * j + half) * ROW_BYTES for half in (0, 1)]
                    square.add_products(
                        DType.BFLOAT16,
                        Halves(xs, ROW_BYTES, is_passing=w_planes == 1) if i != held[0] else None,
                        Halves(ws, 2 * w_planes * ROW_BYTES) if j != held[1] else None,
                    )
                    held = i, j
                    errand.advance()
                backlog.work_off(rows_in_a_turn)
            square.store(sums)
            with code.when(piece.block.equals(self.blocks - 1)):
                backlog.begin(rows, place, piece.top + number * SIDE, piece.panel)

    def _weights(
        self, code: KernelEmitter, a: AmxPanelArguments[Reg], piece: "_Piece", turns: Reg
    ) -> tuple[Pointer, Errand]:
        """The piece's planes, and what makes the next panel's ready meanwhile."""
        layout = self.weights
        panel_bytes = ceil_div(self.depth, layout.group) * layout.group_bytes
        block_bytes = self.block // layout.group * layout.group_bytes
        stored = code.pointer(a.w, "i8") + (piece.panel * panel_bytes + piece.block * block_bytes)
        if self.reads_in_place:
            turns_back = (piece.panel + 1).equals(piece.last) & (piece.block < self.blocks - 1)
            back = (piece.first - piece.panel) * panel_bytes + block_bytes
            upcoming = stored + code.select(turns_back, back, panel_bytes)
            return stored, lookahead(upcoming, block_bytes, turns)
        groups = (piece.depth + (layout.group - 1)) // layout.group
        size = self.block // TERMS * self.planes[1] * PLANE_BYTES
        both = [code.pointer(a.w_planes, "i8") + ((piece.panel + n) & 1) * size for n in (0, 1)]

        def cut(ahead: int, start: Reg, stop: Reg) -> None:
            places = (stored + ahead * panel_bytes).address, both[ahead].address
            code.call_kernel(a.cut_weights, *places, start, stop, groups)

        with code.when(piece.panel.equals(piece.first)):
            cut(0, groups.like(0), groups)
        count = code.select(piece.panel + 1 < piece.last, groups, 0)
        return both[0], Errand(count, turns, partial(cut, 1))

    def _finish(
        self, writer: Writer, sums: Pointer, row: Reg, place: Reg, top: Reg, panel: Reg
    ) -> None:
        here, mine = (
            writer.moved(pixels=top + row, channels=panel * SIDE),
            sums + place + row * SIDE,
        )
        here.moved(channels=SIDE).prefetch(SIDE)
        whole, rest = divmod(self.columns, SIDE)
        for columns, is_so in ((SIDE, panel < whole), (rest, panel.equals(whole)))[
            : 1 + bool(rest)
        ]:
            with row.code.when(is_so):
                here.store_tile(
                    [[(mine + at).load(ROWS) for at in range(0, columns, ROWS)]], columns
                )


class _Piece(NamedTuple):
    """A block of one `panel`, among those from `first` up to `last`, and a band of rows."""

    top: Reg
    rows: Reg
    first: Reg
    last: Reg
    panel: Reg
    block: Reg
    depth: Reg
