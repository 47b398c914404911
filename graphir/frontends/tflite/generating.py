"""Operators that make a tensor from shapes and scalars."""

import math

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.ranges import stepped
from graphir.frontends.shapes import counted
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import BroadcastTo
from graphir.layers.base import broadcast_shapes
from graphir.limits import check_made
from graphir.passes.evaluation import follows_from_constants
from graphir.sizes import at_least
from graphir.tensor import DType, Shape, TensorInfo


def filled(op: Operator, like: TensorInfo, shape: Shape, number: float = 0) -> Value:
    """A tensor of `like`'s type in which every element stores `number`."""
    element = op.graph.constant(np.array(number, like.dtype), like.quantization)
    return op.add(BroadcastTo(shape=shape), element)


def positions(op: Operator, count: int, dtype: DType) -> Value:
    """0, 1, ..., count - 1."""
    if not at_least(count, 0):
        raise ShapeError(f"cannot make a range of {count} numbers")
    return counted(op.graph, count, dtype)


def _check_length(count: float) -> None:
    if not 0 <= count < math.inf:
        raise ShapeError(f"cannot make a range of {count} numbers")
    check_made("a range", math.ceil(count))


def _integer_output(op: Operator, numbers: int | Shape) -> Value:
    return op.graph.size_tensor(numbers, op.output().dtype)


@converts("SHAPE")
def shape(op: Operator) -> Value:
    return _integer_output(op, op.shape_of(0))


@converts("RANK")
def rank(op: Operator) -> Value:
    return _integer_output(op, len(op.shape_of(0)))


@converts("BROADCAST_ARGS")
def broadcast_args(op: Operator) -> Value:
    return _integer_output(op, broadcast_shapes(op.sizes(0), op.sizes(1)))


@converts("FILL")
def fill(op: Operator) -> Value:
    return op.add(BroadcastTo(shape=op.sizes(0)), op.input(1).reshape(()))


@converts("ZEROS_LIKE")
def zeros_like(op: Operator) -> Value:
    x = op.input()
    return filled(op, x.info, x.shape)


@converts("RANGE")
def range_(op: Operator) -> Value:
    first, last, stride = ends = [op.input(slot).reshape(()) for slot in range(3)]
    if not all(map(follows_from_constants, ends)):
        return stepped(first, last, stride, op.conversion.arithmetic)
    start, limit, step = map(op.conversion.evaluate, ends)
    if step == 0:
        raise ShapeError("a range cannot have steps of 0")
    with np.errstate(all="ignore"):
        span = limit - start if op.input(0).info.dtype.is_float else limit.item() - start.item()
        count = float(span / step)
    _check_length(count)
    # Floats are summed step by step, so that they round as in LiteRT.
    terms = np.full(math.ceil(count), step)
    terms[:1] = start
    return op.graph.constant(np.cumsum(terms, dtype=terms.dtype))
