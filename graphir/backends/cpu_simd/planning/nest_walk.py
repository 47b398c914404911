"""How a nest is walked: its axes merged, and one of them chosen to lie along the vectors."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence

from graphir.backends.cpu_simd.kernels.nest import Access, NestKernel
from graphir.backends.cpu_simd.kernels.transpose import TransposeKernel
from graphir.backends.cpu_simd.native.calls import Call, Place
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Stretch,
    length,
)
from graphir.kernel.formula import Formula
from graphir.kernel.loops import Loop, loops_over
from graphir.kernel.nest import Nest
from graphir.kernel.views import COUNTING
from graphir.sizes import is_open, never_negative, typical
from graphir.tensor import DType

# A float32 sum of more terms than this starts to lose digits.
_LONGEST_NARROW_SUM = 1024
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


class NestWalk:
    """Open sizes are taken for typical ones, but its calls are right at any."""

    def __init__(
        self, nest: Nest, lanes: int, fault: int, dynamic: bool, may_transpose: bool = True
    ) -> None:
        self._nest, self._fault = nest, fault
        self._views = views = (nest.output, *nest.operands)
        inner = sorted(nest.reduced or nest.ordered)
        outer = [axis for axis in range(len(nest.output.shape)) if axis not in inner]
        self.outer = loops_over(views, outer, 0)
        self._inner = loops_over(views, inner, 1 if nest.reduce else None)
        self.results = math.prod(loop.size for loop in self.outer)
        self.terms = math.prod(loop.size for loop in self._inner)

        self._minor = single = Loop(1, (0,) * len(views))
        last = self._inner[-1] if self._inner and nest.reduce else single
        self.reduces_lanes = (typical(last.size) >= lanes // 2 and last.strides[1] == 1) or (
            typical(self.results) < lanes // 4 and typical(last.size) > lanes
        )
        if self.outer and not set(last.strides) <= {0, 1}:
            # As in a matrix product: one operand runs along the sum, but another across it.
            across = self.outer[-1]
            self.reduces_lanes &= typical(across.size) < lanes or not set(across.strides) <= {0, 1}
        if dynamic and nest.reduce and not self.outer:
            self._inner = self._inner or [self._one_step(output=0)]
            self.reduces_lanes |= self._inner[-1].strides[1] == 1
        elif dynamic and not self.outer:
            self.outer = [self._one_step(output=1)]
        if self.reduces_lanes:
            self.vector = self._inner.pop()
        else:
            self.vector = self.outer.pop() if self.outer else single
        self.side = max(lanes, _NARROWEST_REGISTER // _widest(nest.formula))
        self.rows = self._take_transposed_rows() if may_transpose else None
        is_known = not is_open(self.vector.size, *self.vector.strides)
        short = is_known and 0 < self.vector.size <= lanes // 2
        short &= not self._is_indexed(self.vector)
        if short and self.outer and not self.reduces_lanes:
            self._minor, self.vector = self.vector, self.outer.pop()
        self._any_size = dynamic and self._has_dense_rows() and not nest.ordered
        self.walks_columns = (
            bool(nest.reduce) and not self.reduces_lanes and typical(self.terms) >= _TALL
        )
        self._lanes = self._best_lanes(lanes)
        self.steps = self._lanes // self._minor.size
        strides = [abs(typical(stride)) / self._minor.size for stride in self.vector.strides]
        self.jumps = max(strides) > lanes
        self.cost = 1 + sum(min(stride, 4 if self.rows else lanes) for stride in strides)

    def _is_indexed(self, loop: Loop) -> bool:
        return any(loop.strides[1 + each.index_operand] for each in self._nest.lookups)

    def _has_dense_rows(self) -> bool:
        along = self.vector
        dense = self._minor.size == 1 and set(along.strides) <= {0, 1}
        return dense and not self._is_indexed(along)

    def _one_step(self, output: int) -> Loop:
        """The loop that a single element would have if there were more, as far as one can tell."""
        return Loop(1, (output, *(int(view.buffer.data is None) for view in self._nest.operands)))

    def _best_lanes(self, lanes: int) -> int:
        """More than a register of float32 has, for narrow types and for long reductions."""
        formula, along = self._nest.formula, self.vector
        if not self._has_dense_rows() or formula.cost > _MOST_REPEATED_COST:
            return lanes
        narrowest = min(view.dtype.itemsize for view in self._views)
        wanted = max(lanes * 4 // _widest(formula), _NARROWEST_REGISTER // narrowest)
        size = sys.maxsize if self._any_size or is_open(along.size) else along.size
        may_walk = self._any_size and self._nest.reduce and not self.reduces_lanes
        if (may_walk or self.walks_columns) and size >= 2 * lanes:
            wanted = max(wanted, lanes * _ACCUMULATORS)
        if self.reduces_lanes and formula.cost <= _ACCUMULATORS and size >= 16 * lanes:
            wanted = max(wanted, lanes * _ACCUMULATORS)
        return max(lanes, min(wanted, 1 << max(size, 1).bit_length() - 1))

    def _take_transposed_rows(self) -> Loop | None:
        """The outer loop that some operands run along, if squares of it can be turned over."""
        nest, columns = self._nest, self.vector
        in_place = any(view.buffer is nest.output.buffer for view in nest.operands)
        if nest.reduce or nest.ordered or nest.lookups or in_place or columns.strides[0] != 1:
            return None
        if any(view.buffer is COUNTING for view in nest.operands):
            return None
        turned = [at for at, stride in enumerate(columns.strides) if stride not in (0, 1)]
        if (
            not turned
            or typical(columns.size) < self.side
            or nest.formula.cost > _MOST_REPEATED_COST / 2
        ):
            return None
        for position, loop in enumerate(self.outer):
            if typical(loop.size) >= self.side and all(loop.strides[at] == 1 for at in turned):
                return self.outer.pop(position)
        return None

    def transposing_call(self, ranges: Sequence[Stretch]) -> Call:
        """For a part of each outer loop, of the rows and of the columns: a square at least."""
        assert self.rows is not None
        loops = [*self.outer, self.rows, self.vector]
        strides = (stride if stride in (0, 1) else None for stride in self.vector.strides)
        kernel = TransposeKernel(
            formula=self._nest.formula,
            accesses=tuple(zip((view.dtype for view in self._views), strides, strict=True)),
            side=self.side,
            outer_loops=len(self.outer),
        )
        return Call(kernel, (*self._places(loops, ranges), *_words(_parts(loops, ranges))))

    def _places(self, loops: Sequence[Loop], ranges: Sequence[Stretch]) -> Iterator[int | Place]:
        pairs = list(zip(loops, ranges, strict=True))
        for at, view in enumerate(self._views):
            start = sum(part.start * loop.strides[at] for loop, part in pairs if part.start != 0)
            yield view.offset + start if view.buffer is COUNTING else Place.of(view, start)

    def call(self, ranges: Sequence[Stretch]) -> Call:
        """For a part of each outer loop, and some steps along the vectorised axis."""
        nest, along = self._nest, self.vector
        places = self._places([*self.outer, along], ranges)
        loops, inner = _parts(self.outer, ranges[:-1]), self._inner
        whole, tail = divmod(length(ranges[-1]), self.steps)
        if self._any_size:
            # Axes of size 1 have no loop, and others merge, but the kernel must stay the same.
            spare = [Loop(1, (0,) * len(self._views))]
            loops = spare * (_USUAL_LOOPS - len(loops)) + loops
            inner = inner or spare * bool(nest.reduce)
        accesses = (
            Access(view.dtype, None if is_open(step) else step, minor, view.buffer is COUNTING)
            for view, step, minor in zip(
                self._views, along.strides, self._minor.strides, strict=True
            )
        )
        long_sum = nest.reduce in ("sum", "mean") and not never_negative(
            _LONGEST_NARROW_SUM - self.terms
        )
        dtype = nest.formula.dtype
        rows = min(self._lanes, _MOST_FOLDED_ROWS)
        many_rows = (
            bool(loops) and never_negative(loops[-1].size - rows) and loops[-1].strides[0] == 1
        )
        many_rows &= not self._any_size and never_negative(_SHORT_ROW - self.terms)
        kernel = NestKernel(
            formula=nest.formula,
            accesses=tuple(accesses),
            lanes=self._lanes,
            minor=self._minor.size,
            tail=None if self._any_size or is_open(tail) else tail,
            outer_loops=len(loops),
            inner_loops=len(inner),
            lookups=tuple((1 + each.operand, 1 + each.index_operand) for each in nest.lookups),
            checks_indices=bool(nest.fault),
            reduce=nest.reduce,
            reduces_lanes=self.reduces_lanes,
            rows=rows if self.reduces_lanes and many_rows else 1,
            total_type=DType.FLOAT64 if long_sum and dtype.is_float else dtype,
        )
        return Call(
            kernel,
            (
                *places,
                whole,
                *_words([*loops, *inner]),
                *(word for lookup in nest.lookups for word in (lookup.stride, lookup.size)),
                self.terms,
                self._fault,
                tail,
                *filter(is_open, along.strides),
            ),
        )


def _parts(loops: Sequence[Loop], ranges: Sequence[Stretch]) -> list[Loop]:
    return [Loop(length(part), loop.strides) for loop, part in zip(loops, ranges, strict=True)]


def _words(loops: Iterable[Loop]) -> Sequence[int]:
    return [word for loop in loops for word in (loop.size, *loop.strides)]


def _widest(formula: Formula) -> int:
    """The bytes of its widest value. An index that goes straight to a table does not count."""
    statements = formula.statements
    indices = {each.arguments[0] for each in statements if each.operation == "table"}
    return max(each.dtype.itemsize for at, each in enumerate(statements) if at not in indices)
