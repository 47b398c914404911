"""The memory and workloads that one call of a Program uses."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from graphir.backends import HOST_MEMORY, Handles, TensorHandle
from graphir.backends.handles import HostHandle, importable_array, transfer
from graphir.errors import BackendError
from graphir.runtime.buffers import CallerBuffer
from graphir.tensor import Array, DType, TensorInfo

if TYPE_CHECKING:
    from graphir.runtime.program import Program, Slot

# Below this size, copying a caller's array is quicker than pointing the workloads at it.
IMPORT_FROM_BYTES = 32 * 1024


def is_copied_on_host(slot: Slot) -> bool:
    return slot.factory is HOST_MEMORY and slot.info.nbytes < IMPORT_FROM_BYTES


@attrs.define
class _Port:
    """An input or output: its own handle, and every place where a workload looks that up."""

    slot: Slot
    home: TensorHandle
    places: list[tuple[list[TensorHandle], int]]
    current: TensorHandle = attrs.field(init=False)
    is_movable: bool = attrs.field(init=False)
    imports_arrays: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.current = self.home
        self.is_movable = self.slot.constant is None and self.slot.imported is None
        self.imports_arrays = self.is_movable and self.slot.info.nbytes >= IMPORT_FROM_BYTES

    def point_at(self, handle: TensorHandle) -> None:
        self.current = handle
        for handles, index in self.places:
            handles[index] = handle

    def borrow(self, given: Array | CallerBuffer) -> bool:
        """Points the workloads at the caller's memory, if they can use that."""
        handle, factory = None, self.slot.factory
        if isinstance(given, CallerBuffer) and given.factory is not HOST_MEMORY:
            handle = given.handle if self.is_movable and given.factory is factory else None
        elif self.imports_arrays:
            array = given.owner if isinstance(given, CallerBuffer) else given
            handle = factory.import_array(array, self.slot.info)
        if handle is not None:
            self.point_at(handle)
        return handle is not None


class Frame:
    """The arenas and workloads of one call at a time."""

    def __init__(self, program: Program) -> None:
        self._arenas = {
            factory: factory.allocate(TensorInfo((size,), DType.UINT8))
            for factory, size in program.arenas.items()
        }
        self._handles: dict[Slot, TensorHandle] = {}
        self._imported: dict[object, Array] = {}
        self.workloads = []
        places = defaultdict(list)
        for instruction in program.instructions:
            inputs: list[TensorHandle] = []
            outputs: list[TensorHandle] = []
            for slots, handles in ((instruction.inputs, inputs), (instruction.outputs, outputs)):
                for index, slot in enumerate(slots):
                    handles.append(self.handle(slot))
                    places[slot].append((handles, index))
            scratch = self.handle(instruction.scratch) if instruction.scratch else None
            self.workloads.append(instruction.create(Handles(inputs, outputs, scratch)))

        ports = {slot: _Port(slot, self.handle(slot), places[slot]) for slot in program.inputs}
        # An output that is an input, or an earlier output again, needs a copy of its own.
        self._written: dict[int, _Port] = {}
        for index, slot in enumerate(program.outputs):
            if slot not in ports:
                self._written[index] = ports[slot] = _Port(slot, self.handle(slot), places[slot])
        self._ports = list(ports.values())
        self._inputs = [ports[slot] for slot in program.inputs]
        self._outputs = [ports[slot] for slot in program.outputs]
        self._imports_arrays = any(port.imports_arrays for port in self._ports)
        self._writers = [(n, port.home.copy_in) for n, port in enumerate(self._inputs)]
        self._readers = [port.home.copy_out for port in self._outputs]
        homes = (port.home for port in (*self._inputs, *self._outputs))
        self.host_arrays = [home.array for home in homes if isinstance(home, HostHandle)]

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        if self._imports_arrays:
            return self.run_in_place(arrays, {})
        for index, write in self._writers:
            write(arrays[index])
        for workload in self.workloads:
            workload()
        return [*map(operator.call, self._readers)]

    def run_in_place(
        self, inputs: Sequence[Array | CallerBuffer], targets: Mapping[int, CallerBuffer]
    ) -> list[Any]:
        """Has the workloads read and write the caller's memory wherever they can."""
        for port, given in zip(self._inputs, inputs, strict=True):
            if port.borrow(given):
                continue
            if isinstance(given, CallerBuffer):
                transfer(given.handle, port.home)
            else:
                port.home.copy_in(given)
        results = self._borrow_outputs(targets)
        for workload in self.workloads:
            workload()
        for index, port in enumerate(self._outputs):
            if results[index] is not None:
                port.current.wait()
            elif index in targets:
                transfer(port.current, targets[index].handle)
                results[index] = targets[index].owner
            else:
                results[index] = port.current.copy_out()
        for port in self._ports:
            if port.current is not port.home:
                port.point_at(port.home)
        return results

    def handle(self, slot: Slot) -> TensorHandle:
        if slot not in self._handles:
            if slot.constant is not None:
                handle = slot.constant
            elif slot.offset is not None:
                handle = self._arenas[slot.factory].sub_tensor(slot.offset, slot.info)
            elif slot.imported is not None:
                handle = self._import(slot)
            else:
                handle = slot.factory.allocate(slot.info)
            self._handles[slot] = handle
        return self._handles[slot]

    def _borrow_outputs(self, targets: Mapping[int, CallerBuffer]) -> list[Any]:
        """For each output, what the workloads will write it to, or None if that is its home."""
        results: list[Any] = [None] * len(self._outputs)
        for index, port in self._written.items():
            if index in targets:
                results[index] = targets[index].owner if port.borrow(targets[index]) else None
            elif port.imports_arrays:
                array = np.empty(port.slot.info.shape, port.slot.info.dtype.numpy)
                results[index] = array if port.borrow(array) else None
        return results

    def _import(self, slot: Slot) -> TensorHandle:
        if slot.imported not in self._imported:
            self._imported[slot.imported] = importable_array(slot.info)
        if (handle := slot.factory.import_array(self._imported[slot.imported], slot.info)) is None:
            raise BackendError(f"{slot.factory} imported {slot.info} when compiling, but not now")
        return handle
