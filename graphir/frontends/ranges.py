"""Evenly spaced numbers, whose ends may come from sizes or from data."""

import math

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.shapes import counted
from graphir.frontends.size_arithmetic import SizeArithmetic
from graphir.graph import Value
from graphir.layers import Range
from graphir.layers.composing import cast, unary
from graphir.limits import check_made
from graphir.sizes import at_least, is_open, larger
from graphir.sizes.conditions import assumed
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType


def stepped(start: Value, limit: Value, step: Value, arithmetic: SizeArithmetic) -> Value:
    """From one scalar up to, but not including, another."""
    graph, dtype = start.graph, start.info.dtype
    known = [x.constant.item() for x in (start, limit, step) if x.constant is not None]
    if step.constant is not None and step.constant == 0:
        raise ShapeError("its step is 0")
    if len(known) == 3:
        first, last, stride = known
        check_made("a range", count := max(math.ceil((last - first) / stride), 0))
        return graph.constant((first + np.arange(count) * stride).astype(dtype))
    if dtype.is_float:
        first, last, stride = (cast(x, DType.FLOAT64) for x in (start, limit, step))
        (count,) = arithmetic.sizes(cast(unary("ceil", (last - first) / stride), DType.INT64))
        return cast(first + counted(graph, _at_least_0(count), DType.FLOAT64) * stride, dtype)
    (first,), (last,), (stride,) = map(arithmetic.sizes, (start, limit, step))
    if not at_least(abs(stride), 1):
        raise ShapeError("its step is 0")
    count = _at_least_0(ceil_div(last - first, stride))
    layer = Range(count=count, start=first, step=stride, dtype=dtype)
    return graph.add(layer) if is_open(count, first, stride) else graph.constant(layer.numbers())


def _at_least_0(count: int) -> int:
    return count if assumed(count) else larger(count, 0)
