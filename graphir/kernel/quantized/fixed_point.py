"""The fixed-point arithmetic of TFLite and gemmlowp, on int32 expressions.

A word has `bits` bits, 32 or 16, and is held in an int32 either way. With k integer bits, written
Qk, it stands for raw / 2**(bits - 1 - k).
"""

from __future__ import annotations

import math

import attrs
import numpy as np
import numpy.typing as npt

from graphir.kernel import functions as fn
from graphir.kernel.casts import convert
from graphir.kernel.formula import Expr, Term, select
from graphir.kernel.integers import bit_length
from graphir.tensor import Array, DType


def saturate(x: Expr, bits: int = 32) -> Expr:
    """An int32 or int64, as the nearest word."""
    if bits < 8 * x.dtype.itemsize:
        x = fn.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)
    return x.cast(DType.INT32)


def shift_right(x: Expr, count: Term) -> Expr:
    """x / 2**count with halves away from zero, for any count from 0 up."""
    if not isinstance(count, Expr) and count == 0:
        return x
    top = 8 * x.dtype.itemsize - 1
    # Halves of the result, in which a negative tie has been moved just below itself.
    lowered = select(x < 0, fn.clip(x, 1 - (1 << top)) - 1, x)
    halves = lowered >> _clipped(count - 1, 0, top)
    rounded = (halves >> 1) + (halves & 1)
    return select(count > 0, rounded, x) if isinstance(count, Expr) else rounded


def shift_left(x: Expr, count: Term, bits: int = 32) -> Expr:
    """x * 2**count, saturated, for any count from 0 up."""
    if not isinstance(count, Expr) and count == 0:
        return saturate(x, bits)
    return saturate(_long(saturate(x, bits)) << _long_term(_clipped(count, 0, 32)), bits)


def multiply(a: Expr, b: Term, bits: int = 32) -> Expr:
    """The product of a Qi and a Qj word as a Q(i + j) word, with halves upward."""
    product = a * b if bits < 32 else _long(a) * _long_term(b)
    rounded = (product + (1 << bits - 2)) >> bits - 1
    # Only the lowest word times itself overflows.
    return saturate(rounded, bits) if isinstance(b, Expr) else rounded.cast(DType.INT32)


def split_factors(factors: npt.ArrayLike) -> tuple[Array, Array]:
    """The int32 mantissas and exponents of Multipliers. A factor under 2**-32 becomes zero."""
    fractions, exponents = np.frexp(np.asarray(factors, np.float64))
    mantissas = np.floor(np.ldexp(fractions, 31) + 0.5)
    overflows = mantissas == 2.0**31
    parts = np.where(overflows, 2.0**30, mantissas), exponents + overflows
    mantissas, exponents = (np.where(parts[1] < -31, 0, part).astype(np.int32) for part in parts)
    return mantissas, exponents


@attrs.frozen
class Multiplier:
    """The factor mantissa * 2**(exponent - 31). Either is a number, or an int32 expression."""

    mantissa: Term
    exponent: Term

    @staticmethod
    def of(factor: float) -> Multiplier:
        return Multiplier(*map(int, split_factors(factor)))

    def shifted(self, count: Term) -> Multiplier:
        """The factor times 2**count."""
        return Multiplier(self.mantissa, self.exponent + count)

    def rescale(self, x: Expr) -> Expr:
        """x times the factor, as an int32. It rounds twice: in the product and in the shift.

        An int64 that does not fit in a word is multiplied in float64 instead.
        """
        product = multiply(shift_left(x, _clipped(self.exponent, 0, 32)), self.mantissa)
        result = shift_right(product, _clipped(-self.exponent, 0, 63))
        if x.dtype is DType.INT32:
            return result
        mantissa, exponent = result.like(self.mantissa), result.like(self.exponent)
        power = fn.power_of_two(exponent - 31)
        real = x.cast(DType.FLOAT64) * (mantissa.cast(DType.FLOAT64) * power)
        return select(abs(x) > 1 << 31, convert(fn.round_half_away(real), DType.INT32), result)

    def rescale_wide(self, x: Expr) -> Expr:
        """A 48-bit int64 times the factor, cut to a 15-bit mantissa. It rounds once, upward."""
        mantissa = saturate(shift_right(x.cast(DType.INT32).like(self.mantissa), 16), 16)
        product = fn.clip(x, -(1 << 47), (1 << 47) - 1) * _long(mantissa)
        count = x.like(_long_term(_clipped(15 - self.exponent, 0, 62)))
        rounded = (product + (x.like(1) << count >> 1)) >> count
        return shift_left(rounded, _clipped(self.exponent - 15, 0, 32))


def word(real: float, integer_bits: int, bits: int = 32) -> int:
    """The word for a constant. A short word is rounded from the 32-bit one."""
    long = round(real * 2 ** (31 - integer_bits))
    size = (abs(long) + (1 << 32 - bits >> 1)) >> 32 - bits
    return min(size, (1 << bits - 1) - 1) if long >= 0 else -size


