"""Links launches into a program and an arena, and runs them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from graphir.backends.arena import Block, pack
from graphir.backends.base import Handles
from graphir.backends.cl.arguments import Arguments
from graphir.backends.cl.constants import Constants
from graphir.backends.cl.device import Device, open_device
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.memory import DeviceHandle, device_errors
from graphir.backends.cl.native_loop import native_loop, set_bytes
from graphir.backends.cl.program import program_source
from graphir.errors import InputError
from graphir.kernel.views import Buffer
from graphir.sizes import Sizes, larger
from graphir.tensor import Array, DType, Shape, TensorInfo

_NO_FAULT = np.array(np.iinfo(np.int32).max, np.int32)
# Fewer do not repay loading LLVM.
_FEWEST_NATIVE_LAUNCHES = 8


class Executable:
    """Code and constants, which never change. `bind` adds the memory of one caller.

    `ports` are the buffers of the step's inputs and then its outputs.
    """

    is_storable = True
    """Its pickle serves any process whose default device is the same."""

    def __init__(
        self,
        launches: Sequence[Launch],
        ports: Sequence[Buffer],
        device: Device,
        constants: Constants,
    ) -> None:
        self.device, self.ports = device, ports
        self.launches, self._store = launches, constants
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
        self.scratch_bytes = larger(pack(list(self.blocks.values()), device.memory.alignment), 1)
        self.arguments = Arguments(launches, ports, self.blocks, self.constants, device)
        self.fallible = max((n for n, x in enumerate(launches, 1) if x.fault), default=0)
        """So many launches must run before it is known whether there is a fault."""
        source, self.symbols = program_source(launches, self.arguments.buffers)
        self.program = device.build(source)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = [launch.map(lambda view: view) for launch in self.launches]
        return _on_default_device, (plain, self.ports, self._store)

    def fits(self) -> bool:
        """Whether each kernel's own limit admits its work-groups. Registers may lower that."""
        sizes = {
            s: math.prod(x.local_size) for s, x in zip(self.symbols, self.launches, strict=True)
        }
        with device_errors("setting up kernels"):
            return all(size <= self._largest_group(symbol) for symbol, size in sizes.items())

    def bind(self, handles: Handles) -> "Run":
        """A workload that only enqueues, but waits for the launches that may find a fault."""
        with device_errors("setting up kernels"):
            return Run(self, handles)

    def _largest_group(self, symbol: str) -> int:
        question = cl.kernel_work_group_info.WORK_GROUP_SIZE
        limit: Any = cl.Kernel(self.program, symbol).get_work_group_info(question, self.device.cl)
        return int(limit)


def _on_default_device(
    launches: Sequence[Launch], ports: Sequence[Buffer], constants: Constants
) -> Executable:
    return Executable(launches, ports, open_device(), constants)


