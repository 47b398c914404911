"""Tensor handles in a device's memory."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import attrs
import numpy as np
import pyopencl as cl

from graphir.backends.handles import TensorHandle, TensorHandleFactory
from graphir.errors import BackendError, InputError
from graphir.tensor import Array, TensorInfo

ALIGNMENT = 64
"""Every tensor starts at a multiple of this many bytes, which suits the widest vector."""

_forked = threading.Event()
# pyopencl's annotation leaves out the event that this returns.
_enqueue_map: Callable[..., tuple[Any, cl.Event]] = cl.enqueue_map_buffer  # type: ignore[assignment]


@contextmanager
def device_errors(doing: str) -> Iterator[None]:
    """Turns the driver's errors into graphir's."""
    if _forked.is_set():
        raise BackendError(
            "OpenCL was in use when this process was forked, and its driver would hang; "
            'start processes with the "spawn" method'
        )
    try:
        yield
    except cl.MemoryError as error:
        raise BackendError(
            f"out of OpenCL device memory while {doing}; try a smaller batch ({error})"
        ) from None
    except cl.Error as error:
        raise BackendError(f"the OpenCL driver failed while {doing}: {error}") from None


@attrs.define(eq=False)
class DeviceHandle(TensorHandle):
    """A tensor that starts `offset` bytes into an OpenCL buffer."""

    queue: cl.CommandQueue
    buffer: cl.Buffer
    offset: int
    info: TensorInfo
    whole: DeviceHandle | None = None
    """Kept alive by its sub-tensors, since memory is accounted for by handle."""

    @property
    def place(self) -> tuple[int, int]:
        """Equal for handles that give a kernel the same arguments."""
        return self.buffer.int_ptr, self.offset

    @contextmanager
    def map(self) -> Iterator[Array]:
        info = self.info
        if not info.nbytes:
            yield np.empty(info.shape, info.dtype.numpy)
            return
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        with device_errors("mapping a tensor"):
            data, _ = _enqueue_map(
                self.queue, self.buffer, flags, self.offset, (info.nbytes,), np.uint8
            )
        try:
            yield data.view(info.dtype.numpy).reshape(info.shape)
        finally:
            data.base.release(self.queue)

    def sub_tensor(self, offset: int, info: TensorInfo) -> DeviceHandle:
        return type(self)(self.queue, self.buffer, self.offset + offset, info, whole=self)

    def wait(self) -> None:
        with device_errors("running a model"):
            self.queue.finish()

    def overlaps(self, other: TensorHandle) -> bool:
        assert isinstance(other, DeviceHandle)
        (mine, start), (theirs, other_start) = self._origin(), other._origin()
        return mine == theirs and -other.info.nbytes < other_start - start < self.info.nbytes

    def copy_in(self, array: Array) -> None:
        dense = np.ascontiguousarray(np.broadcast_to(array, self.info.shape), self.info.dtype.numpy)
        if dense.size:
            with device_errors("copying a tensor to the device"):
                cl.enqueue_copy(self.queue, self.buffer, _bytes(dense), dst_offset=self.offset)

    def copy_out(self) -> Array:
        array = np.empty(self.info.shape, self.info.dtype.numpy)
        if array.size:
            with device_errors("copying a tensor from the device"):
                cl.enqueue_copy(self.queue, _bytes(array), self.buffer, src_offset=self.offset)
        return array

    def _origin(self) -> tuple[int, int]:
        """`place`, seen through a sub-buffer."""
        parent = self.buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        if not isinstance(parent, cl.MemoryObjectHolder):
            return self.place
        return parent.int_ptr, self.buffer.offset + self.offset


class _HostBacked(DeviceHandle):
    """A handle on a numpy array, which the driver may keep a copy of until it is mapped."""

    def wait(self) -> None:
        with self.map():
            pass
        super().wait()


class DeviceMemory(TensorHandleFactory):
    """The global memory of one device."""

    name = "cl"
    alignment = 256

    def __init__(self, queue: cl.CommandQueue) -> None:
        device = queue.device
        self._queue, self._device_name = queue, device.name.strip()
        self.capacity, self.largest_buffer = device.global_mem_size, device.max_mem_alloc_size
        self._allocated = weakref.WeakSet[DeviceHandle]()
        self._counting = threading.Lock()
        # Other devices may copy what they import, and would then miss the host's later writes.
        self._shares_host_memory = device.type == cl.device_type.CPU
        self._host_alignment = max(ALIGNMENT, device.mem_base_addr_align // 8)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_forked.set)

    def allocate(self, info: TensorInfo) -> DeviceHandle:
        with device_errors(f"allocating {info.nbytes:,} bytes"), self._counting:
            self._check_room(info.nbytes)
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(info.nbytes, 1))
            self._allocated.add(handle := DeviceHandle(self._queue, buffer, 0, info))
        return handle

    def pinned(self, like: Array) -> Array:
        """A flat host array that a GPU can copy to by itself, with no help from a thread."""
        if self._shares_host_memory:
            return np.empty(like.size, like.dtype)
        buffer = cl.Buffer(self._queue.context, cl.mem_flags.ALLOC_HOST_PTR, like.nbytes)
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = _enqueue_map(self._queue, buffer, flags, 0, (like.size,), like.dtype)
        return cast("Array", mapped)

    def import_array(self, array: Array, info: TensorInfo) -> DeviceHandle | None:
        fits = array.flags.c_contiguous and 0 < array.nbytes <= self.largest_buffer
        if not (self._shares_host_memory and fits) or array.ctypes.data % self._host_alignment:
            return None
        access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
        with device_errors("importing an array"):
            flags = access | cl.mem_flags.USE_HOST_PTR
            buffer = cl.Buffer(self._queue.context, flags, hostbuf=_bytes(array))
        handle = _HostBacked(self._queue, buffer, 0, info)
        # An interrupted run leaves kernels behind, which the array must outlive.
        weakref.finalize(handle, _outlive_kernels, array, self._queue)
        return handle

    def import_buffer(self, buffer: Any, info: TensorInfo) -> DeviceHandle | None:
        import pyopencl.array

        if not isinstance(buffer, pyopencl.array.Array):
            return None
        if not buffer.size:
            return self.allocate(info)
        if buffer.context != self._queue.context:
            raise InputError(
                "a pyopencl array is of another context than the model; make it on "
                "`backend.queue`, or compile with ClBackend(device=your_queue)"
            )
        data, is_dense = buffer.base_data, buffer.flags.c_contiguous
        if not isinstance(data, cl.MemoryObjectHolder) or not is_dense or buffer.offset % ALIGNMENT:
            raise InputError(
                f"a pyopencl array must be C-contiguous, and start at a multiple of {ALIGNMENT} "
                f"bytes in a Buffer; this has strides {buffer.strides} and offset {buffer.offset}"
            )
        if buffer.queue != self._queue:
            with device_errors("waiting for an array"):
                (buffer if buffer.queue is None else buffer.queue).finish()
        # What a memory pool hands out is not a Buffer itself.
        plain = data if isinstance(data, cl.Buffer) else cl.Buffer.from_int_ptr(data.int_ptr)
        return DeviceHandle(self._queue, cast("cl.Buffer", plain), buffer.offset, info)

    def _check_room(self, size: int) -> None:
        """Drivers allocate at first use, and some end the process if that fails."""
        used = sum(handle.info.nbytes for handle in self._allocated)
        if size > self.largest_buffer or used + size > self.capacity:
            raise BackendError(
                f"out of OpenCL device memory: {size:,} more bytes are needed, but "
                f"{self._device_name} has {self.capacity:,} with {used:,} in use, and gives "
                f"{self.largest_buffer:,} in one piece; try a smaller batch, or drop other models"
            )


def _outlive_kernels(_: Array, queue: cl.CommandQueue) -> None:
    with suppress(BackendError), device_errors("releasing an array"):
        queue.finish()


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
