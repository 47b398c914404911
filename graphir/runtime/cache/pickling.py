"""Pickles programs, with their arrays set apart and nothing that belongs to one process."""

import io
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs
import numpy as np

from graphir.backends.handles import HOST_MEMORY, HostHandle, TensorHandleFactory
from graphir.backends.registry import MACHINE_KEYS, get_backend
from graphir.runtime.program import Instruction, Program
from graphir.tensor import Array


class NotStorableError(Exception):
    """Some part of a program would not be the same in another process."""


class Deferred(NamedTuple):
    """Comes back as a function that unpickles `value`, whose modules need no import till then."""

    value: Any


class Pickled(NamedTuple):
    text: bytes
    arrays: list[Array]
    """As bytes."""
    are_deferred: list[bool]


def memory_of(backend: str) -> TensorHandleFactory:
    """Where it keeps tensors, when it is asked for by name."""
    return HOST_MEMORY if backend == "cpu_simd" else get_backend(backend).handle_factories()[0]


def pickled(value: object) -> Pickled:
    result = Pickled(b"", [], [])
    return result._replace(text=_Pickler(result, {}, False).text_of(value))


def unpickled(text: bytes, arrays: Sequence[Array]) -> Any:
    return _Unpickler(text, arrays).load()


class _Pickler(pickle.Pickler):
    def __init__(
        self, result: Pickled, numbers: dict[int, tuple[int, Array]], is_deferred: bool
    ) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._result, self._numbers, self._is_deferred = result, numbers, is_deferred

    def text_of(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.size and x.flags.c_contiguous and not x.dtype.hasobject:
            if id(x) not in self._numbers:
                self._numbers[id(x)] = len(self._result.arrays), x
                self._result.arrays.append(x.reshape(-1).view(np.uint8))
                self._result.are_deferred.append(self._is_deferred)
            return "array", self._numbers[id(x)][0], x.dtype, x.shape, x.flags.writeable
        if type(x) is Deferred:
            return "deferred", _Pickler(self._result, self._numbers, True).text_of(x.value)
        if isinstance(x, TensorHandleFactory) and x.name in MACHINE_KEYS and x is memory_of(x.name):
            return "memory", x.name
        return ("host",) if x is HOST_MEMORY else None

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, Program):  # Without its frames.
            fields = (field.name for field in attrs.fields(type(x)) if field.init)
            return partial(type(x), **{name: getattr(x, name) for name in fields}), ()
        if type(x) is HostHandle:  # Without its address.
            return HostHandle, (x.array, x.info)
        if isinstance(x, TensorHandleFactory | np.random.Generator) or (
            type(x) is Instruction
            and not getattr(getattr(x.create, "__self__", None), "is_storable", False)
        ):
            raise NotStorableError
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, text: bytes, arrays: Sequence[Array]) -> None:
        super().__init__(io.BytesIO(text))
        self._arrays = arrays

    def persistent_load(self, identity: Any) -> Any:
        match identity:
            case "array", number, dtype, shape, is_writeable:
                array = self._arrays[number].view(dtype).reshape(shape)
                array.flags.writeable = is_writeable
                return array
            case "deferred", text:
                return partial(unpickled, text, self._arrays)
            case "memory", name:
                return memory_of(name)
        return HOST_MEMORY
