"""Rewrites a graph so that its caches are appended to where they lie.

Caches of one shape become a single stack, with room to spare along their axis. The graph takes the
stack and gives it back with the new rows written, and a stream binds the same memory to both ends.
The rows that were there stay as they are, so a step that fails has changed nothing.
"""

from collections import defaultdict

from graphir.graph import Graph, Node, Value
from graphir.graph.sizing import conditions_of, free_symbols, resized
from graphir.layers import (
    BroadcastTo,
    Compare,
    Concat,
    Gather,
    Input,
    Layer,
    Output,
    Pad,
    Range,
    ScatterElements,
    Select,
    Slice,
)
from graphir.layers.caching import Reuse
from graphir.layers.composing import cast
from graphir.runtime.compiling.staging import is_driven
from graphir.runtime.streams.carrying import Pairs
from graphir.runtime.streams.stacking import Stacking
from graphir.sizes import Evaluation, is_open, noting, symbol
from graphir.sizes.conditions import solution
from graphir.tensor import DType, TensorInfo


def stacked(graph: Graph, pairs: Pairs) -> tuple[Graph, list[Stacking]] | None:
    """None for a graph with loops or branches."""
    if any(map(is_driven, graph.dag)):
        return None
    if solved := solution(conditions_of(graph)):
        graph = resized(graph, solved)
    # What they ask of the capacity, the stream sees to.
    with noting():
        return graph, _stack_caches(graph, pairs)


def _stack_caches(graph: Graph, pairs: Pairs) -> list[Stacking]:
    inputs, outputs = graph.inputs, graph.outputs
    ends = {node.layer.name: node for node in graph.dag if isinstance(node.layer, Output)}
    is_static = not free_symbols(graph)
    alike: dict[tuple[TensorInfo, TensorInfo, int], list[str]] = defaultdict(list)
    for name, output in pairs.items():
        if output is None or name not in inputs or list(pairs.values()).count(output) > 1:
            continue
        past, present = inputs[name], outputs[output]
        if present is past:
            graph.discard([ends[output]])
        # A static graph stands for one length, and has nothing to gain from room to spare.
        elif is_static and past.shape != present.shape:
            continue
        elif (axis := _updated_axis(past, present.node)) is not None:
            alike[past.info, present.info, axis].append(name)
    stackings = []
    for number, ((_, after, axis), names) in enumerate(alike.items()):
        port, length = f"stream/caches{number}", after.shape[axis]
        capacity = None if is_static else f"{port}/capacity"
        room = length + 1 if capacity is None else symbol(capacity)
        shape = (*after.shape[:axis], room, *after.shape[axis + 1 :])
        stack = graph.add(Input(name=port, info=after.with_shape((len(names), *shape))), name=port)
        updated = []
        for at, name in enumerate(names):
            end = ends[str(pairs[name])]
            (present,) = end.inputs
            graph.discard([end])
            with graph.scope(present.node.name, present.node.origins):
                cache = _part(stack, 0, at, 1).reshape(shape)
                updated.append(_update(cache, axis, inputs[name], present).reshape((1, *shape)))
        whole = graph.add(Concat(axis=0), *updated, name=port)
        graph.add_node(Output(name=port), whole, name=port)
        stackings.append(Stacking(port, tuple(names), axis, Evaluation([length]), capacity))
    graph.prune()
    graph.discard([inputs[name].node for each in stackings for name in each.names])
    return stackings


def _updated_axis(past: Value, node: Node[Layer]) -> int | None:
    """The axis along which the node appends or writes rows to `past`, if that is what it does."""
    if past.info.quantization or not node.inputs or past in node.inputs[1:]:
        return None
    first = node.inputs[0]
    if isinstance(node.layer, Concat):
        return node.layer.axis if first is past and len(node.inputs) == 2 else None
    if not isinstance(node.layer, ScatterElements) or node.layer.reduction != "none":
        return None
    axis = node.layer.axis
    if (room := first.made_by(Pad)) and room.layer.mode == "constant" and first.sole_user:
        margins = [size for pair in room.layer.padding for size in pair]
        del margins[2 * axis + 1]
        first = room.inputs[0] if all(size == 0 for size in margins) else first
    return axis if first is past and past.sole_user else None


def _update(cache: Value, axis: int, past: Value, present: Value) -> Value:
    """Puts parts of the cache in the place of `past` and `present`, and returns all of it."""
    graph, node, length = cache.graph, present.node, present.shape[axis]
    new = node.inputs[-1]
    if isinstance(node.layer, Concat):
        rows = graph.add(Range(start=past.shape[axis], count=new.shape[axis]))
        places = rows.reshape((new.shape[axis], *[1] * (new.info.rank - 1 - axis)))
    else:
        places = _harmless(node.inputs[1], length)
    indices = graph.add(BroadcastTo(shape=new.shape), places)
    updated = graph.add(ScatterElements(axis=axis), graph.add(Reuse(), cache), indices, new)
    graph.replace(present, _part(updated, axis, 0, length))
    graph.replace(past, _part(cache, axis, 0, past.shape[axis]))
    return updated


def _harmless(indices: Value, length: int) -> Value:
    """An index that is out of range is still a fault, but writes to the first spare row."""
    graph = indices.graph
    given = cast(indices.node.inputs[0] if indices.made_by(BroadcastTo) else indices, DType.INT64)
    every = Range(count=length)
    rows = graph.add(every) if is_open(length) else graph.constant(every.numbers())
    checked = graph.add(Gather(axis=0), rows, given)
    is_row = graph.add(Compare(function="equal"), checked, given)
    is_from_end = graph.add(Compare(function="equal"), checked, given + length)
    spare = graph.add(Select(), is_from_end, *graph.operands(checked, length, like=checked))
    return graph.add(Select(), is_row, checked, spare)


def _part(x: Value, axis: int, start: int, size: int) -> Value:
    starts, sizes = [0] * x.info.rank, list(x.shape)
    starts[axis], sizes[axis] = start, size
    return x.graph.add(Slice(starts=tuple(starts), sizes=tuple(sizes), steps=(1,) * len(sizes)), x)
