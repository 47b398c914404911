"""Activations, arithmetic, comparisons and changes of type."""

import functools
import math

from graphir.errors import FileError, UnsupportedError
from graphir.frontends.tflite.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import Binary, Cast, Clip, Compare, FakeQuantize, Quantize, Select, Unary
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction

_UNARY: dict[str, UnaryFunction] = {
    "ABS": "abs",
    "CEIL": "ceil",
    "COS": "cos",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "NEG": "neg",
    "ROUND": "round",
    "RSQRT": "rsqrt",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
    "SQUARE": "square",
    "TANH": "tanh",
}
_CLIPS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}
_BINARY: dict[str, BinaryFunction] = {
    "ADD": "add",
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "DIV": "div",
    "FLOOR_DIV": "floor_div",
    "FLOOR_MOD": "floor_mod",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MUL": "mul",
    "POW": "pow",
    "PRELU": "prelu",
    "RIGHT_SHIFT": "shift_right",
    "SQUARED_DIFFERENCE": "squared_difference",
    "SUB": "sub",
}
_COMPARISONS: dict[str, Comparison] = {
    "EQUAL": "equal",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "NOT_EQUAL": "not_equal",
}


def _unary(op: Operator, function: UnaryFunction, alpha: float = 0.0) -> Value:
    return op.add(Unary(function=function, alpha=alpha, quantization=op.quantization), op.input())


@converts(*_UNARY)
def unary(op: Operator) -> Value:
    return _unary(op, _UNARY[op.kind])


@converts("ELU")
def elu(op: Operator) -> Value:
    return _unary(op, "elu", 1.0)


@converts("LEAKY_RELU")
def leaky_relu(op: Operator) -> Value:
    return _unary(op, "leaky_relu", op.option("alpha", 0.0))


@converts("GELU")
def gelu(op: Operator) -> Value:
    return _unary(op, "gelu_tanh" if op.option("approximate") else "gelu")


@converts(*_CLIPS)
def clip(op: Operator) -> Value:
    low, high = _CLIPS[op.kind]
    return op.add(Clip(low=low, high=high, quantization=op.quantization), op.input())


@converts(*_BINARY)
def binary(op: Operator) -> Value:
    layer = Binary(function=_BINARY[op.kind], quantization=op.quantization)
    # In a 16x8 model PRELU's slopes are weights, so they are int8.
    return op.activated(op.add(layer, op.input(0), op.widened(op.input(1))))


@converts("MAXIMUM", "MINIMUM")
def extreme(op: Operator) -> Value:
    layer = Binary(function="maximum" if op.kind == "MAXIMUM" else "minimum")
    return op.add(layer, op.codes(0), op.codes(1))


@converts("ADD_N")
def add_n(op: Operator) -> Value:
    return functools.reduce(Value.__add__, op.inputs())


@converts(*_COMPARISONS)
def compare(op: Operator) -> Value:
    layer = Compare(function=_COMPARISONS[op.kind], rounding="fixed_point")
    return op.add(layer, op.input(0), op.input(1))


@converts("SELECT", "SELECT_V2")
def select(op: Operator) -> Value:
    condition, x, y = op.input(0), op.codes(1), op.codes(2)
    if op.kind == "SELECT" and condition.info.rank == 1:  # It picks whole rows.
        condition = condition.reshape(condition.shape + (1,) * (x.info.rank - 1))
    return op.add(Select(), condition, x, y)


@converts("CAST")
def cast(op: Operator) -> Value:
    return op.add(Cast(dtype=op.output().dtype, quantization=op.quantization), op.input())


@converts("QUANTIZE")
def quantize(op: Operator) -> Value:
    output = op.output()
    if output.quantization is None:
        raise FileError(f"its output {output.name!r} has no quantization")
    x = op.input()
    if x.info.dtype == "int32":  # Only here does the scale of an int32 tensor count.
        source = op.subgraph.tensors[op.record.inputs[0]]
        x = op.add(Cast(dtype=source.dtype, quantization=source.quantization), x)
    return op.add(Quantize(dtype=output.dtype, quantization=output.quantization), x)


@converts("DEQUANTIZE")
def dequantize(op: Operator) -> Value:
    return op.as_float(op.input(), op.output().dtype)


@converts("DENSIFY")
def densify(op: Operator) -> Value:
    """Sparse tensors are expanded as the file is read."""
    return op.input()


@converts("FAKE_QUANT")
def fake_quant(op: Operator) -> Value:
    layer = FakeQuantize(
        low=op.option("min"),
        high=op.option("max"),
        bits=op.option("num_bits"),
        narrow_range=bool(op.option("narrow_range")),
    )
    return op.add(layer, op.input())


@converts("BITCAST")
def bitcast(op: Operator) -> Value:
    """The converter emits it to change the signedness of integers."""
    source, target = op.input().info.dtype, op.output().dtype
    if not (source.is_integer and target.is_integer and source.itemsize == target.itemsize):
        raise UnsupportedError(f"takes integers of one width, not {source} to {target}")
    return cast(op)
