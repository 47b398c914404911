"""Cuts a failing graph down to the least that still fails."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from graphir.errors import GraphirError
from graphir.graph import Graph, Node, Value
from graphir.layers import Input, Layer, Output
from graphir.passes.interpreter import every_tensor
from graphir.tensor import Array
from graphir.testing.comparing import computing_nodes

# Each trial compiles a graph, which can take a backend a second.
_MOST_TRIALS = 300


@attrs.frozen
class Example:
    graph: Graph
    inputs: Mapping[str, Array]


def shrunk(example: Example, fails: Callable[[Example], bool]) -> Example:
    """An example that fails too, from which no layer can be dropped and no axis halved."""
    candidates = _smaller(example)
    for _ in range(_MOST_TRIALS):
        if (candidate := next(candidates, None)) is None:
            break
        if fails(candidate):
            example, candidates = candidate, _smaller(candidate)
    return example


def _smaller(example: Example) -> Iterator[Example]:
    """Candidates, the boldest first. It stops at one that `ref` cannot compute either."""
    nodes = computing_nodes(example.graph)
    try:
        tensors = every_tensor(example.graph, example.inputs)
    except GraphirError:
        return
    span = len(nodes) // 2
    while span:
        for start in range(0, len(nodes), span):
            yield _part(nodes[:start] + nodes[start + span :], tensors)
        span //= 2
    for value in example.graph.inputs.values():
        for axis, size in enumerate(value.shape):
            if size > 1:
                half = np.take(tensors[value], range(size // 2), axis)
                # Many layers take no other size.
                with contextlib.suppress(GraphirError):
                    yield _part(nodes, {**tensors, value: half})


def _part(nodes: Sequence[Node[Layer]], tensors: Mapping[Value, Array]) -> Example:
    """A graph of these nodes alone. What the others made for them becomes an input."""
    graph, inputs, inside = Graph(), dict[str, Array](), set(nodes)
    twins: dict[Value, Value] = {}

    def source(value: Value) -> Value:
        data = tensors[value]
        if value.constant is not None:
            return graph.constant(data, value.info.quantization)
        inputs[name := f"x{len(inputs)}"] = data
        return graph.add(Input(name=name, info=value.info.with_shape(data.shape)), name=name)

    for node in nodes:
        twins |= {x: source(x) for x in dict.fromkeys(node.inputs) if x not in twins}
        twin = graph.add_node(node.layer, *(twins[x] for x in node.inputs), name=node.name)
        twins.update(zip(node.outputs, twin.outputs, strict=True))
    # An inner value stays one, so that layers still fuse as they did.
    ends = [y for n in nodes for y in n.outputs if not y.users or not inside.issuperset(y.users)]
    for index, y in enumerate(ends):
        graph.add_node(Output(name=f"y{index}"), twins[y])
    return Example(graph, inputs)
