"""TFLite's interpolated tables, through which functions of int16 codes go."""

import functools
from collections.abc import Callable

import numpy as np

from graphir.backends.ref.codes import round_half_away
from graphir.backends.ref.quantized.fixed_point import saturate
from graphir.backends.ref.quantized.operands import Encoding
from graphir.tensor import Array


def tabulate(function: Callable[[Array], Array], x: Encoding, y: Encoding) -> Array:
    """The codes of a float32 function at every 128th code of `x`, the end included."""
    start, end = _real_range(x)
    low, high = _real_range(y)
    step = (end - start) / 512
    points = start + np.arange(513, dtype=np.float32) * step
    gain = 65536 / (high - low)
    values = function(points) * gain
    left = _round(values[:-1])
    middle = _round(function(points[:-1] + step / 2) * gain)
    # An entry takes on half of the error that interpolation makes in the middle of its step.
    error = _round((left + values[1:]) / 2) - middle
    entries = np.append(left - _round(error / 2), _round(function(np.array([end])) * gain))
    return saturate(np.nan_to_num(entries, nan=32767), 16)


def look_up(table: Array, codes: Array) -> Array:
    return np.asarray((_interpolate(table, codes + 32768, 7) + 64) >> 7)


def sigmoid(codes: Array, scale: np.float32) -> Array:
    """The sigmoid, in steps of 2**-15."""
    x = _table_position(codes, scale)
    upper = np.where(np.abs(x) >> 9 < 255, _sigmoid_at(np.abs(x), 9), 32767 << 10)
    return np.asarray((np.where(x >= 0, upper, (1 << 25) - 1 - upper) + 512) >> 10)


def tanh(codes: Array, scale: np.float32) -> Array:
    """tanh in steps of 2**-15, as 2 * sigmoid(2x) - 1."""
    x = _table_position(codes, scale)
    return np.asarray(np.where(x >= 0, 1, -1) * (_sigmoid_at(np.abs(x), 8) + 128 - (1 << 23) >> 8))


def _real_range(x: Encoding) -> tuple[np.float32, np.float32]:
    return x.scale * (x.lowest - x.zero), x.scale * (x.highest - x.zero)


def _round(x: Array) -> Array:
    return round_half_away(x).astype(np.float32)


def _interpolate(table: Array, position: Array, fraction_bits: int) -> Array:
    """The line between two entries, with as many more bits as `position` has below the index."""
    index, fraction = np.divmod(position, 1 << fraction_bits)
    left, right = table.take(index, mode="clip"), table.take(index + 1, mode="clip")
    return np.asarray((left << fraction_bits) + (right - left) * fraction)


def _table_position(codes: Array, scale: np.float32) -> Array:
    """The real values in steps of 1 / (24 * 512), through a 15-bit multiplier."""
    factor, shift = float(scale) * 24 * 512, 0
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
