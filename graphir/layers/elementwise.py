"""Layers that compute each element from the elements at the same place, after broadcasting."""

import math
from typing import Literal, TypeAlias, get_args

import attrs

from graphir.errors import GraphError, ShapeError
from graphir.layers.base import (
    Arithmetic,
    Layer,
    Rounding,
    broadcast_shapes,
    check_numbers,
    check_real,
    check_same_type,
    element_type,
    one_of,
)
from graphir.tensor import DType, Quantization, TensorInfo

# fmt: off
RealFunction: TypeAlias = Literal[
    "sigmoid", "tanh", "leaky_relu", "elu", "hard_sigmoid", "hard_swish", "gelu", "gelu_tanh",
    "softplus", "exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "floor", "ceil", "round",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh",
]
UnaryFunction: TypeAlias = Literal[RealFunction, "abs", "neg", "sign", "square", "not"]
BitFunction: TypeAlias = Literal["and", "or", "xor", "shift_left", "shift_right"]
BinaryFunction: TypeAlias = Literal[
    "add", "sub", "mul", "div", "maximum", "minimum", "pow", "squared_difference", "prelu",
    "floor_div", "floor_mod", "trunc_mod", "atan2", BitFunction,
]
Comparison: TypeAlias = Literal[
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
]
# fmt: on


@attrs.frozen(kw_only=True)
class Elementwise(Layer):
    """A layer that does not care how axes are ordered, so transposes pass through it."""


@attrs.frozen(kw_only=True)
class Unary(Elementwise, Arithmetic):
    """A function of one tensor.

    Three take parameters: leaky_relu is alpha * x below 0, elu is alpha * (exp(x) - 1) below
    0, and hard_sigmoid is clip(alpha * x + beta, 0, 1). `round` takes halves to even, and
    `not` is logical on bool and bitwise on integers.
    """

    function: UnaryFunction = attrs.field(validator=one_of(UnaryFunction))
    alpha: float = 0.0
    beta: float = 0.0

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if self.function in get_args(RealFunction):
            check_real(x)
        elif self.function == "not":
            _check_bits(x)
        else:
            check_numbers(x)
        return self.result(x, x.shape)


@attrs.frozen(kw_only=True)
class Clip(Elementwise, Arithmetic):
    """min(max(x, low), high), in real values. The defaults make it a ReLU."""

    low: float = 0.0
    high: float = math.inf

    def __attrs_post_init__(self) -> None:
        if not self.low <= self.high:
            raise GraphError(f"low ({self.low}) must not exceed high ({self.high})")

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_numbers(x)
        return self.result(x, x.shape)


@attrs.frozen(kw_only=True)
class Binary(Elementwise, Arithmetic):
    """A function of two tensors of one type.

    On plain integers `div` and `pow` round toward zero, and dividing by 0 gives 0. `floor_mod`
    has the divisor's sign and `trunc_mod` the dividend's. prelu(x, slope) is slope * x below 0.
    `and`, `or` and `xor` are logical on bool and bitwise on integers.
    """

    function: BinaryFunction = attrs.field(validator=one_of(BinaryFunction))

    def infer(self, x: TensorInfo, y: TensorInfo) -> tuple[TensorInfo]:
        check_same_type(x, y)
        if self.function in get_args(BitFunction):
            _check_bits(x)
        if self.function == "atan2":
            check_real(x)
        if self.function not in ("and", "or", "xor"):
            check_numbers(x)
        return self.result(x, broadcast_shapes(x.shape, y.shape))


@attrs.frozen(kw_only=True)
class Compare(Elementwise):
    """Compares the real values of two tensors of one type.

    With "fixed_point", quantized values are first rounded to steps of 1/256, as in TFLite.
    """

    function: Comparison = attrs.field(validator=one_of(Comparison))
    rounding: Rounding = attrs.field(default="half_even", validator=one_of(Rounding))

    def infer(self, x: TensorInfo, y: TensorInfo) -> tuple[TensorInfo]:
        check_same_type(x, y)
        return (TensorInfo(broadcast_shapes(x.shape, y.shape), DType.BOOL),)


@attrs.frozen(kw_only=True)
class Select(Elementwise, Arithmetic):
    """x where the condition holds, and y elsewhere."""

    def infer(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> tuple[TensorInfo]:
        if condition.dtype is not DType.BOOL:
            raise ShapeError(f"the condition must be bool, not {condition}")
        check_same_type(x, y)
        return self.result(x, broadcast_shapes(condition.shape, x.shape, y.shape))


@attrs.frozen(kw_only=True)
class Cast(Elementwise):
    """Converts the stored numbers, ignoring the input's quantization.

    On the way to an integer type, floats round toward zero and saturate (NaN becomes 0), and
    integers wrap round. The result is labelled with `quantization`, so a cast to the same type
    turns plain integers into quantized codes, or back.
    """

    dtype: DType = attrs.field(converter=element_type)
    quantization: Quantization | None = None

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        return (TensorInfo(x.shape, self.dtype, self.quantization),)


@attrs.frozen(kw_only=True)
class Quantize(Elementwise):
    """The nearest codes to the real values of a floating-point or quantized tensor."""

    dtype: DType = attrs.field(converter=element_type)
    quantization: Quantization
    rounding: Rounding = attrs.field(default="fixed_point", validator=one_of(Rounding))

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        check_real(x)
        return (TensorInfo(x.shape, self.dtype, self.quantization),)


@attrs.frozen(kw_only=True)
class Dequantize(Elementwise):
    """The real values of a quantized tensor."""

    dtype: DType = attrs.field(converter=element_type, default=DType.FLOAT32)

    def infer(self, x: TensorInfo) -> tuple[TensorInfo]:
        if x.quantization is None or not self.dtype.is_float:
            raise ShapeError(f"turns a quantized tensor into floats, not {x} into {self.dtype}")
        return (TensorInfo(x.shape, self.dtype),)


def _check_bits(x: TensorInfo) -> None:
    if x.dtype.is_float or x.quantization is not None:
        raise ShapeError(f"takes bool or plain integers, not {x}")
