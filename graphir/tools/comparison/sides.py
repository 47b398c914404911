"""One side of a comparison, and the tensors that can be read out of it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from graphir.graph import Graph, Node, Value
from graphir.layers import Boundary, Input, Layer, Output
from graphir.sizes import Sizes, substituted, typical
from graphir.tensor import Array, Shape
from graphir.tools.comparison.straightening import straightened
from graphir.tools.compiled import Compiled
from graphir.tools.costs import operations
from graphir.tools.layers import computed_nodes, is_glue, named_tensors
from graphir.tools.subject import Subject


class Call(NamedTuple):
    """The layers that one call goes through, as a graph with no branch and no loop."""

    graph: Graph
    sizes: Sizes
    fed: Mapping[str, Array]
    """The inputs that it takes beside the model's."""
    is_straightened: bool

    @staticmethod
    def of(subject: Subject) -> "Call":
        graph, sizes = subject.graph()
        straight, fed = straightened(graph, subject.arrays, sizes)
        return Call(straight, sizes, fed, straight is not graph)


class Side:
    """A graph as its file has it, and one way to run it."""

    def __init__(self, subject: Subject, call: Call, options: Mapping[str, Any]) -> None:
        self.graph, self._subject, self._call, self._options = call.graph, subject, call, options
        compiled = whole = Compiled(subject, options)
        self.is_driven = call.is_straightened
        if self.is_driven:
            compiled = self._compiled(self.graph.copy(), {})
        self.layers, self.outputs = whole.layers, whole.results
        """Those of a run with nothing read out of it."""
        self._turns = {node: turn for turn, node in enumerate(computed_nodes(self.graph))}
        self._runners: dict[str, list[Node[Layer]]] = defaultdict(list)
        for layer in compiled.layers:
            for origin in layer.origins:
                self._runners[origin].append(compiled.nodes[layer.name])
        # A layer for which nothing runs may be at work in the one before, as a Quantize is.
        for node in self._turns:
            if node.origins and not self.runners(node):
                sources = (x.node for x in node.inputs if x.node in self._turns)
                self._runners[node.origins[0]] = next(map(self.runners, sources), [])
        # To read a tensor from inside a fused layer would undo that, and test other kernels.
        self.visible = dict.fromkeys(
            filter(self._leaves_its_layer, named_tensors(self.graph).values())
        )

    def read(self, values: Sequence[Value], stand_ins: Sequence[Array] = ()) -> list[Array]:
        """Runs the model for these tensors. With `stand_ins`, their users read those instead."""
        graph, arrays = self.graph.copy(), dict[str, Array]()
        for number, original in enumerate(values):
            name, value = f"graphir.diff/{number}", graph[original.node.name].outputs[original.slot]
            if stand_ins:
                users = [user for user in value.users if not isinstance(user.layer, Output)]
                graph.replace(value, graph.add(Input(name=name, info=value.info)), users)
                arrays[name] = stand_ins[number]
            graph.add_node(Output(name=name), value)
        results = self._compiled(graph, arrays).results
        return list(results.values())[len(self.graph.outputs) :]

    def shape(self, value: Value) -> Shape:
        """In this call."""
        return tuple(substituted(size, self._call.sizes) for size in value.shape)

    def makers(self, value: Value, known: Collection[Value]) -> list[Node[Layer]]:
        """The layers that compute `value` from the `known` tensors."""

        found, pending = set(), [value.node]
        while pending:
            if (node := pending.pop()) not in found and node in self._turns:
                found.add(node)
                pending += [x.node for x in node.inputs if x not in known]
        return sorted(found, key=self._turns.__getitem__)

    def runners(self, node: Node[Layer]) -> list[Node[Layer]]:
        """The compiled nodes that do the work of one of the graph's."""
        origins = () if isinstance(node.layer, Boundary) else node.origins
        return [runner for origin in origins for runner in self._runners[origin]]

    def _compiled(self, variant: Graph, arrays: Mapping[str, Array]) -> Compiled:
        subject = self._subject.variant(variant, self._call.sizes, {**self._call.fed, **arrays})
        return Compiled(subject, self._options)

    def _leaves_its_layer(self, value: Value) -> bool:
        mine = self.runners(value.node)
        # A transpose at a layer's edge may be folded into its neighbour, while its work is not.
        working = [node for node in mine if not is_glue(node)] or mine
        return any(not set(self.runners(user)).issuperset(working) for user in value.users)


def principal(nodes: Sequence[Node[Layer]]) -> Node[Layer]:
    """The one that does the most work."""
    return max(nodes, key=lambda node: (typical(operations(node)), not is_glue(node)))
