"""What a model remembers from one call to the next."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from graphir.backends import HOST_MEMORY
from graphir.errors import InputError
from graphir.runtime.arguments import as_input
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.locks import fork_safe_lock
from graphir.runtime.program import NO_SIZES, Program, Runnable
from graphir.sizes import Sizes
from graphir.tensor import Array, TensorInfo

_NO_ROOMS: Mapping[int, CallerBuffer] = {}


class UnknownStateError(InputError, KeyError):
    """A KeyError too, so that `in` and `get` work as on any mapping."""

    __str__ = InputError.__str__


class State(MutableMapping[str, Array]):
    """State tensors by name. Arrays are copied in and out, and `del` resets one.

    Between calls, one that a device reads and writes stays on that device.
    """

    def __init__(self) -> None:
        self._initial: dict[str, Array] = {}
        self._arrays: dict[str, Array | CallerBuffer] = {}
        self._rooms: dict[int, tuple[CallerBuffer, CallerBuffer]] = {}
        """By an output's position: two places on its device, which the calls write in turn."""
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
            count, arrays, rooms = len(program.output_names), {}, _NO_ROOMS
            if self._rooms:
                rooms = self._free_rooms(count)
                targets = {**(targets or {}), **rooms}
            results = program.run([*inputs, *self._arrays.values()], targets, sizes)
            # All states change at once, so a call that is interrupted changes none.
            for index, name in enumerate(self._arrays, count):
                arrays[name] = rooms[index] if index in rooms else results[index]
            self._arrays = arrays
        return results[:count]

    def runner(self, program: Runnable) -> Callable[..., list[Any]]:
        """What runs the program on its named inputs alone."""
        return partial(self.run, program) if program.initial_state else program.run

    def saved(self) -> dict[str, Array]:
        """The arrays between two calls, for `restore`."""
        with self._lock:
            return self._on_host()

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
        with self._lock:
            held = self._arrays[name]
            return held.handle.copy_out() if isinstance(held, CallerBuffer) else held.copy()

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
        return repr(self.saved())

    def _free_rooms(self, first: int) -> Mapping[int, CallerBuffer]:
        """`first` is the position of the first state among the outputs."""
        held = [*self._arrays.values()]
        return {at: pair[held[at - first] is pair[0]] for at, pair in self._rooms.items()}

    def _on_host(self) -> dict[str, Array]:
        return {
            name: held.handle.copy_out() if isinstance(held, CallerBuffer) else held
            for name, held in self._arrays.items()
        }

    def _adopt(self, program: Runnable) -> None:
        arrays = dict(program.initial_state)
        for name, array in self._on_host().items():
            if name in arrays and arrays[name].shape == array.shape:
                arrays[name] = array
        self._rooms = _rooms_on_devices(program)
        self._initial, self._arrays = program.initial_state, dict(arrays)


def _rooms_on_devices(program: Runnable) -> dict[int, tuple[CallerBuffer, CallerBuffer]]:
    if not isinstance(program, Program):
        return {}
    first, rooms = len(program.output_names), {}
    pairs = zip(program.inputs[len(program.input_names) :], program.outputs[first:], strict=True)
    for at, (start, end) in enumerate(pairs, first):
        if start.factory is end.factory is not HOST_MEMORY and end.info.is_static:
            handles = (end.factory.allocate(end.info) for _ in range(2))
            one, other = (CallerBuffer(handle, end.factory, handle) for handle in handles)
            rooms[at] = one, other
    return rooms