class Run:
    """Kernels with their arguments set. Those that a new handle or size changes are set again."""

    def __init__(self, executable: Executable, handles: Handles) -> None:
        self._executable, self._handles = executable, handles
        self._queue, arguments = executable.device.queue, executable.arguments
        self._kernels = [cl.Kernel(executable.program, name) for name in executable.symbols]
        self._bound: list[DeviceHandle] = []
        self._places: list[tuple[int, int]] = []
        self._sizes: Sizes | None = None
        self._words, self._relative = np.full(arguments.length, -1), np.empty(0)
        self._planned_sizes: list[int] = []
        self._global_sizes: list[int] = []
        self._parts: list[_Calls] = []
        self._faults = _Faults(executable, self._kernels) if executable.fallible else None
        for number, parameter, handle in arguments.constants:
            self._kernels[number].set_arg(parameter, handle.buffer)

    def __call__(self) -> None:
        with device_errors("running a model"):
            self._follow()
            fallible, rest = self._parts
            fallible.enqueue()
            read = self._faults.start_reading(self._queue) if self._faults else None
            rest.enqueue()
            if self._faults and read:
                self._faults.check(read)

    def on(self, queue: cl.CommandQueue) -> dict[int, cl.Event]:
        """Runs to the end on another queue. Returns the event of each launch that has work."""
        with device_errors("running a model"):
            self._follow()
            self._queue.finish()
            calls = (call for part in self._parts for call in part.calls)
            events = [cl.enqueue_nd_range_kernel(queue, *call) for call in calls]
            queue.finish()
            if self._faults:
                self._faults.check(self._faults.start_reading(queue))
        numbers = (number for number, size in enumerate(self._global_sizes) if size > 0)
        return dict(zip(numbers, events, strict=True))

    def _follow(self) -> None:
        handles, arguments = self._handles, self._executable.arguments
        bound: list[Any] = [*handles.inputs, *handles.outputs, *filter(None, [handles.scratch])]
        places = [each.place for each in bound]
        if handles.sizes != self._sizes:
            self._relative, self._planned_sizes = arguments.at(handles.sizes)
            self._sizes = dict(handles.sizes)
            self._point(bound, places)
        elif places != self._places:
            self._point(bound, places)

    def _point(self, bound: list[DeviceHandle], places: list[tuple[int, int]]) -> None:
        arguments = self._executable.arguments
        for at, (handle, users) in enumerate(zip(bound, arguments.users, strict=False)):
            if not self._places or self._places[at][0] != places[at][0]:
                for number, parameter in users:
                    self._kernels[number].set_arg(parameter, handle.buffer)
        words = arguments.placed(self._relative, [offset for _, offset in places])
        for number, parameter, own in arguments.changes(self._words, words):
            set_bytes(self._kernels[number], parameter, own)
        idle = arguments.idle(words, [buffer for buffer, _ in places])
        self._resize([0 if at in idle else size for at, size in enumerate(self._planned_sizes)])
        # While a handle lives, no other buffer can have the same address.
        self._bound, self._places, self._words = bound, places, words

    def _resize(self, global_sizes: list[int]) -> None:
        if self._parts and global_sizes == self._global_sizes:
            return
        executable, self._global_sizes = self._executable, global_sizes
        sized = zip(self._kernels, global_sizes, executable.launches, strict=True)
        calls = [(kernel, (size,), launch.local_size) for kernel, size, launch in sized]
        parts = calls[: executable.fallible], calls[executable.fallible :]
        self._parts = [_Calls(executable.device, part) for part in parts]


class _Calls:
    def __init__(self, device: Device, calls: Sequence[tuple[cl.Kernel, Shape, Shape]]) -> None:
        self._queue, self.calls = device.queue, [call for call in calls if call[1][0] > 0]
        is_launch_bound = device.is_gpu and len(self.calls) >= _FEWEST_NATIVE_LAUNCHES
        self._natively = native_loop(self._queue, self.calls) if is_launch_bound else None

    def enqueue(self) -> None:
        done = self._natively() if self._natively else 0
        for kernel, global_size, local_size in self.calls[done:]:
            cl.enqueue_nd_range_kernel(self._queue, kernel, global_size, local_size)


class _Faults:
    """The word in which kernels leave their number if they meet a bad index."""

    def __init__(self, executable: Executable, kernels: Sequence[cl.Kernel]) -> None:
        self._launches, self._device = executable.launches, executable.device
        self._word = self._device.memory.allocate(TensorInfo((), DType.INT32))
        self._word.copy_in(_NO_FAULT)
        self._number = self._device.memory.pinned(_NO_FAULT)
        for number, (kernel, launch) in enumerate(zip(kernels, self._launches, strict=True)):
            if launch.fault is not None:
                places = executable.arguments.places_parameters[number]
                kernel.set_arg(places + 1, self._word.buffer)
                kernel.set_arg(places + 2, np.int32(number))

    def start_reading(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_copy(queue, self._number, self._word.buffer, is_blocking=False)

    def check(self, read: cl.Event) -> None:
        read.wait()
        if (number := self._number.item()) != _NO_FAULT:
            self._word.copy_in(_NO_FAULT)
            raise InputError(self._launches[number].fault)
