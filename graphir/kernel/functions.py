"""Elementary functions as formulas, good to a few units in the last place of float32.

Generated code links against no maths library. NaN and infinity come out as in numpy.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from graphir.kernel.formula import Expr, Term, apply, select
from graphir.tensor import DType

# Adding this leaves no bits for a fraction, so the sum is rounded to a whole number.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH


def is_nan(x: Expr) -> Expr:
    return ~x.equals(x)


def clip(x: Expr, low: Term = -math.inf, high: Term = math.inf) -> Expr:
    """Compared this way round, each bound is one instruction on x86, and NaN passes."""
    x = x if low == -math.inf else select(x < low, low, x)
    return x if high == math.inf else select(x > high, high, x)


def maximum(x: Expr, y: Expr) -> Expr:
    larger = select(x > y, x, y)
    return select(is_nan(x), x, larger) if x.dtype.is_float else larger


def minimum(x: Expr, y: Expr) -> Expr:
    smaller = select(x < y, x, y)
    return select(is_nan(x), x, smaller) if x.dtype.is_float else smaller


def multiply_add(x: Term, y: Term, z: Term) -> Expr:
    return apply("multiply_add", x, y, z)


def sqrt(x: Expr) -> Expr:
    return apply("sqrt", x)


def copysign(size: Term, sign: Expr) -> Expr:
    return apply("copysign", size, sign)


def round_half_even(x: Expr) -> Expr:
    size, whole_from = abs(x), 2.0 ** np.finfo(x.dtype.numpy).nmant
    return select(size < whole_from, copysign(size + whole_from - whole_from, x), x)


def round_half_away(x: Expr) -> Expr:
    return copysign(floor(abs(_past_half(x))), x)


def floor(x: Expr) -> Expr:
    nearest = round_half_even(x)
    return select(nearest > x, nearest - 1, nearest)


def to_int32_half_even(x: Expr) -> Expr:
    """The nearest integer to a float of at most 2**22."""
    if x.dtype is DType.FLOAT64:
        return round_half_even(x).cast(DType.INT32)
    return (x + _ROUNDER).bitcast(DType.INT32) - int(np.float32(_ROUNDER).view(np.int32))


def to_int32_half_away(x: Expr) -> Expr:
    """The nearest integer to a float, which must fit."""
    return _past_half(x).cast(DType.INT32)


def _past_half(x: Expr) -> Expr:
    """x moved from zero by just under a half, since a full half would carry 0.49999997 to 1."""
    return x + copysign(0.5 - float(np.finfo(x.dtype.numpy).epsneg) / 2, x)


def exp(x: Expr) -> Expr:
    x = clip(x, -104, 89)
    n = multiply_add(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    rest = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    return apply("ldexp", multiply_add(rest, _fit(_expm1_over_x, rest, -0.35, 0.35, 5), 1), n)


def expm1(x: Expr) -> Expr:
    return select(abs(x) < 0.35, x * _fit(_expm1_over_x, x, -0.35, 0.35, 5), exp(x) - 1)


def log(x: Expr) -> Expr:
    n = apply("exponent", x)
    n = select(apply("ldexp", x, -n) > math.sqrt(2), n + 1, n)
    mantissa = apply("ldexp", x, -n)
    rest = _twice_atanh((mantissa - 1) / (mantissa + 1))
    usual = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, rest))
    unusual = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), usual, unusual)


def power(x: Expr, y: Expr) -> Expr:
    size = select(abs(x).equals(1) | y.equals(0), 1, exp(y * log(abs(x))))
    whole = round_half_even(y).equals(y)
    odd = whole & ~round_half_even(y * 0.5).equals(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd, copysign(size, x), size))


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def softplus(x: Expr) -> Expr:
    small = exp(-abs(x))
    return clip(x, 0) + _twice_atanh(small / (small + 2))


def tanh(x: Expr) -> Expr:
    near = x * _fit(_tanh_over_root, x * x, 0, 0.36, 4)
    far = 1 - 2 / (exp(2 * abs(x)) + 1)
    return select(abs(x) < 0.6, near, copysign(far, x))


def erf(x: Expr) -> Expr:
    near = x * _fit(_erf_over_root, x * x, 0, 1, 6)
    # The polynomial is centred, or its terms would cancel.
    far = 1 - exp(_fit(_log_erfc_around_two, clip(abs(x), high=4) - 2, -1, 2, 8))
    return select(abs(x) < 1, near, copysign(far, x))


def _twice_atanh(s: Expr) -> Expr:
    """log((1 + s) / (1 - s)), for s of at most a third."""
    return s * _fit(_twice_atanh_over_root, s * s, 0, 1 / 9, 4)


def _expm1_over_x(x: float) -> float:
    return math.expm1(x) / x if x else 1.0


def _tanh_over_root(square: float) -> float:
    return math.tanh(square**0.5) / math.sqrt(square)


def _erf_over_root(square: float) -> float:
    return math.erf(square**0.5) / math.sqrt(square)


def _twice_atanh_over_root(square: float) -> float:
    return 2 * math.atanh(square**0.5) / math.sqrt(square)


def _log_erfc_around_two(x: float) -> float:
    return math.log(math.erfc(x + 2))


def _fit(function: Callable[[float], float], x: Expr, low: float, high: float, degree: int) -> Expr:
    """A polynomial in x that is close to `function` on [low, high]."""
    *lower, second, first = _coefficients(function, low, high, degree)
    total = multiply_add(x, first, second)
    for coefficient in reversed(lower):
        total = multiply_add(total, x, coefficient)
    return total


@cache
def _coefficients(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(each) for each in series.convert(kind=np.polynomial.Polynomial).coef]
