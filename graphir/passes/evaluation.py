"""Computes constant parts of a graph on `ref`."""

from collections.abc import Callable, Mapping

from graphir.backends import HOST_MEMORY, QueueDescriptor, TensorHandle, get_backend
from graphir.backends.handles import HostHandle
from graphir.errors import UnsupportedError
from graphir.graph import Graph, Node, Value
from graphir.graph.order import ancestors_first
from graphir.layers import Constant, Input, Layer
from graphir.limits import MOST_MADE_ELEMENTS
from graphir.template import ValuesNeeded
from graphir.tensor import Array

# A model is compiled anew for each value of an input that decides a shape, which makes sense
# for sizes, axes and small weights, but not for data.
_LARGEST_DECIDING_INPUT = 1 << 16


def run_on_ref(node: Node[Layer], inputs: list[Array]) -> list[Array]:
    """The outputs of one node, given its inputs' data."""
    ref = get_backend("ref")
    if (reason := ref.why_not(node)) is not None:
        return _run_in_parts(node, inputs, reason)
    sources: list[TensorHandle] = [
        HostHandle(data, value.info) for data, value in zip(inputs, node.inputs, strict=True)
    ]
    results = [HOST_MEMORY.allocate(value.info) for value in node.outputs]
    ref.create_workload(QueueDescriptor(sources, [*results], None, node))()
    return [handle.array for handle in results]


def _run_in_parts(node: Node[Layer], inputs: list[Array], reason: str) -> list[Array]:
    graph, pairs = Graph(), zip(inputs, node.inputs, strict=True)
    parts = node.layer.decompose(*(graph.constant(data, x.info.quantization) for data, x in pairs))
    if parts is None:
        raise UnsupportedError(f"layer {node.name!r} cannot be computed: ref {reason}")
    return list(map(Evaluator(), [parts] if isinstance(parts, Value) else parts))


def every_tensor(
    graph: Graph,
    feed: Mapping[str, Array],
    adjust: Callable[[Value, Array], Array] = lambda value, data: data,
) -> dict[Value, Array]:
    """All that a graph computes in its first call. `adjust` may swap each result for another."""
    tensors: dict[Value, Array] = {}
    for node in graph:
        layer = node.layer
        if isinstance(layer, Constant):
            tensors[node.output] = layer.data
        elif isinstance(layer, Input):
            tensors[node.output] = feed[layer.name] if layer.initial is None else layer.initial
        elif node.outputs:
            results = run_on_ref(node, [tensors[x] for x in node.inputs])
            tensors.update(zip(node.outputs, map(adjust, node.outputs, results), strict=True))
    return tensors


class Evaluator:
    """Gives a frontend the data of values that decide shapes or parameters, while it builds.

    It remembers what it has computed, so use one for each graph.
    """

    def __init__(self) -> None:
        self._known: dict[Value, Array] = {}

    def __call__(self, value: Value) -> Array:
        """The stored numbers of `value`. Raises ValuesNeeded if they depend on graph inputs."""
        if (data := self._known.get(value, value.constant)) is not None:
            return data
        nodes = ancestors_first([value.node])
        inputs = {n.layer.name: n.layer for n in nodes if isinstance(n.layer, Input)}
        for name, layer in inputs.items():
            if layer.info.size > _LARGEST_DECIDING_INPUT or layer.initial is not None:
                raise UnsupportedError(
                    f"{value.name!r} must be known before the run, but it depends on the data "
                    f"in {name!r}"
                )
        if inputs:
            raise ValuesNeeded(inputs)
        size = sum(y.info.size for node in nodes if node.inputs for y in node.outputs)
        if size > MOST_MADE_ELEMENTS:
            raise UnsupportedError(
                f"{value.name!r} must be known before the run, but that takes tensors of "
                f"{size:,} elements; the limit is {MOST_MADE_ELEMENTS:,}"
            )
        for node in nodes:
            if isinstance(node.layer, Constant):
                self._known[node.output] = node.layer.data
            elif node.outputs[0] not in self._known:
                results = run_on_ref(node, [self._known[x] for x in node.inputs])
                self._known.update(zip(node.outputs, results, strict=True))
        return self._known[value]
