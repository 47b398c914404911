"""Ways round the checks and conversions, for the many calls whose arrays are just right.

A tiny model computes for a microsecond or two, so each step of Python counts here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphir.runtime.frame import is_copied_on_host
from graphir.runtime.program import Program, Runnable
from graphir.runtime.specialiser import Finder, Specialiser
from graphir.runtime.state import State
from graphir.tensor import Array, Shape

OneToOne: TypeAlias = tuple[str, Callable[[Any], Array | None], str]
"""A function like `Shortcut.take`, between the names of its one input and its one output."""


class Shortcut(NamedTuple):
    """To the latest program of a model."""

    expected: list[tuple[int, Shape, np.dtype[Any]]]
    run: Callable[[Sequence[Array]], list[Array]]
    output_names: list[str]
    decided: list[tuple[int, bytes]]
    """The contents of the inputs whose values the program was compiled for."""

    def take(self, arrays: Sequence[Any]) -> list[Array] | None:
        """The outputs, or None if the arrays need a closer look."""
        expected, run, _, decided = self
        if len(arrays) != len(expected):
            return None
        for index, shape, dtype in expected:
            x = arrays[index]
            if type(x) is not np.ndarray or x.shape != shape or x.dtype is not dtype:
                return None
        for index, contents in decided:
            if arrays[index].tobytes() != contents:
                return None
        return run(arrays)


class OpenShortcut:
    """To the programs of a model with open sizes, whichever sizes the arrays have."""

    def __init__(self, source: Specialiser, find: Finder, program: Runnable, state: State) -> None:
        self.source, self._find, self._state = source, find, state
        self._names = list(source.template.inputs)
        self._kinds = [(np.ndarray, info.dtype.numpy) for info in source.template.inputs.values()]
        self.output_names = program.output_names
        self._last: Shortcut | None = None

    def take(self, arrays: Sequence[Any]) -> list[Array] | None:
        """The outputs, or None if the arrays need a closer look."""
        if self._last and (results := self._last.take(arrays)) is not None:
            return results
        if [(type(x), getattr(x, "dtype", None)) for x in arrays] != self._kinds:
            return None
        if (found := self._find([x.shape for x in arrays], arrays)) is None:
            return None
        run, deciding = partial(self._state.runner(found[0]), sizes=found[1]), self.source.deciding
        self._last = Shortcut(
            [(at, x.shape, x.dtype) for at, x in enumerate(arrays)],
            run,
            self.output_names,
            [(at, arrays[at].tobytes()) for at, name in enumerate(self._names) if name in deciding],
        )
        return run(arrays)


def one_to_one(program: Program) -> OneToOne | None:
    """A shorter way still, if one workload makes one small array of another."""
    ports = (*program.inputs, *program.outputs)
    if not len(program.inputs) == len(program.outputs) == len(program.instructions) == 1:
        return None
    if program.initial_state or program.may_overflow or not all(map(is_copied_on_host, ports)):
        return None
    shape, dtype, idle = ports[0].info.shape, ports[0].info.dtype.numpy, program.idle

    def take(x: Any) -> Array | None:
        if type(x) is not np.ndarray or x.shape != shape or x.dtype is not dtype:
            return None
        try:
            frame = idle.pop()
        except IndexError:
            return None
        source, result = frame.host_arrays
        source[...] = x
        frame.workloads[0]()
        y = result.copy()
        idle.append(frame)
        return y

    return program.input_names[0], take, program.output_names[0]
