"""Questions that many rules ask about values."""

from typing import Any

from graphir.graph import Node, Value
from graphir.layers import Binary, Unary
from graphir.tensor import DType


def is_wide_float(x: Value) -> bool:
    """Whether arithmetic on x may be regrouped. Half precision would overflow, or lose digits."""
    return x.info.dtype in (DType.FLOAT32, DType.FLOAT64)


def is_per_channel(x: Value) -> bool:
    return x.info.quantization is not None and x.info.quantization.axis is not None


def scalar(x: Value) -> float | None:
    """The number in a constant that has one element and is not quantized."""
    if x.constant is None or x.info.size != 1 or x.info.quantization is not None:
        return None
    return float(x.constant.item())


def applied(x: Value, function: str) -> Node[Any] | None:
    """The Unary or Binary node that makes x, if it computes `function`."""
    layer = x.node.layer
    return x.node if isinstance(layer, Unary | Binary) and layer.function == function else None


def either_order(node: Node[Any]) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    """Both ways to read the operands of a commutative node."""
    x, y = node.inputs
    return (x, y), (y, x)


def with_scalar(x: Value, function: str) -> tuple[Value, float] | None:
    """(y, c), if x is the commutative `function` of y and a scalar c, and has the shape of y."""
    if (node := applied(x, function)) is not None:
        for operand, other in either_order(node):
            if (number := scalar(other)) is not None and operand.shape == x.shape:
                return operand, number
    return None


def is_read_once(x: Value) -> bool:
    """Whether x feeds one input of one node."""
    user = x.sole_user
    return user is not None and x.graph.dag.number_of_edges(x.node, user) == 1
