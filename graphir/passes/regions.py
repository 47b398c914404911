"""A set of layers that change their order of axes together: what that costs, and doing it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import TypeAlias

from graphir.graph import Node, Value
from graphir.layers import Layer, Transpose
from graphir.passes.orders import Order, identity, inverse, moves_data, permute
from graphir.passes.reordering import Reordering
from graphir.sizes import typical
from graphir.tensor import Shape

Plans: TypeAlias = dict[Node[Layer], Reordering]
Move: TypeAlias = tuple[Value, Order]
"""A value, and a transpose of it."""
Cost: TypeAlias = tuple[int, int, int]
"""Transposes that move data, the elements that they move, and those that are only reshapes."""


class Region:
    """The planned layers, with the transposes on their borders.

    `transposed` holds the graph's transposes, so that each is made once. It is kept up to date.
    """

    def __init__(self, plans: Plans, transposed: dict[Move, Value]) -> None:
        self.plans = plans
        self._transposed = transposed
        self._restated: dict[Value, Value] = {}
        self._new_transposes: list[Node[Transpose]] = []

        reads = [(x, order) for node in plans for x, order in self._reads(node)]
        made = [node.output for node in plans]
        after = [user.output for y in made for user in y.users if isinstance(user.layer, Transpose)]
        before = [x for x, _ in reads if x.made_by(Transpose)]
        # A value that is broadcast, or read as it is, is wanted in its old form.
        unmoved = {x for x, order in reads if order is None or len(order) != x.info.rank}
        self._exits = [y for y in made if y in unmoved or self._has_outside_user(y, Transpose)]
        self._exits += [y for y in after if y in unmoved or self._has_outside_user(y)]
        dropped = {*after, *(x for x in before if not (x in unmoved or self._has_outside_user(x)))}

        moves = {self._move(x, order) for x, order in reads if order is not None}
        moves |= {self._move(y, identity(y.info.rank)) for y in self._exits}
        self.cost_before = _cost((x.shape, perm) for x, perm in map(_as_move, dropped))
        self.cost_after = _cost(
            (self._stored_shape(x, len(perm)), perm)
            for x, perm in moves
            if x.constant is None
            and (x.node in plans or (old := self._existing(x, perm)) is None or old in dropped)
        )

    def restate(self, seed: Node[Transpose]) -> tuple[list[Node[Layer]], list[Node[Transpose]]]:
        """Edits the graph. Returns the restated layers, and the transposes that are new."""
        graph = seed.graph
        twins = {}
        with graph.scope(seed.name, seed.origins) as added:
            for node in self._inputs_first():
                inputs = [
                    x if order is None else self._get(x, order) for x, order in self._reads(node)
                ]
                twin = twins[node] = graph.add_node(self.plans[node].layer, *inputs)
                twin.origins, twin.hint = node.origins, node.hint
                self._restated[node.output] = twin.output
            exits = {y: self._get(y, identity(y.info.rank)) for y in self._exits}
        replaced = [y.node for y in exits]
        for old, new in exits.items():
            graph.replace(old, new)
            new.label = new.label or old.label
        graph.prune([*replaced, *self.plans, *added])
        for node, twin in twins.items():
            graph.rename(twin, node.name)
        for transpose in self._new_transposes:
            source = transpose.inputs[0].node
            transpose.origins, transpose.hint = source.origins, source.hint
            graph.rename(transpose, f"{source.name}/transpose")
        return list(twins.values()), self._new_transposes

    def _reads(self, node: Node[Layer]) -> Iterator[tuple[Value, Order | None]]:
        return zip(node.inputs, self.plans[node].inputs, strict=True)

    def _has_outside_user(self, x: Value, *ignored: type[Layer]) -> bool:
        users = x.graph.dag.successors(x.node)
        return any(user not in self.plans and not isinstance(user.layer, ignored) for user in users)

    def _inputs_first(self) -> Iterator[Node[Layer]]:
        sources = {node: [_as_move(x)[0].node for x in node.inputs] for node in self.plans}
        return (node for node in TopologicalSorter(sources).static_order() if node in self.plans)

    def _move(self, x: Value, order: Order) -> Move:
        """How to get x in `order` once the region is restated, with one transpose at most."""
        if len(order) != x.info.rank:
            return x, order
        source, perm = _as_move(x)
        perm = permute(perm, order)
        if (plan := self.plans.get(source.node)) is not None:
            perm = permute(inverse(plan.output), perm)
        return source, perm

    def _stored_shape(self, x: Value, rank: int) -> Shape:
        plan = self.plans.get(x.node)
        if plan is None or rank != x.info.rank:
            return _padded(x.shape, rank)
        return permute(x.shape, plan.output)

    def _existing(self, x: Value, order: Order) -> Value | None:
        y = self._transposed.get((x, order))
        return y if y is not None and y.node in y.graph else None

    def _get(self, x: Value, order: Order) -> Value:
        source, perm = self._move(x, order)
        if len(order) == x.info.rank:
            source = self._restated.get(source, source)
        shape = _padded(source.shape, len(perm))
        if source.info.size == 1 and len(perm) > source.info.rank:
            return source
        if (data := source.constant) is not None:
            return x.graph.constant(data.reshape(shape).transpose(perm), source.info.quantization)
        if (y := self._existing(source, perm)) is None:
            y = self._transposed[source, perm] = source.reshape(shape).transpose(perm)
            if y is not source and (transpose := y.made_by(Transpose)):
                self._new_transposes.append(transpose)
        return y


def _as_move(x: Value) -> Move:
    transpose = x.made_by(Transpose)
    return (transpose.inputs[0], transpose.layer.perm) if transpose else (x, identity(x.info.rank))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _cost(transposes: Iterable[tuple[Shape, Order]]) -> Cost:
    real = [(shape, perm) for shape, perm in transposes if perm != identity(len(perm))]
    sizes = [typical(math.prod(shape)) for shape, perm in real if moves_data(shape, perm)]
    return len(sizes), sum(sizes), len(real) - len(sizes)
