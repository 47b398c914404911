"""A graph compiled once for every value of its open sizes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from graphir.backends import HOST_MEMORY, Handles, TensorHandle, TensorHandleFactory
from graphir.backends.handles import HostHandle, aligned_bytes, transfer
from graphir.runtime.buffers import CallerBuffer
from graphir.runtime.frame import IMPORT_FROM_BYTES
from graphir.runtime.program import NO_SIZES, Program, Slot
from graphir.sizes import Evaluation, Sizes
from graphir.tensor import Array, DType, TensorInfo

# An arena grows by more than it must, so that a sequence that gets longer seldom moves it.
_GROWTH = 1.5
# One that is this large, and mostly unused by a call, is given back.
_SHRINKS_FROM_BYTES, _SHRINKS_BY = 256 << 20, 8


@attrs.frozen(kw_only=True, eq=False)
class OpenProgram(Program):
    """Its slots' shapes and offsets, and its arenas, may be open. Whoever runs it has checked
    the sizes against its graph's conditions."""

    layout: Layout = attrs.field(init=False)
    open_frames: list[OpenFrame] = attrs.field(init=False, factory=list)

    @layout.default
    def _layout(self) -> Layout:
        return Layout(self)

    def run(
        self,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer] | None = None,
        sizes: Sizes = NO_SIZES,
    ) -> list[Any]:
        try:
            frame = self.open_frames.pop()
        except IndexError:
            frame = OpenFrame(self)
        results = frame.run(inputs, targets or {}, sizes)
        self.open_frames.append(frame)
        if self.may_overflow:
            self._warn_of_overflow(results)
        return results

    def output_infos(self, sizes: Sizes) -> dict[str, TensorInfo]:
        infos, _, _ = self.layout.at(sizes)
        kinds = (infos[self.layout.kinds[slot]] for slot in self.outputs)
        return dict(zip(self.output_names, kinds, strict=False))

    @property
    def idle_bytes(self) -> int:
        return sum(frame.nbytes for frame in list(self.open_frames))

    def drop_idle_frames(self) -> None:
        self.open_frames.clear()


class Layout:
    """Works out a program's shapes, offsets and arenas for one call."""

    def __init__(self, program: Program) -> None:
        slots = dict.fromkeys([*program.inputs, *program.outputs])
        for each in program.instructions:
            slots |= dict.fromkeys([*each.inputs, *each.outputs, *filter(None, [each.scratch])])
        self._infos = list(dict.fromkeys(slot.info for slot in slots))
        positions = {info: position for position, info in enumerate(self._infos)}
        self.kinds = {slot: positions[slot.info] for slot in slots}
        """Many slots have one type and shape, which is worked out once."""
        self.inner = [(slot, self.kinds[slot]) for slot in slots if slot.offset is not None]
        offsets = [slot.offset or 0 for slot, _ in self.inner]
        self._open = [(kind, info) for kind, info in enumerate(self._infos) if not info.is_static]
        shapes = [size for _, info in self._open for size in info.shape]
        self._evaluate = Evaluation([*shapes, *offsets, *program.arenas.values()])

    def at(self, sizes: Sizes) -> tuple[list[TensorInfo], list[int], list[int]]:
        """Each kind's TensorInfo, each inner slot's offset, and each arena's bytes."""
        numbers, infos, at = self._evaluate(sizes), self._infos.copy(), 0
        for kind, info in self._open:
            infos[kind] = info.at(tuple(numbers[at : (at := at + len(info.shape))]))
        return infos, numbers[at : at + len(self.inner)], numbers[at + len(self.inner) :]


class _Ports(NamedTuple):
    """By their positions: the inputs and outputs that are used where the caller has them, and
    those that are copied."""

    lent_in: list[tuple[int, Slot]]
    lent_out: list[tuple[int, Slot]]
    copied_in: list[tuple[int, Array]]
    copied_out: list[tuple[int, Array]]


class _Home:
    """Room for a small port. Its handle takes each new shape, and keeps its address."""

    def __init__(self, slot: Slot) -> None:
        self.memory = aligned_bytes(IMPORT_FROM_BYTES).view(slot.info.dtype.numpy)
        self.handle = HostHandle(self.memory, TensorInfo(self.memory.shape, slot.info.dtype))
        self.room = len(self.memory)


