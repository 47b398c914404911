"""What decompositions are written with, beside the operators of a Value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphir.layers.elementwise import Binary, BinaryFunction, Cast, Unary, UnaryFunction
from graphir.tensor import DType

if TYPE_CHECKING:
    from graphir.graph import Operand, Value


def unary(function: UnaryFunction, x: Value) -> Value:
    return x.graph.add(Unary(function=function), x)


def binary(function: BinaryFunction, x: Value, y: Operand) -> Value:
    return x.graph.add(Binary(function=function), *x.graph.operands(x, y, like=x))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.info.dtype is dtype else x.graph.add(Cast(dtype=dtype), x)


def widen(x: Value) -> Value:
    """Half precision as float32: a layer's inner sums and squares must not overflow it."""
    return cast(x, DType.FLOAT32) if x.info.dtype in (DType.FLOAT16, DType.BFLOAT16) else x