def exp(x: Expr, integer_bits: int, bits: int = 32) -> Expr:
    """e**x in Q0, for x <= 0."""
    point = bits - 1 - integer_bits
    # x is a number in [-1/4, 0) less some powers of two, whose exponentials are constants.
    small = x | -(1 << point - 2)
    t = (small << integer_bits) + word(1 / 8, 0, bits)
    square = multiply(t, t, bits)
    above_square = shift_right(multiply(square, square, bits), 2) + multiply(square, t, bits)
    series = t + shift_right(multiply(above_square, word(1 / 3, 0, bits), bits) + square, 1)
    centre = word(math.exp(-1 / 8), 0, bits)
    y = saturate(_long(multiply(series, centre, bits)) + centre, bits)
    for power in range(-2, min(integer_bits, 5)):
        unset = ((small - x) & 1 << point + power).equals(0)
        y = select(unset, y, multiply(y, word(math.exp(-(2.0**power)), 0, bits), bits))
    if integer_bits > 5:
        y = select(x < -32 << point, 0, y)
    return select(x.equals(0), word(1, 0, bits), y)


def one_over_one_plus(x: Expr, bits: int = 32) -> Expr:
    """1 / (1 + x) in Q0, for x >= 0 in Q0."""
    return shift_left(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Expr, integer_bits: int) -> Multiplier:
    """1 / x, for a positive int32 or int64."""
    length = bit_length(_long(x))
    fraction = (_long(x) << ((63 - length) & 63) >> 31).cast(DType.INT32) & 0x7FFFFFFF
    return Multiplier(one_over_one_plus(fraction), (32 - integer_bits) - length.cast(DType.INT32))


def sigmoid(x: Expr, integer_bits: int, bits: int = 32) -> Expr:
    """1 / (1 + e**-x) in Q0."""
    upper = one_over_one_plus(exp(-abs(x), integer_bits, bits), bits)
    return select(x > 0, upper, select(x < 0, word(1, 0, bits) - upper, word(0.5, 0, bits)))


def tanh(x: Expr, integer_bits: int, bits: int = 32) -> Expr:
    """tanh(x) in Q0."""
    ratio = _two_over_one_plus(exp(-abs(x), integer_bits + 1, bits), bits)
    size = shift_left(ratio - word(1, 2, bits), 2, bits)
    return select(x > 0, size, select(x < 0, -size, 0))


def inverse_sqrt(x: Expr) -> Multiplier:
    """1 / sqrt(x), for a whole number that is not negative. Zero is taken for one."""
    length = bit_length(x).cast(DType.INT32)
    pairs = (length - 28) >> 1
    scaled = _long(x) << _long(fn.clip(-2 * pairs, 0)) >> _long(fn.clip(2 * pairs, 0))
    half = shift_right(scaled.cast(DType.INT32) >> 1, 1)
    y = half.like(word(1, 3))
    for _ in range(5):
        cube = shift_left(multiply(multiply(y, y), y), 6)
        y = shift_left(multiply(y, word(1.5, 3)) - multiply(half, cube), 3)
    mantissa = multiply(y, word(math.sqrt(0.5), 0)) << fn.clip(-11 - pairs, 0)
    exponent = fn.clip(-11 - pairs, high=0)
    return Multiplier(select(x > 1, mantissa, word(1, 0)), select(x > 1, exponent, 0))


def log(x: Expr, integer_bits: int, result_bits: int) -> Expr:
    """ln(x) with `result_bits` integer bits, for an int64 that stands for at least 1."""
    root_half, centre, whole = word(2**-0.5, 0), word(2**-0.25, 0), saturate(x)
    length, lowered = bit_length(x), bit_length(multiply(whole, root_half))
    mantissa = (x << ((63 - length) & 63) >> 32).cast(DType.INT32)
    # x is r times a power of 2**(1/4), and a ratio of cubics gives the logarithm of r.
    r = fn.minimum(shift_left(multiply(mantissa, root_half), 1), shift_left(whole, 31 - lowered))
    quarters = fn.maximum(4 * length.cast(DType.INT32) - 3, 4 * lowered - 1)
    mean, q = ((_long(r) + (centre + 1)) >> 1).cast(DType.INT32), 2 * (r - centre)
    square = multiply(q, q)
    above = multiply(q, r) + multiply(multiply(q, square), 117049297)
    below = multiply(mean, q + multiply(square, 127690142) + 1057819769) + multiply(q, 638450708)
    near = multiply(shift_right(above, result_bits + 1), one_over_one_plus(below))
    far = multiply((quarters - 4 * (31 - integer_bits)) << 28 - result_bits, word(math.log(2), 0))
    return shift_left(far + near, 1)


def _two_over_one_plus(x: Expr, bits: int) -> Expr:
    """2 / (1 + x) in Q2, by three steps of Newton's method."""
    half = (x >> 1) + (1 << bits - 2)
    y = multiply(half, word(-32 / 17, 2, bits), bits) + word(48 / 17, 2, bits)
    for _ in range(3):
        y += shift_left(multiply(y, word(1, 2, bits) - multiply(half, y, bits), bits), 2, bits)
    return y


def _long(x: Expr) -> Expr:
    return x.cast(DType.INT64)


def _long_term(term: Term) -> Term:
    return _long(term) if isinstance(term, Expr) else term


def _clipped(term: Term, low: int, high: int) -> Term:
    return fn.clip(term, low, high) if isinstance(term, Expr) else min(max(term, low), high)
