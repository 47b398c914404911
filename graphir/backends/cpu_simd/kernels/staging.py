"""Copies rows of codes into the form that an integer product reads: converted, and padded."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg
from graphir.kernel.casts import limits
from graphir.kernel.integers import is_signed
from graphir.tensor import DType

T = TypeVar("T")


class Recoding(NamedTuple):
    """Codes of type `source`, less `shift`, as numbers of type `to`."""

    source: DType
    to: DType
    shift: int

    @staticmethod
    def between(source: DType, to: DType) -> "Recoding":
        """With no shift, unless the codes would not fit."""
        same_size = source.itemsize == to.itemsize
        return Recoding(source, to, int(limits(source)[0] - limits(to)[0]) if same_size else 0)

    def __call__(self, codes: Reg) -> Reg:
        widening = "sext" if is_signed(self.source) else "zext"
        return codes.convert(widening, element_type(self.to)) - self.shift


class StagingArguments(NamedTuple, Generic[T]):
    """Strides count elements."""

    x: T
    """Row 0 of the image."""
    staged: T
    rows: T
    top: T
    height: T
    x_row: T
    filler: T
    left: T
    runs: T
    right: T
    """Those three count pixels, for an OpenStagingKernel."""


@attrs.frozen(kw_only=True, cache_hash=True)
class StagingKernel(Kernel):
    """A staged row is `left` fillers, `runs` of `length` codes, and `right` fillers.

    Rows above and below the image are all filler.
    """

    recoding: Recoding
    left: int
    runs: int
    length: int
    right: int
    x_run: int

    @property
    def row_size(self) -> int:
        return self.left + self.runs * self.length + self.right

    def emit(self, code: KernelEmitter) -> None:
        a = StagingArguments(*code.integers(len(StagingArguments._fields)))
        image = code.pointer(a.x, element_type(self.recoding.source))
        staged = code.pointer(a.staged, element_type(self.recoding.to))
        filler = a.filler.convert("trunc", staged.element)
        for row in code.loop(a.rows):
            to, source_row = staged + row * self.row_size, a.top + row
            inside = (source_row >= 0) & (source_row < a.height)
            with code.when(~inside):
                self._fill(to, self.row_size, filler)
            with code.when(inside):
                self._fill(to, self.left, filler)
                for run in code.loop(self.runs):
                    x = image + (source_row * a.x_row + run * self.x_run)
                    self._copy(to + (self.left + run * self.length), x)
                self._fill(to + (self.row_size - self.right), self.right, filler)

    def _copy(self, to: Pointer, x: Pointer) -> None:
        for first, width in self._pieces(x.code, self.length):
            (to + first).store(self.recoding((x + first).load(width)))

    def _fill(self, to: Pointer, count: int, filler: Reg) -> None:
        fillers = to.code.splat(filler)
        for first, width in self._pieces(to.code, count):
            (to + first).store(to.code.shuffle(fillers, None, [0] * width))

    def _pieces(self, code: Emitter, count: int) -> Iterator[tuple[Int, int]]:
        """Covers `count` elements with equal vectors, of which the last may overlap."""
        if not count:
            return
        width = min(4 * code.target.lanes // self.recoding.to.itemsize, 1 << count.bit_length() - 1)
        for first in code.loop(count - count % width, step=width):
            yield first, width
        if count % width:
            yield count - width, width


@attrs.frozen(kw_only=True, cache_hash=True)
class OpenStagingKernel(StagingKernel):
    """For rows of open length. It goes pixel by pixel, each of `length` codes."""

    def emit(self, code: KernelEmitter) -> None:
        a = StagingArguments(*code.integers(len(StagingArguments._fields)))
        image = code.pointer(a.x, element_type(self.recoding.source))
        staged = code.pointer(a.staged, element_type(self.recoding.to))
        filler, pixels = a.filler.convert("trunc", staged.element), a.left + a.runs + a.right
        for row in code.loop(a.rows):
            to, source_row = staged + row * pixels * self.length, a.top + row
            runs = code.select((source_row >= 0) & (source_row < a.height), a.runs, 0)
            for pixel in code.loop(a.left):
                self._fill(to + pixel * self.length, self.length, filler)
            for run in code.loop(runs):
                x = image + (source_row * a.x_row + run * self.x_run)
                self._copy(to + (a.left + run) * self.length, x)
            for pixel in code.loop(pixels, a.left + runs):
                self._fill(to + pixel * self.length, self.length, filler)
