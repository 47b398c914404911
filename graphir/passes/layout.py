"""Moves transposes through the layers between them until they cancel.

A region is a connected set of layers that can all work in another order of axes. It is
restated as a whole, and only if that leaves fewer transposes around it. So branches, skip
connections and shared values need no rules of their own, and no graph gets worse.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from graphir.graph import Graph, Node, Value
from graphir.layers import Elementwise, Layer, Transpose
from graphir.passes.duplicates import merge_duplicates
from graphir.passes.merging import merge_transposes
from graphir.passes.orders import Order, identity, inverse, moves_data
from graphir.passes.regions import Plans, Region
from graphir.passes.reordering import reordering
from graphir.rewriting.rules import apply_rules

# A sweep takes linear time. Real models settle in two or three.
_MOST_SWEEPS = 8


def settle_layout(graph: Graph) -> None:
    """Leaves as few transposes as it can, on tensors as small as it can."""
    for _ in range(_MOST_SWEEPS):
        if not any(isinstance(node.layer, Transpose) for node in graph.dag):
            return
        apply_rules(graph, [merge_transposes])
        merge_duplicates(graph)
        if not _Sweep(graph).run():
            return


class _Sweep:
    """Looks at the regions on both sides of each transpose. It restates no layer twice."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.pending = deque(filter(None, (x.made_by(Transpose) for x in _values(graph))))
        self.transposed = {(node.inputs[0], node.layer.perm): node.output for node in self.pending}
        self.restated: set[Node[Layer]] = set()
        self.tried: set[tuple[Node[Layer], Order]] = set()

    def run(self) -> bool:
        while self.pending:
            seed = self.pending.popleft()
            if seed in self.graph and (region := self._better_region(seed)) is not None:
                layers, transposes = region.restate(seed)
                self.restated.update(layers)
                self.pending.extendleft(reversed(transposes))
        return bool(self.restated)

    def _better_region(self, seed: Node[Transpose]) -> Region | None:
        perm = seed.layer.perm
        for value, order in (seed.output, inverse(perm)), (seed.inputs[0], perm):
            region = Region(self._flood(value, order), self.transposed)
            if region.cost_after < region.cost_before:
                return region
        # At no cost, element-wise layers go before the transpose, where they can be fused.
        region = Region(self._elementwise_after(seed), self.transposed)
        return region if region.plans and region.cost_after <= region.cost_before else None

    def _flood(self, start: Value, start_order: Order) -> Plans:
        """The layers, upstream and downstream, that can follow `start` into another order."""
        plans: Plans = {}
        pending, seen = deque([(start, start_order)]), {start}
        costly = moves_data(start.shape, start_order)
        while pending:
            value, order = pending.popleft()
            for node in (value.node, *value.users):
                if node in plans or node in self.restated or (node, order) in self.tried:
                    continue
                if (plan := reordering(node, value, order)) is None:
                    continue
                plans[node] = plan
                sides = zip((*node.inputs, node.output), (*plan.inputs, plan.output), strict=True)
                for near, its_order in sides:
                    if its_order is None or len(its_order) != near.info.rank:
                        continue
                    self.tried.add((node, its_order))
                    # Where a reshape can change the order, the two sides are free to differ.
                    tied = near.constant is None and moves_data(near.shape, its_order) == costly
                    if tied and near not in seen and its_order != identity(len(its_order)):
                        seen.add(near)
                        pending.append((near, its_order))
        return plans

    def _elementwise_after(self, seed: Node[Transpose]) -> Plans:
        """The element-wise layers that depend on nothing but `seed` and constants."""
        plans: Plans = {}
        order = inverse(seed.layer.perm)
        reached, pending = {seed.output}, [seed.output]
        while pending:
            value = pending.pop()
            for node in value.users:
                if (
                    not isinstance(node.layer, Elementwise)
                    or node in plans
                    or node in self.restated
                ):
                    continue
                ready = all(x in reached or x.constant is not None for x in node.inputs)
                if ready and (plan := reordering(node, value, order)) is not None:
                    plans[node] = plan
                    reached.add(node.output)
                    pending.append(node.output)
        return plans


def _values(graph: Graph) -> Iterator[Value]:
    return (value for node in graph for value in node.outputs)
