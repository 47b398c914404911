"""The graph that the quantizer works on."""

from collections.abc import Sequence
from typing import Any

import attrs

from graphir.frontends.guessed_sizes import reopened
from graphir.frontends.loading import load
from graphir.graph import Graph
from graphir.layers.control import Control
from graphir.passes import Pass
from graphir.sizes import is_open
from graphir.tensor import TensorInfo
from graphir.tools.quantizer.progress import Progress


def editable_graph(model: Any) -> Graph:
    """A graph of its own, from a Graph or from whatever `load` takes."""
    return reopened(model if isinstance(model, Graph) else load(model)).copy()


def input_infos(graph: Graph) -> dict[str, TensorInfo]:
    """With None for each open size."""
    shapes: dict[str, list[Any]] = {
        name: [None if is_open(size) else size for size in x.shape]
        for name, x in graph.inputs.items()
    }
    return {name: x.info.with_shape(shapes[name]) for name, x in graph.inputs.items()}


def optimised_with_bodies(graph: Graph, passes: Sequence[Pass], progress: Progress) -> list[Graph]:
    """Runs the passes. Returns the graph, and then its bodies, which become its own."""
    graphs = [graph]
    for current in graphs:
        for each in progress.through("Optimising", passes):
            each(current)
        for node in current:
            if isinstance(node.layer, Control):
                bodies: dict[str, Any] = {n: body.copy() for n, body in node.layer.bodies.items()}
                node.layer = attrs.evolve(node.layer, **bodies)
                graphs += bodies.values()
    return graphs
