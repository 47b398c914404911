"""What a model remembers from one call to the next."""

import threading
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from graphir.errors import InputError
from graphir.runtime.arguments import as_input
from graphir.runtime.program import Program
from graphir.tensor import Array, TensorInfo


class UnknownStateError(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work as on any mapping."""

    __str__ = InputError.__str__


class State(MutableMapping[str, Array]):
    """State tensors by name. Arrays are copied in and out, and `del` resets one."""

    def __init__(self) -> None:
        self._initial: dict[str, Array] = {}
        self._arrays: dict[str, Array] = {}
        self._lock = threading.Lock()

    def adopt(self, program: Program) -> None:
        """Takes on a program's states. One whose shape has changed starts afresh."""
        self._initial = program.initial_state
        for name, initial in self._initial.items():
            if name not in self._arrays or self._arrays[name].shape != initial.shape:
                self._arrays[name] = initial

    def run(self, program: Program, arrays: Sequence[Array]) -> list[Array]:
        """Calls take turns, since each starts from what the last one left."""
        with self._lock:
            self.adopt(program)
            results = program.run([*arrays, *(self._arrays[name] for name in self._initial)])
            count = len(program.output_names)
            self._arrays.update(zip(self._initial, results[count:], strict=True))
        return results[:count]

    def reset(self) -> None:
        with self._lock:
            self._arrays = dict(self._initial)

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            raise UnknownStateError(f"there is no state {name!r}; the model has {list(self)}")
        return self._arrays[name].copy()

    def __setitem__(self, name: str, given: Any) -> None:
        current = self[name]
        array = as_input(name, TensorInfo(current.shape, current.dtype), given).copy()
        with self._lock:
            self._arrays[name] = array

    def __delitem__(self, name: str) -> None:
        self[name] = self._initial.get(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def clear(self) -> None:
        self.reset()

    def __repr__(self) -> str:
        return repr(self._arrays)
