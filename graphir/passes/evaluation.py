"""Computes constant parts of a graph on `ref`."""

from graphir.backends import HOST_MEMORY, QueueDescriptor, TensorHandle, get_backend
from graphir.backends.handles import HostHandle
from graphir.errors import OpenSizeError, UnsupportedError
from graphir.graph import Graph, Node, Value
from graphir.graph.decomposing import decomposition
from graphir.graph.order import ancestors_first
from graphir.graph.sizing import symbols_needed
from graphir.graph.template import ValuesNeeded
from graphir.layers import Boundary, Constant, Input, Layer
from graphir.limits import LARGEST_DECIDING_INPUT, MOST_MADE_ELEMENTS
from graphir.tensor import Array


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
    constants = [graph.constant(data, x.info.quantization) for data, x in pairs]
    parts = decomposition(node.layer, constants, [y.info for y in node.outputs])
    if parts is None:
        raise UnsupportedError(f"layer {node.name!r} cannot be computed: ref {reason}")
    return list(map(Evaluator(), parts))


def follows_from_constants(value: Value) -> bool:
    """Whether it depends on no input, no open size and nothing that the run time drives."""
    pending, seen = [value.node], {value.node}
    while pending:
        node = pending.pop()
        if isinstance(node.layer, Constant):
            continue
        if isinstance(node.layer, Boundary) or symbols_needed(node):
            return False
        pending += (fresh := {x.node for x in node.inputs} - seen)
        seen |= fresh
    return True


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
        if (need := _what_is_missing(value, nodes)) is not None:
            raise need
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

    def could_know(self, value: Value) -> bool:
        """Whether it could give the data, for one call's sizes and inputs."""
        need = _what_is_missing(value, ancestors_first([value.node]))
        return not isinstance(need, UnsupportedError)


def _what_is_missing(value: Value, ancestors: list[Node[Layer]]) -> Exception | None:
    wanted = f"{value.name!r} must be known before the run"
    if names := [each.name for node in ancestors for each in symbols_needed(node)]:
        return OpenSizeError(f"{wanted}, but it depends on size {min(names)!r}", names)
    inputs = []
    for node in ancestors:
        layer = node.layer
        if not isinstance(layer, Boundary) or isinstance(layer, Constant):
            continue
        is_fed = isinstance(layer, Input) and layer.initial is None
        if not is_fed or node.output.info.size > LARGEST_DECIDING_INPUT:
            name = layer.name if isinstance(layer, Input) else node.name
            return UnsupportedError(f"{wanted}, but it depends on the data in {name!r}")
        inputs += [layer.name] if isinstance(layer, Input) else []
    return ValuesNeeded(inputs) if inputs else None
