"""The two sides of a comparison: which tensors each can show, and which of those correspond."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from graphir.graph import Graph, Node, Value
from graphir.graph.dag import ancestors_first
from graphir.layers import Boundary, Input, Layer, Output
from graphir.tensor import Array
from graphir.tools.compiled import Compiled
from graphir.tools.costs import operations
from graphir.tools.layers import computed_nodes, is_glue, named_tensors

Pair: TypeAlias = tuple[Value, Value]


class Side:
    """A graph as its file has it, and one way to run it."""

    def __init__(self, graph: Graph, arrays: dict[str, Array], options: Mapping[str, Any]) -> None:
        self.graph, self._arrays, self._options = graph, arrays, options
        compiled = self._compiled(graph.copy(), arrays)
        self.layers = compiled.layers
        self.outputs = compiled.run()
        """Those of a run with nothing read out of it."""
        self._computed = set(computed_nodes(graph))
        self._runners: dict[str, set[int]] = defaultdict(set)
        for number, layer in enumerate(self.layers):
            for origin in layer.origins:
                self._runners[origin].add(number)
        # To read a tensor from inside a fused layer would undo that, and test other kernels.
        self.visible = [v for v in named_tensors(graph).values() if self._leaves_its_layer(v)]

    def read(self, values: Sequence[Value], stand_ins: Sequence[Array] = ()) -> list[Array]:
        """Runs the model for these tensors. With `stand_ins`, their users read those instead."""
        graph, arrays = self.graph.copy(), dict(self._arrays)
        for number, original in enumerate(values):
            name, value = f"graphir.diff/{number}", graph[original.node.name].outputs[original.slot]
            if stand_ins:
                users = [user for user in value.users if not isinstance(user.layer, Output)]
                graph.replace(value, graph.add(Input(name=name, info=value.info)), users)
                arrays[name] = stand_ins[number]
            graph.add_node(Output(name=name), value)
        results = self._compiled(graph, arrays).run()
        return list(results.values())[len(self.outputs) :]

    def makers(self, value: Value, known: Collection[Value]) -> list[Node[Layer]]:
        """The layers that compute `value` from the `known` tensors."""

        def is_between(node: Node[Layer]) -> bool:
            unknown = node is value.node or not any(each in known for each in node.outputs)
            return unknown and node in self._computed

        return ancestors_first([value.node], is_between)

    def backends(self, node: Node[Layer]) -> list[str]:
        numbers = sorted(n for origin in node.origins for n in self._runners[origin])
        return list(dict.fromkeys(self.layers[number].backend for number in numbers))

    def _compiled(self, variant: Graph, arrays: Mapping[str, Array]) -> Compiled:
        # Backends pick other kernels for a model with open sizes, and this tells them.
        variant.template = self.graph.template
        return Compiled(variant, arrays, self._options)

    def _leaves_its_layer(self, value: Value) -> bool:
        def runners(node: Node[Layer]) -> set[int]:
            origins = () if isinstance(node.layer, Boundary) else node.origins
            return {number for origin in origins for number in self._runners[origin]}

        mine = runners(value.node)
        return bool(mine) and any(mine.isdisjoint(runners(user)) for user in value.users)


def principal(nodes: Sequence[Node[Layer]]) -> Node[Layer]:
    """The one that does the most work."""
    return max(nodes, key=lambda node: (operations(node), not is_glue(node)))


def pair_by_name(first: Side, second: Side) -> list[Pair]:
    """In the order of the second side."""
    named = {value.name: value for value in first.visible}
    pairs = [(named[value.name], value) for value in second.visible if value.name in named]
    return [(ours, theirs) for ours, theirs in pairs if ours.shape == theirs.shape]


def pair_across_files(first: Side, second: Side) -> list[Pair]:
    """By name, and then by lining up the remaining layers' kinds and shapes."""
    partners = {theirs: ours for ours, theirs in pair_by_name(first, second)}
    taken = {*partners, *partners.values()}

    def keys(side: Side) -> list[Hashable]:
        known = set(side.visible)
        return [
            v.name if v in taken else (principal(side.makers(v, known)).layer.kind, v.shape)
            for v in side.visible
        ]

    matcher = difflib.SequenceMatcher(None, keys(first), keys(second), autojunk=False)
    for ours, theirs, count in matcher.get_matching_blocks():
        runs = second.visible[theirs : theirs + count], first.visible[ours : ours + count]
        partners.update(zip(*runs, strict=True))
    return [(partners[value], value) for value in second.visible if value in partners]
