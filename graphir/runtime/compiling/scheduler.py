"""Turns a graph into a Program: places its layers, orders them, and has backends compile them."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from graphir.backends import Backend, HandBack, Handles, Options, Partition, Step, Workload
from graphir.backends.handles import transfer
from graphir.errors import BackendError
from graphir.graph import Graph, Node
from graphir.graph.node import initial_value
from graphir.graph.sizing import free_symbols
from graphir.graph.snapshot import Snapshot
from graphir.layers import Boundary, Copy, Layer
from graphir.passes.assignment import Refusals, assign_backends, fuse
from graphir.runtime.compiling.memory_plan import MemoryPlan
from graphir.runtime.compiling.tensor_handles import choose_factories
from graphir.runtime.open_program import OpenProgram
from graphir.runtime.program import Program


def schedule(graph: Graph, backends: Sequence[Backend], options: Options) -> Program:
    """Compiles `graph`, editing it on the way."""
    by_name = {backend.name: backend for backend in backends}
    snapshot = Snapshot(graph)
    handed_back: Refusals = {}
    while True:
        assign_backends(graph, backends, handed_back)
        fuse(graph, backends)
        plan = MemoryPlan(choose_factories(graph, by_name), is_open=bool(free_symbols(graph)))
        steps, returned = _compile_partitions(graph, by_name, options)
        if not returned:
            program = _link(graph, steps, plan)
            return attrs.evolve(program, steps=plan.steps) if options.inspect else program
        # What was fused or decomposed for one backend may suit no other, so all starts afresh.
        snapshot.restore(graph)
        _trace_back(returned, graph, handed_back)


def partitions(graph: Graph) -> Iterator[Partition]:
    """The placed nodes, in runs of one backend that are as long as their inputs allow.

    Each run only reads from earlier ones, so they form no cycle. A Copy is a run of its own.
    """
    nodes = [node for node in graph if node.backend]
    position = {node: index for index, node in enumerate(nodes)}
    waiting = {node: sum(x in position for x in graph.dag.predecessors(node)) for node in nodes}
    ready: dict[object, list[int]] = defaultdict(list)

    def release(node: Node[Layer]) -> None:
        group = Copy if isinstance(node.layer, Copy) else node.backend
        heapq.heappush(ready[group], position[node])

    for node in nodes:
        if not waiting[node]:
            release(node)
    while ready:
        group = min(ready, key=lambda group: ready[group][0])
        run: list[Node[Layer]] = []
        while ready[group] and not (run and group is Copy):
            run.append(nodes[heapq.heappop(ready[group])])
            for user in graph.dag.successors(run[-1]):
                if user in waiting:
                    waiting[user] -= 1
                    if not waiting[user]:
                        release(user)
        if not ready[group]:
            del ready[group]
        yield Partition(tuple(run))


def _compile_partitions(
    graph: Graph, backends: Mapping[str, Backend], options: Options
) -> tuple[list[tuple[Step, Backend]], dict[Node[Layer], str]]:
    """The steps, and the nodes that backends handed back, with their reasons."""
    steps = []
    returned: dict[Node[Layer], str] = {}
    for partition in partitions(graph):
        first = partition.nodes[0]
        backend = backends[str(first.backend)]
        if isinstance(first.layer, Copy):
            create = _await_workload if first.layer.in_place else _copy_workload
            steps.append((Step(inputs=first.inputs, outputs=first.outputs, create=create), backend))
            continue
        try:
            steps += [(step, backend) for step in backend.compile(partition, options)]
        except HandBack as request:
            if not request.reasons or not request.reasons.keys() <= set(partition.nodes):
                raise BackendError(
                    f"backend {backend.name!r} must hand back one or more nodes of its partition"
                ) from None
            returned |= request.reasons
    return steps, returned


def _trace_back(returned: Mapping[Node[Layer], str], graph: Graph, refusals: Refusals) -> None:
    """Notes each reason on the nodes of the unplaced `graph` that a returned node came from."""
    nodes = {node.name: node for node in graph if not isinstance(node.layer, Boundary)}
    by_origin = defaultdict(list)
    for node in nodes.values():
        for origin in node.origins:
            by_origin[origin].append(node.name)
    count = sum(map(len, refusals.values()))
    for node, reason in returned.items():
        if node.name in nodes and nodes[node.name].layer is node.layer:
            names = [node.name]
        else:
            names = [name for origin in node.origins for name in by_origin[origin]]
        for name in names:
            refusals.setdefault(name, {}).setdefault(str(node.backend), reason)
    if count == sum(map(len, refusals.values())):
        raise BackendError(f"{list(returned)} were handed back, but stand for no layer")


def _link(graph: Graph, steps: Sequence[tuple[Step, Backend]], plan: MemoryPlan) -> Program:
    states = graph.states
    inputs = [plan.port(x) for x in (*graph.inputs.values(), *(x for x, _ in states.values()))]
    outputs = [plan.port(y) for y in (*graph.outputs.values(), *(y for _, y in states.values()))]
    for step, backend in steps:
        plan.add(step, backend)
    nodes = [node for node in graph if node.backend]
    return (OpenProgram if plan.is_open else Program)(
        instructions=plan.instructions,
        arenas=plan.pack_arenas(),
        inputs=inputs,
        outputs=outputs,
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        initial_state={name: initial_value(start) for name, (start, _) in states.items()},
        backends={node.name: str(node.backend) for node in nodes},
        refusals={node.name: node.refusals for node in nodes if node.refusals},
    )


def _copy_workload(handles: Handles) -> Workload:
    return lambda: transfer(handles.inputs[0], handles.outputs[0])


def _await_workload(handles: Handles) -> Workload:
    return lambda: handles.inputs[0].wait()