class OpenFrame:
    """The arenas and workloads of one call at a time. Its handles are made anew for new sizes."""

    def __init__(self, program: OpenProgram) -> None:
        self._program, self._layout = program, program.layout
        self._sizes: dict[str, int] = {}
        self._infos: list[TensorInfo] = []
        self._arenas: dict[TensorHandleFactory, TensorHandle] = {}
        self._places: dict[Slot, list[tuple[list[TensorHandle], int]]] = defaultdict(list)
        self._unbound = {
            x: x.constant or HostHandle(np.empty(0), x.info) for x in self._layout.kinds
        }
        self._own: dict[Slot, TensorHandle] = {}
        self._all_lent = _Ports([*enumerate(program.inputs)], [*enumerate(program.outputs)], [], [])
        self._ports: _Ports | None = None
        self._at_home: set[Slot] = set()
        on_host = (x for x in (*program.inputs, *program.outputs) if x.factory is HOST_MEMORY)
        homes = {slot: _Home(slot) for slot in on_host if slot.constant is None}
        self._homes = [
            (index, slot, self._layout.kinds[slot], is_output, homes.get(slot))
            for is_output, slots in enumerate((program.inputs, program.outputs))
            for index, slot in enumerate(slots)
        ]
        self._handles: list[tuple[Handles, Slot | None]] = []
        self._workloads = []
        for instruction in program.instructions:
            handles = Handles(
                self._listed(instruction.inputs),
                self._listed(instruction.outputs),
                self._unbound[instruction.scratch] if instruction.scratch else None,
                sizes=self._sizes,
            )
            self._handles.append((handles, instruction.scratch))
            self._workloads.append(instruction.create(handles))

    @property
    def nbytes(self) -> int:
        return sum(arena.info.size for arena in self._arenas.values())

    def run(
        self,
        inputs: Sequence[Array | CallerBuffer],
        targets: Mapping[int, CallerBuffer],
        sizes: Sizes,
    ) -> list[Any]:
        if sizes != self._sizes or not self._infos:
            self._resize(sizes)
        if targets or CallerBuffer in map(type, inputs):
            ports, self._ports = self._all_lent, None
            self._at_home.clear()
        elif (ports := self._ports) is None:  # type: ignore[assignment]
            ports = self._ports = self._with_homes()
        for index, home in ports.copied_in:
            home[...] = inputs[index]
        results: list[Any] = [None] * len(self._program.outputs)
        lent: dict[Slot, TensorHandle] = {}
        for index, slot in ports.lent_in:
            lent[slot] = self._fed(slot, inputs[index])
        for index, slot in ports.lent_out:
            if slot not in lent and slot.constant is None:
                lent[slot], results[index] = self._written(slot, targets.get(index))
        for slot, handle in lent.items():
            self._point(slot, handle)
        for workload in self._workloads:
            workload()
        for index, home in ports.copied_out:
            results[index] = home.copy()
        for index, slot in ports.lent_out:
            handle = slot.constant or lent[slot]
            if results[index] is not None:
                handle.wait()
            elif index in targets:
                transfer(handle, targets[index].handle)
                results[index] = targets[index].owner
            else:
                results[index] = handle.copy_out()
        for slot in lent:
            self._point(slot, self._unbound[slot])  # The arrays are the caller's.
        return results

    def _with_homes(self) -> _Ports:
        """Small ports stay in the frame's own memory, as in a static one."""
        ports, at_home = _Ports([], [], [], []), self._at_home
        counts = [math.prod(info.shape) for info in self._infos]
        for index, slot, kind, is_output, home in self._homes:
            if home is None or counts[kind] >= home.room:
                (ports.lent_out if is_output else ports.lent_in).append((index, slot))
                at_home.discard(slot)
                continue
            handle, info = home.handle, self._infos[kind]
            if handle.info is not info:
                handle.info, handle.array = info, home.memory[: counts[kind]].reshape(info.shape)
            (ports.copied_out if is_output else ports.copied_in).append((index, handle.array))
            if slot not in at_home:
                at_home.add(slot)
                self._point(slot, home.handle)
        return ports

    def _listed(self, slots: Sequence[Slot]) -> list[TensorHandle]:
        handles = [self._unbound[slot] for slot in slots]
        for index, slot in enumerate(slots):
            self._places[slot].append((handles, index))
        return handles

    def _point(self, slot: Slot, handle: TensorHandle) -> None:
        for handles, index in self._places[slot]:
            handles[index] = handle

    def _resize(self, sizes: Sizes) -> None:
        self._infos, offsets, needs = self._layout.at(sizes)
        self._ports = None
        for factory, need in zip(self._program.arenas, needs, strict=True):
            have = self._arenas[factory].info.size if factory in self._arenas else -1
            if have < need or have > max(_SHRINKS_FROM_BYTES, _SHRINKS_BY * need):
                size = max(need, int(have * _GROWTH)) if have < need else need
                self._arenas[factory] = factory.allocate(TensorInfo((size,), DType.UINT8))
        inner = {
            slot: self._arenas[slot.factory].sub_tensor(offset, self._infos[kind])
            for (slot, kind), offset in zip(self._layout.inner, offsets, strict=True)
        }
        for slot, handle in inner.items():
            self._point(slot, handle)
        for handles, scratch in self._handles:
            handles.scratch = inner[scratch] if scratch else None
        self._sizes.clear()
        self._sizes.update(sizes)

    def _fed(self, slot: Slot, given: Array | CallerBuffer) -> TensorHandle:
        if isinstance(given, CallerBuffer):
            if given.factory is slot.factory is not HOST_MEMORY:
                return given.handle
            given = given.owner if given.factory is HOST_MEMORY else given.handle.copy_out()
        assert isinstance(given, np.ndarray)
        info = self._infos[self._layout.kinds[slot]]
        if (handle := slot.factory.import_array(given, info)) is None:
            (handle := self._memory_for(slot, info)).copy_in(given)
        return handle

    def _written(self, slot: Slot, target: CallerBuffer | None) -> tuple[TensorHandle, Any]:
        """Where the workloads write an output, and what the caller then gets, if that is all."""
        info = self._infos[self._layout.kinds[slot]]
        if target is None:
            result = np.empty(info.shape, info.dtype.numpy)
            handle = slot.factory.import_array(result, info)
        elif target.factory is HOST_MEMORY:
            handle = slot.factory.import_array(result := target.owner, info)
        else:
            result, handle = target.owner, target.handle if target.factory is slot.factory else None
        return (self._memory_for(slot, info), None) if handle is None else (handle, result)

    def _memory_for(self, slot: Slot, info: TensorInfo) -> TensorHandle:
        """For a port whose array cannot be used where it lies."""
        if (own := self._own.get(slot)) is None or own.info.size < info.nbytes:
            size = max(info.nbytes, int(own.info.size * _GROWTH) if own else 0)
            own = self._own[slot] = slot.factory.allocate(TensorInfo((size,), DType.UINT8))
        return own.sub_tensor(0, info)
