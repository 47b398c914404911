"""Functions of one tensor."""

import math
from functools import partial

import numpy as np

from graphir.layers import Unary
from graphir.reference.codes import round_half_away
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized import tables
from graphir.reference.quantized.fixed_point import (
    Multiplier,
    divide,
    inverse_sqrt,
    multiply,
    shift_left,
    shift_right,
)
from graphir.reference.quantized.operands import (
    Encoding,
    centred,
    fixed_point_output,
    scale_of,
)
from graphir.tensor import Array, DType


@stored_kernel
def unary(layer: Unary, x: StoredTensor) -> Array | None:
    if (y := fixed_point_output(layer, x)) is None:
        return None
    steps = _steps(layer, x, y)
    return None if steps is None else y.codes(steps)


def _steps(layer: Unary, x: StoredTensor, y: Encoding) -> Array | None:
    """The result in steps of the output's scale, or None where TFLite has no answer."""
    if layer.function == "abs":
        return Multiplier.of(scale_of(x) / y.scale).rescale(np.abs(centred(x)))
    if layer.function == "leaky_relu":
        return _leaky_relu(centred(x), scale_of(x), float(np.float32(layer.alpha)), y)
    if layer.function == "sqrt":
        # TFLite truncates here, where it rounds everywhere else.
        return np.asarray(np.trunc(np.nan_to_num(np.sqrt(x.real)) / y.scale))
    return (_steps_of_16_bits if y.dtype is DType.INT16 else _steps_of_8_bits)(layer, x, y)


def _steps_of_8_bits(layer: Unary, x: StoredTensor, y: Encoding) -> Array | None:
    match layer.function:
        case "hard_swish":
            return _hard_swish(centred(x), scale_of(x), y)
        case "rsqrt":
            return _rsqrt(centred(x), scale_of(x), y)
        case name if name in tables.FUNCTIONS and (name != "elu" or layer.alpha == 1):
            encoding = Encoding.of(x.info)
            real = encoding.real(np.arange(encoding.lowest, encoding.highest + 1))
            table = round_half_away(_tabulated(layer, y, real) * (1 / y.scale))
            return table.take(x.data.astype(np.int64) - encoding.lowest)
    return None


def _steps_of_16_bits(layer: Unary, x: StoredTensor, y: Encoding) -> Array | None:
    match layer.function:
        case "sigmoid" if y.is_about(2**-15, 0):
            return tables.sigmoid(centred(x), scale_of(x))
        case "tanh" if y.is_about(2**-15, 0):
            return tables.tanh(centred(x), scale_of(x))
        case "exp" | "log" | "rsqrt" | "gelu" | "gelu_tanh" if y.zero == 0:
            ranges = (side.real([-32768, 32767]) for side in (Encoding.of(x.info), y))
            table = tables.tabulate(partial(_tabulated, layer, y), *ranges)
            return tables.look_up(table, x.data.astype(np.int64))
    return None


def _tabulated(layer: Unary, y: Encoding, real: Array) -> Array:
    """The float32 values that TFLite fills a table from. Outside the domain they saturate."""
    values = tables.FUNCTIONS[layer.function](real)
    if layer.function in ("log", "rsqrt"):
        limit = y.lowest if layer.function == "log" else y.highest
        return np.where(real > 0, values, y.real(limit))
    return values


def _leaky_relu(x: Array, scale: float, alpha: float, y: Encoding) -> Array:
    above = Multiplier.of(scale / y.scale).rescale(x)
    below = Multiplier.of(scale * abs(alpha) / y.scale).rescale(x)
    return np.where(x >= 0, above, below if alpha >= 0 else -below)


def _hard_swish(x: Array, scale: float, y: Encoding) -> Array | None:
    """x * (clip(x / 3, -1, 1) + 1) / 2, in 16-bit words."""
    x, step = x << 7, np.float32(scale / 128)
    to_output, to_thirds = Multiplier.of(step / y.scale), Multiplier.of(step / (3 / 32768))
    if to_output.exponent > 0:
        return None
    # The product may halve its input, so the last doubling, which saturates, comes after it.
    exponent = int(to_thirds.exponent)
    thirds = multiply(shift_left(x, max(exponent - 1, 0), 16), to_thirds.short_mantissa, 16)
    thirds = shift_left(thirds, 1, 16) if exponent > 0 else shift_right(thirds, -exponent)
    gate = (thirds + 32768) >> 1
    gated = divide(gate * multiply(x, to_output.short_mantissa, 16), 32768)
    return shift_right(gated, -to_output.exponent)


def _rsqrt(x: Array, scale: float, y: Encoding) -> Array:
    root = inverse_sqrt(np.maximum(x, 1)).shifted(20).rescale(np.ones_like(x))
    steps = Multiplier.of(1 / (math.sqrt(scale) * y.scale)).shifted(-20).rescale(root)
    return np.where(x > 0, steps, y.highest - y.zero)
