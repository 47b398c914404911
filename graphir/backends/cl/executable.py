"""Links launches into a program and an arena, and runs them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from graphir.backends.arena import Block, pack
from graphir.backends.base import Handles
from graphir.backends.cl.constants import Constants
from graphir.backends.cl.device import Device
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.memory import DeviceHandle, device_errors
from graphir.backends.cl.native_loop import native_loop
from graphir.backends.cl.program import program_source
from graphir.backends.handles import TensorHandle
from graphir.errors import InputError
from graphir.kernel.views import Buffer
from graphir.tensor import Array, DType, TensorInfo

_NO_FAULT = np.array(np.iinfo(np.int32).max, np.int32)
# Fewer do not repay loading LLVM.
_FEWEST_NATIVE_LAUNCHES = 8


class Executable:
    """Code and constants, which never change. `bind` adds the memory of one caller.

    `ports` are the buffers of the step's inputs and then its outputs.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        ports: Sequence[Buffer],
        device: Device,
        constants: Constants,
    ) -> None:
        self.device, self.ports = device, ports
        source, self.symbols = program_source(launches)
        self.program = device.build(source)
        self.launches = launches
        self.blocks: dict[Buffer, Block] = {}
        known: dict[Buffer, Array] = {}
        outside = set(ports)
        for time, launch in enumerate(launches):
            for buffer in (view.buffer for view in launch.views if view.buffer not in outside):
                if buffer.data is None:
                    self.blocks.setdefault(buffer, Block(buffer.nbytes, time, time)).last = time
                else:
                    known[buffer] = buffer.data
        self.constants = dict(zip(known, constants.upload([*known.values()]), strict=True))
        self.scratch_bytes = max(pack(list(self.blocks.values()), device.memory.alignment), 1)

    def bind(self, handles: Handles) -> "Run":
        """A workload that only enqueues, unless it has to wait to see whether a fault arose."""
        with device_errors("setting up kernels"):
            return Run(self, handles)


class _Use(NamedTuple):
    """A kernel's parameter that points `start` bytes into some buffer."""

    kernel: cl.Kernel
    position: int
    start: int
    offsets: Array
    """The argument that holds the offsets of all the kernel's buffers."""


class Run:
    """Kernels with their arguments set. Those of a port are set again if its handle changes."""

    def __init__(self, executable: Executable, handles: Handles) -> None:
        self._executable, self._handles = executable, handles
        self._queue = executable.device.queue
        self._bound: list[DeviceHandle | None] = [None] * len(executable.ports)
        self._uses: dict[Buffer, list[_Use]] = {}
        self._fault: DeviceHandle | None = None
        self._calls = [
            (self._kernel(number, launch), launch.global_size, launch.local_size)
            for number, launch in enumerate(executable.launches)
        ]
        is_launch_bound = executable.device.is_gpu and len(self._calls) >= _FEWEST_NATIVE_LAUNCHES
        self._enqueue_natively = native_loop(self._queue, self._calls) if is_launch_bound else None
        for buffer, handle in executable.constants.items():
            self._point(buffer, handle)
        for buffer, block in executable.blocks.items():
            self._point(buffer, handles.scratch, block.offset)
        self._follow_ports()

    def __call__(self) -> None:
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel
        with device_errors("running a model"):
            self._follow_ports()
            done = self._enqueue_natively() if self._enqueue_natively else 0
            for kernel, global_size, local_size in self._calls[done:]:
                enqueue(queue, kernel, global_size, local_size)
        self._check_fault()

    def on(self, queue: cl.CommandQueue) -> list[cl.Event]:
        """Runs to the end on another queue, and returns the event of each launch."""
        with device_errors("running a model"):
            self._follow_ports()
            self._queue.finish()
            events = [cl.enqueue_nd_range_kernel(queue, *call) for call in self._calls]
            queue.finish()
        self._check_fault()
        return events

    def _follow_ports(self) -> None:
        for at, handle in enumerate(self._handles.inputs + self._handles.outputs):
            if handle is not (old := self._bound[at]):
                assert isinstance(handle, DeviceHandle)
                if old is None or old.place != handle.place:
                    self._point(self._executable.ports[at], handle)
                self._bound[at] = handle

    def _check_fault(self) -> None:
        if self._fault is not None and (number := self._fault.copy_out()) != _NO_FAULT:
            self._fault.copy_in(_NO_FAULT)
            raise InputError(self._executable.launches[int(number)].fault)

    def _kernel(self, number: int, launch: Launch) -> cl.Kernel:
        kernel = cl.Kernel(self._executable.program, self._executable.symbols[number])
        offsets = np.zeros(len(launch.views), np.uint64)
        for at, view in enumerate(launch.views):
            use = _Use(kernel, at, view.offset * view.dtype.itemsize, offsets)
            self._uses.setdefault(view.buffer, []).append(use)
        if launch.fault is not None:
            if self._fault is None:
                self._fault = self._executable.device.memory.allocate(TensorInfo((), DType.INT32))
                self._fault.copy_in(_NO_FAULT)
            kernel.set_arg(len(offsets) + 1, self._fault.buffer)
            kernel.set_arg(len(offsets) + 2, np.int32(number))
        return kernel

    def _point(self, buffer: Buffer, handle: TensorHandle | None, shift: int = 0) -> None:
        assert isinstance(handle, DeviceHandle)
        for kernel, position, start, offsets in self._uses.get(buffer, ()):
            offsets[position] = handle.offset + shift + start
            kernel.set_arg(position, handle.buffer)
            kernel.set_arg(len(offsets), offsets)
