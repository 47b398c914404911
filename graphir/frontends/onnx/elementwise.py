"""Arithmetic, activations, comparisons and casts."""

import functools
import math
from typing import Literal

import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.graph import Value
from graphir.layers import BroadcastTo, Clip, Reduce, Softmax, Unary
from graphir.layers.composing import widen
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction
from graphir.tensor import DType

# fmt: off
_UNARY: dict[str, UnaryFunction] = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh",
    "Atan": "atan", "Atanh": "atanh", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cos",
    "Cosh": "cosh", "Erf": "erf", "Exp": "exp", "Floor": "floor", "HardSwish": "hard_swish",
    "Log": "log", "Neg": "neg", "Not": "not", "Reciprocal": "reciprocal", "Round": "round",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Softplus": "softplus",
    "Sqrt": "sqrt", "Tan": "tan", "Tanh": "tanh",
}
_BINARY: dict[str, BinaryFunction] = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Div": "div", "Mul": "mul", "Or": "or", "Xor": "xor",
}
_VARIADIC: dict[str, BinaryFunction] = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
_COMPARISONS: dict[str, Comparison] = {
    "Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal", "Less": "less",
    "LessOrEqual": "less_equal",
}
# fmt: on
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@converts(*_UNARY)
def unary(op: Operator, x: Value) -> Value:
    return op.unary(_UNARY[op.call.operator], x)


@converts(*_BINARY)
def binary(op: Operator, x: Value, y: Value) -> Value:
    return op.binary(_BINARY[op.call.operator], x, y)


@converts("Sub")
def subtract(op: Operator, x: Value, y: Value) -> Value:
    # Spelt out, a log-softmax rounds the logarithm of a probability near 1 to 0.
    if (axis := _log_sum_exp_axis(y, x)) is not None:
        return op.add(Softmax(axis=axis, log=True), x)
    return x - y


def _log_sum_exp_axis(y: Value, x: Value) -> int | None:
    """The axis, if `y` is the logarithm of the sum of exp(x) along one."""

    def argument(value: Value, function: UnaryFunction) -> Value | None:
        return value.node.inputs[0] if value.node.layer == Unary(function=function) else None

    if (total := argument(y, "log")) is None or (node := total.made_by(Reduce)) is None:
        return None
    is_sum = node.layer == Reduce(function="sum", axes=node.layer.axes[:1], keep_dims=True)
    return node.layer.axes[0] if is_sum and argument(node.inputs[0], "exp") is x else None


@converts(*_VARIADIC)
def variadic(op: Operator, first: Value, *others: Value) -> Value:
    terms = [first, *others]
    if op.call.operator == "Sum" and len(terms) > 2:
        terms = list(map(widen, terms))
    result = functools.reduce(functools.partial(op.binary, _VARIADIC[op.call.operator]), terms)
    return op.cast(result, first.info.dtype)


@converts(*_COMPARISONS)
def compare(op: Operator, x: Value, y: Value) -> Value:
    return op.compare(_COMPARISONS[op.call.operator], x, y)


@converts("Mean")
def mean(op: Operator, first: Value, *others: Value) -> Value:
    total = sum(map(widen, others), widen(first))
    return op.cast(total / (1 + len(others)), first.info.dtype)


@converts("Pow")
def power(op: Operator, x: Value, exponent: Value) -> Value:
    dtype = x.info.dtype
    if exponent.info.dtype is dtype:
        return x**exponent
    # The exponent must not lose its fraction, or its last bits, to the type of the base.
    if dtype.is_float:
        wide = widen(x).info.dtype
    else:
        wide = DType.FLOAT64 if exponent.info.dtype.is_float else DType.INT64
    return op.cast(op.cast(x, wide) ** op.cast(exponent, wide), dtype)


@converts("Mod")
def mod(op: Operator, x: Value, y: Value, *, fmod: bool = False) -> Value:
    return op.binary("trunc_mod" if fmod else "floor_mod", x, y)


