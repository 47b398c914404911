"""Constant folding."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from graphir.backends import get_backend
from graphir.graph import Graph, Node, Value
from graphir.graph.sizing import symbols_needed
from graphir.layers import Boundary, BroadcastTo, Layer, Reshape, Slice, Transpose
from graphir.layers.sizing import FromSizes
from graphir.limits import MOST_MADE_ELEMENTS
from graphir.passes.evaluation import run_on_ref
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import Array

# Folding may always make this many elements. Beyond that it must not outgrow its inputs.
_FREE_ELEMENTS = 1 << 22
# How many elements folding may still add to each graph, all its layers together.
_ROOM: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()


def without_repeats(data: Array) -> Array:
    """A view that broadcasts to `data`: of size 1 along the axes on which that is stretched."""
    return _cut(data, (slice(None if stride else 1) for stride in data.strides))


@rule
def fold_constants(node: Node[Layer], edit: Rewriter) -> list[Value] | None:
    """Computes a layer whose inputs are all constant, or whose outputs are all empty."""
    if isinstance(node.layer, Boundary) or not node.outputs:
        return None
    if not (node.inputs or isinstance(node.layer, FromSizes)):
        return None
    is_known = all(x.constant is not None for x in node.inputs)
    if not all(y.info.is_static for y in node.outputs) or (is_known and symbols_needed(node)):
        return None
    results: list[Array] | None
    if not any(y.info.size for y in node.outputs):
        results = [np.empty(y.shape, y.info.dtype.numpy) for y in node.outputs]
    else:
        results = _evaluate(node)
    if results is None:
        return None
    pairs = zip(results, node.outputs, strict=True)
    return [edit.constant(data, y.info.quantization) for data, y in pairs]


def _evaluate(node: Node[Layer]) -> list[Array] | None:
    inputs = []
    for x in node.inputs:
        if (data := x.constant) is None:
            return None
        inputs.append(data)
    if inputs and (view := _view(node.layer, inputs[0])) is not None:
        return [view]
    most = max(_held(node.inputs), _FREE_ELEMENTS)
    if any(x.info.size > most for x in (*node.inputs, *node.outputs)):
        return None
    if isinstance(node.layer, Reshape):
        return [inputs[0].reshape(node.layer.shape)]
    if get_backend("ref").why_not(node) or not _claim_room(node):
        return None
    return run_on_ref(node, inputs)


def _claim_room(node: Node[Layer]) -> bool:
    """Whether the graph may hold the node's results, in place of the inputs that only it reads."""
    graph = node.graph
    if graph not in _ROOM:
        _ROOM[graph] = MOST_MADE_ELEMENTS + _held(y for each in graph for y in each.outputs)
    freed = _held({x for x in node.inputs if x.sole_user})
    if (room := _ROOM[graph] + freed - sum(y.info.size for y in node.outputs)) >= 0:
        _ROOM[graph] = room
    return room >= 0


def _held(values: Iterable[Value]) -> int:
    """How many elements the constants among these have in memory."""
    return sum(without_repeats(x.constant).size for x in values if x.constant is not None)


def _view(layer: Layer, data: Array) -> Array | None:
    """The layer's result in the memory of its input, if it is sure to need no copy."""
    if isinstance(layer, Transpose):
        return data.transpose(layer.perm)
    if isinstance(layer, BroadcastTo):
        return np.broadcast_to(data, layer.shape)
    if isinstance(layer, Slice):
        picks = zip(layer.starts, layer.steps, strict=True)
        rest = _cut(data, (slice(start, None, step) for start, step in picks))
        return _cut(rest, map(slice, layer.sizes))
    if isinstance(layer, Reshape) and not any(data.strides):
        return np.broadcast_to(data.flat[0], layer.shape)
    return None


def _cut(data: Array, slices: Iterable[slice]) -> Array:
    return np.asarray(data[tuple(slices)])
