"""Operators that pick or place elements by indices that arrive as a tensor."""

import math
from typing import Literal

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, Size, converts
from graphir.frontends.shapes import along, counted, stood_along, with_new_axis
from graphir.graph import Value
from graphir.layers import (
    BroadcastTo,
    Gather,
    GatherElements,
    GatherNd,
    ScatterElements,
    ScatterNd,
    TopK,
)
from graphir.layers.indexing import ScatterReduction
from graphir.sizes import same_shape
from graphir.tensor import DType


@converts("Gather")
def gather(op: Operator, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.info.axis(axis)
    if indices.constant is not None and not indices.shape and indices.info.dtype.is_integer:
        return along(x, axis, indices.constant.item())
    return op.add(Gather(axis=axis), x, indices)


@converts("GatherElements")
def gather_elements(op: Operator, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return op.add(GatherElements(axis=x.info.axis(axis)), x, indices)


@converts("GatherND")
def gather_nd(op: Operator, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return op.add(GatherNd(batch_dims=batch_dims), x, indices)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    op: Operator,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: ScatterReduction = "none",
) -> Value:
    return op.add(ScatterElements(axis=x.info.axis(axis), reduction=reduction), x, indices, updates)


@converts("ScatterND")
def scatter_nd(
    op: Operator, x: Value, indices: Value, updates: Value, *, reduction: ScatterReduction = "none"
) -> Value:
    return op.add(ScatterNd(reduction=reduction), x, indices, updates)


@converts("TensorScatter")
def tensor_scatter(
    op: Operator,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = cache.info.axis(axis)
    at = counting(op, update.shape[axis], axis, cache.info.rank)
    if starts is not None:
        at = at + stood_along(starts, 0, cache.info.rank)
    if mode == "circular":
        at = op.binary("floor_mod", at, cache.shape[axis])
    indices = op.add(BroadcastTo(shape=update.shape), at)
    return op.add(ScatterElements(axis=axis), cache, indices, update)


@converts("TopK")
def top_k(
    op: Operator, x: Value, k: Size, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    layer = TopK(k=k, axis=x.info.axis(axis), largest=largest, dtype=DType.INT64)
    return op.graph.add_node(layer, x).outputs


@converts("OneHot")
def one_hot(op: Operator, indices: Value, depth: float, values: Value, *, axis: int = -1) -> Value:
    rank, count = indices.info.rank + 1, math.trunc(depth)
    if not -rank <= axis < rank or count < 1 or values.shape != (2,):
        raise ShapeError(f"cannot add axis {axis} of {count} {values.info} to {indices.shape}")
    axis %= rank
    wanted = with_new_axis(op.cast(indices, DType.INT64), axis)
    if op.call.opset >= 11:
        wanted = op.select(op.compare("less", wanted, 0), wanted + count, wanted)
    is_hot = op.compare("equal", wanted, counting(op, count, axis, rank))
    return op.select(is_hot, values[1], values[0])


@converts("ReverseSequence")
def reverse_sequence(
    op: Operator,
    x: Value,
    lengths: Value,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Value:
    if batch_axis == time_axis or not same_shape(lengths.shape, [x.shape[x.info.axis(batch_axis)]]):
        raise ShapeError(f"needs a length for each index of axis {batch_axis} of {x.shape}")
    steps = counting(op, x.shape[time_axis], time_axis, x.info.rank)
    ends = stood_along(lengths, batch_axis, x.info.rank)
    sources = op.select(op.compare("less", steps, ends), ends - 1 - steps, steps)
    return op.add(GatherElements(axis=time_axis), x, op.add(BroadcastTo(shape=x.shape), sources))


def counting(op: Operator, count: int, axis: int, rank: int) -> Value:
    """0, 1, 2... along one axis of a tensor that broadcasts."""
    return stood_along(counted(op.graph, count), axis, rank)
