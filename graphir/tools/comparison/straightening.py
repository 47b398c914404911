"""Turns one call of a model with branches and loops into a plain graph, whose tensors can be read.

A branch becomes the way that the call takes, and a loop its first step. A loop's results, and
random numbers, are fed as inputs, and sizes from data have the values that they get on `ref`.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphir.errors import GraphError
from graphir.graph import Graph, Node, Value
from graphir.graph.sizing import add_twin, conditions_with, with_sizes
from graphir.layers import If, Input, Layer, Output, While
from graphir.passes.interpreter import every_tensor
from graphir.runtime.compiling.staging import is_driven
from graphir.sizes import Sizes
from graphir.tensor import Array


def straightened(
    graph: Graph, arrays: Mapping[str, Array], sizes: Sizes
) -> tuple[Graph, dict[str, Array]]:
    """The graph, whose outputs include those of each first step, and its new inputs."""
    if not any(map(is_driven, graph)):
        return graph, {}
    with contextlib.suppress(GraphError):
        return _Straightener(sizes).whole(graph, arrays, sizes)
    # Some layer cannot take an open size beside one that is now fixed.
    return _Straightener(()).whole(graph, arrays, sizes)


class _Straightener:
    def __init__(self, open_names: Collection[str]) -> None:
        self._open_names, self._graph = open_names, Graph()
        self._fed: dict[str, Array] = {}

    def whole(
        self, graph: Graph, arrays: Mapping[str, Array], sizes: Sizes
    ) -> tuple[Graph, dict[str, Array]]:
        self._add(graph, {}, arrays, sizes)
        return self._graph, self._fed

    def _add(
        self,
        graph: Graph,
        twins: dict[Value, Value],
        feed: Mapping[str, Array],
        sizes: Sizes,
        is_body: bool = False,
    ) -> None:
        """`twins` starts with the inputs, if this is a body."""
        known = dict(sizes)
        tensors = every_tensor(graph, feed, sizes=known)
        fixed = {name: size for name, size in known.items() if name not in self._open_names}
        self._graph.conditions += conditions_with(graph.conditions, fixed)
        for node in graph:
            if is_driven(node):
                inputs = [(twins[x], tensors[x]) for x in node.inputs]
                results = self._driven(node, inputs, known) or [
                    self._input(y, tensors[y], fixed) for y in node.outputs
                ]
                twins |= zip(node.outputs, results, strict=True)
            elif not (is_body and graph.is_port(node)):
                add_twin(self._graph, node, twins, fixed)

    def _driven(
        self, node: Node[Layer], inputs: Sequence[tuple[Value, Array]], sizes: Sizes
    ) -> list[Value]:
        """The node's results, unless they are to be fed."""
        layer = node.layer
        if isinstance(layer, If):
            (_, condition), *others = inputs
            return self._body(layer.then if condition.item() else layer.otherwise, others, sizes)
        if isinstance(layer, While) and inputs[0][1].item() > 0 and inputs[1][1].item():
            number = np.array(0, np.int64)
            first = self._input(next(iter(layer.body.inputs.values())), number, {}), number
            for value in self._body(layer.body, [first, *inputs[2:]], sizes):
                self._graph.add_node(Output(name=f"graphir.step/{len(self._graph)}"), value)
        return []

    def _body(
        self, body: Graph, inputs: Sequence[tuple[Value, Array]], sizes: Sizes
    ) -> list[Value]:
        twins = dict(zip(body.inputs.values(), (x for x, _ in inputs), strict=True))
        feed = dict(zip(body.inputs, (data for _, data in inputs), strict=True))
        self._add(body, twins, feed, sizes, is_body=True)
        return [twins[y] for y in body.outputs.values()]

    def _input(self, like: Value, data: Array, fixed: Sizes) -> Value:
        self._fed[name := f"graphir.fed/{len(self._fed)}"] = data
        return self._graph.add(Input(name=name, info=with_sizes(like.info, fixed)))
