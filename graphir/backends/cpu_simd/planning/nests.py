"""Plans a nest: merges its axes, picks the one to vectorise, and cuts it into chunks."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence

from graphir.backends.cpu_simd.kernels.nest import Access, NestKernel
from graphir.backends.cpu_simd.kernels.transpose import TransposeKernel
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.splitting import (
    chunks_per_thread,
    even_ranges,
    useful_threads,
)
from graphir.kernel.formula import Formula
from graphir.kernel.loops import Loop, loops_over
from graphir.kernel.nest import Nest
from graphir.multiples import ceil_div
from graphir.tensor import DType

# A float32 sum of more terms than this starts to lose digits.
_LONGEST_NARROW_SUM = 1024
# Steps of a transposition that are done at a time, so that the lines it reads are still there
# when it comes back for their next elements.
_TRANSPOSE_BLOCK = 256
# Registers that share a long reduction, so that no step waits for the one before.
_ACCUMULATORS = 4
# Folding the lanes of a row this short costs as much as reading it, unless rows share the folds.
_SHORT_ROW, _MOST_FOLDED_ROWS = 256, 16
# Columns this long are summed several registers wide, and one strip of them for all outer steps.
_TALL = 64
# Every instruction set has registers of this many bytes, and packs into them best.
_NARROWEST_REGISTER = 16
# A longer formula is not repeated for several registers: that would spill, and compile slowly.
_MOST_REPEATED_COST = 24
# Around a row: a batch and a sequence.
_USUAL_LOOPS = 2


def nest_task(nest: Nest, lanes: int, threads: int, fault: int = 0, dynamic: bool = False) -> Task:
    """With `dynamic`, a nest over dense rows gets a kernel that serves it at every size."""
    plan = _Plan(nest, lanes, fault, dynamic)
    if not plan.results:
        return []
    cycles = plan.results * plan.terms / lanes * (plan.cost + nest.formula.cost / 2)
    threads = useful_threads(cycles, threads)
    return plan.chunks(threads * chunks_per_thread(cycles, threads))


def nest_calls(nest: Nest, lanes: int) -> list[Call]:
    return [call for chunk in nest_task(nest, lanes, threads=1) for call in chunk]


class _Plan:
    def __init__(self, nest: Nest, lanes: int, fault: int, dynamic: bool) -> None:
        self._nest, self._fault = nest, fault
        self._views = views = (nest.output, *nest.operands)
        inner = sorted(nest.reduced or nest.ordered)
        outer = [axis for axis in range(len(nest.output.shape)) if axis not in inner]
        self._outer = loops_over(views, outer, 0)
        self._inner = loops_over(views, inner, 1 if nest.reduce else None)
        self.results = math.prod(loop.size for loop in self._outer)
        self.terms = math.prod(loop.size for loop in self._inner)

        self._minor = single = Loop(1, (0,) * len(views))
        last = self._inner[-1] if self._inner and nest.reduce else single
        self._reduces_lanes = (last.size >= lanes // 2 and last.strides[1] == 1) or (
            self.results < lanes // 4 and last.size > lanes
        )
        if self._outer and not set(last.strides) <= {0, 1}:
            # As in a matrix product: one operand runs along the sum, but another across it.
            across = self._outer[-1]
            self._reduces_lanes &= across.size < lanes or not set(across.strides) <= {0, 1}
        if dynamic and nest.reduce and not self._outer:
            self._inner = self._inner or [self._one_step(output=0)]
            self._reduces_lanes |= self._inner[-1].strides[1] == 1
        elif dynamic and not self._outer:
            self._outer = [self._one_step(output=1)]
        if self._reduces_lanes:
            self._vector = self._inner.pop()
        else:
            self._vector = self._outer.pop() if self._outer else single
        self._side = max(lanes, _NARROWEST_REGISTER // _widest(nest.formula))
        self._rows = self._take_transposed_rows()
        short = 0 < self._vector.size <= lanes // 2 and not self._is_indexed(self._vector)
        if short and self._outer and not self._reduces_lanes:
            self._minor, self._vector = self._vector, self._outer.pop()
        self._any_size = dynamic and self._has_dense_rows() and not nest.ordered
        self._walks_columns = bool(nest.reduce) and not self._reduces_lanes and self.terms >= _TALL
        self._lanes = self._best_lanes(lanes)
        self._steps = self._lanes // self._minor.size
        strides = [abs(stride) / self._minor.size for stride in self._vector.strides]
        self._jumps = max(strides) > lanes
        self.cost = 1 + sum(min(stride, 4 if self._rows else lanes) for stride in strides)

    def chunks(self, count: int) -> Task:
        if self._rows is not None:
            return [[call] for call in self._transposing_calls(self._rows, count)]
        vectors = range(ceil_div(self._vector.size, self._steps))
        first = range(self._outer[0].size if self._outer else 1)
        if self._reduces_lanes or len(first) >= min(4 * count, len(vectors)):
            pieces = [(part, vectors) for part in even_ranges(first, count)]
        else:
            pieces = [(first, part) for part in even_ranges(vectors, count)]
        blocked = (self._jumps or self._walks_columns) and bool(self._outer)
        blocked &= not self._reduces_lanes
        width = self._steps if self._walks_columns else _TRANSPOSE_BLOCK
        return [
            [
                self._call(outer, block)
                for block in even_ranges(
                    part, ceil_div(len(part) * self._steps, width) if blocked else 1
                )
            ]
            for outer, part in pieces
        ]

    def _is_indexed(self, loop: Loop) -> bool:
        return any(loop.strides[1 + each.index_operand] for each in self._nest.lookups)

    def _has_dense_rows(self) -> bool:
        along = self._vector
        dense = self._minor.size == 1 and set(along.strides) <= {0, 1}
        return dense and not self._is_indexed(along)

    def _one_step(self, output: int) -> Loop:
        """The loop that a single element would have if there were more, as far as one can tell."""
        return Loop(1, (output, *(int(view.buffer.data is None) for view in self._nest.operands)))

    def _best_lanes(self, lanes: int) -> int:
        """More than a register of float32 has, for narrow types and for long reductions."""
        formula, along = self._nest.formula, self._vector
        if not self._has_dense_rows() or formula.cost > _MOST_REPEATED_COST:
            return lanes
        narrowest = min(view.dtype.itemsize for view in self._views)
        wanted = max(lanes * 4 // _widest(formula), _NARROWEST_REGISTER // narrowest)
        size = sys.maxsize if self._any_size else along.size
        may_walk = self._any_size and self._nest.reduce and not self._reduces_lanes
        if (may_walk or self._walks_columns) and size >= 2 * lanes:
            wanted = max(wanted, lanes * _ACCUMULATORS)
        if self._reduces_lanes and formula.cost <= _ACCUMULATORS and size >= 16 * lanes:
            wanted = max(wanted, lanes * _ACCUMULATORS)
        return max(lanes, min(wanted, 1 << max(size, 1).bit_length() - 1))

    def _take_transposed_rows(self) -> Loop | None:
        """The outer loop that some operands run along, if squares of it can be turned over."""
        nest, columns = self._nest, self._vector
        in_place = any(view.buffer is nest.output.buffer for view in nest.operands)
        if nest.reduce or nest.ordered or nest.lookups or in_place or columns.strides[0] != 1:
            return None
        turned = [at for at, stride in enumerate(columns.strides) if stride not in (0, 1)]
        if not turned or columns.size < self._side or nest.formula.cost > _MOST_REPEATED_COST / 2:
            return None
        for position, loop in enumerate(self._outer):
            if loop.size >= self._side and all(loop.strides[at] == 1 for at in turned):
                return self._outer.pop(position)
        return None

    def _transposing_calls(self, rows: Loop, count: int) -> Iterator[Call]:
        loops, side = [*self._outer, rows, self._vector], self._side
        strides = (stride if stride in (0, 1) else None for stride in self._vector.strides)
        kernel = TransposeKernel(
            formula=self._nest.formula,
            accesses=tuple(zip((view.dtype for view in self._views), strides, strict=True)),
            side=side,
            outer_loops=len(self._outer),
        )
        units = [*[1] * len(self._outer), side, side]
        cut = max(range(len(loops)), key=lambda at: min(loops[at].size // units[at], 4 * count))
        (size, steps), unit = loops[cut], units[cut]
        for part in even_ranges(range(size // unit), count):
            start, stop = part.start * unit, size if part.stop == size // unit else part.stop * unit
            loops[cut] = Loop(stop - start, steps)
            places = map(Place.of, self._views, (start * step for step in steps))
            yield Call(kernel, (*places, *_words(loops)))

    def _call(self, outer: range, vectors: range) -> Call:
        nest, along, loops = self._nest, self._vector, list(self._outer)
        first = vectors.start * self._steps
        whole, tail = divmod(min(along.size, vectors.stop * self._steps) - first, self._steps)
        starts = [first * stride for stride in along.strides]
        if loops:
            starts = [at + outer.start * s for at, s in zip(starts, loops[0].strides, strict=True)]
            loops[0] = Loop(len(outer), loops[0].strides)
        inner = self._inner
        if self._any_size:
            # Axes of size 1 have no loop, and others merge, but the kernel must stay the same.
            spare = [Loop(1, (0,) * len(self._views))]
            loops = spare * (_USUAL_LOOPS - len(loops)) + loops
            inner = inner or spare * bool(nest.reduce)
        strides = zip(self._views, along.strides, self._minor.strides, strict=True)
        long_sum = nest.reduce in ("sum", "mean") and self.terms > _LONGEST_NARROW_SUM
        dtype = nest.formula.dtype
        rows = min(self._lanes, _MOST_FOLDED_ROWS)
        many_rows = bool(loops) and loops[-1].size >= rows and loops[-1].strides[0] == 1
        many_rows &= not self._any_size
        kernel = NestKernel(
            formula=nest.formula,
            accesses=tuple(Access(view.dtype, step, minor) for view, step, minor in strides),
            lanes=self._lanes,
            minor=self._minor.size,
            tail=None if self._any_size else tail,
            outer_loops=len(loops),
            inner_loops=len(inner),
            lookups=tuple((1 + each.operand, 1 + each.index_operand) for each in nest.lookups),
            checks_indices=bool(nest.fault),
            reduce=nest.reduce,
            reduces_lanes=self._reduces_lanes,
            rows=rows if self._reduces_lanes and many_rows and self.terms <= _SHORT_ROW else 1,
            total_type=DType.FLOAT64 if long_sum and dtype.is_float else dtype,
        )
        return Call(
            kernel,
            (
                *map(Place.of, self._views, starts),
                whole,
                *_words([*loops, *inner]),
                *(word for lookup in nest.lookups for word in (lookup.stride, lookup.size)),
                self.terms,
                self._fault,
                tail,
            ),
        )


def _words(loops: Iterable[Loop]) -> Sequence[int]:
    return [word for loop in loops for word in (loop.size, *loop.strides)]


def _widest(formula: Formula) -> int:
    """The bytes of its widest value. An index that goes straight to a table does not count."""
    statements = formula.statements
    indices = {each.arguments[0] for each in statements if each.operation == "table"}
    return max(each.dtype.itemsize for at, each in enumerate(statements) if at not in indices)
