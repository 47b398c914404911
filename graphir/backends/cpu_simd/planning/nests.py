"""Plans a nest: merges its axes, picks the one to vectorise, and cuts it into chunks."""

import math
from typing import NamedTuple

from graphir.backends.cpu_simd.kernels.nest import Access, NestKernel
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.splitting import (
    chunks_per_thread,
    even_ranges,
    useful_threads,
)
from graphir.kernel.nest import Nest

# A float32 sum of more terms than this starts to lose digits.
_LONGEST_NARROW_SUM = 1024
# Steps of a transposition that are done at a time, so that the lines it reads are still there
# when it comes back for their next elements.
_TRANSPOSE_BLOCK = 256


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """Of the output, then of each operand."""


def nest_task(nest: Nest, lanes: int, threads: int, fault: int = 0) -> Task:
    plan = _Plan(nest, lanes, fault)
    if not plan.results:
        return []
    cycles = plan.results * plan.terms / lanes * (plan.cost + nest.formula.cost / 2)
    threads = useful_threads(cycles, threads)
    return plan.chunks(threads * chunks_per_thread(cycles, threads))


def nest_calls(nest: Nest, lanes: int) -> list[Call]:
    return [call for chunk in nest_task(nest, lanes, threads=1) for call in chunk]


class _Plan:
    def __init__(self, nest: Nest, lanes: int, fault: int) -> None:
        self._nest, self._fault = nest, fault
        self._views = views = (nest.output, *nest.operands)
        axes = [
            _Axis(size, tuple(view.strides[at] for view in views))
            for at, size in enumerate(nest.output.shape)
        ]
        self._outer = _merged([axis for at, axis in enumerate(axes) if at not in nest.reduced], 0)
        self._reducing = _merged([axes[at] for at in nest.reduced], 1)
        self.results = math.prod(axis.size for axis in self._outer)
        self.terms = math.prod(axis.size for axis in self._reducing)

        single = _Axis(1, (0,) * len(views))
        minor = single
        self._reduces_lanes = bool(self._reducing) and (
            (self._reducing[-1].size >= lanes // 2 and self._reducing[-1].strides[1] == 1)
            or (self.results < lanes // 4 and self._reducing[-1].size > lanes)
        )
        if self._reduces_lanes:
            self._vector = self._reducing.pop()
        else:
            self._vector = self._outer.pop() if self._outer else single
            indexed = any(self._vector.strides[1 + each.index_operand] for each in nest.lookups)
            if self._outer and 0 < self._vector.size <= lanes // 2 and not indexed:
                minor, self._vector = self._vector, self._outer.pop()
        self._steps = lanes // minor.size
        self._minor = minor
        self._transposes = any(abs(stride) > lanes * minor.size for stride in self._vector.strides)
        spread = sum(min(abs(stride) / minor.size, lanes) for stride in self._vector.strides)
        self.cost = 1 + spread

    def chunks(self, count: int) -> Task:
        vectors = range(-(-self._vector.size // self._steps))
        first = range(self._outer[0].size if self._outer else 1)
        if self._reduces_lanes or len(first) >= min(4 * count, len(vectors)):
            pieces = [(part, vectors) for part in even_ranges(first, count)]
        else:
            pieces = [(first, part) for part in even_ranges(vectors, count)]
        blocked = self._transposes and bool(self._outer) and not self._reduces_lanes
        return [
            [
                self._call(outer, block)
                for block in even_ranges(
                    part, -(-len(part) * self._steps // _TRANSPOSE_BLOCK) if blocked else 1
                )
            ]
            for outer, part in pieces
        ]

    def _call(self, outer: range, vectors: range) -> Call:
        nest, along, loops = self._nest, self._vector, list(self._outer)
        first = vectors.start * self._steps
        whole, tail = divmod(min(along.size, vectors.stop * self._steps) - first, self._steps)
        starts = [first * stride for stride in along.strides]
        if loops:
            starts = [at + outer.start * s for at, s in zip(starts, loops[0].strides, strict=True)]
            loops[0] = _Axis(len(outer), loops[0].strides)
        strides = zip(self._views, along.strides, self._minor.strides, strict=True)
        kernel = NestKernel(
            formula=nest.formula,
            accesses=tuple(Access(view.dtype, step, minor) for view, step, minor in strides),
            minor=self._minor.size,
            tail=tail,
            outer_loops=len(loops),
            lookups=tuple((1 + each.operand, 1 + each.index_operand) for each in nest.lookups),
            reduce=nest.reduce,
            reducing_loops=len(self._reducing),
            reduces_lanes=self._reduces_lanes,
            wide_sums=nest.reduce in ("sum", "mean") and self.terms > _LONGEST_NARROW_SUM,
        )
        return Call(
            kernel,
            (
                *map(Place.of, self._views, starts),
                whole,
                *(
                    word
                    for loop in (*loops, *self._reducing)
                    for word in (loop.size, *loop.strides)
                ),
                *(word for lookup in nest.lookups for word in (lookup.stride, lookup.size)),
                self.terms,
                self._fault,
            ),
        )


def _merged(axes: list[_Axis], leader: int) -> list[_Axis]:
    """The fewest loops that walk these axes, in the memory order of view number `leader`."""
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: -abs(axis.strides[leader])):
        if axis.size == 1:
            continue
        if merged and merged[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            axis = _Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged
