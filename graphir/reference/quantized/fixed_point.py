"""The fixed-point arithmetic of TFLite and gemmlowp, on whole arrays.

Arrays are int64, and hold signed words of `bits` bits. A word with k integer bits, written Qk,
stands for raw / 2**(bits - 1 - k). Where C would overflow, the result is the true one, saturated.
"""

from __future__ import annotations

import math

import attrs
import numpy as np
import numpy.typing as npt

from graphir.reference.codes import round_half_away
from graphir.tensor import Array

# The coefficients, in Q0, of TFLite's approximation to the logarithm.
_LOG_NUMERATOR = 117049297
_LOG_DENOMINATOR = (1057819769, 638450708, 127690142)


def saturate(x: Array | int, bits: int = 32) -> Array:
    return np.asarray(np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1), np.int64)


def bit_length(x: Array) -> Array:
    """How many binary digits each number, from 0 to 2**53, has."""
    return np.asarray(np.frexp(x)[1], np.int64)


def divide(x: Array, divisor: Array | int) -> Array:
    """x / divisor toward zero, as C divides."""
    return np.asarray(np.sign(x) * np.sign(divisor) * (np.abs(x) // np.abs(divisor)))


def rounding_divide(x: Array, divisor: Array | int) -> Array:
    """x / divisor for a positive divisor, with halves away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + divisor // 2) // divisor))


def shift_right(x: Array | int, count: Array | int) -> Array:
    """x / 2**count, with halves away from zero."""
    count = np.minimum(count, 62, dtype=np.int64)
    return np.asarray((x + ((1 << count) - (x < 0) >> 1)) >> count)


def shift_left(x: Array, count: Array | int, bits: int = 32) -> Array:
    """x * 2**count, saturated."""
    return saturate(saturate(x, bits) << np.minimum(count, bits), bits)


def multiply(a: Array | int, b: Array | int, bits: int = 32) -> Array:
    """The product of a Qi and a Qj word as a Q(i + j) word, with halves upward."""
    return saturate((np.asarray(a, np.int64) * b + (1 << bits - 2)) >> bits - 1, bits)


@attrs.frozen(eq=False)
class Multiplier:
    """Real factors as mantissa * 2**(exponent - 31), which broadcast against what they scale."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(real: npt.ArrayLike) -> Multiplier:
        """The nearest with a 31-bit mantissa. A factor under 2**-32 becomes zero."""
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = round_half_away(fraction * 2.0**31).astype(np.int64)
        carry = (mantissa == 1 << 31).astype(np.int64)
        kept = exponent + carry >= -31
        return Multiplier(np.where(kept, mantissa >> carry, 0), np.where(kept, exponent + carry, 0))

    @property
    def short_mantissa(self) -> Array:
        """The mantissa as a 16-bit word."""
        return saturate(shift_right(self.mantissa, 16), 16)

    def shifted(self, count: Array | int) -> Multiplier:
        """The factor times 2**count."""
        return Multiplier(self.mantissa, self.exponent + count)

    def rescale(self, x: Array) -> Array:
        """x times the factor. It rounds twice: in the product and in the shift."""
        product = multiply(shift_left(x, np.maximum(self.exponent, 0)), self.mantissa)
        result = shift_right(product, np.maximum(-self.exponent, 0))
        too_long = np.abs(x) > 1 << 31
        if not too_long.any():
            return result
        nearest = round_half_away(x * np.ldexp(self.mantissa, self.exponent - 31))
        return np.where(too_long, saturate(nearest), result)

    def rescale_wide(self, x: Array) -> Array:
        """48-bit numbers times the factor, cut to a 15-bit mantissa. It rounds once, upward."""
        product = saturate(x, 48) * self.short_mantissa
        count = np.maximum(15 - self.exponent, 0)
        return shift_left((product + (1 << count >> 1)) >> count, np.maximum(self.exponent - 15, 0))


def exp(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """e**x in Q0, for x <= 0."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << fraction_bits - 2
    near_zero = x % quarter - quarter
    y = _exp_of_last_quarter(near_zero << integer_bits, bits)
    # Each bit of what is left of x is a power of two, whose exponential is a constant.
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        y = np.where((near_zero - x) >> (fraction_bits + power) & 1, multiply(y, factor, bits), y)
    y = np.where(x < -32 << fraction_bits, 0, y)
    return np.where(x == 0, _constant(1, 0, bits), y)


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    """1 / (1 + x) in Q0, for x >= 0 in Q0."""
    return shift_left(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Array, integer_bits: int) -> Multiplier:
    """1 / x, for positive x."""
    length = bit_length(x)
    mantissa = one_over_one_plus(_shift(x, 32 - length) - (1 << 31))
    return Multiplier(mantissa, 32 - integer_bits - length)


def sigmoid(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """1 / (1 + e**-x) in Q0."""
    upper = one_over_one_plus(exp(-np.abs(x), integer_bits, bits), bits)
    one, half = _constant(1, 0, bits), _constant(0.5, 0, bits)
    return np.where(x == 0, half, np.where(x > 0, upper, one - upper))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """tanh(x) in Q0, as 2 / (1 + e**-2x) - 1."""
    decay = exp(-np.abs(x), integer_bits + 1, bits)
    magnitude = shift_left(_two_over_one_plus(decay, bits) - _constant(1, 2, bits), 2, bits)
    return np.asarray(np.sign(x) * magnitude)


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / sqrt(x), for 32-bit whole numbers. Zero is taken for one."""
    # Powers of four bring x between 2**27 and 2**29, where Newton's method starts well from 1.
    pairs = (bit_length(x) - 28) >> 1
    half = shift_right(_shift(x, -2 * pairs) >> 1, 1)
    y = _constant(1, 3, 32)
    for _ in range(5):
        cube = shift_left(multiply(multiply(y, y), y), 6)
        y = shift_left(multiply(_constant(1.5, 3, 32), y) - multiply(half, cube), 3)
    y = multiply(y, _constant(math.sqrt(0.5), 0, 32))
    exponent = -11 - pairs
    return Multiplier(
        np.where(x > 1, y << np.maximum(exponent, 0), _constant(1, 0, 32)),
        np.where(x > 1, np.minimum(exponent, 0), 0),
    )


def log(x: Array, integer_bits: int, result_bits: int) -> Array:
    """ln(x) with `result_bits` integer bits, for x >= 1."""
    # x is r * 2**(quarters / 4), with r near 2**(-1/4), where a ratio of cubics gives ln(r).
    root_half, centre = _constant(2**-0.5, 0, 32), _constant(2**-0.25, 0, 32)
    length = bit_length(x)
    mantissa = _shift(x, 31 - length)
    lowered = bit_length(multiply(saturate(x), root_half))
    r = np.minimum(shift_left(multiply(mantissa, root_half), 1), shift_left(x, 31 - lowered))
    quarters = np.maximum(4 * length - 3, 4 * lowered - 1) - 4 * (31 - integer_bits)

    mean, q = (r + centre + 1) >> 1, 2 * (r - centre)
    q2 = multiply(q, q)
    numerator = multiply(q, r) + multiply(multiply(q, q2), _LOG_NUMERATOR)
    constant, linear, square = _LOG_DENOMINATOR
    denominator = multiply(mean, constant + q + multiply(square, q2)) + multiply(linear, q)
    near = multiply(shift_right(numerator, result_bits + 1), one_over_one_plus(denominator))
    far = multiply(quarters << 28 - result_bits, _constant(math.log(2), 0, 32))
    return shift_left(far + near, 1)


def _shift(x: Array, count: Array) -> Array:
    """x * 2**count, rounded down, for a count of either sign."""
    return np.where(count < 0, x >> np.abs(count), x << np.abs(count))


def _constant(real: float, integer_bits: int, bits: int) -> Array:
    """The word for `real`. A short word is rounded from the 32-bit one."""
    return saturate(shift_right(round(real * 2 ** (31 - integer_bits)), 32 - bits), bits)


def _exp_of_last_quarter(x: Array, bits: int) -> Array:
    """e**x for x in [-1/4, 0), from the Taylor series of degree four around -1/8."""
    t = x + _constant(1 / 8, 0, bits)
    t2 = multiply(t, t, bits)
    t3, t4 = multiply(t2, t, bits), multiply(t2, t2, bits)
    third, centre = _constant(1 / 3, 0, bits), _constant(math.exp(-1 / 8), 0, bits)
    higher_terms = shift_right(multiply(shift_right(t4, 2) + t3, third, bits) + t2, 1)
    return saturate(centre + multiply(centre, t + higher_terms, bits), bits)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """2 / (1 + x) in Q2, by three steps of Newton's method."""
    divisor = (x + (1 << bits - 1)) >> 1
    y = _constant(48 / 17, 2, bits) + multiply(divisor, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = _constant(1, 2, bits) - multiply(divisor, y, bits)
        y = y + shift_left(multiply(y, error, bits), 2, bits)
    return np.asarray(y)
