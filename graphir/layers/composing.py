"""What decompositions are written with, beside the operators of a Value."""

from __future__ import annotations

import numpy.typing as npt

from graphir.layers.elementwise import Binary, BinaryFunction, Cast, Unary, UnaryFunction
from graphir.layers.wiring import Wire
from graphir.tensor import DType


def unary(function: UnaryFunction, x: Wire) -> Wire:
    return x.graph.add(Unary(function=function), x)


def binary(function: BinaryFunction, x: Wire, y: Wire | npt.ArrayLike) -> Wire:
    return x.graph.add(Binary(function=function), *x.graph.operands(x, y, like=x))


def cast(x: Wire, dtype: DType) -> Wire:
    return x if x.info.dtype is dtype else x.graph.add(Cast(dtype=dtype), x)


def widen(x: Wire) -> Wire:
    """Half precision as float32: a layer's inner sums and squares must not overflow it."""
    return cast(x, DType.FLOAT32) if x.info.dtype in (DType.FLOAT16, DType.BFLOAT16) else x
