"""The compiled model that users call."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphir.errors import GraphError, InputError
from graphir.runtime.arguments import as_input
from graphir.runtime.program import Program
from graphir.runtime.specialiser import Specialiser
from graphir.runtime.state import State
from graphir.template import ValuesNeeded
from graphir.tensor import Array, TensorInfo

# Stands in for open sizes when a model is asked for its placement before its first run.
_TRIAL_SIZE = 64


class Model:
    """A model that is ready to run; `compile` makes one. Many threads may call it at once."""

    inputs: dict[str, TensorInfo]
    """The inputs that must be fed, in order, with None for each open size."""
    outputs: dict[str, TensorInfo]
    """The outputs, in order, with None for each size that depends on the inputs."""
    state: State
    """What lasts from one call to the next, by name. It can be read and set."""

    def __init__(self, source: Program | Specialiser) -> None:
        self.state = State()
        self._source = source
        self._latest: Program | None = None
        self._shortcut: tuple[Program, list[tuple[Any, Any]]] | None = None
        if isinstance(source, Program):
            self.inputs = {
                n: s.info for n, s in zip(source.input_names, source.inputs, strict=False)
            }
            self.outputs = _output_infos(source)
            self._accepted, self._order = dict(self.inputs), list(self.inputs)
            self._use(source)
            return
        template = source.template
        self.inputs, self.outputs = dict(template.inputs), dict(template.outputs)
        self._accepted = template.inputs | template.optional_inputs
        self._order = template.input_order
        # Where the shapes are as good as known, faults show now and the first call is quick.
        if len(shapes := template.usual_shapes()) == len(template.inputs):
            trusted = all(
                i.is_static or n in template.stored_shapes for n, i in self.inputs.items()
            )
            with contextlib.suppress(ValuesNeeded, *([] if trusted else [GraphError])):
                self._use(program := source.program(shapes, {}))
                if all(info.is_static for info in self.inputs.values()):
                    self.outputs = _output_infos(program)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, for inputs by name. The arrays are the caller's to keep."""
        if not (type(inputs) is dict or isinstance(inputs, Mapping)):
            raise InputError(
                f"run() takes a dict of the inputs {list(self.inputs)}, not a "
                f"{type(inputs).__name__}; to pass arrays in order, call the model itself"
            )
        program = None
        if len(inputs) == len(self.inputs):
            arrays: list[Any] = [inputs.get(name) for name in self.inputs]
            program = self._exact_match(arrays)
        if program is None:
            program, arrays = self._prepare(inputs)
        results = self.state.run(program, arrays) if program.initial_state else program.run(arrays)
        return dict(zip(program.output_names, results, strict=True))

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of them, for inputs in order."""
        arrays: Sequence[Array] = inputs
        if (program := self._exact_match(arrays)) is None:
            if len(inputs) > len(self._order):
                raise InputError(f"got {len(inputs)} inputs, but the model takes {self._order}")
            if inputs and isinstance(inputs[0], Mapping):
                raise InputError("got a dict; pass it to model.run(), or pass arrays in order")
            program, arrays = self._prepare(dict(zip(self._order, inputs, strict=False)))
        results = self.state.run(program, arrays) if program.initial_state else program.run(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each layer that runs. For a dynamic model: at the latest shapes."""
        return dict((self._latest or self._trial()).placement)

    def reset_state(self) -> None:
        """Puts every state back to its initial value."""
        self.state.reset()

    def __repr__(self) -> str:
        def listed(infos: dict[str, TensorInfo]) -> str:
            return ", ".join(f"{name}: {info}" for name, info in infos.items())

        return f"<Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

    def _exact_match(self, arrays: Sequence[Any]) -> Program | None:
        """The latest program, if the arrays are just what it takes: the path of most calls."""
        if self._shortcut is None:
            return None
        program, expected = self._shortcut
        if len(arrays) != len(expected):
            return None
        for x, (shape, dtype) in zip(arrays, expected, strict=True):
            if type(x) is not np.ndarray or x.shape != shape or x.dtype is not dtype:
                return None
        return program

    def _prepare(self, given: Mapping[str, Any]) -> tuple[Program, list[Array]]:
        if unknown := [name for name in given if name not in self._accepted]:
            raise InputError(
                f"there is no input {unknown[0]!r}; the model takes {list(self.inputs)}"
            )
        if missing := [name for name in self.inputs if given.get(name) is None]:
            listed = ", ".join(f"{name!r} ({self.inputs[name]})" for name in missing)
            raise InputError(f"missing input {listed}; the model takes {list(self.inputs)}")
        arrays = {
            name: as_input(name, info, given[name])
            for name, info in self._accepted.items()
            if name in self.inputs or not _is_omitted(given.get(name))
        }
        program = self._source
        if isinstance(program, Specialiser):
            program = program.program({name: x.shape for name, x in arrays.items()}, arrays)
            self._use(program)
        return program, [arrays[name] for name in program.input_names]

    def _use(self, program: Program) -> None:
        if self._latest is None:
            self.state.adopt(program)
        self._latest = program
        by_shapes_alone = isinstance(self._source, Program) or not self._source.deciding
        names = program.input_names
        if by_shapes_alone and names == list(self.inputs) == self._order[: len(names)]:
            infos = [slot.info for slot in program.inputs[: len(names)]]
            self._shortcut = program, [(info.shape, info.dtype.numpy) for info in infos]

    def _trial(self) -> Program:
        assert isinstance(self._source, Specialiser)
        shapes = {
            name: tuple(
                size or (_TRIAL_SIZE if axis else 1) for axis, size in enumerate(info.shape)
            )
            for name, info in self.inputs.items()
        }
        try:
            return self._source.program(shapes, {})
        except (ValuesNeeded, GraphError):
            raise InputError(
                "this model's layers depend on its inputs: run it once first"
            ) from None


def _output_infos(program: Program) -> dict[str, TensorInfo]:
    return {n: slot.info for n, slot in zip(program.output_names, program.outputs, strict=False)}


def _is_omitted(given: Any) -> bool:
    return given is None or (isinstance(given, np.ndarray | list) and 0 in np.shape(given))
