"""Plans the steps of a recurrent layer: as a native loop, or with threads sharing each step."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.repeat import repeated
from graphir.backends.cpu_simd.native.calls import (
    Call,
    Chunk,
    Let,
    Loop,
    Place,
    Task,
    calls_in,
    counter,
)
from graphir.backends.cpu_simd.planning.integers.convolution import Operands
from graphir.backends.cpu_simd.planning.integers.lowering import IntegerLowering
from graphir.backends.cpu_simd.planning.lowering import Lowering
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation
from graphir.backends.cpu_simd.planning.scheduling.chains import chain_tasks, views_of
from graphir.backends.cpu_simd.planning.scheduling.open_chains import open_chain_tasks
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.graph import Node
from graphir.kernel.casts import limits
from graphir.kernel.nest import Nest, copy
from graphir.kernel.recurrent import describe_recurrence
from graphir.kernel.recurrent.cell import GateProduct, Work
from graphir.kernel.views import Buffer, View
from graphir.layers import FullyConnected, Layer
from graphir.sizes import is_open
from graphir.tensor import DType

# Threads meet between tasks, so shared steps are written out in the table, up to this many.
_MOST_SHARED_STEPS = 4096


@attrs.frozen
class TimeSteps(Standalone):
    step: Sequence[Nest | Standalone | RowOperation]
    count: int
    strides: Mapping[Buffer, int]
    target: Target
    dynamic: bool
    views: Sequence[View] = attrs.field(init=False)

    @views.default
    def _all_views(self) -> list[View]:
        return [view for each in self.step for view in views_of(each)]

    def tasks(self, threads: int) -> list[Task]:
        if is_open(self.count, *(size for view in self.views for size in view.shape)):
            step = counter("step")
            each_step = [each for task in self._first_step(1) for chunk in task for each in chunk]
            return [[[Loop(step, 0, self.count, self._moved(each_step, step))]]]
        tasks = self._first_step(threads if self.count <= _MOST_SHARED_STEPS else 1)
        if all(len(task) <= 1 for task in tasks):
            calls = [call for task in tasks for chunk in task for call in calls_in(chunk)]
            return [[[repeated(calls, self.count, self.strides)]]]
        return [
            [self._moved(chunk, step) for chunk in task]
            for step in range(self.count)
            for task in tasks
        ]

    def _first_step(self, threads: int) -> list[Task]:
        tasks: list[Task] = []
        for each in self.step:
            if isinstance(each, Nest):
                tasks.append(nest_task(each, self.target.lanes, threads, dynamic=self.dynamic))
            elif isinstance(each, Standalone):
                tasks += each.tasks(threads)
            else:
                plan = open_chain_tasks if each.is_open else chain_tasks
                tasks += plan([each], self.target, threads)
        return tasks

    def _moved(self, chunk: Chunk, step: int) -> Chunk:
        return [self._moved_item(each, step) for each in chunk]

    def _moved_item(self, call: Call | Loop | Let, step: int) -> Call | Loop | Let:
        if not isinstance(call, Call):
            return (
                call._replace(body=self._moved(call.body, step)) if isinstance(call, Loop) else call
            )
        arguments = (
            Place(x.buffer, x.offset + step * self.strides[x.buffer])
            if isinstance(x, Place) and x.buffer in self.strides
            else x
            for x in call.arguments
        )
        return Call(call.kernel, tuple(arguments))


def lower_recurrent(node: Node[Layer], lowering: Lowering) -> None:
    recurrence, inner = describe_recurrence(node, lowering.storage), attrs.evolve(lowering, work=[])
    for work in recurrence.before:
        _lower(work, lowering)
    for work in recurrence.step:
        if isinstance(work, GateProduct) and work.w.constant is None and work.w.dtype.is_float:
            # Weights that are computed get the layout that a product reads, once for all steps.
            w = View.new(work.w.shape[::-1]).transpose((1, 0))
            lowering.work.append(copy(w, work.w))
            work = attrs.evolve(work, w=w)
        _lower(work, inner)
    steps = TimeSteps(
        inner.work, recurrence.steps, recurrence.strides, lowering.target, lowering.dynamic
    )
    lowering.work += [steps, *recurrence.after]


def _lower(work: Work, lowering: Lowering) -> None:
    if isinstance(work, Nest):
        lowering.work.append(work)
        return
    x, w, biases = work.x, work.w, [work.bias] if work.bias else []
    is_known = all(each.constant is not None for each in (w, *biases))
    if not (x.size and w.size and (x.dtype.is_float or is_known)):
        lowering.work += work.nests()
        return
    if not x.dtype.is_float:
        if w.dtype is not DType.INT8:
            w = View.of(np.subtract(np.asarray(w.constant), work.w_zero, dtype=np.int16))
        low, high = (int(limit) - work.w_zero for limit in limits(work.w.dtype))
        lowering = IntegerLowering.beside(lowering, Operands(work.x_zero, low, high, wide=False))
    destination = Destination(work.output, work.formula, work.operands)
    lowering.heavy(FullyConnected(), destination, x, w, *biases)
