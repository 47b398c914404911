"""Arithmetic, activations, comparisons and changes of type."""

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.nnapi.operation import RELU_BOUNDS, Operation, converter
from graphir.graph import Value
from graphir.layers import Binary, Cast, Clip, Compare, Dequantize, Quantize, Select, Unary
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction
from graphir.tensor import DType

_UNARY: dict[str, UnaryFunction] = {
    "ABS": "abs",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "NEG": "neg",
    "RSQRT": "rsqrt",
    "SIN": "sin",
    "SQRT": "sqrt",
    "TANH": "tanh",
}
_ARITHMETIC: dict[str, BinaryFunction] = {"ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div"}
_BINARY: dict[str, BinaryFunction] = {
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "POW": "pow",
    "PRELU": "prelu",
}
_COMPARISONS: dict[str, Comparison] = {
    "EQUAL": "equal",
    "NOT_EQUAL": "not_equal",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
}


@converter(*_UNARY, inputs=1)
def unary(op: Operation) -> Value:
    return op.add(Unary(function=_UNARY[op.name], quantization=op.quantization), op.tensor(0))


@converter("ELU", inputs=2)
def elu(op: Operation) -> Value:
    layer = Unary(function="elu", alpha=op.real(1), quantization=op.quantization)
    return op.add(layer, op.tensor(0))


@converter(*RELU_BOUNDS, inputs=1)
def relu(op: Operation) -> Value:
    low, high = RELU_BOUNDS[op.name]
    return op.add(Clip(low=low, high=high, quantization=op.quantization), op.tensor(0))


@converter(*_ARITHMETIC, inputs=3)
def arithmetic(op: Operation) -> Value:
    x, y, function = op.tensor(0), op.tensor(1), _ARITHMETIC[op.name]
    if function == "div" and x.info.dtype is DType.INT32:
        function = "floor_div"
    return op.activate(op.add(Binary(function=function, quantization=op.quantization), x, y), 2)


@converter(*_BINARY, inputs=2)
def binary(op: Operation) -> Value:
    layer = Binary(function=_BINARY[op.name], quantization=op.quantization)
    return op.add(layer, op.tensor(0), op.tensor(1))


@converter(*_COMPARISONS, inputs=2)
def compare(op: Operation) -> Value:
    return op.add(Compare(function=_COMPARISONS[op.name]), op.tensor(0), op.tensor(1))


@converter("SELECT", inputs=3)
def select(op: Operation) -> Value:
    return op.add(Select(quantization=op.quantization), *map(op.tensor, range(3)))


@converter("CAST", inputs=1)
def cast(op: Operation) -> Value:
    x, dtype = op.tensor(0), op.outputs[0].info.dtype
    if op.quantization is not None and x.info.quantization is None:
        # Android saturates the codes, where a Cast alone would wrap around.
        limits = np.iinfo(dtype.numpy)
        x = op.add(Clip(low=float(limits.min), high=float(limits.max)), x)
    return op.add(Cast(dtype=dtype, quantization=op.quantization), x)


@converter("QUANTIZE", inputs=1)
def quantize(op: Operation) -> Value:
    output = op.outputs[0].info
    if output.quantization is None:
        raise ShapeError(f"the output must be of a quantized type, not {output}")
    return op.add(Quantize(dtype=output.dtype, quantization=output.quantization), op.tensor(0))


@converter("DEQUANTIZE", inputs=1)
def dequantize(op: Operation) -> Value:
    return op.add(Dequantize(dtype=op.outputs[0].info.dtype), op.tensor(0))
