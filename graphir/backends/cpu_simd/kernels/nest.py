"""Any nest of the kernel language, as loops around one vectorised axis."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.kernels.loops import blocks, moved, read_loops, walk
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import (
    Int,
    Pointer,
    Reg,
    Variable,
    vector_type,
)
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.backends.cpu_simd.native.runs import Part, first_lanes
from graphir.kernel.formula import Formula
from graphir.kernel.integers import is_signed
from graphir.kernel.nest import combining, neutral
from graphir.layers.reduction import ReduceFunction
from graphir.tensor import DType

_LINE_BYTES, _ROWS_AHEAD = 64, 16


class Access(NamedTuple):
    """How a tensor is walked inside a vector."""

    dtype: DType
    stride: int | None
    """Along the vectorised axis. With None it is an argument."""
    minor_stride: int
    """Along the short axis inside that one, if there is one."""
    counts: bool = False
    """Whether it has no memory, and each element is its own offset."""


@attrs.frozen(kw_only=True, cache_hash=True)
class NestKernel(Kernel):
    """A vector covers as many steps of the vectorised axis as fit, each `minor` elements long.

    Arguments: a place for each access; the whole vectors along the axis; for each outer loop and
    then each inner loop, its size and each access's stride; each lookup's stride and size; the
    count that a mean divides by; the fault number for a bad index; the tail's steps; and the
    strides that are open.
    """

    formula: Formula
    accesses: tuple[Access, ...]
    """The output, then the operands."""
    lanes: int
    """Those of one register or of several, or more of a narrow type."""
    minor: int
    tail: int | None
    """Steps that are left after the whole vectors. With None they are an argument."""
    outer_loops: int
    inner_loops: int = 0
    """They are reduced, or else ordered."""
    lookups: tuple[tuple[int, int], ...] = ()
    """Pairs of accesses: the one that is moved, and the one that holds the index."""
    checks_indices: bool = False
    reduce: ReduceFunction | None = None
    reduces_lanes: bool = False
    """Whether the vectorised axis is itself reduced."""
    rows: int = 1
    """With `reduces_lanes`, steps of the last outer loop whose lanes are folded together."""
    total_type: DType = DType.FLOAT32
    """What a reduction is held in: a long float32 sum needs float64."""

    def emit(self, code: KernelEmitter) -> None:
        code.widen(self.lanes)
        _Writer(self, code).emit()


class _Writer:
    def __init__(self, kernel: NestKernel, code: KernelEmitter) -> None:
        self.kernel, self.code = kernel, code
        self.steps = kernel.lanes // kernel.minor
        self.origins = [
            Pointer(word.convert("inttoptr", "ptr"), "i8")
            if access.counts
            else code.pointer(word, element_type(access.dtype))
            for word, access in zip(
                code.integers(len(kernel.accesses)), kernel.accesses, strict=True
            )
        ]
        (self.vectors,) = code.integers(1)
        self.outer = read_loops(code, kernel.outer_loops, len(self.origins))
        self.inner = read_loops(code, kernel.inner_loops, len(self.origins))
        self.lookups = [(pair, code.integers(2)) for pair in kernel.lookups]
        self.count, self.fault, self.tail = code.integers(3)
        self.strides: list[Int] = [
            code.integers(1)[0] if access.stride is None else access.stride
            for access in kernel.accesses
        ]

    def emit(self) -> None:
        if self.kernel.reduces_lanes:
            self._reduce_lanes()
            return
        for start in walk(self.code, self.outer, self.origins):
            start = start if self.inner else self._look_up(start)
            if self.kernel.reduce is None and all(x.stride in (0, 1) for x in self.kernel.accesses):
                # Ordered steps go outside, so that each walks along a row and not down a column.
                for line in self._each_inner(start):
                    for here, steps in self._each_vector(line):
                        self._store(here, steps, self._value(here, steps))
                continue
            for pointers, steps in self._each_vector(start):
                if self.kernel.reduce is None:
                    for here in self._each_inner(pointers):
                        self._store(here, steps, self._value(here, steps))
                    continue
                total = self._start_total()
                for here in self._each_inner(pointers):
                    self._prefetch_strip(here)
                    self._accumulate(total, self._value(here, steps), self.steps)
                self._store(pointers, steps, self._finish(total.get()))

    def _prefetch_strip(self, pointers: list[Pointer]) -> None:
        """A core does not foresee the rows of a strip, which may lie pages apart."""
        kernel = self.kernel
        if not self.inner or len(pointers) != 2 or kernel.accesses[1].stride != 1:
            return
        ahead = pointers[1] + self.inner[-1].strides[1] * _ROWS_AHEAD
        per_line = _LINE_BYTES // kernel.accesses[1].dtype.itemsize
        for start in range(0, kernel.lanes, per_line) if kernel.lanes > per_line else ():
            (ahead + start).prefetch()

    def _reduce_lanes(self) -> None:
        code, rows = self.code, self.kernel.rows
        if rows == 1:
            for start in walk(code, self.outer, self.origins):
                store_lanes(start[0], [0], self._finish(self._folded([self._row_total(start)])))
            return
        *outer, last = self.outer
        totals = code.stack(
            vector_type(self.kernel.lanes, element_type(self.kernel.total_type)), rows
        )
        for start in walk(code, outer, self.origins):
            for block in blocks(last, start, rows):
                for row in code.loop(rows):
                    (totals + row).store(self._row_total(moved(block, last.strides, row)))
                block[0].store(
                    self._finish(self._folded([(totals + n).load() for n in range(rows)]))
                )

    def _row_total(self, start: list[Pointer]) -> Reg:
        total = self._start_total()
        for line in self._each_inner(start if self.inner else self._look_up(start)):
            for pointers, steps in self._each_vector(line):
                self._accumulate(total, self._value(pointers, steps), steps)
        return total.get()

    def _each_inner(self, start: list[Pointer]) -> Iterator[list[Pointer]]:
        for pointers in walk(self.code, self.inner, start):
            yield self._look_up(pointers) if self.inner else pointers

    def _each_vector(self, start: list[Pointer]) -> Iterator[tuple[list[Pointer], int | Part]]:
        for vector in self.code.loop(self.vectors):
            yield self._advance(start, vector * self.steps), self.steps
        if self.kernel.tail is None and not self._has_dense_rows():
            for step in self.code.loop(self.tail):
                yield self._advance(start, self.vectors * self.steps + step), 1
        elif self.kernel.tail is None:
            with self.code.when(self.tail > 0):
                rest = Part(0, first_lanes(self.tail))
                yield self._advance(start, self.vectors * self.steps), rest
        elif self.kernel.tail:
            yield self._advance(start, self.vectors * self.steps), self.kernel.tail

    def _has_dense_rows(self) -> bool:
        accesses = self.kernel.accesses
        is_even = self.kernel.minor == 1 and all(each.stride in (0, 1) for each in accesses)
        return is_even and not any(map(self._is_scattered, range(len(accesses))))

    def _advance(self, pointers: list[Pointer], steps: Int) -> list[Pointer]:
        return moved(pointers, self.strides, steps)

    def _offsets(self, at: int, steps: int) -> list[int]:
        access, minor = self.kernel.accesses[at], range(self.kernel.minor)
        stride = access.stride or 0
        return [s * stride + m * access.minor_stride for s in range(steps) for m in minor]

    def _value(self, pointers: list[Pointer], steps: int | Part) -> Reg:
        operands = [self._load(pointers, at, steps) for at in range(1, len(pointers))]
        return render(self.code, self.kernel.formula, operands)

    def _load(self, pointers: list[Pointer], at: int, steps: int | Part) -> Reg:
        if self.kernel.accesses[at].counts:
            return self._counted(pointers[at], at)
        if isinstance(steps, Part):
            is_dense = self.kernel.accesses[at].stride
            return steps.load(pointers[at]) if is_dense else self._load(pointers, at, self.steps)
        if not self._is_scattered(at):
            return load_lanes(pointers[at], self._offsets(at, steps))
        lanes, minor = self.kernel.lanes, self.kernel.minor
        vector = load_lanes(pointers[at], [])
        for step in range(steps):
            place = self._look_up(self._advance(pointers, step), scattered=at)[at]
            picks = [lanes + n % minor if n // minor == step else n for n in range(lanes)]
            vector = self.code.shuffle(vector, load_lanes(place, self._offsets(at, 1)), picks)
        return vector

    def _counted(self, first: Pointer, at: int) -> Reg:
        assert self.kernel.accesses[at].stride is not None
        start, offsets = (
            self.code.splat(first.address.convert("ptrtoint", "i64")),
            self._offsets(at, self.steps),
        )
        lanes = ", ".join(f"i64 {n}" for n in (offsets + [0] * start.lanes)[: start.lanes])
        return start + Reg(self.code, start.type, f"<{lanes}>")

    def _store(self, pointers: list[Pointer], steps: int | Part, vector: Reg) -> None:
        if isinstance(steps, Part):
            steps.store(pointers[0], vector)
            return
        if not self._is_scattered(0):
            store_lanes(pointers[0], self._offsets(0, steps), vector)
            return
        for step in range(steps):
            place = self._look_up(self._advance(pointers, step), scattered=0)[0]
            store_lanes(place, [*[None] * (step * self.kernel.minor), *self._offsets(0, 1)], vector)

    def _is_scattered(self, at: int) -> bool:
        """Whether only the run can tell how far apart the steps of a vector lie."""
        pairs, accesses = self.kernel.lookups, self.kernel.accesses
        is_moved = any(target == at and accesses[source].stride != 0 for target, source in pairs)
        return is_moved or accesses[at].stride is None

    def _look_up(self, pointers: list[Pointer], scattered: int | None = None) -> list[Pointer]:
        """Applies the lookups that hold for a whole vector, or the others of one access."""
        pointers = list(pointers)
        for (target, source), (stride, size) in self.lookups:
            access = self.kernel.accesses[source]
            if scattered == (None if access.stride == 0 else target):
                pointers[target] += self._index(pointers[source], access.dtype, size) * stride
        return pointers

    def _index(self, at: Pointer, dtype: DType, size: Reg) -> Reg:
        code, index = self.code, at.load().convert("sext" if is_signed(dtype) else "zext", "i64")
        if not self.kernel.checks_indices:
            return index
        if is_signed(dtype):
            index = code.select(index < 0, index + size, index)
        valid = index.compare("", "ult", size)
        with code.when(~valid):
            code.report_fault(self.fault)
        return code.select(valid, index, 0)

    @property
    def _neutral(self) -> float:
        assert self.kernel.reduce is not None
        return neutral(self.kernel.reduce, self.kernel.total_type)

    def _start_total(self) -> Variable:
        element = element_type(self.kernel.total_type)
        return self.code.variable(self.code.splat(self.code.constant(element, self._neutral)))

    def _accumulate(self, total: Variable, term: Reg, steps: int | Part) -> None:
        if isinstance(steps, Part):
            term = steps.filled(term, self._neutral)
        elif steps < self.steps:
            inside = self.code.mask([lane < steps for lane in range(term.lanes)])
            term = self.code.select(inside, term, self._neutral)
        term = term.convert("fpext", element_type(self.kernel.total_type))
        total.set(self._combine(total.get(), term))

    def _combine(self, x: Reg, y: Reg) -> Reg:
        assert self.kernel.reduce is not None
        return render(self.code, combining(self.kernel.reduce, self.kernel.total_type), [x, y])

    def _folded(self, totals: list[Reg]) -> Reg:
        """A lane for each vector. The order of the terms is the same for any number of them."""
        width = self.kernel.lanes
        while width := width // 2:
            pairs = list(zip_longest(totals[::2], totals[1::2]))
            count = totals[0].lanes * min(len(totals), 2)
            halves = [[n for n in range(count) if n // width % 2 == half] for half in (0, 1)]
            totals = [self._combine(*(self.code.shuffle(*x, h) for h in halves)) for x in pairs]
        return totals[0]

    def _finish(self, total: Reg) -> Reg:
        if self.kernel.reduce == "mean":
            count = self.code.splat(self.count.convert("sitofp", total.element))
            total /= self.code.shuffle(count, None, range(total.lanes))
        return total.convert("fptrunc", element_type(self.kernel.formula.dtype))
