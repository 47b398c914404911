"""Transposing copies, a square of registers at a time."""

import attrs

from graphir.backends.cpu_simd.kernels.formulas import render
from graphir.backends.cpu_simd.kernels.loops import blocks, read_loops, read_places, walk
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg
from graphir.backends.cpu_simd.native.lanes import load_lanes, transposed
from graphir.kernel.formula import Formula
from graphir.tensor import DType


@attrs.frozen(kw_only=True, cache_hash=True)
class TransposeKernel(Kernel):
    """A nest with operands whose rows are the output's columns, in squares of `side` elements.

    Arguments: a place for each access; then for each outer loop, the output's rows and its
    columns, the size and each access's stride.
    """

    formula: Formula
    accesses: tuple[tuple[DType, int | None], ...]
    """For the output, then the operands: the type, and the stride along a row or None if it is
    read down the columns."""
    side: int
    outer_loops: int

    def emit(self, code: KernelEmitter) -> None:
        code.widen(side := self.side)
        origins = read_places(code, [dtype for dtype, _ in self.accesses])
        *outer, rows, columns = read_loops(code, self.outer_loops + 2, len(origins))
        for start in walk(code, outer, origins):
            for band in blocks(rows, start, side):
                for corner in blocks(columns, band, side):
                    pitches = list(zip(corner, rows.strides, columns.strides, strict=True))
                    squares = [self._load(at, *each) for at, each in enumerate(pitches) if at]
                    for row in range(side):
                        result = render(code, self.formula, [each[row] for each in squares])
                        (corner[0] + rows.strides[0] * row).store(result)

    def _load(self, at: int, corner: Pointer, down: Reg, across: Reg) -> list[Reg]:
        lines, (_, stride) = range(self.side), self.accesses[at]
        if stride is None:
            return transposed([(corner + across * line).load(self.side) for line in lines])
        return [load_lanes(corner + down * line, [n * stride for n in lines]) for line in lines]
