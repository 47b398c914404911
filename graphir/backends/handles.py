"""Tensor handles: a tensor's memory, wherever that is."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from graphir.errors import BackendError
from graphir.tensor import Array, TensorInfo

_PAGE = 4096


class TensorHandle(ABC):
    """The memory of one tensor, in row-major order."""

    info: TensorInfo

    @abstractmethod
    def map(self) -> AbstractContextManager[Array]:
        """The tensor as a numpy array, to read or write until the context ends."""

    @abstractmethod
    def sub_tensor(self, offset: int, info: TensorInfo) -> TensorHandle:
        """A handle on part of this memory, `offset` bytes in."""

    def copy_in(self, array: Array) -> None:
        with self.map() as mine:
            mine[...] = array

    def copy_out(self) -> Array:
        with self.map() as mine:
            return mine.copy()

    def wait(self) -> None:
        """Returns once workloads have written this memory, and its owner can see that."""
        with self.map():
            pass

    def overlaps(self, other: TensorHandle) -> bool:
        """Whether two handles that `import_buffer` made have a byte in common."""
        return self is other


class TensorHandleFactory(ABC):
    """A kind of memory. Backends that list the same factory pass tensors without a copy."""

    name: str
    alignment: int = 64
    """Sub-tensors start at multiples of this many bytes."""

    @abstractmethod
    def allocate(self, info: TensorInfo) -> TensorHandle:
        """New memory, with any content."""

    def import_array(self, array: Array, info: TensorInfo) -> TensorHandle | None:
        """A handle on the array's own memory, or None if it would have to be copied."""
        return None

    def import_buffer(self, buffer: Any, info: TensorInfo) -> TensorHandle | None:
        """A handle on a caller's array of another library, if that lies in this memory.

        Its `shape` and `dtype` have been checked against `info`.
        """
        return None

    def __repr__(self) -> str:
        return f"<memory {self.name!r}>"


class HostHandle(TensorHandle):
    """A tensor in a numpy array."""

    def __init__(self, array: Array, info: TensorInfo) -> None:
        self.array = array
        self.info = info
        self._address = 0

    @property
    def address(self) -> int:
        # Asking numpy takes a good part of a small model's whole call, so it is done once.
        if not self._address:
            try:
                self._address = ctypes.addressof(ctypes.c_char.from_buffer(self.array.data))
            except (TypeError, ValueError, BufferError):  # It is empty, read-only or of a new type.
                self._address = self.array.ctypes.data
        return self._address

    def map(self) -> AbstractContextManager[Array]:
        return nullcontext(self.array)

    def sub_tensor(self, offset: int, info: TensorInfo) -> HostHandle:
        part = self.array.reshape(-1).view(np.uint8)[offset : offset + info.nbytes]
        return HostHandle(part.view(info.dtype.numpy).reshape(info.shape), info)

    def copy_in(self, array: Array) -> None:
        self.array[...] = array

    def copy_out(self) -> Array:
        return self.array.copy()

    def wait(self) -> None:
        pass


class HostMemory(TensorHandleFactory):
    """The process's own memory."""

    name = "host"

    def allocate(self, info: TensorInfo) -> HostHandle:
        return HostHandle(_aligned_array(info, self.alignment), info)

    def import_array(self, array: Array, info: TensorInfo) -> HostHandle | None:
        flags = array.flags
        return HostHandle(array, info) if flags.c_contiguous and flags.aligned else None


HOST_MEMORY = HostMemory()


def transfer(source: TensorHandle, target: TensorHandle) -> None:
    """Copies a tensor between any two memories."""
    # Mapping a device's memory would also write it back.
    target.copy_in(source.array if isinstance(source, HostHandle) else source.copy_out())


def importable_array(info: TensorInfo) -> Array:
    """Uninitialised host memory that starts on a page, which is the most that drivers ask."""
    return _aligned_array(info, _PAGE)


def _aligned_array(info: TensorInfo, alignment: int) -> Array:
    return aligned_bytes(info.nbytes, alignment).view(info.dtype.numpy).reshape(info.shape)


def aligned_bytes(count: int, alignment: int = 64) -> Array:
    """Uninitialised bytes that start at a multiple of `alignment`."""
    try:
        block = np.empty(count + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise BackendError(f"out of memory for {count:,} bytes; try smaller inputs") from None
    start = -block.ctypes.data % alignment
    return block[start : start + count]
