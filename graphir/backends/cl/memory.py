"""Tensor handles in a device's memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from graphir.backends.handles import TensorHandle, TensorHandleFactory
from graphir.errors import BackendError
from graphir.tensor import Array, TensorInfo

ALIGNMENT = 64
"""Every tensor starts at a multiple of this many bytes, which suits the widest vector."""


@contextmanager
def device_errors(doing: str) -> Iterator[None]:
    """Turns the driver's errors into graphir's."""
    try:
        yield
    except cl.MemoryError as error:
        raise BackendError(
            f"out of OpenCL device memory while {doing}; try a smaller batch ({error})"
        ) from None
    except cl.Error as error:
        raise BackendError(f"the OpenCL driver failed while {doing}: {error}") from None


class DeviceHandle(TensorHandle):
    """A tensor that starts `offset` bytes into an OpenCL buffer."""

    def __init__(
        self, queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, info: TensorInfo
    ) -> None:
        self.queue, self.buffer, self.offset, self.info = queue, buffer, offset, info

    @contextmanager
    def map(self) -> Iterator[Array]:
        info = self.info
        if not info.nbytes:
            yield np.empty(info.shape, info.dtype.numpy)
            return
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        with device_errors("mapping a tensor"):
            data, _ = cl.enqueue_map_buffer(
                self.queue, self.buffer, flags, self.offset, (info.nbytes,), np.uint8
            )
        try:
            yield data.view(info.dtype.numpy).reshape(info.shape)
        finally:
            data.base.release(self.queue)

    def sub_tensor(self, offset: int, info: TensorInfo) -> DeviceHandle:
        return DeviceHandle(self.queue, self.buffer, self.offset + offset, info)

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

    def wait(self) -> None:
        with device_errors("running a model"):
            self.queue.finish()

    def overlaps(self, other: TensorHandle) -> bool:
        if not isinstance(other, DeviceHandle) or other.buffer != self.buffer:
            return False
        return -other.info.nbytes < other.offset - self.offset < self.info.nbytes


class DeviceMemory(TensorHandleFactory):
    """The global memory of one device."""

    name = "cl"
    alignment = 256

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue

    def allocate(self, info: TensorInfo) -> DeviceHandle:
        device = self._queue.device
        if info.nbytes > device.max_mem_alloc_size:
            raise BackendError(
                f"out of OpenCL device memory: {info.nbytes:,} bytes are needed in one piece, and "
                f"{device.name.strip()} gives {device.max_mem_alloc_size:,}; try a smaller batch"
            )
        with device_errors(f"allocating {info.nbytes:,} bytes"):
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(info.nbytes, 1))
        return DeviceHandle(self._queue, buffer, 0, info)

    def import_buffer(self, buffer: Any, info: TensorInfo) -> DeviceHandle | None:
        """Takes a pyopencl Array, once the work that is queued for it has been done."""
        if not info.nbytes:
            return self.allocate(info)
        data = getattr(buffer, "base_data", None)
        if not isinstance(data, cl.MemoryObjectHolder) or data.context != self._queue.context:
            return None
        if not buffer.flags.c_contiguous or buffer.offset % ALIGNMENT:
            return None
        if buffer.queue != self._queue:
            buffer.finish()
            if buffer.queue is not None:
                buffer.queue.finish()
        return DeviceHandle(self._queue, buffer.base_data, buffer.offset, info)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
