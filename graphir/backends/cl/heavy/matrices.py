"""The operands of a product, and how their tiles get into local memory.

A tile is an array of 16-byte chunks: four floats, eight halves or sixteen codes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import (
    Code,
    Index,
    Pointer,
    TensorArgument,
    Term,
    Test,
    all_of,
    vector_width,
)
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.tensor import DType, Shape

CHUNK_BYTES = 16
CHUNK = "uint4"
_PANEL = 8
"""The chunks that span all the banks of local memory."""


@attrs.frozen
class Matrix:
    """A batch of matrices [..., rows, columns].

    With slides, the view is [..., images, *sizes, channels] instead: each place of the window
    is a row, which holds the channels of one tap after another.
    """

    view: View
    slides: tuple[Slide, ...] = ()
    filler: int = 0
    """What stands for padding, and for the columns past the last."""
    gate: View | None = None
    """Of the view's shape. Each float is multiplied by its own in this, as it is read."""

    def map(self, change: Callable[[View], View]) -> "Matrix":
        return attrs.evolve(self, view=change(self.view), gate=self.gate and change(self.gate))

    def can_be_copied_as(self, held: DType) -> bool:
        """Whether its bits can go to a tile of that type as they are, a word or more at a time."""
        itemsize = self.view.dtype.itemsize
        is_same = itemsize == held.itemsize and self.gate is None
        return is_same and vector_width(self.view, CHUNK_BYTES) * itemsize >= 4

    @property
    def batch(self) -> Shape:
        return self.view.shape[: -2 - len(self.slides)]

    @property
    def rows(self) -> int:
        return math.prod(self._row_sizes)

    @property
    def columns(self) -> int:
        return math.prod(self._column_sizes)

    def locate(
        self, tensor: TensorArgument, batch: Sequence[Term], row: Term, column: Term
    ) -> tuple[Term, Test]:
        """An element's offset, and whether it is not padding."""
        code = row.code
        image, *outputs = code.unravel(row, self._row_sizes)
        *taps, channel = code.unravel(column, self._column_sizes)
        reads = [slide.read(*at) for slide, *at in zip(self.slides, outputs, taps, strict=True)]
        is_there = all_of(test for _, test in reads)
        if any(slide.spread > 1 for slide in self.slides):
            return tensor.offset([*batch, image, *(at for at, _ in reads), channel]), is_there
        # Kept apart, one of these is the same at every step, and the other for every chunk.
        corner = (at * s.stride + s.start for s, at in zip(self.slides, outputs, strict=True))
        reach = (tap * s.dilation for s, tap in zip(self.slides, taps, strict=True))
        of_row = tensor.offset([*batch, image, *corner, 0])
        return of_row + tensor.offset([*[0] * len(batch), 0, *reach, channel]), is_there

    @property
    def _row_sizes(self) -> Shape:
        return (self.view.shape[len(self.batch)], *(slide.outputs for slide in self.slides))

    @property
    def _column_sizes(self) -> Shape:
        return (*(slide.taps for slide in self.slides), self.view.shape[-1])


def transposed(matrices: View) -> View:
    rank = len(matrices.shape)
    return matrices.transpose((*range(rank - 2), rank - 1, rank - 2))


