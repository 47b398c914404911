"""The formula of each element-wise layer."""

import math
from collections.abc import Callable

from graphir.graph import Node
from graphir.kernel import functions as fn
from graphir.kernel.formula import Expr, constant, operand, select
from graphir.layers import Binary, Cast, Clip, Compare, Layer, Select, Unary
from graphir.tensor import DType

_UNARY: dict[str, Callable[[Expr, Unary], Expr]] = {
    "abs": lambda x, _: abs(x),
    "neg": lambda x, _: -x,
    "sign": lambda x, _: select(x > 0, 1, select(x < 0, -1, x)),
    "square": lambda x, _: x * x,
    "sqrt": lambda x, _: fn.sqrt(x),
    "rsqrt": lambda x, _: 1 / fn.sqrt(x),
    "reciprocal": lambda x, _: 1 / x,
    "floor": lambda x, _: fn.floor(x),
    "ceil": lambda x, _: -fn.floor(-x),
    "round": lambda x, _: fn.round_half_even(x),
    "exp": lambda x, _: fn.exp(x),
    "log": lambda x, _: fn.log(x),
    "erf": lambda x, _: fn.erf(x),
    "tanh": lambda x, _: fn.tanh(x),
    "sigmoid": lambda x, _: fn.sigmoid(x),
    "softplus": lambda x, _: fn.softplus(x),
    "leaky_relu": lambda x, layer: select(x < 0, x * layer.alpha, x),
    "elu": lambda x, layer: select(x < 0, fn.expm1(x) * layer.alpha, x),
    "hard_sigmoid": lambda x, layer: fn.clip(fn.multiply_add(x, layer.alpha, layer.beta), 0, 1),
    "hard_swish": lambda x, _: x * fn.clip(fn.multiply_add(x, 1 / 6, 0.5), 0, 1),
    "gelu": lambda x, _: x * fn.multiply_add(fn.erf(x * math.sqrt(0.5)), 0.5, 0.5),
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    "gelu_tanh": lambda x, _: (
        x * fn.sigmoid(x * math.sqrt(8 / math.pi) * fn.multiply_add(x * x, 0.044715, 1))
    ),
}

_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "maximum": fn.maximum,
    "minimum": fn.minimum,
    "pow": fn.power,
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "prelu": lambda x, slope: select(x < 0, x * slope, x),
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: ~x.equals(y),
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
}

_LOGICAL: dict[str, Callable[..., Expr]] = {
    "not": lambda x: ~x,
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: (x | y) & ~(x & y),
}

_SMALL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0: lambda x: constant(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
}


def elementwise_expression(node: Node[Layer]) -> Expr | None:
    """The node's result in terms of its inputs, or None if the language cannot say it."""
    if any(value.info.quantization for value in (*node.inputs, *node.outputs)):
        return None
    xs = [operand(position, value.info.dtype) for position, value in enumerate(node.inputs)]
    kinds = {x.dtype for x in xs}
    match node.layer:
        case Select():
            return select(*xs)
        case Cast(dtype=DType.FLOAT32) if not xs[0].dtype.is_float or kinds == {DType.FLOAT32}:
            return xs[0].cast(DType.FLOAT32)
        case Unary(function=name) | Binary(function=name) if kinds == {DType.BOOL}:
            return _LOGICAL[name](*xs)
        case _ if kinds != {DType.FLOAT32}:
            return None
        case Clip(low=low, high=high):
            return fn.clip(xs[0], low, high)
        case Unary(function=name) as layer if name in _UNARY:
            return _UNARY[name](xs[0], layer)
        case Binary(function="pow") if (exponent := _scalar(node, 1)) in _SMALL_POWERS:
            return _SMALL_POWERS[exponent](xs[0])
        case Binary(function=name) | Compare(function=name) if name in _BINARY:
            return _BINARY[name](*xs)
    return None


def _scalar(node: Node[Layer], slot: int) -> float:
    data = node.inputs[slot].constant
    return float(data.item()) if data is not None and data.size == 1 else math.nan
