"""Picks the elements at which a mask holds, however many they turn out to be."""

from collections.abc import Callable

from graphir.graph.node import Value
from graphir.layers import BroadcastTo, Cast, Concat, CumSum, Reduce, ScatterElements, Select, Slice
from graphir.layers.elementwise import Binary
from graphir.layers.sizing import Range, ReadSizes
from graphir.tensor import DType, Shape


def read_count(total: Value, what: str = "count") -> int:
    """The size in a tensor of one integer, which the caller knows not to be negative."""
    size = total.graph.new_size(what)
    total.graph.add_node(ReadSizes(new_sizes=(size,)), total)
    return size


def true_positions(mask: Value, count_of: Callable[[Value], int]) -> Value:
    """Where the flattened mask holds, in order, as int64. Their number is a new size."""
    graph, length = mask.graph, mask.info.size
    flat = mask.reshape((length,))
    ones = graph.add(Cast(dtype=DType.INT32), flat)
    count = count_of(graph.add(Reduce(function="sum", axes=(0,)), ones))
    # Each position goes to its rank among the true ones, from 1. The false ones all go to 0.
    ranks = graph.add(CumSum(axis=0), ones)
    places = graph.add(Select(), flat, *graph.operands(ranks, 0, like=ranks))
    room = graph.add(BroadcastTo(shape=(count + 1,)), graph.size_tensor(0))
    ranked = graph.add(ScatterElements(axis=0), room, places, graph.add(Range(count=length)))
    return graph.add(Slice(starts=(1,), sizes=(count,), steps=(1,)), ranked)


def coordinates(positions: Value, shape: Shape, axis: int) -> Value:
    """A matrix with each flat position's index into each axis of `shape` along `axis`."""
    graph, parts = positions.graph, []
    for size in shape[:0:-1]:
        rest = graph.add(Binary(function="div"), *graph.operands(positions, size, like=positions))
        parts.append(positions - rest * size)
        positions = rest
    rows = [part[None] if axis == 0 else part[:, None] for part in (positions, *parts[::-1])]
    return graph.add(Concat(axis=axis), *rows) if parts else rows[0]
