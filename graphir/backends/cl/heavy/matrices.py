"""The operands of a product, and how their tiles get into local memory.

A tile is an array of 16-byte chunks: four floats, or eight halves for the tensor cores.
"""

import math
from typing import NamedTuple

import attrs

from graphir.backends.cl.heavy.text import all_of, fill, vector_width
from graphir.backends.cl.syntax import is_aligned, load, offset, unravel
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.multiples import ceil_div
from graphir.tensor import DType, Shape

CHUNK_BYTES = 16


class Sum(NamedTuple):
    """An index in C. Kept apart, the part that unrolling fixes costs no instruction."""

    varying: str
    fixed: str


@attrs.frozen
class Matrix:
    """A batch of matrices [..., rows, columns].

    With slides, the view is [..., images, *sizes, channels] instead: each place of the window
    is a row, which holds the channels of one tap after another.
    """

    view: View
    slides: tuple[Slide, ...] = ()

    @property
    def batch(self) -> Shape:
        return self.view.shape[: -2 - len(self.slides)]

    @property
    def rows(self) -> int:
        return math.prod(self._row_sizes)

    @property
    def columns(self) -> int:
        return math.prod(self._column_sizes)

    def locate(self, row: str, column: str) -> tuple[str, list[str]]:
        """In C, an element's offset in matrix number `batch`, and when it is not padding."""
        image, *outputs = unravel(row, self._row_sizes)
        *taps, channel = unravel(column, self._column_sizes)
        reads = [slide.read(*at) for slide, *at in zip(self.slides, outputs, taps, strict=True)]
        index = [*unravel("batch", self.batch), image, *(at for at, _ in reads), channel]
        return offset(index, self.view.strides), [each for _, tests in reads for each in tests]

    @property
    def _row_sizes(self) -> Shape:
        return (self.view.shape[len(self.batch)], *(slide.outputs for slide in self.slides))

    @property
    def _column_sizes(self) -> Shape:
        return (*(slide.taps for slide in self.slides), self.view.shape[-1])


_EACH_CHUNK = """
#pragma unroll
for (int i = 0; i < $turns; i++) {
    const int own_r = item $row_part, more_r = i * ITEMS $row_part, r = own_r + more_r;
    const int own_c = item $column_part, more_c = i * ITEMS $column_part, c = own_c + more_c;
    if ($is_chunk) {
        $action
    }
}"""


@attrs.frozen(kw_only=True)
class Stage:
    """Copies one tile after another of the matrix at pointer `name` to `<name>_tiles`.

    If it `is_async`, `start_copy` sets step `next` on its way. Otherwise `fetch` reads that into
    registers, and `land` writes it. The products of an earlier step go in between, which hides
    the wait. Whatever lies past the matrix reads as 0.
    """

    name: str
    matrix: Matrix
    rows: int
    columns: int
    corner: tuple[str, str]
    """The row and column at which the tile of step `next` starts."""
    items: int
    held: DType
    """The type of the elements in local memory."""
    swizzled: bool
    can_copy_async: bool

    @property
    def chunks(self) -> int:
        return self.rows * self._across

    @property
    def is_async(self) -> bool:
        as_it_is = self.matrix.view.dtype is self.held and self._width == self._lanes
        return self.can_copy_async and as_it_is

    def start_copy(self) -> str:
        at, is_there = self._locate(0)
        # The L1 cache only slows whole sectors of 32 bytes, but it joins the halves of others.
        level = "cg" if is_aligned(self.matrix.view, 2 * self._lanes) else "ca"
        return self._each_chunk(
            f'COPY_ASYNC("{level}", next < STEPS, {self._home}, {self.name} + {at}, {is_there});'
        )

    def declare(self) -> str:
        return f"float4 {self.name}_fetched[{self._turns}];"

    def fetch(self) -> str:
        pieces = ", ".join(map(self._piece, range(0, self._lanes, self._width)))
        whole = "ushort8" if self.held is DType.FLOAT16 else "float4"
        return self._each_chunk(f"{self.name}_fetched[i] = as_float4(({whole})({pieces}));")

    def land(self) -> str:
        return self._each_chunk(f"*{self._home} = {self.name}_fetched[i];")

    def chunk(self, step: str, row: Sum, column: Sum) -> str:
        """A pointer to a chunk of a step's tile.

        Swizzling moves chunks within their row, so that eight rows' share no memory bank.
        """
        across, (varying, fixed) = self._across, column
        if self.swizzled:
            pattern = (
                f"({row.varying} + ({row.fixed}) % 8) / {max(8 // across, 1)} % {min(across, 8)}"
            )
            varying, fixed = f"({varying} + ({fixed}) % 8) ^ {pattern}", f"({fixed}) / 8 * 8"
        tile = f"{self.name}_tiles + (uint){step} % STAGES * {self.chunks}"
        moves = (f"(({r}) * {across} + ({c}))" for r, c in zip(row, (varying, fixed), strict=True))
        return f"({tile} + {' + '.join(moves)})"

    @property
    def _lanes(self) -> int:
        return CHUNK_BYTES // self.held.itemsize

    @property
    def _across(self) -> int:
        return self.columns // self._lanes

    @property
    def _turns(self) -> int:
        return ceil_div(self.chunks, self.items)

    @property
    def _width(self) -> int:
        return vector_width(self.matrix.view, self._lanes)

    @property
    def _home(self) -> str:
        return self.chunk("next", Sum("own_r", "more_r"), Sum("own_c", "more_c"))

    def _each_chunk(self, action: str) -> str:
        """Neighbouring work-items take the chunks that are closest in memory."""
        row_part, column_part = f"/ {self._across}", f"% {self._across}"
        *_, row_stride, column_stride = self.matrix.view.strides
        if 0 < row_stride < column_stride:
            row_part, column_part = f"% {self.rows}", f"/ {self.rows}"
        return fill(
            _EACH_CHUNK,
            turns=self._turns,
            row_part=row_part,
            column_part=column_part,
            is_chunk=f"item < {self.chunks}" if self.chunks < self.items else "1",
            action=action,
        )

    def _locate(self, lane: int) -> tuple[str, str]:
        top, left = self.corner
        row, column = f"{top} + r", f"{left} + c * {self._lanes} + {lane}"
        at, conditions = self.matrix.locate(row, column)
        if self.matrix.rows % self.rows:
            conditions.append(f"{row} < {self.matrix.rows}")
        if self.matrix.columns % self.columns:
            conditions.append(f"{column} < {self.matrix.columns}")
        return f"({at})", all_of(conditions)

    def _piece(self, lane: int) -> str:
        at, is_there = self._locate(lane)
        suffix = self._width if self._width > 1 else ""
        if self.held is DType.FLOAT16:
            bits = f"*(global const ushort{suffix}*)({self.name} + {at})"
            return f"{is_there} ? {bits} : (ushort{suffix})0"
        value = load(self.name, at, self.matrix.view.dtype, self._width)
        return f"{is_there} ? {value} : (float{suffix})0"
