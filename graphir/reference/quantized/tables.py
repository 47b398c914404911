"""TFLite's tables: an entry for each 8-bit code, or entries to interpolate for int16."""

import functools
import math
from collections.abc import Callable

import numpy as np

from graphir.reference.codes import round_half_away
from graphir.reference.quantized.fixed_point import saturate
from graphir.tensor import Array


def _libm(function: Callable[[Array], Array], x: Array) -> Array:
    """The nearest float32. numpy's own float32 functions are rougher, and vary with the CPU."""
    return function(x.astype(np.float64)).astype(np.float32)


def _gelu_tanh(x: Array) -> Array:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return np.asarray(x / 2 * (1 + _libm(np.tanh, inner)))


# What the tables are filled from. Each step rounds to float32, which decides some halves.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: 1 / (1 + _libm(np.exp, -x)),
    "tanh": lambda x: _libm(np.tanh, x),
    "exp": lambda x: _libm(np.exp, x),
    "log": lambda x: _libm(np.log, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "elu": lambda x: np.where(x < 0, _libm(np.expm1, x), x),
    "gelu": lambda x: x / 2 * _libm(np.vectorize(math.erfc), x * -math.sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
}


def tabulate(function: Callable[[Array], Array], domain: Array, codomain: Array) -> Array:
    """513 int16 codes of a function, in equal steps. The ranges' type sets the precision."""
    (start, end), (low, high) = domain, codomain
    step, gain = (end - start) / 512, 65536 / (high - low)
    points = start + np.arange(513, dtype=domain.dtype) * step
    values = function(points) * gain
    left = round_half_away(values[:-1])
    middle = round_half_away(function(points[:-1] + step / 2) * gain)
    # An entry takes on half of the error that interpolation makes in the middle of its step.
    error = np.nan_to_num(round_half_away((left + values[1:]) / 2) - middle, posinf=0, neginf=0)
    last = round_half_away(function(domain[1:]) * gain)
    return saturate(np.append(left - round_half_away(error / 2), last), 16)


def look_up(table: Array, codes: Array) -> Array:
    return np.asarray((_interpolate(table, codes + 32768, 7) + 64) >> 7)


def sigmoid(codes: Array, scale: float) -> Array:
    """The sigmoid, in steps of 2**-15."""
    x = _table_position(codes, _snapped(scale, 2**-12))
    upper = np.where(np.abs(x) >> 9 < 255, _sigmoid_at(np.abs(x), 9), 32767 << 10)
    return np.asarray((np.where(x >= 0, upper, (1 << 25) - 1 - upper) + 512) >> 10)


def tanh(codes: Array, scale: float) -> Array:
    """tanh in steps of 2**-15, as 2 * sigmoid(2x) - 1."""
    x = _table_position(codes, _snapped(scale, 2**-12, 2**-11))
    return np.asarray(np.where(x >= 0, 1, -1) * (_sigmoid_at(np.abs(x), 8) + 128 - (1 << 23) >> 8))


def _interpolate(table: Array, position: Array, fraction_bits: int) -> Array:
    """The line between two entries, with as many more bits as `position` has below the index."""
    index, fraction = np.divmod(position, 1 << fraction_bits)
    left, right = table.take(index, mode="clip"), table.take(index + 1, mode="clip")
    return np.asarray((left << fraction_bits) + (right - left) * fraction)


def _snapped(scale: float, *usual: float) -> float:
    """TFLite takes a scale that is very near a usual one for that one."""
    return next((power for power in usual if abs(math.log2(scale / power)) < 1e-3), scale)


def _table_position(codes: Array, scale: float) -> Array:
    """The real values in steps of 1 / (24 * 512), through a 15-bit multiplier."""
    factor, shift = scale * 24 * 512, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return np.asarray((codes * int(min(factor, 2**31)) + (1 << shift >> 1)) >> shift)


def _sigmoid_at(position: Array, fraction_bits: int) -> Array:
    return _interpolate(_sigmoid_table(), position, fraction_bits)


@functools.cache
def _sigmoid_table() -> Array:
    """65536 * sigmoid(i / 24), less half of interpolation's error; the last entry is the limit."""
    values = 65536 / (1 + np.exp(-np.arange(511) / 48))
    left, middle, right = values[:-2:2], values[1::2], values[2::2]
    error = (left + right) / 2 - middle
    return np.append(np.rint(left - error / 2), 65535).astype(np.int64)
