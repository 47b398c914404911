"""Plans the steps of a recurrent layer: as a native loop, or with threads sharing each step."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from graphir.backends.cpu_simd.kernels.repeat import repeated
from graphir.backends.cpu_simd.native.calls import Call, Place, Task
from graphir.backends.cpu_simd.planning.chains import chain_tasks, views_of
from graphir.backends.cpu_simd.planning.nests import nest_task
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import Nest, copy
from graphir.kernel.recurrent.cell import Product, Recurrence, Work
from graphir.kernel.views import Buffer, View

Lowered: TypeAlias = Nest | Standalone | RowOperation

# Threads meet between tasks, so shared steps are written out in the table, up to this many.
_MOST_SHARED_STEPS = 4096


@attrs.frozen
class Steps(Standalone):
    step: Sequence[Lowered]
    count: int
    strides: Mapping[Buffer, int]
    target: Target
    views: Sequence[View] = attrs.field(init=False)

    @views.default
    def _all_views(self) -> list[View]:
        return [view for each in self.step for view in views_of(each)]

    def tasks(self, threads: int) -> list[Task]:
        tasks = self._first_step(threads if self.count <= _MOST_SHARED_STEPS else 1)
        if all(len(task) <= 1 for task in tasks):
            calls = [call for task in tasks for chunk in task for call in chunk]
            return [[[repeated(calls, self.count, self.strides)]]]
        return [
            [[self._moved(call, step) for call in chunk] for chunk in task]
            for step in range(self.count)
            for task in tasks
        ]

    def _first_step(self, threads: int) -> list[Task]:
        tasks: list[Task] = []
        for each in self.step:
            if isinstance(each, Nest):
                tasks.append(nest_task(each, self.target.lanes, threads))
            elif isinstance(each, Standalone):
                tasks += each.tasks(threads)
            else:
                tasks += chain_tasks([each], self.target, threads)
        return tasks

    def _moved(self, call: Call, step: int) -> Call:
        arguments = (
            Place(x.buffer, x.offset + step * self.strides[x.buffer])
            if isinstance(x, Place) and x.buffer in self.strides
            else x
            for x in call.arguments
        )
        return Call(call.kernel, tuple(arguments))


def lower_recurrence(
    recurrence: Recurrence, multiply: Callable[[Product], Sequence[Lowered]], target: Target
) -> list[Lowered]:
    transposes: list[Lowered] = []

    def lower(work: Work) -> Sequence[Lowered]:
        if isinstance(work, Nest):
            return [work]
        if not work.x.size or not work.w.size:
            return work.nests()
        return multiply(work)

    def with_columns_adjacent(work: Work) -> Work:
        """Weights that are computed get the layout that a product reads, once for all steps."""
        if isinstance(work, Nest) or work.w.constant is not None or not work.w.dtype.is_float:
            return work
        w = View.new(work.w.shape[::-1]).transpose((1, 0))
        transposes.append(copy(w, work.w))
        return attrs.evolve(work, w=w)

    before = [each for work in recurrence.before for each in lower(work)]
    step = [each for work in recurrence.step for each in lower(with_columns_adjacent(work))]
    steps = Steps(step, recurrence.steps, recurrence.strides, target)
    return [*before, *transposes, steps, *recurrence.after]
