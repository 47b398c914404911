"""Kernels of the element-wise layers."""

import math
from collections.abc import Callable

import numpy as np

from graphir.layers import Binary, Cast, Clip, Compare, Dequantize, Quantize, Select, Unary
from graphir.reference.dispatch import StoredTensor, ref_kernel, stored_kernel
from graphir.reference.numbers import convert, divide, erf, is_integer, limits, power
from graphir.tensor import Array


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


# Any function that is not listed has the same name in numpy.
_UNARY: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "hard_swish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "gelu": lambda x: x / 2 * (1 + erf(x.astype(np.float64) / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "round": np.rint,
    "neg": np.negative,
    "not": np.invert,
}

_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "pow": power,
    "squared_difference": lambda x, y: np.square(x - y),
    "prelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "floor_div": lambda x, y: x // y if is_integer(x) else np.floor(x / y),
    "floor_mod": np.mod,
    "trunc_mod": np.fmod,
    "atan2": np.arctan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}


@ref_kernel
def unary(layer: Unary, x: Array) -> Array:
    match layer.function:
        case "leaky_relu":
            return np.where(x < 0, layer.alpha * x, x)
        case "elu":
            return np.where(x < 0, layer.alpha * np.expm1(x), x)
        case "hard_sigmoid":
            return np.asarray(np.clip(layer.alpha * x + layer.beta, 0, 1))
        case name:
            return np.asarray((_UNARY.get(name) or getattr(np, name))(x))


@ref_kernel
def binary(layer: Binary, x: Array, y: Array) -> Array:
    return _BINARY[layer.function](x, y)


@ref_kernel
def clip(layer: Clip, x: Array) -> Array:
    lowest, highest = limits(x.dtype)
    low, high = (
        np.asarray(min(max(bound, lowest), highest)).astype(x.dtype)
        for bound in (layer.low, layer.high)
    )
    return np.asarray(np.clip(x, low, high))


@ref_kernel
def compare(layer: Compare, x: Array, y: Array) -> Array:
    return np.asarray(getattr(np, layer.function)(x, y))


@ref_kernel
def select(layer: Select, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@stored_kernel
def cast(layer: Cast, x: StoredTensor) -> Array:
    return convert(x.data, layer.dtype.numpy)


@ref_kernel
def keep_real_values(layer: Quantize | Dequantize, x: Array) -> Array:
    return x
