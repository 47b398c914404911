"""Functions of each element. They keep the order of axes that their first input has."""

import math

import numpy as np

from graphir.frontends.onnx_writing.writer import Laid, OnDemand, Writer, Written, writes
from graphir.graph import Node, Value
from graphir.layers import Binary, Cast, Clip, Compare, Layer, Select, Unary
from graphir.layers.composing import cast, unary
from graphir.layers.elementwise import Comparison
from graphir.passes.orders import Order, identity
from graphir.tensor import DType

# Those that are not listed have the same name, with a capital.
_OPERATORS = {
    "leaky_relu": "LeakyRelu",
    "hard_sigmoid": "HardSigmoid",
    "hard_swish": "HardSwish",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}


def _operator(function: str, dtype: DType) -> str:
    is_bitwise = function in ("not", "and", "or", "xor") and dtype is not DType.BOOL
    return "Bitwise" * is_bitwise + _OPERATORS.get(function, function.capitalize())


def _operands(node: Node[Layer], out: Writer) -> tuple[list[str], Order]:
    """The inputs, in an order of axes that as few as possible have to be brought into."""
    rank, plain = node.output.info.rank, identity(node.output.info.rank)
    shaped = [x for x in node.inputs if x.info.size != 1]
    orders = [order for x in shaped if (order := out.order(x))]
    order = orders[0] if orders and all(len(each) == rank for each in orders) else plain

    def name(x: Value) -> str:
        if order == plain or x not in shaped:
            return out.name(x)
        return out.name(x.reshape((*[1] * (rank - x.info.rank), *x.shape)), order)

    return list(map(name, node.inputs)), order


def _compare(function: Comparison, x: Value, y: Value | float) -> Value:
    return x.graph.add(Compare(function=function), *x.graph.operands(x, y, like=x))


def _select(condition: Value, x: Value, y: Value | float) -> Value:
    return x.graph.add(Select(), condition, *x.graph.operands(x, y, like=x))


@writes
def of_one(node: Node[Unary], out: Writer) -> Written:
    layer, (x,) = node.layer, node.inputs
    match function := layer.function:
        case "square":
            return x * x
        case "rsqrt":
            return unary("reciprocal", unary("sqrt", x))
        case "neg" if x.info.dtype.numpy.kind == "u":
            return 0 - x
    attributes: dict[str, object] = {}
    if function in ("leaky_relu", "elu", "hard_sigmoid"):
        attributes["alpha"] = float(layer.alpha)
    if function == "hard_sigmoid":
        attributes["beta"] = float(layer.beta)
    if function == "gelu_tanh":
        function, attributes["approximate"] = "gelu", "tanh"
    name, order = out.laid(x)
    return Laid(out.op(_operator(function, x.info.dtype), name, **attributes), order)


@writes
def clip(node: Node[Clip], out: Writer) -> Written:
    (name, order), dtype = out.laid(node.inputs[0]), node.output.info.dtype
    bounds = node.layer.low, node.layer.high
    if dtype.is_float and bounds == (0, math.inf):
        return Laid(out.op("Relu", name), order)
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        bounds = (
            min(max(bounds[0], limits.min), limits.max),
            max(min(bounds[1], limits.max), limits.min),
        )
    return Laid(out.op("Clip", name, *(out.constant(bound, dtype) for bound in bounds)), order)


@writes
def of_two(node: Node[Binary], out: Writer) -> Written:
    function, dtype = node.layer.function, node.output.info.dtype
    if (composed := _composed(node)) is not None:
        return composed
    (x, y), order = _operands(node, out)

    def plainly(y: str) -> str:
        if function.endswith("mod"):
            return out.op("Mod", x, y, fmod=int(function == "trunc_mod"))
        if function.startswith("shift"):
            return out.op("BitShift", x, y, direction=function.removeprefix("shift_").upper())
        return out.op("PRelu" if function == "prelu" else _operator(function, dtype), x, y)

    divisor = out.resolved(node.inputs[1]).constant
    if function == "floor_div":
        return Laid(out.floor_div(x, y, dtype), order)
    if dtype.is_integer and function.endswith(("div", "mod")) and (divisor is None or 0 in divisor):
        return Laid(out.guarded(y, dtype, plainly), order)
    return Laid(plainly(y), order)


def _composed(node: Node[Binary]) -> Value | None:
    """The functions that ONNX lacks, or has for fewer types or shapes."""
    (x, y), graph, dtype = node.inputs, node.graph, node.output.info.dtype
    match node.layer.function:
        case "squared_difference":
            return unary("square", x - y)
        case "prelu" if not dtype.is_float or x.shape != node.output.shape:
            return _select(_compare("less", x, 0), x * y, x)
        case "floor_div" if dtype.is_float:
            return unary("floor", x / y)
        case "floor_mod" if dtype.is_float:
            rest = graph.add(Binary(function="trunc_mod"), x, y)
            return _select(_compare("less", rest * unary("sign", y), 0), rest + y, rest)
        case "atan2":
            angle = _select(_compare("not_equal", x, 0), unary("atan", x / y), 0)
            turned = _select(_compare("less", x, 0), angle - math.pi, angle + math.pi)
            return _select(_compare("less", y, 0), turned, angle)
        case "shift_left" | "shift_right" if dtype.numpy.kind == "i":
            one = graph.constant(np.ones((), np.uint64))
            shifted = graph.add(Binary(function="shift_left"), one, cast(y, DType.UINT64))
            layer = Binary(function="mul" if node.layer.function == "shift_left" else "floor_div")
            return cast(graph.add(layer, cast(x, DType.INT64), cast(shifted, DType.INT64)), dtype)
    return None


@writes
def compare(node: Node[Compare], out: Writer) -> Written:
    if node.layer.function == "not_equal":
        return unary("not", _compare("equal", *node.inputs))
    names, order = _operands(node, out)
    return Laid(out.op(_operator(node.layer.function, DType.BOOL), *names), order)


@writes
def select(node: Node[Select], out: Writer) -> Written:
    names, order = _operands(node, out)
    return Laid(out.op("Where", *names), order)


@writes
def convert(node: Node[Cast], out: Writer) -> Written:
    (x,), target = node.inputs, node.layer.dtype
    if (source := x.info.dtype) is target:
        return x

    def write(order: Order) -> str:
        name = out.name(x, order)
        if not (source.is_float and target.is_integer and target.itemsize <= 2):
            return out.cast(name, source, target)
        # ONNX leaves floats beyond an integer's range undefined, and a narrow one is often left.
        limits = np.iinfo(target.numpy)
        bounds = (out.constant(bound, np.float32) for bound in (limits.min, limits.max))
        inside = out.op("Clip", out.cast(name, source, DType.FLOAT32), *bounds)
        return out.cast(inside, DType.FLOAT32, target)

    # Weights are stored in the order that their reader wants, and converted there.
    return OnDemand(write) if (order := out.order(x)) is None else Laid(write(order), order)
