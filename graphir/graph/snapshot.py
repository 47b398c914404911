"""Graphs and nodes cut loose from the reference cycles that hold a Graph together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from graphir.graph.dag import Graph
from graphir.graph.node import Node, Value
from graphir.layers import Input, Layer, Output
from graphir.layers.control import Control
from graphir.tensor import TensorInfo


class _Record(NamedTuple):
    name: str
    layer: Layer
    inputs: list[tuple[int, int]]
    """For each, the position of its node among the records, and its slot."""
    outputs: list[tuple[TensorInfo, str | None]]
    origins: tuple[str, ...]
    hint: str | None


class Snapshot:
    """An unplaced graph as a flat list, which pickles at any depth. Weights are shared."""

    def __init__(self, graph: Graph) -> None:
        self._metadata, self._conditions = dict(graph.metadata), list(graph.conditions)
        position = {node: index for index, node in enumerate(graph)}
        self._records = [
            _Record(
                node.name,
                _with_bodies(node.layer, Snapshot),
                [(position[x.node], x.slot) for x in node.inputs],
                [(y.info, y.label) for y in node.outputs],
                node.origins,
                node.hint,
            )
            for node in position
        ]

    def restore(self, graph: Graph) -> Graph:
        """Puts the recorded nodes in the place of all that `graph` holds, and returns it."""
        vars(graph).update(vars(Graph()), metadata=dict(self._metadata))
        graph.conditions = list(self._conditions)
        nodes: list[Node[Layer]] = []
        for name, layer, wiring, outputs, origins, hint in self._records:
            inputs = tuple(nodes[index].outputs[slot] for index, slot in wiring)
            layer = _with_bodies(layer, lambda body: body.restore(Graph()))
            nodes.append(node := Node(graph, name, layer, inputs, origins=origins, hint=hint))
            node.outputs = tuple(Value(node, slot, *each) for slot, each in enumerate(outputs))
            graph._insert(node)
        return graph


def _with_bodies(layer: Layer, change: Callable[[Any], Any]) -> Layer:
    if not isinstance(layer, Control):
        return layer
    return attrs.evolve(layer, **{name: change(body) for name, body in layer.bodies.items()})


def alone(node: Node[Layer]) -> Node[Layer]:
    """The node's twin in a graph of its own, which keeps no other layer's weights alive."""
    graph = Graph()
    twins: dict[Value, Value] = {}
    for x in dict.fromkeys(node.inputs):
        source = Input(name=str(len(twins)), info=x.info) if x.constant is None else x.node.layer
        twins[x] = graph.add(source, name=f"{node.name}/input")
        twins[x].label = x.name
    twin = attrs.evolve(node, graph=graph, inputs=tuple(twins[x] for x in node.inputs))
    twin.outputs = tuple(attrs.evolve(y, node=twin) for y in node.outputs)
    graph._insert(twin)
    for y in twin.outputs:
        graph.add_node(Output(name=str(y.slot)), y)
    return twin
