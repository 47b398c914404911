"""What a model remembers from one call to the next."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from graphir.errors import InputError
from graphir.runtime.arguments import as_input
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.locks import fork_safe_lock
from graphir.runtime.program import NO_SIZES, Runnable
from graphir.sizes import Sizes
from graphir.tensor import Array, TensorInfo


class UnknownStateError(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work as on any mapping."""

    __str__ = InputError.__str__


class State(MutableMapping[str, Array]):
    """State tensors by name. Arrays are copied in and out, and `del` resets one."""

    def __init__(self) -> None:
        self._initial: dict[str, Array] = {}
        self._arrays: dict[str, Array] = {}
        self._lock = fork_safe_lock()

    def adopt(self, program: Runnable) -> None:
        """Takes on a program's states. One whose shape has changed starts afresh."""
        with self._lock:
            self._adopt(program)

    def run(
        self,
        program: Runnable,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer] | None = None,
        sizes: Sizes = NO_SIZES,
    ) -> list[Any]:
        """Calls take turns, since each starts from what the last one left."""
        with self._lock:
            if self._initial is not program.initial_state:
                self._adopt(program)
            results = program.run([*inputs, *self._arrays.values()], targets, sizes)
            # All states change at once, so a call that is interrupted changes none.
            count, arrays = len(program.output_names), {}
            for index, name in enumerate(self._arrays, count):
                arrays[name] = results[index]
            self._arrays = arrays
        return results[:count]

    def runner(self, program: Runnable) -> Callable[..., list[Any]]:
        """What runs the program on its named inputs alone."""
        return partial(self.run, program) if program.initial_state else program.run

    def saved(self) -> dict[str, Array]:
        """The arrays between two calls, for `restore`."""
        return dict(self._arrays)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        with self._lock:
            # The next call adopts its program, which checks these against that one's shapes.
            self._initial, self._arrays = dict(self._initial), dict(arrays)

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

    def _adopt(self, program: Runnable) -> None:
        arrays = dict(program.initial_state)
        for name, array in self._arrays.items():
            if name in arrays and arrays[name].shape == array.shape:
                arrays[name] = array
        self._initial, self._arrays = program.initial_state, arrays