@attrs.frozen
class Slots:
    """Tiles in local memory, each of `rows` by `across` chunks.

    Swizzling moves chunks within their row, so that eight rows' share no memory bank. A wide
    swizzled tile is cut into panels, which lie one after another.
    """

    start: Pointer
    rows: int
    across: int
    swizzled: bool = True

    @property
    def pitch(self) -> int:
        return min(self.across, _PANEL) if self.swizzled else self.across

    def chunk(self, slot: Index, row: Term, column: Term) -> Pointer:
        code, pitch = row.code, self.pitch
        (row, more_rows), (column, more_columns) = row.split(_PANEL), column.split(pitch)
        if self.swizzled:
            panel = column // pitch * self.rows * pitch if self.across > pitch else 0
            column = ((column % pitch) ^ (row // (_PANEL // pitch) % pitch)) + panel
            more_columns *= self.rows
        own = code.fixed(row * pitch + column) + more_rows * pitch + more_columns
        return self.start + (own + slot * self.rows * self.across)

    def corner(self, slot: Index, row: Term, column: int) -> Pointer:
        """Where a block would start without the swizzle, as the hardware that undoes it asks."""
        panel, column = divmod(column, self.pitch)
        own = (row + panel * self.rows) * self.pitch + column
        return self.start + (own + slot * self.rows * self.across)


class _Chunk(NamedTuple):
    home: Pointer
    is_due: Test
    pieces: list[tuple[Term, Test]]
    """The offset of each, and whether it is there."""
    row: Term
    column: Term


@attrs.define
class Stage:
    """Copies tiles of matrix number `batch` to local memory, as elements of type `held`.

    Row r of a tile is row `order(r)` of that part of the matrix. The rows past the matrix's end
    repeat its last, unless `height` says from where on they are zeros.
    """

    matrix: Matrix
    batch: Sequence[Term]
    slots: Slots
    held: DType
    order: Callable[[Term], Term] = lambda row: row
    height: Index | None = None
    _code: Code = attrs.field(init=False)
    _tensor: TensorArgument = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._code = self.slots.start.code
        self._tensor = self._code.read(self.matrix.view, "matrix")

    @property
    def is_async(self) -> bool:
        """Whether `start_copy` will do. Otherwise a tile must be fetched through registers."""
        return self._code.has_ptx and self.matrix.can_be_copied_as(self.held)

    def start_copy(self, slot: Index, top: Term, left: Term, is_due: Test = True) -> None:
        code, view, size = self._code, self.matrix.view, self._width * self.held.itemsize
        # The L1 cache only slows whole sectors of 32 bytes, but it joins the halves of others.
        is_cached = any(n * view.dtype.itemsize % 32 != 0 for n in (view.offset, view.strides[-2]))
        for chunk in self._chunks(slot, top, left, is_due):
            for at, (offset, is_there) in enumerate(chunk.pieces):
                source, home = self._tensor.start + offset, chunk.home.cast("char") + at * size
                if self.matrix.filler and isinstance(is_there, Term):
                    filler = code.table(np.full(CHUNK_BYTES, self.matrix.filler, view.dtype)).start
                    source, is_there = source.or_else(is_there, filler), True
                ptx.start_copy(home, source, size, is_there, chunk.is_due, is_cached)

    def fetch(self, slot: Index, top: Term, left: Term, is_due: Test = True) -> Callable[[], None]:
        """Reads a tile into registers, and returns what writes it. Work between hides the wait."""
        code = self._code
        chunks = [
            (x, code.let(self._read(x), "chunk")) for x in self._chunks(slot, top, left, is_due)
        ]

        def land() -> None:
            for chunk, value in chunks:
                with code.when(chunk.is_due):
                    chunk.home[0].set(value)

        return land

    def copy(self, slot: Index, top: Term, left: Term, is_due: Test = True) -> None:
        if self.is_async:
            self.start_copy(slot, top, left, is_due)
        else:
            self.fetch(slot, top, left, is_due)()

    @property
    def _lanes(self) -> int:
        return CHUNK_BYTES // self.held.itemsize

    @property
    def _width(self) -> int:
        views = filter(None, (self.matrix.view, self.matrix.gate))
        return min(vector_width(view, self._lanes) for view in views)

    def _chunks(self, slot: Index, top: Term, left: Term, is_due: Test) -> Iterator[_Chunk]:
        code, matrix, slots, lanes = self._code, self.matrix, self.slots, self._lanes
        count = slots.rows * slots.across
        for first in range(0, count, code.items):
            r, c = self._place(first)
            row = code.fixed(top + self.order(r))
            in_rows: Test = True
            if self.height is None:
                row = code.fixed(code.inside(row, matrix.rows, slots.rows))
            else:
                in_rows = code.is_inside(row, self.height, slots.rows)
            pieces = []
            for lane in range(0, lanes, self._width):
                column = code.fixed(left + c * lanes) + lane
                offset, is_there = matrix.locate(self._tensor, self.batch, row, column)
                in_columns = code.is_inside(column, matrix.columns, slots.across * lanes)
                pieces.append((offset, all_of([is_there, in_rows, in_columns])))
            is_chunk = first + code.items <= count or code.item < count - first
            yield _Chunk(
                slots.chunk(slot, r, c), all_of([is_due, is_chunk]), pieces, row, left + c * lanes
            )

    def _place(self, first: int) -> tuple[Term, Term]:
        """Neighbouring work-items take the chunks that are closest in memory."""
        code, (*_, row_stride, column_stride) = self._code, self.matrix.view.strides
        is_by_column = row_stride == 1 and column_stride != 1
        run = self.slots.rows if is_by_column else self.slots.across
        if code.items % run == 0 or run % code.items == 0:
            slow, fast = code.item // run + first // run, code.item % run + first % run
        else:
            slow, fast = (code.item + first) // run, (code.item + first) % run
        slow, fast = code.fixed(slow), code.fixed(fast)
        return (fast, slow) if is_by_column else (slow, fast)

    def _read(self, chunk: _Chunk) -> Term:
        code, width, dtype = self._code, self._width, self.matrix.view.dtype
        pieces = []
        for at, (offset, is_there) in enumerate(chunk.pieces):
            is_read = all_of([chunk.is_due, is_there])
            if self.matrix.gate is not None:
                gate = code.read(self.matrix.gate, "gate")
                place, _ = self.matrix.locate(
                    gate, self.batch, chunk.row, chunk.column + at * width
                )
                pieces.append(
                    self._tensor.load(offset, width, is_read) * gate.load(place, width, is_read)
                )
            elif DType.FLOAT32 in (dtype, self.held):
                pieces.append(self._tensor.load(offset, width, is_read))
            elif filler := self.matrix.filler % 256:
                bits = self._tensor.bits(offset, width)
                pieces.append(
                    code.select(is_read, bits, filler * 0x01010101 % 256 ** min(width, 4))
                )
            else:
                pieces.append(self._tensor.bits(offset, width, is_read))
        whole = code.vector(pieces)
        return code.call(CHUNK, "narrow8", whole) if whole.kind == "float8" else whole.bits(CHUNK)
