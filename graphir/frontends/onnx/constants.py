"""Operators whose results are known, or chosen, while the graph is built."""

import math

import numpy as np

from graphir.errors import FileError, ShapeError
from graphir.frontends.onnx.converting import Floats, Ints, Operator, Results, converts
from graphir.frontends.onnx.program import Body
from graphir.graph import Value
from graphir.layers import BroadcastTo
from graphir.limits import check_made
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
def constant_of_shape(op: Operator, shape: Ints, *, value: Array | None = None) -> Value:
    fill = op.constant(np.float32(0) if value is None else value)
    return op.add(BroadcastTo(shape=shape), fill.reshape(()))


@converts("Shape")
def shape(op: Operator, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return op.constant(x.shape[start:end], DType.INT64)


@converts("Size")
def size(op: Operator, x: Value) -> Value:
    return op.constant(x.info.size, DType.INT64)


@converts("Range")
def arange(op: Operator, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ShapeError("its step is 0")
    count = max(math.ceil((last - first) / step), 0)
    check_made("a range", count)
    return op.constant((first + np.arange(count) * step).astype(start.dtype))


@converts("EyeLike")
def eye_like(op: Operator, x: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    rows, columns = x.info.dims("HW")
    check_made("a matrix", rows, columns)
    return op.constant(np.eye(rows, columns, k, bool), dtype or x.info.dtype)


@converts("If")
def branch(op: Operator, condition: bool, *, then_branch: Body, else_branch: Body) -> Results:
    return op.inline(then_branch if condition else else_branch)


@converts("OptionalHasElement")
def has_element(op: Operator, x: Value | None = None) -> Value:
    return op.constant(x is not None)
