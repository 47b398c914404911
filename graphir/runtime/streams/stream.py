"""One conversation, or one sound, through a model."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphir.errors import GraphirError, InputError, out_of_memory
from graphir.runtime.arguments import as_input
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.locks import fork_safe_lock
from graphir.runtime.program import Runnable
from graphir.runtime.state import State
from graphir.runtime.streams.carrying import Carrying
from graphir.runtime.streams.course import Course
from graphir.runtime.streams.memory import Memory, Stack
from graphir.runtime.streams.tokens import History
from graphir.sizes import Sizes
from graphir.tensor import Array, Shape, TensorInfo


class _Moment(NamedTuple):
    """All that a stream is between two steps."""

    memory: Memory
    history: History
    state: State

    @property
    def has_begun(self) -> bool:
        """From the first step on, every carried input is there."""
        return bool(self.memory.stacks or self.memory.arrays)


class Stream:
    """A series of calls to a model, with a state and a cache of its own. `Model.stream` makes one.

    Streams share the model's weights, and run side by side. Calls to one stream take turns.
    """

    def __init__(self, course: Callable[[], Course]) -> None:
        self._course = course
        self._now = _Moment(Memory(), History(), State())
        self._lock = fork_safe_lock()

    @property
    def length(self) -> int:
        """How many tokens it has taken; for a model without any, the rows of its cache."""
        return self._now.history.count

    def run(
        self, inputs: Mapping[str, Any], *, outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """One step: the outputs that are not carried, or else those that `outputs` names.

        Feeding a carried input sets it. If the step fails, the stream is as it was before.
        """
        course = self._course()
        wanted, feeds = _wanted(course, outputs), _checked(course, inputs)
        try:
            with self._lock:
                results, moment = self._step(course, feeds, wanted if outputs else None)
                if missing := [name for name in wanted if name not in results]:
                    kept = moment.memory.everything()
                    sources = {output: name for name, output in course.carrying.pairs.items()}
                    results |= {name: kept[sources[name]].copy() for name in missing}
                results = {name: results[name] for name in wanted}
                self._now = moment
        except MemoryError as error:
            raise out_of_memory("while running", error) from None
        return results

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens. A cache for cross-attention stays."""
        carrying = self._course().carrying
        with self._lock:
            memory, history, state = self._now
            shapes, have = memory.shapes(), history.count
            if not isinstance(length, numbers.Integral) or not 0 <= length <= have:
                raise InputError(f"cannot truncate to {length!r}: the stream's length is {have}")
            if length == have and carrying.growing:
                return
            lasting = [*state, *carrying.rewritten]
            lasting += [n for n, size in carrying.lengths(shapes).items() if size != have]
            if lasting:
                raise InputError(
                    f"cannot truncate: {lasting[0]!r} keeps no row for each step; "
                    "use copy() beforehand, or reset()"
                )
            memory = memory.truncated(carrying.growing, int(length))
            self._now = _Moment(memory, history.truncated(int(length)), state)

    def reset(self) -> None:
        """Makes it as good as new."""
        with self._lock:
            self._now = _Moment(Memory(), History(), State())

    def copy(self) -> Stream:
        """A stream that goes on from here by itself."""
        twin = Stream(self._course)
        with self._lock:
            twin._now = self._now._replace(memory=self._now.memory.copy())
        return twin

    __copy__ = copy

    def __deepcopy__(self, _: object) -> Stream:
        return self.copy()

    def __repr__(self) -> str:
        return f"<Stream of length {self.length}>"

    def _step(
        self, course: Course, feeds: dict[str, Array], wanted: Sequence[str] | None
    ) -> tuple[dict[str, Array], _Moment]:
        """The results that the stream does not keep, and what it has become."""
        carrying, (memory, history, state) = course.carrying, self._now
        if given := {
            name: feeds.pop(name).copy() for name in list(feeds) if name in carrying.pairs
        }:
            memory = memory.with_arrays(given)
        shapes = memory.shapes()
        later = None
        if carrying.growing:
            lengths = set(carrying.lengths(shapes).values()) or {0}
            if not given.keys().isdisjoint(carrying.growing):
                history = History(max(lengths))
            later = history.step(feeds, carrying.inputs, is_whole=history.count in lengths)
        shapes |= {name: x.shape for name, x in feeds.items()}
        if not (feeds.keys() >= carrying.fed_anew and self._now.has_begun):
            memory = _started(carrying, memory, shapes)
            shapes |= memory.shapes()
        try:
            program, sizes = course.program(
                shapes, memory.stacks, {**feeds, **memory.arrays}, wanted
            )
            if program.initial_state:
                state, before = State(), state
                state.restore(before.saved())
            results, memory = _run(program, course, feeds, memory, sizes, state)
        except GraphirError as error:
            if history.count:
                error.args = (f"after {history.count} in the stream: {error}",)
            raise
        later = later or History(max(carrying.lengths(memory.shapes()).values(), default=0))
        return results, _Moment(memory, later, state)


