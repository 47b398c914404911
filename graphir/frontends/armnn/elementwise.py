"""Functions of each element, and changes of type."""

from graphir.frontends.armnn.conversion import Operator, converts, real
from graphir.graph import Value
from graphir.layers import Binary, Cast, Clip, Compare, Unary
from graphir.layers.composing import unary
from graphir.layers.elementwise import BinaryFunction

_BINARY: dict[str, BinaryFunction] = {
    "Addition": "add",
    "Subtraction": "sub",
    "Multiplication": "mul",
    "Division": "div",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Prelu": "prelu",
}


@converts("Activation")
def activation(op: Operator) -> Value:
    x, a, b = op.input(), float(op["a"]), float(op["b"])
    match function := op["function"]:
        case "relu":
            return op.add(Clip(), x)
        case "bounded_relu":
            return op.add(Clip(low=min(a, b), high=a), x)
        case "linear":
            return real(x) * a + b
        case "tanh" if (a, b) != (1, 1):
            return unary("tanh", real(x) * b) * a
        case "leaky_relu" | "elu":
            return op.add(Unary(function=function, alpha=a), x)
    return op.add(Unary(function=function), x)


@converts("ElementwiseUnary", "Abs", "Floor", "Rsqrt")
def of_one(op: Operator) -> Value:
    return op.add(Unary(function=op.record.options.get("function", op.kind.lower())), op.input())


@converts("ElementwiseBinary", "LogicalBinary", *_BINARY)
def of_two(op: Operator) -> Value:
    return op.add(Binary(function=_BINARY.get(op.kind) or op["function"]), op.input(0), op.input(1))


@converts("Comparison", "Equal", "Greater")
def comparison(op: Operator) -> Value:
    layer = Compare(function=op.record.options.get("function", op.kind.lower()))
    return op.add(layer, op.input(0), op.input(1))


@converts("Quantize", "Dequantize")
def reencode(op: Operator) -> Value:
    """Every result is brought to its declared type, and that is all that these do."""
    return op.input()


@converts("Cast")
def cast(op: Operator) -> Value:
    return op.add(Cast(dtype=op.output().dtype, quantization=op.output().quantization), op.input())
