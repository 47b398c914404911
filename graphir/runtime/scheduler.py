"""Turns a graph into a Program: places its layers, orders them, and plans their memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphir.backends import (
    HOST_MEMORY,
    Backend,
    Handles,
    Options,
    Partition,
    Step,
    TensorHandle,
    TensorHandleFactory,
    Workload,
)
from graphir.backends.arena import Block, pack
from graphir.graph import Graph, Node, Value
from graphir.layers import Copy, Input, Layer
from graphir.passes.assignment import assign_backends, fuse
from graphir.passes.tensor_handles import choose_factories
from graphir.runtime.program import Instruction, Program, Slot
from graphir.tensor import Array, DType, TensorInfo


def schedule(graph: Graph, backends: Sequence[Backend], options: Options) -> Program:
    """Compiles `graph`, editing it on the way."""
    by_name = {backend.name: backend for backend in backends}
    assign_backends(graph, backends)
    fuse(graph, backends)
    slots = _Slots(choose_factories(graph, by_name))
    states = graph.states
    inputs = [*graph.inputs.values(), *(start for start, _ in states.values())]
    outputs = [*graph.outputs.values(), *(end for _, end in states.values())]
    input_slots = [slots.port(value) for value in inputs]
    output_slots = [slots.port(value) for value in outputs]

    instructions: list[Instruction] = []
    for partition in partitions(graph):
        backend = by_name[str(partition.nodes[0].backend)]
        for step in _steps(partition, backend, options):
            instructions.append(slots.bind(step, backend, len(instructions)))

    nodes = [node for node in graph if node.backend]
    return Program(
        instructions=instructions,
        arenas=slots.plan_arenas(),
        inputs=input_slots,
        outputs=output_slots,
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        initial_state={name: _initial(start) for name, (start, _) in states.items()},
        placement={node.name: str(node.backend) for node in nodes},
        refusals={node.name: node.refusals for node in nodes if node.refusals},
    )


def partitions(graph: Graph) -> Iterator[Partition]:
    """The placed nodes, in runs of one backend that are as long as their inputs allow.

    Each run only reads from earlier ones, so they form no cycle. A Copy is a run of its own.
    """
    nodes = [node for node in graph if node.backend]
    position = {node: index for index, node in enumerate(nodes)}
    waiting = {node: sum(x in position for x in graph.dag.predecessors(node)) for node in nodes}
    ready: dict[object, list[int]] = defaultdict(list)

    def release(node: Node[Layer]) -> None:
        group = node if isinstance(node.layer, Copy) else node.backend
        heapq.heappush(ready[group], position[node])

    for node in nodes:
        if not waiting[node]:
            release(node)
    while ready:
        group = min(ready, key=lambda group: ready[group][0])
        run = []
        while ready[group]:
            run.append(nodes[heapq.heappop(ready[group])])
            for user in graph.dag.successors(run[-1]):
                if user in waiting:
                    waiting[user] -= 1
                    if not waiting[user]:
                        release(user)
        del ready[group]
        yield Partition(tuple(run))


def _steps(partition: Partition, backend: Backend, options: Options) -> Sequence[Step]:
    first = partition.nodes[0]
    if isinstance(first.layer, Copy):
        return [Step(inputs=first.inputs, outputs=first.outputs, create=_copy_workload)]
    return backend.compile(partition, options)


def _copy_workload(handles: Handles) -> Workload:
    def run() -> None:
        with handles.inputs[0].map() as source:
            handles.outputs[0].copy_in(source)

    return run


def _initial(state: Value) -> Array:
    source = state.made_by(Input)
    assert source is not None
    return np.array(source.layer.initial, state.info.dtype)


class _Slots:
    """Gives each tensor that a step uses a Slot, and tracks how long it is needed."""

    def __init__(self, factories: Mapping[Value, TensorHandleFactory]) -> None:
        self._factories = factories
        self._slots: dict[tuple[Value, TensorHandleFactory], Slot] = {}
        self._blocks: dict[Slot, Block] = {}

    def port(self, value: Value) -> Slot:
        """The slot of an input or output of the graph, which stays out of the arenas."""
        return self._slot(value, HOST_MEMORY, None)

    def bind(self, step: Step, backend: Backend, time: int) -> Instruction:
        home = backend.handle_factories()[0]
        scratch = None
        if step.scratch_bytes:
            scratch = Slot(TensorInfo((step.scratch_bytes,), DType.UINT8), home)
            self._blocks[scratch] = Block(step.scratch_bytes, time, time)
        inputs = [self._slot(value, home, time) for value in step.inputs]
        outputs = [self._slot(value, home, time) for value in step.outputs]
        return Instruction(step.create, inputs, outputs, scratch)

    def plan_arenas(self) -> dict[TensorHandleFactory, int]:
        """Sets the offsets of inner tensors, and returns the bytes that each memory needs."""
        blocks = defaultdict(list)
        for slot, block in self._blocks.items():
            blocks[slot.factory].append(block)
        sizes = {factory: pack(mine, factory.alignment) for factory, mine in blocks.items()}
        for slot, block in self._blocks.items():
            slot.offset = block.offset
        return sizes

    def _slot(self, value: Value, home: TensorHandleFactory, time: int | None) -> Slot:
        factory = self._factories.get(value, home)
        if (slot := self._slots.get((value, factory))) is None:
            slot = self._slots[value, factory] = Slot(value.info, factory)
            if (data := value.constant) is not None:
                slot.constant = _constant_handle(data, value.info, factory)
            elif time is not None:
                self._blocks[slot] = Block(value.info.nbytes, time, time)
        if time is not None and slot in self._blocks:
            self._blocks[slot].last = time
        return slot


def _constant_handle(data: Array, info: TensorInfo, factory: TensorHandleFactory) -> TensorHandle:
    if (handle := factory.import_array(data, info)) is None:
        handle = factory.allocate(info)
        handle.copy_in(data)
    return handle