def _wanted(course: Course, outputs: Sequence[str] | None) -> Sequence[str]:
    if outputs is None:
        return course.usual_outputs
    if isinstance(outputs, str) or not isinstance(outputs, Sequence) or not outputs:
        raise InputError(f"outputs is a list of some of {list(course.outputs)}, not {outputs!r}")
    if unknown := [name for name in outputs if name not in course.outputs]:
        raise InputError(f"there is no output {unknown[0]!r}; the model gives {course.outputs}")
    return outputs


def _checked(course: Course, inputs: Mapping[str, Any]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        raise InputError(f"run() takes a dict of inputs, not a {type(inputs).__name__}")
    if unknown := [name for name in inputs if name not in course.accepted]:
        names = [name for name in course.accepted if name not in course.carrying.pairs]
        raise InputError(f"there is no input {unknown[0]!r}; the stream takes {names}")
    given = ((name, x) for name, x in inputs.items() if x is not None)
    return {name: as_input(name, course.accepted[name], x) for name, x in given}


def _started(carrying: Carrying, memory: Memory, shapes: Mapping[str, Shape]) -> Memory:
    """With zeros for the carried inputs that have not been set."""
    present = memory.names().union(shapes)
    absent = {name: info for name, info in carrying.inputs.items() if name not in present}
    if missing := [f"{n!r} ({info})" for n, info in absent.items() if n not in carrying.pairs]:
        raise InputError(f"missing input {', '.join(missing)}")
    return memory.with_arrays(
        {name: _zeros(info, carrying.first_shape(name, shapes)) for name, info in absent.items()}
    )


def _zeros(info: TensorInfo, shape: Shape) -> Array:
    zeros = np.zeros(shape, info.dtype.numpy)
    if info.quantization is not None:
        zeros[...] = info.quantization.broadcast(info.rank)[1]
    return zeros


def _run(
    program: Runnable,
    course: Course,
    feeds: Mapping[str, Array],
    memory: Memory,
    sizes: Sizes,
    state: State,
) -> tuple[dict[str, Array], Memory]:
    stackings = course.stackings.get(program, ())
    lengths = [each.length(sizes)[0] for each in stackings]
    memory = memory.arranged(stackings, lengths, program)
    pairs = list(zip(stackings, memory.stacks, strict=True))
    sizes = {**sizes, **{each.capacity: stack.capacity for each, stack in pairs if each.capacity}}
    tensors: dict[str, Array | CallerBuffer] = {each.port: stack.buffer for each, stack in pairs}
    tensors |= {**memory.arrays, **feeds}
    inputs = [tensors[name] for name in program.input_names]
    targets = {program.output_names.index(each.port): stack.buffer for each, stack in pairs} or None
    if program.initial_state:
        made = state.run(program, inputs, targets, sizes)
    else:
        made = program.run(inputs, targets, sizes)
    results, arrays = dict(zip(program.output_names, made, strict=True)), dict(memory.arrays)
    for name in arrays:
        output = course.carrying.pairs[name]
        # A branch that leaves a cache as it is gives an empty batch in its place.
        if output in results and (results[output].shape[:1] != (0,) or not arrays[name].size):
            arrays[name] = _carried(name, course.accepted[name], output, results[output])
    for name in arrays:
        results.pop(str(course.carrying.pairs[name]), None)
    return results, Memory(arrays, list(map(Stack.with_length, memory.stacks, lengths)))


def _carried(name: str, info: TensorInfo, output: str, y: Array) -> Array:
    if not info.admits(y.shape):
        raise InputError(f"cannot carry output {output!r} of shape {y.shape} to {name!r}, {info}")
    return y
