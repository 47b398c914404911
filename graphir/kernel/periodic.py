"""Remainders and trigonometry as formulas. They stay right for the largest floats too."""

import math
from functools import cache

import numpy as np

from graphir.kernel import functions as fn
from graphir.kernel.formula import Expr, select, table
from graphir.tensor import Array, DType

# The table of turns starts at 2**-64, below the last bit of any angle that needs it.
_FIRST_POWER = -64


def trunc_mod(x: Expr, y: Expr) -> Expr:
    """C's fmod, which is exact: the remainder of the mantissas, once their exponents agree."""
    (dividend, high), (divisor, low) = (_unpacked(each.cast(DType.FLOAT64)) for each in (x, y))
    rest = divisor.like(1)
    for bit in reversed(range(9 if x.dtype is DType.FLOAT32 else 11)):
        rest = _product_modulo(rest, rest << (((high - low) >> bit) & 1), divisor)
    rest = _product_modulo(rest, dividend, divisor)
    rest = select(rest < 0, rest + divisor, rest).cast(DType.FLOAT64)
    size = (rest * 2.0**-52 * fn.power_of_two(low + 52)).cast(x.dtype)
    defined = (abs(x) < math.inf) & (abs(y) > 0)
    return select(defined, select(abs(x) < abs(y), x, fn.copysign(size, x)), math.nan)


def floor_mod(x: Expr, y: Expr) -> Expr:
    rest = trunc_mod(x, y)
    return select(rest.equals(0), fn.copysign(0, y), select((rest < 0) ^ (y < 0), rest + y, rest))


def sin(x: Expr) -> Expr:
    return _sine(*_quarter_turns(abs(x))) * fn.copysign(1, x)


def cos(x: Expr) -> Expr:
    quarters, rest = _quarter_turns(abs(x))
    return _sine(quarters + 1, rest)


def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


def atan2(y: Expr, x: Expr) -> Expr:
    near, far = fn.minimum(abs(x), abs(y)), fn.maximum(abs(x), abs(y))
    slope = select(far.equals(0), 0, select(near.equals(far), 1, near / far))
    steep = slope > math.tan(math.pi / 8)
    t = select(steep, (slope - 1) / (slope + 1), slope)
    angle = t * fn.fit(_atan_over_root, t * t, 0, 0.172, 4) + select(steep, x.like(math.pi / 4), 0)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return fn.copysign(select(fn.copysign(1, x) < 0, math.pi - angle, angle), y)


def atan(x: Expr) -> Expr:
    return atan2(x, x.like(1))


def asin(x: Expr) -> Expr:
    return atan2(x, fn.sqrt((1 - x) * (1 + x)))


def acos(x: Expr) -> Expr:
    return atan2(fn.sqrt((1 - x) * (1 + x)), x)


def _unpacked(x: Expr) -> tuple[Expr, Expr]:
    """The int64 (m, e) for which the size of a normal float is m * 2**e."""
    info = np.finfo(x.dtype.numpy)
    bits = abs(x).bitcast(DType(f"int{info.bits}"))
    mantissa = (bits & (1 << info.nmant) - 1) | 1 << info.nmant
    exponent = (bits >> info.nmant) + (info.minexp - 1 - info.nmant)
    return mantissa.cast(DType.INT64), exponent.cast(DType.INT64)


def _product_modulo(a: Expr, b: Expr, m: Expr) -> Expr:
    """A number between -m and m that differs from a * b by a multiple of m, for m < 2**53."""
    wide = DType.FLOAT64
    # Both products wrap round, but the estimate is near enough that their difference does not.
    rest = a * b - (a.cast(wide) * b.cast(wide) / m.cast(wide)).cast(m.dtype) * m
    return rest - fn.round_half_even(rest.cast(wide) / m.cast(wide)).cast(m.dtype) * m


def _quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    """The nearest number of right angles to x >= 0, modulo 4, and the angle that is left."""
    mantissa, exponent = _unpacked(x)
    exponent = fn.clip(exponent, _FIRST_POWER) - _FIRST_POWER
    words = _turns_of_powers(np.finfo(x.dtype.numpy).maxexp)
    # The fraction of a turn in 64 bits, so that whole turns overflow and are gone.
    turn = mantissa.like(1 << 61)
    for shift in range(0, np.finfo(x.dtype.numpy).nmant, 24):
        digit, row = ((mantissa >> shift) & 0xFFFFFF) << (exponent & 7), (exponent + shift) >> 3
        high, middle, low = (digit * table(each, row).cast(turn.dtype) for each in words)
        turn += (high << 32) + middle + (low >> 32)
    rest = ((turn & (1 << 62) - 1) - (1 << 61)).cast(x.dtype) * (math.tau / 2**64)
    small = x < math.pi / 4
    # x - x turns an infinity into NaN.
    return select(small, 0, (turn >> 62).cast(DType.INT32)), select(small, x, rest + (x - x))


def _sine(quarters: Expr, rest: Expr) -> Expr:
    square, end = rest * rest, (math.pi / 4) ** 2
    sine = fn.multiply_add(rest * square, fn.fit(_sine_series, square, 0, end, 3), rest)
    cosine = fn.multiply_add(square, fn.fit(_cosine_series, square, 0, end, 3), 1)
    size = select((quarters & 1).equals(0), sine, cosine)
    return select((quarters & 2).equals(0), size, -size)


@cache
def _turns_of_powers(last: int) -> list[Array]:
    """For every eighth power of two, its fraction of a turn as three 32-bit words."""
    one = 1 << last + 256
    tau = 32 * _atan_of_inverse(5, one) - 8 * _atan_of_inverse(239, one)
    turns = [(one << power + 96) // tau for power in range(_FIRST_POWER, last + 8, 8)]
    return [
        np.array([(turn >> shift) % 2**32 for turn in turns], np.uint32) for shift in (64, 32, 0)
    ]


def _atan_of_inverse(n: int, one: int) -> int:
    """atan(1 / n) in units of 1 / `one`."""
    odd = range(1, one.bit_length(), 2)
    return sum(one // (k * n**k) * (1 if k % 4 == 1 else -1) for k in odd)


def _sine_series(square: float) -> float:
    """(sin(x) - x) / x**3, summed so that nothing cancels."""
    return -sum((-square) ** k / math.factorial(2 * k + 3) for k in range(12))


def _cosine_series(square: float) -> float:
    """(cos(x) - 1) / x**2."""
    return -sum((-square) ** k / math.factorial(2 * k + 2) for k in range(12))


def _atan_over_root(square: float) -> float:
    return math.atan(square**0.5) / math.sqrt(square)
