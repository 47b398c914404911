"""Operators whose results follow from attributes and sizes."""

import numpy as np

from graphir.errors import FileError
from graphir.frontends.onnx.conversion import Floats, Ints, Operator, Sizes, converts
from graphir.frontends.ranges import stepped
from graphir.frontends.shapes import counted
from graphir.graph import Value
from graphir.layers import BroadcastTo
from graphir.tensor import Array, DType


@converts("Constant")
def constant(
    op: Operator,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    given = [op.constant(x) for x in (value, sparse_value) if x is not None]
    given += [op.constant(x, DType.FLOAT32) for x in (value_float, value_floats) if x is not None]
    given += [op.constant(x, DType.INT64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise FileError(f"needs one value, but has {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(op: Operator, shape: Sizes, *, value: Array | None = None) -> Value:
    fill = op.constant(np.float32(0) if value is None else value)
    return op.add(BroadcastTo(shape=shape), fill.reshape(()))


@converts("Shape")
def shape(op: Operator, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return op.graph.size_tensor(x.shape[start:end])


@converts("Size")
def size(op: Operator, x: Value) -> Value:
    return op.graph.size_tensor(x.info.size)


@converts("Range")
def arange(op: Operator, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return stepped(start.reshape(()), limit.reshape(()), delta.reshape(()), op.arithmetic)


@converts("EyeLike")
def eye_like(op: Operator, x: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    rows, columns = x.info.dims("HW")
    diagonals = counted(op.graph, columns) - counted(op.graph, rows)[:, None]
    return op.cast(op.compare("equal", diagonals, k), dtype or x.info.dtype)
