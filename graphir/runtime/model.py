"""The compiled model that users call."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from graphir.backends import TensorHandleFactory
from graphir.errors import GraphError, InputError, out_of_memory
from graphir.runtime.arguments import as_input
from graphir.runtime.buffers import Buffer, bind, is_foreign, kept_apart
from graphir.runtime.program import Program, Slot
from graphir.runtime.shortcuts import OneToOne, Shortcut, one_to_one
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
    metadata: dict[str, str]
    """The notes in the model's file: ONNX's `metadata_props`, or TFLite's that are text."""
    signatures: tuple[str, ...]
    """The signatures of a TFLite file, any of which `compile` takes by name."""
    state: State
    """What lasts from one call to the next, by name. It can be read and set."""

    def __init__(
        self,
        source: Program | Specialiser,
        factories: Sequence[TensorHandleFactory],
        recompile: Callable[[], "Model"],
        metadata: Mapping[str, str] | None = None,
        signatures: tuple[str, ...] = (),
    ) -> None:
        self.metadata, self.signatures = dict(metadata or {}), signatures
        self.state = State()
        self._source: Program | Specialiser | None = source
        self._factories = factories
        self._recompile: Callable[[], Model] | None = recompile
        self._latest: Program | None = None
        self._shortcut: Shortcut | None = None
        self._one_to_one: OneToOne | None = None
        if isinstance(source, Program):
            self.inputs = _infos(source.input_names, source.inputs)
            self.outputs = _infos(source.output_names, source.outputs)
            self._accepted, self._order = dict(self.inputs), list(self.inputs)
            self._use(source)
        else:
            self._start_specialising(source)

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The outputs by name, for inputs by name. The arrays are the caller's to keep.

        `out` gives some outputs, by name, a buffer to be written to and returned in. Inputs and
        these buffers may be arrays on a backend's device.
        """
        if not (type(inputs) is dict or isinstance(inputs, Mapping)):
            raise InputError(
                f"run() takes a dict of the inputs {list(self.inputs)}, not a "
                f"{type(inputs).__name__}; to pass arrays in order, call the model itself"
            )
        try:
            if out is None and (direct := self._one_to_one) and len(inputs) == 1:
                source, take, result = direct
                if (y := take(inputs.get(source))) is not None:
                    return {result: y}
            if out is None and len(inputs) == len(self.inputs) and (shortcut := self._shortcut):
                arrays = [*map(inputs.get, self.inputs)]
                if (results := shortcut.take(arrays)) is not None:
                    names = shortcut.output_names
                    if len(names) == 1:
                        return {names[0]: results[0]}
                    return dict(zip(names, results, strict=True))
            return self._run_checked(inputs, out)
        except MemoryError as error:
            raise out_of_memory("while running", error) from None

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of them, for inputs in order."""
        try:
            if (direct := self._one_to_one) and len(inputs) == 1:
                _, take, _ = direct
                if (y := take(inputs[0])) is not None:
                    return y
            if (shortcut := self._shortcut) is None or (results := shortcut.take(inputs)) is None:
                results = list(self._run_checked(self._by_name(inputs), None).values())
        except MemoryError as error:
            raise out_of_memory("while running", error) from None
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each layer that runs. For a dynamic model: at the latest shapes."""
        return dict((self._latest or self._trial()).placement)

    def reset_state(self) -> None:
        """Puts every state back to its initial value."""
        self.state.reset()

    def close(self) -> None:
        """Frees the model's memory and threads, as soon as the calls under way have ended."""
        self._source = self._latest = self._shortcut = self._one_to_one = self._recompile = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code belongs to one process, so a pickle holds what it was compiled from."""
        self._open_source()
        return self._recompile, (), self.state.saved()

    def __setstate__(self, state: dict[str, Array]) -> None:
        self.state.restore(state)

    def __repr__(self) -> str:
        def listed(infos: dict[str, TensorInfo]) -> str:
            return ", ".join(f"{name}: {info}" for name, info in infos.items())

        return f"<Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

    def _start_specialising(self, specialiser: Specialiser) -> None:
        template = specialiser.template
        self.inputs, self.outputs = dict(template.inputs), dict(template.outputs)
        self._accepted = template.inputs | template.optional_inputs
        self._order = template.input_order
        # Where the shapes are as good as known, faults show now and the first call is quick.
        if len(shapes := template.usual_shapes()) < len(template.inputs):
            return
        trusted = all(i.is_static or n in template.stored_shapes for n, i in self.inputs.items())
        with contextlib.suppress(ValuesNeeded, *([] if trusted else [GraphError])):
            self._use(program := specialiser.program(shapes, {}))
            if all(info.is_static for info in self.inputs.values()):
                self.outputs = _infos(program.output_names, program.outputs)

    def _open_source(self) -> Program | Specialiser:
        if (source := self._source) is None:
            raise InputError("the model is closed; compile it again")
        return source

    def _by_name(self, inputs: Sequence[Any]) -> dict[str, Any]:
        if len(inputs) > len(self._order):
            raise InputError(f"got {len(inputs)} inputs, but the model takes {self._order}")
        if inputs and isinstance(inputs[0], Mapping):
            raise InputError("got a dict; pass it to model.run(), or pass arrays in order")
        return dict(zip(self._order, inputs, strict=False))

    def _run_checked(
        self, given: Mapping[str, Any], out: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        program = self._open_source()
        checked = self._checked_inputs(given)
        arrays = {name: x for name, x in checked.items() if not isinstance(x, Buffer)}
        if isinstance(program, Specialiser):
            shapes = {
                name: (x.handle.info if isinstance(x, Buffer) else x).shape
                for name, x in checked.items()
            }
            try:
                self._use(program := program.program(shapes, arrays), arrays)
            except ValuesNeeded as need:
                names = sorted(need.names - arrays.keys())
                raise InputError(f"{names} decide the graph; pass them as numpy arrays") from None
        inputs, targets = [checked[name] for name in program.input_names], None
        if out is not None or len(arrays) < len(checked):
            bound = self._checked_targets(program, {} if out is None else out)
            inputs = kept_apart(inputs, bound)
            targets = {program.output_names.index(name): y for name, y in bound.items()}
        return dict(zip(program.output_names, self._runner(program)(inputs, targets), strict=True))

    def _checked_inputs(self, given: Mapping[str, Any]) -> dict[str, Array | Buffer]:
        if unknown := [name for name in given if name not in self._accepted]:
            raise InputError(
                f"there is no input {unknown[0]!r}; the model takes {list(self.inputs)}"
            )
        if missing := [name for name in self.inputs if given.get(name) is None]:
            listed = ", ".join(f"{name!r} ({self.inputs[name]})" for name in missing)
            raise InputError(f"missing input {listed}; the model takes {list(self.inputs)}")
        return {
            name: bind(f"input {name!r}", given[name], info, self._factories)
            if is_foreign(given[name])
            else as_input(name, info, given[name])
            for name, info in self._accepted.items()
            if name in self.inputs or not _is_omitted(given.get(name))
        }

    def _checked_targets(self, program: Program, out: Mapping[str, Any]) -> dict[str, Buffer]:
        infos = _infos(program.output_names, program.outputs)
        if not isinstance(out, Mapping):
            raise InputError(f"out is a dict for some of {list(infos)}, not a {type(out).__name__}")
        if unknown := [name for name in out if name not in infos]:
            raise InputError(f"there is no output {unknown[0]!r}; the model gives {list(infos)}")
        return {n: bind(f"out[{n!r}]", y, infos[n], self._factories) for n, y in out.items()}

    def _runner(self, program: Program) -> Callable[..., list[Any]]:
        return partial(self.state.run, program) if program.initial_state else program.run

    def _use(self, program: Program, arrays: Mapping[str, Array] | None = None) -> None:
        if program is self._latest:
            return
        if self._latest is None:
            self.state.adopt(program)
        self._latest = program
        deciding = self._source.deciding if isinstance(self._source, Specialiser) else ()
        values = {n: x.tobytes() for n, x in (arrays or {}).items() if n in deciding}
        names = program.input_names
        if names == list(self.inputs) == self._order[: len(names)]:
            infos = [slot.info for slot in program.inputs[: len(names)]]
            expected = [(n, info.shape, info.dtype.numpy) for n, info in enumerate(infos)]
            decided = [(n, values[name]) for n, name in enumerate(names) if name in values]
            self._shortcut = Shortcut(
                expected, self._runner(program), program.output_names, decided
            )
            self._one_to_one = None if decided else one_to_one(program)
        if self._source is None:  # Another thread closed the model during this call.
            self.close()

    def _trial(self) -> Program:
        specialiser = self._open_source()
        assert isinstance(specialiser, Specialiser)
        shapes = {
            name: tuple(
                size or (_TRIAL_SIZE if axis else 1) for axis, size in enumerate(info.shape)
            )
            for name, info in self.inputs.items()
        }
        try:
            return specialiser.program(shapes, {})
        except (ValuesNeeded, GraphError):
            raise InputError(
                "this model's layers depend on its inputs: run it once first"
            ) from None


def _infos(names: Sequence[str], slots: Sequence[Slot]) -> dict[str, TensorInfo]:
    return {name: slot.info for name, slot in zip(names, slots, strict=False)}


def _is_omitted(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return not given.size
    return given is None or (isinstance(given, list) and not given)
