"""Softmax and its logarithm."""

import math

import numpy as np

from graphir.layers import Softmax
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized import tables
from graphir.reference.quantized.fixed_point import (
    Multiplier,
    bit_length,
    exp,
    log,
    multiply,
    reciprocal,
    saturate,
    shift_right,
)
from graphir.reference.quantized.operands import centred, fixed_point_output, scale_of
from graphir.tensor import Array


@stored_kernel
def softmax(layer: Softmax, x: StoredTensor) -> Array | None:
    y = fixed_point_output(layer, x)
    if y is None or not 0 < layer.beta < math.inf:
        return None
    below_top = centred(x) - centred(x).max(layer.axis, keepdims=True)
    scale = float(np.float32(layer.beta)) * scale_of(x)
    bits = 8 * y.dtype.itemsize
    if layer.log:
        if bits == 8 and y.is_about(1 / 16, y.highest):
            return y.codes(_log_softmax(below_top, scale, layer.axis))
    elif y.is_about(2**-bits, y.lowest):
        return y.codes(_softmax(below_top, scale, layer.axis, bits))
    elif bits == 16 and y.is_about(2**-15, 0):
        return y.codes(_softmax_by_tables(below_top, scale, layer.axis))
    return None


def _to_q5(scale: float) -> Multiplier:
    return Multiplier.of(min(scale * 2**26, 2**31 - 1))


def _sum_in_q12(powers: Array, axis: int) -> Array:
    return np.asarray(shift_right(powers, 12).sum(axis, keepdims=True))


def _softmax(below_top: Array, scale: float, axis: int, bits: int) -> Array:
    powers = exp(_to_q5(scale).rescale(below_top), 5)
    inverse = reciprocal(_sum_in_q12(powers, axis), 12)
    return shift_right(multiply(powers, inverse.mantissa), 31 - bits - inverse.exponent)


def _log_softmax(below_top: Array, scale: float, axis: int) -> Array:
    to_q5 = _to_q5(scale)
    logits = to_q5.rescale(below_top)
    steps = shift_right(logits - log(_sum_in_q12(exp(logits, 5), axis), 12, 5), 26 - 4)
    # What could not be shifted into Q5 without passing -31 counts as minus infinity.
    return np.where(below_top * 2.0**to_q5.exponent < -31 * 2**26, -256, steps)


def _softmax_by_tables(below_top: Array, scale: float, axis: int) -> Array:
    """Goes through a table of exp on [-10, 0], and one of 1 / (1 + x) on [0, 1]."""
    unit_range = np.array([-1.0, 1.0])
    exp_table = tables.tabulate(np.exp, np.array([-10.0, 0.0]), unit_range)
    inverse_table = tables.tabulate(lambda x: 1 / (1 + x), np.array([0.0, 1.0]), unit_range)

    logits = Multiplier.of(scale / (10 / 65535)).rescale(below_top)
    powers = tables.look_up(exp_table, saturate(logits + 32767, 16))
    total = powers.sum(axis, keepdims=True)
    length = bit_length(total)
    fraction = shift_right(total << 17, length) - 65536
    inverse = tables.look_up(inverse_table, saturate(fraction - 32768, 16))
    return shift_right(powers * inverse, length - 1)