@converts("BitShift")
def bit_shift(op: Operator, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return op.binary("shift_left" if direction == "LEFT" else "shift_right", x, y)


@converts("Expm1")
def expm1(op: Operator, x: Value) -> Value:
    # exp(x) - 1 cancels near 0, where this identity does not.
    wide = widen(x)
    return op.cast(op.unary("tanh", wide / 2) * (op.unary("exp", wide) + 1), x.info.dtype)


@converts("Log1p")
def log1p(op: Operator, x: Value) -> Value:
    # 1 + x loses the low bits of a small x, where this identity does not.
    wide = widen(x)
    is_small = op.compare("less", op.unary("abs", wide), 0.5)
    near_zero = op.unary("atanh", wide / (wide + 2)) * 2
    return op.cast(op.select(is_small, near_zero, op.unary("log", wide + 1)), x.info.dtype)


@converts("Relu")
def relu(op: Operator, x: Value) -> Value:
    return op.add(Clip(), x)


@converts("Clip")
def clip_by_attributes(
    op: Operator, x: Value, *, min: float = -_LARGEST_FLOAT, max: float = _LARGEST_FLOAT
) -> Value:
    return op.add(Clip(low=max if min > max else min, high=max), x)


@converts("Clip", since=11)
def clip(op: Operator, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if (dtype := x.info.dtype).is_float:
        # An omitted bound is the type's last finite number, so it still clips an infinity.
        last = np.nextafter(*np.array([math.inf, 0], dtype))
        low, high = low or op.constant(-last), high or op.constant(last)
        if all(bound.constant is not None and bound.info.size == 1 for bound in (low, high)):
            least, most = (float(op.evaluate(bound).item()) for bound in (low, high))
            if least <= most:
                return op.add(Clip(low=least, high=most), x)
    if low is not None:
        x = op.binary("maximum", x, low.reshape(()))
    return x if high is None else op.binary("minimum", x, high.reshape(()))


@converts("LeakyRelu")
def leaky_relu(op: Operator, x: Value, *, alpha: float = 0.01) -> Value:
    return op.add(Unary(function="leaky_relu", alpha=alpha), x)


@converts("PRelu", since=7)
def prelu(op: Operator, x: Value, slope: Value) -> Value:
    return op.binary("prelu", x, slope)


@converts("Elu")
def elu(op: Operator, x: Value, *, alpha: float = 1.0) -> Value:
    return op.add(Unary(function="elu", alpha=alpha), x)


@converts("Celu")
def celu(op: Operator, x: Value, *, alpha: float = 1.0) -> Value:
    ratio = widen(x) / alpha
    if alpha > 0:
        return op.cast(elu(op, ratio) * alpha, x.info.dtype)
    return op.select(
        op.compare("greater", x, 0), x, op.cast(expm1(op, ratio) * alpha, x.info.dtype)
    )


@converts("Selu")
def selu(op: Operator, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return elu(op, x, alpha=alpha) * gamma


@converts("HardSigmoid")
def hard_sigmoid(op: Operator, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.add(Unary(function="hard_sigmoid", alpha=alpha, beta=beta), x)


@converts("Gelu")
def gelu(op: Operator, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return op.unary("gelu" if approximate == "none" else "gelu_tanh", x)


@converts("Shrink")
def shrink(op: Operator, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.info.dtype.is_float else op.cast(x, DType.FLOAT64)
    real = widen(real)
    upper = op.select(op.compare("greater", real, lambd), real - bias, 0)
    return op.cast(op.select(op.compare("less", real, -lambd), real + bias, upper), x.info.dtype)


@converts("ThresholdedRelu")
def thresholded_relu(op: Operator, x: Value, *, alpha: float = 1.0) -> Value:
    return op.select(op.compare("greater", x, alpha), x, 0)


@converts("Softsign")
def softsign(op: Operator, x: Value) -> Value:
    return x / (op.unary("abs", x) + 1)


@converts("IsNaN")
def is_nan(op: Operator, x: Value) -> Value:
    return op.compare("not_equal", x, x)


@converts("IsInf")
def is_inf(
    op: Operator, x: Value, *, detect_negative: bool = True, detect_positive: bool = True
) -> Value:
    if detect_negative and detect_positive:
        return op.compare("equal", op.unary("abs", x), math.inf)
    if detect_negative or detect_positive:
        return op.compare("equal", x, math.inf if detect_positive else -math.inf)
    return op.add(BroadcastTo(shape=x.shape), op.constant(False))


@converts("Where")
def where(op: Operator, condition: Value, x: Value, y: Value) -> Value:
    return op.select(condition, x, y)


# `saturate` and `round_mode` concern 8-bit floats alone.
@converts("Cast")
def cast(
    op: Operator, x: Value, *, to: DType, saturate: bool = True, round_mode: str = "up"
) -> Value:
    return op.cast(x, to)


@converts("CastLike")
def cast_like(
    op: Operator, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up"
) -> Value:
    return op.cast(x, like.info.dtype)


@converts("Dropout", since=7)
def dropout(
    op: Operator, x: Value, ratio: float = 0.5, training_mode: bool = False, *, seed: int = 0
) -> list[Value]:
    if training_mode and ratio:
        raise UnsupportedError("is random in training mode; export the model for inference")
    # The mask had the input's type before opset 10.
    kept = op.constant(1, DType.BOOL if op.call.opset >= 10 else x.info.dtype)
    return [x, op.add(BroadcastTo(shape=x.shape), kept)] if op.wants(1) else [x]
