"""A graph compiled for one set of shapes, and the memory that one call of it uses."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from graphir.backends import Handles, TensorHandle, TensorHandleFactory, Workload
from graphir.tensor import Array, DType, TensorInfo

# Below this size, copying a caller's array is quicker than pointing the workloads at it.
_IMPORT_FROM_BYTES = 32 * 1024


@attrs.define(eq=False)
class Slot:
    """Where a tensor lives: in a constant handle, at an offset in an arena, or on its own."""

    info: TensorInfo
    factory: TensorHandleFactory
    constant: TensorHandle | None = None
    offset: int | None = None


@attrs.frozen
class Instruction:
    """A backend's step, with slots in place of the graph's values."""

    create: Callable[[Handles], Workload]
    inputs: list[Slot]
    outputs: list[Slot]
    scratch: Slot | None


@attrs.frozen(kw_only=True, eq=False)
class Program:
    """Immutable, so calls run side by side, each in a Frame of its own.

    `inputs` and `outputs` hold the named ones first, then the states.
    """

    instructions: list[Instruction]
    arenas: dict[TensorHandleFactory, int]
    inputs: list[Slot]
    outputs: list[Slot]
    input_names: list[str]
    output_names: list[str]
    initial_state: dict[str, Array]
    placement: dict[str, str]
    refusals: dict[str, dict[str, str]]
    _idle: list["Frame"] = attrs.field(init=False, factory=list)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """New arrays with the outputs. The inputs must have the right shapes and types."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self)
        # A frame whose run fails may still point at the caller's arrays, so it is dropped.
        results = frame.run(arrays)
        self._idle.append(frame)
        return results


@attrs.define
class _Port:
    """An input or output: its own handle, and every place where a workload looks that up."""

    slot: Slot
    home: TensorHandle
    current: TensorHandle
    places: list[tuple[list[TensorHandle], int]]
    imports: bool

    def point_at(self, handle: TensorHandle) -> None:
        self.current = handle
        for handles, index in self.places:
            handles[index] = handle

    def borrow(self, array: Array) -> bool:
        """Points the workloads at the array itself, if the memory allows that."""
        if (handle := self.slot.factory.import_array(array, self.slot.info)) is not None:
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
        self._workloads = []
        places = defaultdict(list)
        for instruction in program.instructions:
            inputs: list[TensorHandle] = []
            outputs: list[TensorHandle] = []
            for slots, handles in ((instruction.inputs, inputs), (instruction.outputs, outputs)):
                for index, slot in enumerate(slots):
                    handles.append(self._handle(slot))
                    places[slot].append((handles, index))
            scratch = self._handle(instruction.scratch) if instruction.scratch else None
            self._workloads.append(instruction.create(Handles(inputs, outputs, scratch)))

        ports = {}
        for slot in (*program.inputs, *program.outputs):
            large = slot.info.nbytes >= _IMPORT_FROM_BYTES and slot.constant is None
            ports[slot] = _Port(slot, self._handle(slot), self._handle(slot), places[slot], large)
        self._inputs = [ports[slot] for slot in program.inputs]
        self._outputs = [ports[slot] for slot in program.outputs]
        self._importing = [port for port in ports.values() if port.imports]
        # An output that is an input, or an earlier output again, needs a copy of its own.
        self._written_in_place = [
            (index, port)
            for index, port in enumerate(self._outputs)
            if port.imports and port.slot not in (*program.inputs, *program.outputs[:index])
        ]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for port, array in zip(self._inputs, arrays, strict=True):
            if not (port.imports and port.borrow(array)):
                port.home.copy_in(array)
        in_place = {}
        for index, port in self._written_in_place:
            array = np.empty(port.slot.info.shape, port.slot.info.dtype.numpy)
            if port.borrow(array):
                in_place[index] = array
        for workload in self._workloads:
            workload()
        results = [
            in_place[index] if index in in_place else port.current.copy_out()
            for index, port in enumerate(self._outputs)
        ]
        for port in self._importing:
            port.point_at(port.home)
        return results

    def _handle(self, slot: Slot) -> TensorHandle:
        if slot not in self._handles:
            if slot.constant is not None:
                handle = slot.constant
            elif slot.offset is not None:
                handle = self._arenas[slot.factory].sub_tensor(slot.offset, slot.info)
            else:
                handle = slot.factory.allocate(slot.info)
            self._handles[slot] = handle
        return self._handles[slot]
