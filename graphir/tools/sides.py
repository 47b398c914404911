"""One side of a comparison, and the tensors that can be read out of it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graphir.graph import Graph, Node, Value
from graphir.layers import Boundary, Input, Layer, Output
from graphir.tensor import Array
from graphir.tools.compiled import Compiled
from graphir.tools.costs import operations
from graphir.tools.layers import computed_nodes, is_glue, named_tensors


class Side:
    """A graph as its file has it, and one way to run it."""

    def __init__(self, graph: Graph, arrays: dict[str, Array], options: Mapping[str, Any]) -> None:
        self.graph, self._arrays, self._options = graph, arrays, options
        compiled = self._compiled(graph.copy(), arrays)
        self.layers = compiled.layers
        self.outputs = compiled.run()
        """Those of a run with nothing read out of it."""
        self._turns = {node: turn for turn, node in enumerate(computed_nodes(graph))}
        self._runners: dict[str, list[Node[Layer]]] = defaultdict(list)
        for layer in self.layers:
            for origin in layer.origins:
                self._runners[origin].append(compiled.graph[layer.name])
        # A layer for which nothing runs may be at work in the one before, as a Quantize is.
        for node in self._turns:
            if node.origins and not self.runners(node):
                sources = (x.node for x in node.inputs if x.node in self._turns)
                self._runners[node.origins[0]] = next(map(self.runners, sources), [])
        # To read a tensor from inside a fused layer would undo that, and test other kernels.
        self.visible = dict.fromkeys(filter(self._leaves_its_layer, named_tensors(graph).values()))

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
        # Backends pick other kernels for a model with open sizes, and this tells them.
        variant.template = self.graph.template
        return Compiled(variant, arrays, self._options)

    def _leaves_its_layer(self, value: Value) -> bool:
        mine = self.runners(value.node)
        # A transpose at a layer's edge may be folded into its neighbour, while its work is not.
        working = [node for node in mine if not is_glue(node)] or mine
        return any(not set(self.runners(user)).issuperset(working) for user in value.users)


def principal(nodes: Sequence[Node[Layer]]) -> Node[Layer]:
    """The one that does the most work."""
    return max(nodes, key=lambda node: (operations(node), not is_glue(node)))
