"""`backends="auto"`: times layers and transfers, and picks the fastest placement."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from graphir.backends import HOST_MEMORY, Backend, TensorHandleFactory
from graphir.backends.handles import transfer
from graphir.errors import GraphirError
from graphir.graph import Graph, Node, Value
from graphir.graph.snapshot import alone
from graphir.layers import Boundary, Layer
from graphir.passes.assignment import why_not_even_in_parts
from graphir.runtime.frame import Frame
from graphir.runtime.program import Program
from graphir.tensor import Array, DType, TensorInfo

Build: TypeAlias = Callable[[Graph, Sequence[Backend]], Program]
Placement: TypeAlias = tuple[str, ...]

_CALLER = ""
"""Stands where a backend's name would, before the first layer and after the last."""

# What it costs to end one partition and start another, even if no byte moves.
_SWITCH_SECONDS = 3e-6
# Layers that are timed alone miss fusion and cold caches, but not by more than this factor.
_WORTH_A_RACE = 4
_PROBE_BYTES = 1 << 20
_TIMING_SECONDS = 0.02
_ROUNDS = 5


class Placer:
    """Remembers what it has measured, for a dynamic model's other shapes."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = {backend.name: backend for backend in backends}
        self._memories = {backend.name: backend.handle_factories() for backend in backends}
        self._memories[_CALLER] = [HOST_MEMORY]
        self._layers: dict[Hashable, float] = {}
        self._transfers: dict[TensorHandleFactory, tuple[float, float]] = {HOST_MEMORY: (0, 0)}

    def place(self, graph: Graph, build: Build) -> None:
        """Gives every layer a hint. One that has a hint already keeps it, if it can be followed.

        The best mix by the layers' own times races, as a whole model, against each backend
        taking all that it can.
        """
        graph.prune()
        nodes = [node for node in graph if not isinstance(node.layer, Boundary)]
        costs = [self._costs(node, build) for node in nodes]
        if not nodes or not all(costs):
            return  # Assignment says what no backend takes.
        candidates = [self._best_mix(nodes, costs)] + [
            tuple(name if name in cost else min(cost, key=cost.__getitem__) for cost in costs)
            for name in self._backends
        ]
        sums = {each: sum(map(dict.__getitem__, costs, each)) for each in candidates}
        rivals = [each for each in sums if sums[each] <= _WORTH_A_RACE * sums[candidates[0]]]

        def give_hints(placement: Placement) -> None:
            for node, name in zip(nodes, placement, strict=True):
                node.hint = name

        def race(placement: Placement) -> float:
            give_hints(placement)
            return _call_seconds(graph.copy(), list(self._backends.values()), build)

        give_hints(min(rivals, key=race) if len(rivals) > 1 else rivals[0])

    def _costs(self, node: Node[Layer], build: Build) -> dict[str, float]:
        """The seconds that the node takes on each backend that may have it."""
        takers = [n for n, b in self._backends.items() if why_not_even_in_parts(node, b) is None]
        signature = repr(node.layer), *((x.info, x.constant is None) for x in node.inputs)
        costs = {}
        for name in [node.hint] if node.hint in takers else takers:
            if (key := (name, signature)) not in self._layers:
                self._layers[key] = _layer_seconds(node, self._backends[str(name)], build)
            costs[str(name)] = self._layers[key]
        return costs

    def _best_mix(
        self, nodes: Sequence[Node[Layer]], costs: Sequence[dict[str, float]]
    ) -> Placement:
        """The cheapest path through the layers in order, if a switch moves all live tensors."""
        totals = {_CALLER: 0.0}
        trail = []
        for cost, nbytes in zip([*costs, {_CALLER: 0.0}], _live_bytes(nodes), strict=True):
            arrivals = {
                new: min((totals[old] + self._switch(old, new, nbytes), old) for old in totals)
                for new in cost
            }
            totals = {name: arrivals[name][0] + seconds for name, seconds in cost.items()}
            trail.append({name: old for name, (_, old) in arrivals.items()})
        path = [_CALLER]
        for came_from in reversed(trail[1:]):
            path.append(came_from[path[-1]])
        return tuple(reversed(path[1:]))

    def _switch(self, old: str, new: str, nbytes: int) -> float:
        """The seconds that it takes to go on with another backend."""
        if old == new:
            return 0.0
        source, target = self._memories[old], self._memories[new]
        if set(source) & set(target):
            return _SWITCH_SECONDS
        seconds = _SWITCH_SECONDS
        for factory in (source[0], target[0]):
            if factory not in self._transfers:
                self._transfers[factory] = _transfer_costs(factory)
            fixed, per_byte = self._transfers[factory]
            seconds += fixed + per_byte * nbytes
        return seconds


def _live_bytes(nodes: Sequence[Node[Layer]]) -> list[int]:
    """The bytes that are made and still wanted, before each node and after the last."""
    position = {node: index for index, node in enumerate(nodes)}
    values: set[Value] = {x for node in nodes for x in (*node.inputs, *node.outputs)}
    changes: Counter[int] = Counter()
    for value in values:
        if value.constant is None and value.users:
            changes[position.get(value.node, -1) + 1] += value.info.nbytes
            last = max(position.get(user, len(nodes)) for user in value.users)
            changes[last + 1] -= value.info.nbytes
    return list(itertools.accumulate(changes[index] for index in range(len(nodes) + 1)))


def _transfer_costs(factory: TensorHandleFactory) -> tuple[float, float]:
    """The seconds of one transfer to or from the host: a fixed part, and a part for each byte."""

    def one_way(nbytes: int) -> float:
        info = TensorInfo((nbytes,), DType.UINT8)
        host, other = HOST_MEMORY.allocate(info), factory.allocate(info)
        ways = partial(transfer, host, other), partial(transfer, other, host)
        return sum(map(_seconds, ways)) / 2

    fixed = one_way(1)
    return fixed, max(one_way(_PROBE_BYTES) - fixed, 0) / _PROBE_BYTES


def _layer_seconds(node: Node[Layer], backend: Backend, build: Build) -> float:
    """The time of the work alone, with no transfer. It is endless if the backend fails."""
    try:
        program = build(alone(node).graph, [backend])
        frame = Frame(program)
        for slot in program.inputs:
            frame.handle(slot).copy_in(_sample(slot.info))

        def run(count: int) -> None:
            for workload in frame.workloads * count:
                workload()
            frame.handle(program.outputs[0]).wait()

        # In a model, only the last layer of a partition is waited for.
        once = _seconds(lambda: run(1))
        count = min(int(_TIMING_SECONDS / _ROUNDS / once), 10)
        return once if count < 2 else _seconds(lambda: run(count)) / count
    except GraphirError:
        return math.inf


def _call_seconds(graph: Graph, backends: Sequence[Backend], build: Build) -> float:
    try:
        program = build(graph, backends)
        frame, arrays = Frame(program), [_sample(slot.info) for slot in program.inputs]
        return _seconds(lambda: frame.run(arrays))
    except GraphirError:
        return math.inf


def _sample(info: TensorInfo) -> Array:
    """Zero is the one index that is always in range."""
    return np.full(info.shape, 0.5 if info.dtype.is_float else 0, info.dtype.numpy)


def _seconds(work: Callable[[], object]) -> float:
    """The best of a few runs. The first, which may be cold, is never the only one."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < _ROUNDS and sum(times[1:]) < _TIMING_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return max(min(times), 1e-9)
