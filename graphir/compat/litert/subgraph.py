"""One subgraph of a file as LiteRT holds it: tensors by index, which are sized, set and read."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import graphir as gi
from graphir.compat.litert.errors import ArgumentError, InterpreterError

if TYPE_CHECKING:
    from graphir.compat.litert.file import File

_Shapes = tuple[tuple[int, tuple[int, ...]], ...]
# For sizes that the file calls fixed, each resizing is a model of its own.
_MODELS_KEPT = 8


class Resources:
    """The resource variables, which all the subgraphs and sizes of an interpreter share."""

    def __init__(self) -> None:
        self._values: dict[str, NDArray[Any]] = {}
        self._names: set[str] = set()
        self.holder: gi.Model | None = None
        """The model that ran last, whose own state is ahead of `_values`."""

    def hand_to(self, model: gi.Model, own: set[str]) -> None:
        """`own` names the model's variable tensors, which it shares with no other."""
        if self.holder is not None:
            self._values |= {n: x for n, x in self.holder.state.items() if n not in self._names}
        self.holder, self._names = model, own
        for name in self._values.keys() & model.state.keys() - own:
            model.state[name] = self._values[name]


class Subgraph:
    def __init__(
        self, file: File, index: int, resources: Resources, keep_all: bool, options: dict[str, Any]
    ) -> None:
        self._file, self._index, self._resources = file, index, resources
        self.inputs, self.outputs = file.subgraphs[index].inputs, file.subgraphs[index].outputs
        self._kept = self.outputs + (file.computed(index) if keep_all else [])
        kinds = {
            i: np.dtype(file.details(index, i)["dtype"]) for i in {*self._kept} - {*self.inputs}
        }
        self._complex = {i: dtype for i, dtype in kinds.items() if dtype.kind == "c"}
        """The results that graphir gives as pairs of floats."""
        self._variables = file.variables(index)
        self._stored = {i: file.details(index, i) for i in self.inputs}
        self._shapes = {i: tuple(x["shape"].tolist()) for i, x in self._stored.items()}
        self._compiled = functools.lru_cache(_MODELS_KEPT)(
            functools.partial(_compile, file, index, self._kept, options)
        )
        self._model: gi.Model | None = None
        self._fed: list[NDArray[Any]] = []
        self._arrays: dict[int, NDArray[Any]] = {}
        self._inferred: dict[int, tuple[int, ...]] = {}

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        if index not in self._shapes:
            raise ArgumentError(f"tensor {index} is not among the inputs, {self.inputs}")
        if min(sizes := tuple(map(int, shape)), default=0) < 0:
            raise ArgumentError(f"input {index} cannot have the shape {sizes}")
        if strict and not self._is_open_to(index, sizes):
            signature = self._stored[index]["shape_signature"].tolist()
            raise InterpreterError(f"input {index} is {signature}, so it cannot be {sizes}")
        if sizes != self._shapes[index]:
            self._shapes[index], self._model = sizes, None
            self._arrays.pop(index, None)

    def allocate(self) -> None:
        if self._model is not None:
            return
        forced = tuple((i, x) for i, x in self._resized().items() if not self._is_open_to(i, x))
        model = self._compiled(forced)
        try:
            self._fed = [
                self._arrays[i] if i in self._arrays else np.zeros(shape, self._stored[i]["dtype"])
                for i, shape in self._shapes.items()
            ]
        except (MemoryError, ValueError) as error:
            raise InterpreterError(
                f"{self._file.name}: no memory for its inputs ({error})"
            ) from None
        self._model = model
        self._arrays = dict(zip(self.inputs, self._fed, strict=True))
        self._fed = [
            x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in self._fed
        ]
        ports = zip(self._kept, model.outputs.values(), strict=True)
        is_static = all(info.is_static for info in model.inputs.values())
        self._inferred = {i: self._plain(i, y.shape) for i, y in ports if is_static and y.is_static}
        self.reset_variables()

    def invoke(self) -> None:
        if (model := self._model) is None:
            raise InterpreterError("the tensors are not allocated; call allocate_tensors() first")
        try:
            if self._resources.holder is not model:
                self._resources.hand_to(model, set(self._variables.values()))
            results = model(*self._fed)
        except gi.GraphirError as error:
            raise InterpreterError(f"{self._file.name}: {error}") from error
        for index, y in zip(self._kept, results if len(self._kept) > 1 else [results], strict=True):
            if index not in self._shapes:
                self._arrays[index] = y
        for index, dtype in self._complex.items():
            self._arrays[index] = self._arrays[index].view(dtype)[..., 0]

    def reset_variables(self) -> None:
        for name in self._variables.values():
            if self._model is not None and name in self._model.state:
                del self._model.state[name]

    def details(self, index: int) -> dict[str, Any]:
        details = self._file.details(self._index, index)
        if (shape := self._shape_of(index)) is not None:
            if np.array_equal(details["shape_signature"], details["shape"]):
                details["shape_signature"] = np.array(shape, np.int32)
            details["shape"] = np.array(shape, np.int32)
        return details

    def view(self, index: int) -> NDArray[Any]:
        """The tensor's own memory."""
        if self._model is not None and (array := self._arrays.get(index)) is not None:
            return array
        if (constant := self._file.constant(self._index, index)) is not None:
            return constant
        if self._model is None:
            raise ArgumentError(f"tensor {index} has no memory yet; call allocate_tensors() first")
        if index in self._variables:
            state = self._model.state[self._variables[index]]
            state.flags.writeable = False  # It is a copy, so a write would be lost.
            return state
        if index not in self._kept:
            raise ArgumentError(
                f"tensor {index} is not kept; pass experimental_preserve_all_tensors=True"
            )
        details = self.details(index)
        return np.zeros(details["shape"], details["dtype"])

    def set(self, index: int, value: Any) -> None:
        target, x = self.view(index), np.asarray(value)
        if x.dtype != target.dtype or x.shape != target.shape:
            raise ArgumentError(
                f"tensor {index} ({self.details(index)['name']!r}) is "
                f"{target.dtype}{list(target.shape)}, but the value is {x.dtype}{list(x.shape)}"
            )
        if index in self._shapes:
            target[...] = x
        elif self._model is not None and index in self._variables:
            self._model.state[self._variables[index]] = x
        else:
            raise ArgumentError(f"tensor {index} is no input or variable, so it cannot be set")

    def _plain(self, index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Without the axis that graphir gives to the parts of complex numbers."""
        is_complex = np.dtype(self._file.details(self._index, index)["dtype"]).kind == "c"
        return shape[:-1] if is_complex else shape

    def _resized(self) -> dict[int, tuple[int, ...]]:
        return {i: x for i, x in self._shapes.items() if x != tuple(self._stored[i]["shape"])}

    def _is_open_to(self, index: int, shape: tuple[int, ...]) -> bool:
        signature = self._stored[index]["shape_signature"].tolist()
        return len(signature) == len(shape) and all(
            allowed in (-1, size) for allowed, size in zip(signature, shape, strict=True)
        )

    def _shape_of(self, index: int) -> tuple[int, ...] | None:
        if index in self._shapes or self._model is None:
            return self._shapes.get(index)
        if index in self._arrays:
            return self._arrays[index].shape
        if index not in self._inferred:
            self._inferred = self._all_shapes() | self._inferred
        return self._inferred[index]

    def _all_shapes(self) -> dict[int, tuple[int, ...]]:
        """Of every tensor. Those that the values of inputs decide stay as they are stored."""
        count = self._file.subgraphs[self._index].tensor_count
        computed = self._file.computed(self._index)
        shapes = {i: tuple(self._file.details(self._index, i)["shape"]) for i in range(count)}
        with contextlib.suppress(gi.GraphirError):
            graph = gi.load(self._file.rewritten(self._index, self._resized(), computed))
            shapes |= {
                i: self._plain(i, y.shape)
                for i, y in zip(computed, graph.outputs.values(), strict=True)
            }
        return shapes


def _compile(
    file: File, index: int, outputs: list[int], options: dict[str, Any], shapes: _Shapes
) -> gi.Model:
    try:
        return gi.compile(file.rewritten(index, dict(shapes), outputs), **options)
    except gi.GraphirError as error:
        raise InterpreterError(f"{file.name}: {error}") from error
