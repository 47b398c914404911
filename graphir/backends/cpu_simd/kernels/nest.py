"""Any nest of the kernel language, as loops around one vectorised axis."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg, Variable
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.kernel import functions
from graphir.kernel.formula import Formula, operand
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}
_EXTREMES = {
    "max": Formula.of(functions.maximum(operand(0), operand(1))),
    "min": Formula.of(functions.minimum(operand(0), operand(1))),
}


class Access(NamedTuple):
    """How a tensor is walked inside a vector."""

    dtype: DType
    stride: int
    """Along the vectorised axis."""
    minor_stride: int
    """Along the short axis inside that one, if there is one."""


class _Loop(NamedTuple):
    size: Reg
    strides: list[Reg]


@attrs.frozen(kw_only=True, cache_hash=True)
class NestKernel(Kernel):
    """A vector covers as many steps of the vectorised axis as fit, each `minor` elements long.

    Arguments: a place for each access; the whole vectors along the axis; for each outer loop and
    then each reducing loop, its size and each access's stride; each lookup's stride and size;
    the count that a mean divides by; and the fault number for a bad index.
    """

    formula: Formula
    accesses: tuple[Access, ...]
    """The output, then the operands."""
    minor: int
    tail: int
    """Steps that are left after the whole vectors."""
    outer_loops: int
    lookups: tuple[tuple[int, int], ...] = ()
    """Pairs of accesses: the one that is moved, and the one that holds the index."""
    reduce: ReduceFunction | None = None
    reducing_loops: int = 0
    reduces_lanes: bool = False
    """Whether the vectorised axis is itself reduced."""
    wide_sums: bool = False
    """Whether to add in float64, as a long sum needs."""

    def emit(self, code: KernelEmitter) -> None:
        _Writer(self, code).emit()


class _Writer:
    def __init__(self, kernel: NestKernel, code: KernelEmitter) -> None:
        self.kernel, self.code = kernel, code
        self.steps = code.target.lanes // kernel.minor
        words = zip(code.integers(len(kernel.accesses)), kernel.accesses, strict=True)
        self.origins = [code.pointer(word, element_type(access.dtype)) for word, access in words]
        (self.vectors,) = code.integers(1)
        self.outer = [self._read_loop() for _ in range(kernel.outer_loops)]
        self.reducing = [self._read_loop() for _ in range(kernel.reducing_loops)]
        self.lookups = [(pair, code.integers(2)) for pair in kernel.lookups]
        self.count, self.fault = code.integers(2)

    def emit(self) -> None:
        kernel = self.kernel
        for start in _walk(self.code, self.outer, self.origins):
            start = self._look_up(start, varying=False)
            if kernel.reduces_lanes:
                total = self._start_total()
                for line in _walk(self.code, self.reducing, start):
                    for pointers, steps in self._each_vector(line):
                        self._accumulate(total, self._value(pointers, steps), steps)
                store_lanes(start[0], [0], self._finish(self._across_lanes(total.get())))
                continue
            for pointers, steps in self._each_vector(start):
                if kernel.reduce is None:
                    result = self._value(pointers, steps)
                else:
                    total = self._start_total()
                    for term in _walk(self.code, self.reducing, pointers):
                        self._accumulate(total, self._value(term, steps), self.steps)
                    result = self._finish(total.get())
                store_lanes(pointers[0], self._offsets(0, steps), result)

    def _read_loop(self) -> _Loop:
        size, *strides = self.code.integers(1 + len(self.kernel.accesses))
        return _Loop(size, strides)

    def _each_vector(self, start: list[Pointer]) -> Iterator[tuple[list[Pointer], int]]:
        for vector in self.code.loop(self.vectors):
            yield self._advance(start, vector * self.steps), self.steps
        if self.kernel.tail:
            yield self._advance(start, self.vectors * self.steps), self.kernel.tail

    def _advance(self, pointers: list[Pointer], steps: Int) -> list[Pointer]:
        pairs = zip(pointers, self.kernel.accesses, strict=True)
        return [pointer + steps * access.stride for pointer, access in pairs]

    def _offsets(self, at: int, steps: int) -> list[int]:
        access, minor = self.kernel.accesses[at], range(self.kernel.minor)
        return [s * access.stride + m * access.minor_stride for s in range(steps) for m in minor]

    def _value(self, pointers: list[Pointer], steps: int) -> Reg:
        operands = [self._load(pointers, at, steps) for at in range(1, len(pointers))]
        return render(self.code, self.kernel.formula, operands)

    def _load(self, pointers: list[Pointer], at: int, steps: int) -> Reg:
        if not any(moved == at and self._varies(index) for moved, index in self.kernel.lookups):
            return load_lanes(pointers[at], self._offsets(at, steps))
        lanes, minor = self.code.target.lanes, self.kernel.minor
        vector = load_lanes(pointers[at], [])
        for step in range(steps):
            place = self._look_up(self._advance(pointers, step), varying=True, only=at)[at]
            picks = [lanes + n % minor if n // minor == step else n for n in range(lanes)]
            vector = self.code.shuffle(vector, load_lanes(place, self._offsets(at, 1)), picks)
        return vector

    def _varies(self, at: int) -> bool:
        return self.kernel.accesses[at].stride != 0

    def _look_up(
        self, pointers: list[Pointer], varying: bool, only: int | None = None
    ) -> list[Pointer]:
        """Applies the lookups that vary along the vectorised axis, or those that do not."""
        code, pointers = self.code, list(pointers)
        for (moved, source), (stride, size) in self.lookups:
            if self._varies(source) != varying or only not in (None, moved):
                continue
            signed = self.kernel.accesses[source].dtype.startswith("int")
            index = pointers[source].load().convert("sext" if signed else "zext", "i64")
            if signed:
                index = code.select(index < 0, index + size, index)
            valid = index.compare("", "ult", size)
            with code.when(~valid):
                code.report_fault(self.fault)
            pointers[moved] += code.select(valid, index, 0) * stride
        return pointers

    def _start_total(self) -> Variable:
        neutral = self.code.vector(_NEUTRAL[str(self.kernel.reduce)])
        return self.code.variable(self._widen(neutral))

    def _widen(self, vector: Reg) -> Reg:
        return vector.convert("fpext", "double") if self.kernel.wide_sums else vector

    def _accumulate(self, total: Variable, term: Reg, steps: int) -> None:
        if steps < self.steps:
            inside = self.code.mask([lane < steps for lane in range(term.lanes)])
            term = self.code.select(inside, term, _NEUTRAL[str(self.kernel.reduce)])
        total.set(self._combine(total.get(), self._widen(term)))

    def _combine(self, x: Reg, y: Reg) -> Reg:
        if (extreme := _EXTREMES.get(str(self.kernel.reduce))) is not None:
            return render(self.code, extreme, [x, y])
        return x * y if self.kernel.reduce == "prod" else x + y

    def _across_lanes(self, total: Reg) -> Reg:
        distance = total.lanes
        while distance := distance // 2:
            partners = [lane ^ distance for lane in range(total.lanes)]
            total = self._combine(total, self.code.shuffle(total, None, partners))
        return total

    def _finish(self, total: Reg) -> Reg:
        if self.kernel.reduce == "mean":
            total /= self.code.splat(self.count.convert("sitofp", total.element))
        return total.convert("fptrunc", "float")


def _walk(code: Emitter, loops: Sequence[_Loop], start: list[Pointer]) -> Iterator[list[Pointer]]:
    if not loops:
        yield start
        return
    for index in code.loop(loops[0].size):
        pairs = zip(start, loops[0].strides, strict=True)
        yield from _walk(code, loops[1:], [pointer + index * stride for pointer, stride in pairs])
