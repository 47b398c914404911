"""Operators whose results have a size that comes from the data."""

from graphir.frontends.onnx.converting import Operator, converts
from graphir.graph import Value
from graphir.graph.selecting import coordinates, true_positions
from graphir.layers import Gather
from graphir.tensor import DType


@converts("NonZero")
def non_zero(op: Operator, x: Value) -> Value:
    positions = true_positions(op.cast(x, DType.BOOL), op.arithmetic.count)
    return coordinates(positions, x.shape or (1,), axis=0)


@converts("Compress")
def compress(op: Operator, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    condition.info.dims("N")
    source = x.reshape((x.info.size,)) if axis is None else x
    layer = Gather(axis=source.info.axis(axis or 0))
    return op.add(layer, source, true_positions(condition, op.arithmetic.count))
