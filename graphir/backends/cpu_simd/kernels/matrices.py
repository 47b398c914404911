"""Products of matrices whose sizes are all arguments."""

from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, vector_type
from graphir.backends.cpu_simd.native.runs import Part, first_lanes
from graphir.tensor import DType

T = TypeVar("T")

TILE_ROWS = 6


class MatrixArguments(NamedTuple, Generic[T]):
    """y = a @ b for a batch of each, of which this call does tiles `first` up to `stop`.

    A tile is TILE_ROWS rows of one product. Rows are dense, and strides count elements.
    """

    a: T
    b: T
    y: T
    a_matrix: T
    b_matrix: T
    y_matrix: T
    a_row: T
    b_row: T
    y_row: T
    rows: T
    depth: T
    columns: T
    first: T
    stop: T


@attrs.frozen
class MatrixKernel(Kernel):
    dtype: DType = DType.FLOAT32
    """Or float64, of which a vector takes two registers."""

    def emit(self, code: KernelEmitter) -> None:
        n = MatrixArguments(*code.integers(len(MatrixArguments._fields)))
        a, b, y = (code.pointer(at, element_type(self.dtype)) for at in (n.a, n.b, n.y))
        lanes, vectors = code.target.lanes, code.target.registers // 2 // self.dtype.itemsize
        tiles = (n.rows + (TILE_ROWS - 1)) // TILE_ROWS
        whole = n.columns // (lanes * vectors) * (lanes * vectors)
        for tile in code.loop(n.stop, n.first):
            matrix = tile // tiles
            top = (tile - matrix * tiles) * TILE_ROWS
            # A last tile that is short does its last row several times.
            rows = [code.intrinsic("smin", top + row, n.rows - 1) for row in range(TILE_ROWS)]
            sources = [a + (matrix * n.a_matrix + row * n.a_row) for row in rows]
            results = [y + (matrix * n.y_matrix + row * n.y_row) for row in rows]
            weights = b + matrix * n.b_matrix
            for column in code.loop(whole, step=lanes * vectors):
                parts = [Part(column + at * lanes) for at in range(vectors)]
                _tile(n, sources, weights, results, parts)
            for column in code.loop(n.columns, whole, step=lanes):
                _tile(n, sources, weights, results, [Part(column, first_lanes(n.columns - column))])


def _tile(
    n: MatrixArguments[Reg], a: list[Pointer], b: Pointer, y: list[Pointer], parts: list[Part]
) -> None:
    code = b.code
    zero = code.constant(vector_type(code.target.lanes, b.element), 0)
    sums = [[code.variable(zero) for _ in parts] for _ in a]
    for step in code.loop(n.depth):
        weights = [part.load(b + step * n.b_row) for part in parts]
        for row, totals in zip(a, sums, strict=True):
            splat = code.splat((row + step).load())
            for total, weight in zip(totals, weights, strict=True):
                total.add_product(splat, weight)
    for row, totals in zip(y, sums, strict=True):
        for part, total in zip(parts, totals, strict=True):
            part.store(row, total.get())
