"""Gives each tensor that a step uses a place, and shares arenas between them by lifetime."""

import math
from collections import defaultdict
from collections.abc import Mapping

from graphir.backends import HOST_MEMORY, Backend, Step, TensorHandle, TensorHandleFactory
from graphir.backends.arena import Block, pack
from graphir.graph import Node, Value
from graphir.layers import Concat, Copy, Layer, Reshape, Slice
from graphir.runtime.program import Instruction, Slot
from graphir.tensor import Array, DType, TensorInfo


class MemoryPlan:
    """Tell it the graph's inputs and outputs, then the steps in order."""

    def __init__(self, factories: Mapping[Value, TensorHandleFactory], is_open: bool) -> None:
        self.is_open = is_open
        """Whether any size is."""
        self.instructions: list[Instruction] = []
        self.steps: list[Step] = []
        """The one that each instruction came from."""
        self._factories = factories
        self._slots: dict[tuple[Value, TensorHandleFactory], Slot] = {}
        self._blocks: dict[Slot, Block] = {}
        self._windows: dict[Slot, tuple[Slot, int]] = {}
        """Sub-tensors: each one's parent, and how many bytes into that it starts."""
        self._imported: dict[Value, object] = {}
        for value in factories:
            if (copy := value.made_by(Copy)) and copy.layer.in_place:
                self._imported[value] = self._imported.setdefault(copy.inputs[0], object())

    def port(self, value: Value) -> Slot:
        """The slot of an input or output of the graph, which stays out of the arenas."""
        return self._slot(value, HOST_MEMORY, in_arena=False)

    def add(self, step: Step, backend: Backend) -> None:
        """Adds an instruction for the step, unless sub-tensors leave it nothing to do."""
        home = backend.handle_factories()[0]
        inputs = [self._slot(value, home) for value in step.inputs]
        outputs = [self._slot(value, home) for value in step.outputs]
        if len(outputs) == 1 and not self.is_open and self._made_of_sub_tensors(step, home):
            return
        scratch = None
        if step.scratch_bytes:
            scratch = Slot(TensorInfo((step.scratch_bytes,), DType.UINT8), home)
            self._start_block(scratch)
        self.instructions.append(Instruction(step.create, inputs, outputs, scratch))
        self.steps.append(step)

    def pack_arenas(self) -> dict[TensorHandleFactory, int]:
        """Sets the offsets of inner tensors, and returns the bytes that each memory needs."""
        places = {slot: self._locate(slot) for slot in self._blocks}
        blocks = defaultdict(list)
        for slot, (root, _) in places.items():
            mine, whole = self._blocks[slot], self._blocks[root]
            whole.first, whole.last = min(whole.first, mine.first), max(whole.last, mine.last)
            if root is slot:
                blocks[slot.factory].append(mine)
        sizes = {factory: pack(mine, factory.alignment) for factory, mine in blocks.items()}
        for slot, (root, start) in places.items():
            slot.offset = self._blocks[root].offset + start
        return sizes

    def _slot(self, value: Value, home: TensorHandleFactory, in_arena: bool = True) -> Slot:
        factory = self._factories.get(value, home)
        if (slot := self._slots.get((value, factory))) is None:
            slot = Slot(value.info, factory, imported=self._imported.get(value))
            self._slots[value, factory] = slot
            if (data := value.constant) is not None:
                slot.constant = _constant_handle(data, value.info, factory)
            elif in_arena and slot.imported is None:
                self._start_block(slot)
        if slot in self._blocks:
            self._blocks[slot].last = len(self.instructions)
        return slot

    def _start_block(self, slot: Slot) -> None:
        now = len(self.instructions)
        self._blocks[slot] = Block(slot.info.nbytes, now, now)

    def _made_of_sub_tensors(self, step: Step, home: TensorHandleFactory) -> bool:
        """Lays a lone reshape's, slice's or concat's tensors inside each other, if they allow."""
        node = step.outputs[0].node
        if (starts := _starts(node)) is None or set(step.inputs) != set(node.inputs):
            return False
        *inputs, output = slots = [self._slot(x, home) for x in (*node.inputs, node.output)]
        if any(start % output.factory.alignment for start in starts) or not all(
            slot in self._blocks and slot.factory is output.factory and slot.info.size
            for slot in slots
        ):
            return False
        if not isinstance(node.layer, Concat):
            self._windows[output] = inputs[0], starts[0]
            return True
        # A tensor has one place, so it cannot be part of two concats, or twice of one.
        roots = [self._locate(slot)[0] for slot in inputs]
        are_whole = all(x.info.nbytes == y.info.nbytes for x, y in zip(inputs, roots, strict=True))
        if not are_whole or len(set(roots)) < len(roots):
            return False
        self._windows |= {root: (output, start) for root, start in zip(roots, starts, strict=True)}
        return True

    def _locate(self, slot: Slot) -> tuple[Slot, int]:
        """The outermost tensor that holds this one, and where. Chains are shortened on the way."""
        chain = []
        while slot in self._windows:
            chain.append(slot)
            slot = self._windows[slot][0]
        start = 0
        for link in reversed(chain):
            start += self._windows[link][1]
            self._windows[link] = slot, start
        return slot, start


def _starts(node: Node[Layer]) -> list[int] | None:
    """Where each part starts in the whole, in bytes, if the node only cuts or joins dense runs."""
    layer = node.layer
    if isinstance(layer, Reshape):
        return [0]
    if isinstance(layer, Slice):
        x, first, last = node.inputs[0].info, 0, 0
        for n, start, size, step in zip(
            x.shape, layer.starts, layer.sizes, layer.steps, strict=True
        ):
            first, last = first * n + start, last * n + start + (size - 1) * abs(step)
        is_forward = all(step > 0 for step in layer.steps)
        is_dense = is_forward and last - first + 1 == node.output.info.size
        return [first * x.dtype.itemsize] if is_dense else None
    if isinstance(layer, Concat) and math.prod(node.output.shape[: layer.axis]) == 1:
        starts = [0]
        for value in node.inputs:
            if value.info.quantization != node.output.info.quantization:
                return None
            starts.append(starts[-1] + value.info.nbytes)
        return starts[:-1]
    return None


def _constant_handle(data: Array, info: TensorInfo, factory: TensorHandleFactory) -> TensorHandle:
    if (handle := factory.import_array(data, info)) is None:
        handle = factory.allocate(info)
        handle.copy_in(data)
    return handle
