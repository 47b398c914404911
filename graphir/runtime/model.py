"""The compiled model that users call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from graphir.backends import TensorHandleFactory
from graphir.errors import FileError, GraphError, GraphirError, InputError, out_of_memory
from graphir.graph.template import ValuesNeeded
from graphir.runtime.arguments import as_input
from graphir.runtime.buffers import CallerBuffer, bind, is_foreign, kept_apart
from graphir.runtime.program import NO_SIZES, Program, Runnable, Slot
from graphir.runtime.shortcuts import OneToOne, OpenShortcut, Shortcut, one_to_one
from graphir.runtime.specialiser import Specialiser
from graphir.runtime.state import State
from graphir.sizes import Sizes
from graphir.tensor import Array, Shape, TensorInfo

if TYPE_CHECKING:
    from graphir.runtime.streams.course import Course
    from graphir.runtime.streams.stream import Stream

# Stands in for open sizes when a model is asked for its placement before its first run.
_TRIAL_SIZE = 64


class Model:
    """A model that is ready to run; `compile` makes one. Many threads may call it at once."""

    inputs: dict[str, TensorInfo]
    """The inputs that must be fed, in order, with None for each open size."""
    outputs: dict[str, TensorInfo]
    """The outputs, in order, with None for each size that depends on the inputs."""
    size_names: dict[str, tuple[str | None, ...]]
    """For each input and output, the name of each size that is open and has one, else None."""
    sequences: frozenset[str] = frozenset()
    """The inputs and outputs that are lists of arrays."""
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
        recompile: Callable[[], Model],
        metadata: Mapping[str, str] | None = None,
        signatures: tuple[str, ...] = (),
        reopen: Callable[[], Specialiser] | None = None,
    ) -> None:
        """`reopen` gives what a lone Program was compiled from, for calls that want part of it."""
        self.metadata, self.signatures = dict(metadata or {}), signatures
        self.state = State()
        self._source: Program | Specialiser | None = source
        self._factories = factories
        self._recompile: Callable[[], Model] | None = recompile
        self._reopen = reopen
        self._for_some_outputs: Program | Specialiser | None = None
        self._courses: dict[tuple[tuple[str, str | None], ...], Course] = {}
        self._latest: Runnable | None = None
        self._shortcut: Shortcut | OpenShortcut | None = None
        self._one_to_one: OneToOne | None = None
        if isinstance(source, Program):
            self.inputs = _infos(source.input_names, source.inputs)
            self.outputs = _infos(source.output_names, source.outputs)
            self._accepted, self._order = dict(self.inputs), list(self.inputs)
            self._use(source, [info.shape for info in self.inputs.values()])
        else:
            self._start_specialising(source)
        names = {} if isinstance(source, Program) else source.template.size_names
        ports = self.outputs | self._accepted
        self.size_names = {name: _names(info, names.get(name, ())) for name, info in ports.items()}

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """The outputs by name, for inputs by name. The arrays are the caller's to keep.

        `out` gives some outputs, by name, a buffer to be written to and returned in. Inputs and
        these buffers may be arrays on a backend's device. With `outputs`, only those are returned,
        and only what they need is computed; the first call with each set of them compiles.
        """
        if not (type(inputs) is dict or isinstance(inputs, Mapping)):
            raise InputError(
                f"run() takes a dict of the inputs {list(self.inputs)}, not a "
                f"{type(inputs).__name__}; to pass arrays in order, call the model itself"
            )
        try:
            if outputs is not None:
                wanted = self._checked_outputs(outputs)
                results = self._run_checked(inputs, out, wanted)
                return {name: results[name] for name in outputs}
            if out is None and (direct := self._one_to_one) and len(inputs) == 1:
                source, take, result = direct
                if (y := take(inputs.get(source))) is not None:
                    return {result: y}
            if out is None and len(inputs) == len(self.inputs) and (shortcut := self._shortcut):
                arrays = [*map(inputs.get, self.inputs)]
                if (made := shortcut.take(arrays)) is not None:
                    names = shortcut.output_names
                    if len(names) == 1:
                        return {names[0]: made[0]}
                    return dict(zip(names, made, strict=True))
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

    def stream(self, carry: Mapping[str, str | None] | None = None) -> Stream:
        """A series of calls with a state and a cache of its own: one conversation, or one sound.

        `carry` names the output that some inputs each get at the next step, or None for one that
        stays as it was fed. By default `past_key_values.X` gets `present.X`, if there is one.
        """
        from graphir.runtime.streams.carrying import checked_pairs
        from graphir.runtime.streams.course import Course
        from graphir.runtime.streams.stream import Stream

        pairs = tuple(checked_pairs(carry, self.inputs, self.outputs).items())
        if pairs not in self._courses:
            ports = self.inputs, list(self.outputs), self.size_names
            course = Course.of(dict(pairs), *ports, self._open_source(), self._reopened_source)
            self._courses.setdefault(pairs, course)
        return Stream(partial(self._course, list(self._courses).index(pairs)))

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each layer that runs. For a dynamic model: at the latest shapes."""
        streamed = (course.latest for course in list(self._courses.values()))
        # Calls that take an open model's shortcut tell only the specialiser of their program.
        shortcut = self._shortcut
        latest = shortcut.source.latest if isinstance(shortcut, OpenShortcut) else self._latest
        return dict((latest or next(filter(None, streamed), None) or self._trial()).placement)

    def reset_state(self) -> None:
        """Puts every state back to its initial value."""
        self.state.reset()

    def close(self) -> None:
        """Frees the model's memory and threads, as soon as the calls under way have ended."""
        self._source = self._latest = self._shortcut = self._one_to_one = self._recompile = None
        self._reopen = self._for_some_outputs = None
        self._courses = {}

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
        # Faults show now, and the first call is quick.
        if len(shapes := template.usual_shapes()) < len(template.inputs):
            # A fault may be for want of an optional input, which calls will feed.
            with contextlib.suppress(
                ValuesNeeded, *[GraphirError] * bool(template.optional_inputs)
            ):
                if program := specialiser.prepare():
                    self._use(program, None)
            return
        is_static = all(info.is_static for info in self.inputs.values())
        with contextlib.suppress(ValuesNeeded, *([] if is_static else [GraphError])):
            program, sizes = specialiser.program(shapes, {})
            self._use(program, list(shapes.values()), sizes)
            if is_static:
                self.outputs = program.output_infos(sizes) or self.outputs

    def _open_source(self) -> Program | Specialiser:
        if (source := self._source) is None:
            raise InputError("the model is closed; compile it again")
        return source

    def _course(self, number: int) -> Course:
        courses = list(self._courses.values())
        self._open_source()
        return courses[number]

    def _by_name(self, inputs: Sequence[Any]) -> dict[str, Any]:
        if len(inputs) > len(self._order):
            raise InputError(f"got {len(inputs)} inputs, but the model takes {self._order}")
        if inputs and isinstance(inputs[0], Mapping):
            raise InputError("got a dict; pass it to model.run(), or pass arrays in order")
        return dict(zip(self._order, inputs, strict=False))

    def _checked_outputs(self, outputs: Sequence[str]) -> tuple[str, ...] | None:
        """In the model's order; None for all of them."""
        if isinstance(outputs, str) or not isinstance(outputs, Sequence) or not outputs:
            raise InputError(f"outputs is a list of some of {list(self.outputs)}, not {outputs!r}")
        for name in outputs:
            if not isinstance(name, str) or name not in self.outputs:
                raise InputError(
                    f"there is no output {name!r}; the model gives {list(self.outputs)}"
                )
        wanted = set(outputs)
        return (
            None
            if len(wanted) == len(self.outputs)
            else (*filter(wanted.__contains__, self.outputs),)
        )

    def _reopened_source(self) -> Program | Specialiser:
        if not isinstance(source := self._open_source(), Program) or self._reopen is None:
            return source
        if self._for_some_outputs is None:
            try:
                self._for_some_outputs = self._reopen()
            except FileError:
                self._for_some_outputs = source  # The file has gone, but all can be computed.
        return self._for_some_outputs

    def _run_checked(
        self,
        given: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        outputs: tuple[str, ...] | None = None,
    ) -> dict[str, Any]:
        source = self._open_source() if outputs is None else self._reopened_source()
        checked = self._checked_inputs(given)
        arrays = {name: x for name, x in checked.items() if not isinstance(x, CallerBuffer)}
        program: Runnable
        if isinstance(source, Program):
            program, sizes = source, NO_SIZES
        else:
            shapes = {
                name: (x.handle.info if isinstance(x, CallerBuffer) else x).shape
                for name, x in checked.items()
            }
            try:
                program, sizes = source.program(shapes, arrays, outputs)
            except ValuesNeeded as need:
                names = sorted(need.names - arrays.keys())
                raise InputError(f"{names} decide the graph; pass them as numpy arrays") from None
            if outputs is None:
                self._use(program, list(shapes.values()), sizes, arrays)
        inputs, targets = [checked[name] for name in program.input_names], None
        if out is not None or len(arrays) < len(checked):
            bound = self._checked_targets(program, sizes, {} if out is None else out)
            inputs = kept_apart(inputs, bound)
            targets = {program.output_names.index(name): y for name, y in bound.items()}
        results = self.state.runner(program)(inputs, targets, sizes)
        return dict(zip(program.output_names, results, strict=True))

    def _checked_inputs(self, given: Mapping[str, Any]) -> dict[str, Array | CallerBuffer]:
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

    def _checked_targets(
        self, program: Runnable, sizes: Sizes, out: Mapping[str, Any]
    ) -> dict[str, CallerBuffer]:
        infos = program.output_infos(sizes) or {n: self.outputs[n] for n in program.output_names}
        if not isinstance(out, Mapping):
            raise InputError(f"out is a dict for some of {list(infos)}, not a {type(out).__name__}")
        if unknown := [name for name in out if name not in infos]:
            raise InputError(f"there is no output {unknown[0]!r}; the model gives {list(infos)}")
        return {n: bind(f"out[{n!r}]", y, infos[n], self._factories) for n, y in out.items()}

    def _note(self, program: Runnable | None) -> None:
        if self._latest is None and program is not None:
            self.state.adopt(program)
        self._latest = program

    def _use(
        self,
        program: Runnable,
        shapes: Sequence[Shape] | None,
        sizes: Sizes = NO_SIZES,
        arrays: Mapping[str, Array] | None = None,
    ) -> None:
        """Makes the next call quick, if it is like this one."""
        is_static = type(program) is Program
        if is_static and program is self._latest and self._shortcut:
            return
        self._note(program)
        source = self._source if isinstance(self._source, Specialiser) else None
        deciding, names = source.deciding if source else (), program.input_names
        if names != list(self.inputs) or names != self._order[: len(names)]:
            pass
        elif source and not is_static and (find := source.quick_finder()):
            self._shortcut, self._one_to_one = OpenShortcut(source, find, program, self.state), None
        elif shapes is not None:
            dtypes = (info.dtype.numpy for info in self.inputs.values())
            expected = list(zip(range(len(names)), shapes, dtypes, strict=True))
            given = arrays or {}
            decided = [
                (n, given[x].tobytes()) for n, x in enumerate(names) if x in deciding and x in given
            ]
            run = self.state.runner(program)
            self._shortcut = Shortcut(
                expected,
                run if is_static else partial(run, sizes=sizes),
                program.output_names,
                decided,
            )
            is_direct = isinstance(program, Program) and is_static and not decided
            self._one_to_one = one_to_one(cast(Program, program)) if is_direct else None
        if self._source is None:  # Another thread closed the model during this call.
            self.close()

    def _trial(self) -> Runnable:
        specialiser = self._open_source()
        assert isinstance(specialiser, Specialiser)
        shapes = {
            name: tuple(
                size or (_TRIAL_SIZE if axis else 1) for axis, size in enumerate(info.shape)
            )
            for name, info in self.inputs.items()
        }
        try:
            return specialiser.program(shapes, {})[0]
        except (ValuesNeeded, GraphError):
            raise InputError(
                "this model's layers depend on its inputs: run it once first"
            ) from None


def _infos(names: Sequence[str], slots: Sequence[Slot]) -> dict[str, TensorInfo]:
    return {name: slot.info for name, slot in zip(names, slots, strict=False)}


def _names(info: TensorInfo, names: Sequence[str | None]) -> tuple[str | None, ...]:
    if len(names) != info.rank:
        return (None,) * info.rank
    return tuple(name if n is None else None for n, name in zip(info.shape, names, strict=True))


def _is_omitted(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return not given.size
    return given is None or (isinstance(given, list) and not given)
