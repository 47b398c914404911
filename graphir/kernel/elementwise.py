"""The formula of each element-wise layer."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphir.graph import Node
from graphir.kernel import functions as fn
from graphir.kernel import integers, periodic
from graphir.kernel.casts import convert, stored_number, widen
from graphir.kernel.formula import Expr, operand, select
from graphir.kernel.quantized import tables
from graphir.kernel.quantized.codes import Encoding, dequantize, has_one_scale, quantize
from graphir.kernel.quantized.elementwise import compared, exact_codes, quick_codes
from graphir.layers import (
    Binary,
    Cast,
    Clip,
    Compare,
    Dequantize,
    FakeQuantize,
    Layer,
    Quantize,
    Select,
    Unary,
)
from graphir.layers.base import Rounding
from graphir.tensor import DType, TensorInfo

ELEMENTWISE_LAYERS = (
    Unary,
    Binary,
    Clip,
    Compare,
    Select,
    Cast,
    Quantize,
    Dequantize,
    FakeQuantize,
)

_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "abs": abs,
    "neg": operator.neg,
    "not": operator.invert,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -x.like(1), x)),
    "square": lambda x: x * x,
    "sqrt": fn.sqrt,
    "rsqrt": lambda x: 1 / fn.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "floor": fn.floor,
    "ceil": lambda x: -fn.floor(-x),
    "round": fn.round_half_even,
    "exp": fn.exp,
    "log": fn.log,
    "erf": fn.erf,
    "sigmoid": fn.sigmoid,
    "softplus": fn.softplus,
    "hard_swish": lambda x: x * fn.clip(fn.multiply_add(x, 1 / 6, 0.5), 0, 1),
    "gelu": lambda x: x * fn.normal_cdf(x),
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    "gelu_tanh": lambda x: (
        x * fn.sigmoid(x * math.sqrt(8 / math.pi) * fn.multiply_add(x * x, 0.044715, 1))
    ),
    "sin": periodic.sin,
    "cos": periodic.cos,
    "tan": periodic.tan,
    "asin": periodic.asin,
    "acos": periodic.acos,
    "atan": periodic.atan,
    "sinh": fn.sinh,
    "cosh": fn.cosh,
    "tanh": fn.tanh,
    "asinh": fn.asinh,
    "acosh": fn.acosh,
    "atanh": fn.atanh,
}

_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "maximum": fn.maximum,
    "minimum": fn.minimum,
    "pow": fn.power,
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "prelu": lambda x, slope: select(x < 0, x * slope, x),
    "floor_div": lambda x, y: fn.floor(x / y),
    "floor_mod": periodic.floor_mod,
    "trunc_mod": periodic.trunc_mod,
    "atan2": periodic.atan2,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "equal": Expr.equals,
    "not_equal": lambda x, y: ~x.equals(y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

_INTEGER_BINARY = _BINARY | {
    "div": integers.divide,
    "pow": integers.power,
    "floor_div": integers.floor_divide,
    "floor_mod": integers.floor_mod,
    "trunc_mod": integers.trunc_mod,
    "shift_left": integers.shift_left,
    "shift_right": integers.shift_right,
}


def _root(x: Expr) -> Expr:
    """x ** 0.5, which unlike the square root is positive for minus zero and minus infinity."""
    return select(x.equals(-math.inf), math.inf, abs(fn.sqrt(x)))


_USUAL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
    -0.75: lambda x: 1 / (_root(x) * fn.sqrt(_root(x))),
}


def elementwise_expression(node: Node[Layer], exact: bool = True) -> Expr | None:
    """The node's result in terms of its inputs alone, or None if it needs other data too."""
    layer, inputs, output = node.layer, [value.info for value in node.inputs], node.output.info
    xs = [operand(position, info.dtype) for position, info in enumerate(inputs)]
    if isinstance(layer, Cast):
        return convert(xs[0], layer.dtype)
    quantized = [info for info in (*inputs, output) if info.quantization]
    if not isinstance(layer, ELEMENTWISE_LAYERS) or not has_one_scale(*quantized):
        return None
    if bits := tables.index_bits(node):
        return tables.look_up(tables.tabulate(node), xs[0].dtype) if bits == 8 else None
    if isinstance(layer, Compare) and (sides := compared(layer, xs, inputs)):
        return binary(layer.function, *sides)
    if output.quantization is None:
        return convert(real_result(node, list(map(_real, xs, inputs))), output.dtype)
    codes = None if exact else quick_codes(layer, xs, inputs, output)
    if codes := codes or exact_codes(layer, xs, inputs, output):
        return codes
    real, y = real_result(node, list(map(_real, xs, inputs))), Encoding.of(output)
    return quantize(real, y.scale, y.zero, y.dtype, rounding_of(layer))


def real_result(node: Node[Layer], xs: Sequence[Expr]) -> Expr:
    """What an element-wise node makes of its inputs' real values."""
    x = xs[0]
    match layer := node.layer:
        case Select():
            return select(*xs)
        case Clip(low=low, high=high):
            return fn.clip(x, *(stored_number(bound, x.dtype).item() for bound in (low, high)))
        case Unary():
            return unary(layer, x)
        case Binary(function="pow") if x.dtype.is_float and _exponent(node) in _USUAL_POWERS:
            return _USUAL_POWERS[_exponent(node)](x)
        case Binary(function=name) | Compare(function=name):
            return binary(name, *xs)
        case FakeQuantize():
            return _fake_quantize(layer, x)
    return x


def unary(layer: Unary, x: Expr) -> Expr:
    match layer.function:
        case "leaky_relu":
            return select(x < 0, x * layer.alpha, x)
        case "elu":
            return select(x < 0, fn.expm1(x) * layer.alpha, x)
        case "hard_sigmoid":
            return fn.clip(fn.multiply_add(x, layer.alpha, layer.beta), 0, 1)
    return _UNARY[layer.function](x)


def binary(function: str, x: Expr, y: Expr) -> Expr:
    """A function of the Binary layer or of the Compare layer."""
    if x.dtype is DType.BOOL and function not in ("and", "or", "xor"):
        x, y = x.cast(DType.UINT8), y.cast(DType.UINT8)
    return (_BINARY if x.dtype.is_float else _INTEGER_BINARY)[function](x, y)


def rounding_of(layer: Layer) -> Rounding:
    rounding: Rounding = getattr(layer, "rounding", "half_even")
    return rounding


def _real(x: Expr, info: TensorInfo) -> Expr:
    if info.quantization is None:
        return widen(x)
    return dequantize(x, info.quantization.scale, info.quantization.zero_point)


def _exponent(node: Node[Layer]) -> float:
    data, plain = node.inputs[1].constant, node.inputs[1].info.quantization is None
    return float(data.item()) if plain and data is not None and data.size == 1 else math.nan


def _fake_quantize(layer: FakeQuantize, x: Expr) -> Expr:
    """The range is worked out in float32, as TensorFlow does."""
    codes = np.array([layer.narrow_range, 2**layer.bits - 1], np.float32)
    start = np.float32(layer.low)
    step = (np.float32(layer.high) - start) / (codes[1] - codes[0])
    zero = np.clip(math.floor(float(codes[0] - start / step) + 0.5), *codes.tolist())
    low, high = map(float, (codes - np.float32(zero)) * step)
    return fn.round_half_away((fn.clip(x, low, high) - low) * float(1 / step)) * float(step) + low
