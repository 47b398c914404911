"""Elementary functions as formulas, since generated code links against no maths library.

They are good to a few units in the last place of float32, and to 12 digits or more in float64. NaN
and infinity come out as in numpy.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from graphir.kernel.formula import Expr, Term, apply, select
from graphir.tensor import DType

# A float32 this large has steps of 1, so adding it rounds, and leaves the integer in the low bits.
ROUNDER = 1.5 * 2**23
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))
# With this one, the low bits of the sum are the exponent field of a power of two.
_BIASED_ROUNDER = ROUNDER + 127
# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
_LN2 = {
    DType.FLOAT32: (2839 / 2**12, 3.1946184945309415e-05),
    DType.FLOAT64: (2977044472 / 2**32, -4.2009150726810846e-11),
}
# Beyond this, the normal distribution's tail is under float32's last digit of 1.
_NORMAL_TAIL_END = 5.5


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
    size, whole_from = abs(x), 2.0 ** _fraction_bits(x)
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
    return (x + ROUNDER).bitcast(DType.INT32) - ROUNDER_BITS


def to_int32_half_away(x: Expr) -> Expr:
    """The nearest integer to a float, which must fit."""
    return _past_half(x).cast(DType.INT32)


def _past_half(x: Expr) -> Expr:
    """x moved from zero by just under a half, since a full half would carry 0.49999997 to 1."""
    return x + copysign(0.5 - float(np.finfo(x.dtype.numpy).epsneg) / 2, x)


def exp(x: Expr) -> Expr:
    x = clip(x, -104, 89) if x.dtype is DType.FLOAT32 else clip(x, -746, 710)
    rounder = 1.5 * 2.0 ** _fraction_bits(x)
    n = multiply_add(x, 1 / math.log(2), rounder) - rounder
    return _ldexp(_exp_over_power_of_two(x, n), n)


def short_exp(x: Expr) -> Expr:
    """`exp` in fewer steps. In float32, denormals are 0, and it is infinite from 2e38 on."""
    if x.dtype is not DType.FLOAT32:
        return exp(x)
    x = clip(x, -88, 89)
    biased = multiply_add(x, 1 / math.log(2), _BIASED_ROUNDER)
    return _exp_over_power_of_two(x, biased - _BIASED_ROUNDER) * _as_exponent(biased)


def _exp_over_power_of_two(x: Expr, n: Expr) -> Expr:
    high, low = _LN2[x.dtype]
    rest = multiply_add(n, -low, multiply_add(n, -high, x))
    return multiply_add(rest, fit(_expm1_over_x, rest, -0.35, 0.35, 5), 1)


def _as_exponent(biased: Expr) -> Expr:
    """2**n from n + _BIASED_ROUNDER. It is 0 for -127, and infinite for 128."""
    return (biased.bitcast(DType.INT32) << 23).bitcast(DType.FLOAT32)


def expm1(x: Expr) -> Expr:
    return select(abs(x) < 0.35, x * fit(_expm1_over_x, x, -0.35, 0.35, 5), exp(x) - 1)


def log(x: Expr) -> Expr:
    # A denormal's exponent field is no guide to its size, until it is scaled up.
    is_tiny = x < float(np.finfo(x.dtype.numpy).smallest_normal)
    n = _exponent(select(is_tiny, x * 2.0**64, x)) - select(is_tiny, x.like(64), 0)
    n = select(_ldexp(x, -n) > math.sqrt(2), n + 1, n)
    mantissa = _ldexp(x, -n)
    high, low = _LN2[x.dtype]
    rest = _twice_atanh((mantissa - 1) / (mantissa + 1))
    usual = multiply_add(n, high, multiply_add(n, low, rest))
    unusual = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), usual, unusual)


def log1p(x: Expr) -> Expr:
    return select(abs(x) < 0.5, _twice_atanh(x / (x + 2)), log(x + 1))


def power(x: Expr, y: Expr) -> Expr:
    """In float64, since the exponential magnifies the logarithm's error up to a hundred times."""
    base, exponent = abs(x).cast(DType.FLOAT64), y.cast(DType.FLOAT64)
    size = exp(exponent * log(base)).cast(x.dtype)
    whole = round_half_even(y).equals(y)
    if x.dtype is DType.FLOAT64:
        # No wider type hides the error here, and 2**3 must not come out just under 8.
        small = whole & (y > 0) & (y < 64)
        size = select(small, whole_power(base, select(small, y, 0).cast(DType.INT32), 6), size)
    size = select(abs(x).equals(1) | y.equals(0), 1, size)
    odd = whole & ~round_half_even(y * 0.5).equals(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd, copysign(size, x), size))


def whole_power(x: Expr, count: Expr, bits: int) -> Expr:
    """x to the power of the last `bits` bits of an integer."""
    result = x.like(1)
    for bit in range(bits):
        result = select(((count >> bit) & 1).equals(0), result, result * x)
        x = x * x
    return result


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + short_exp(-x))


def softplus(x: Expr) -> Expr:
    small = short_exp(-abs(x))
    return clip(x, 0) + _twice_atanh(small / (small + 2))


def tanh(x: Expr) -> Expr:
    near = x * fit(_tanh_over_root, x * x, 0, 0.36, 4)
    far = 1 - 2 / (short_exp(2 * abs(x)) + 1)
    return select(abs(x) < 0.6, near, copysign(far, x))


def erf(x: Expr) -> Expr:
    near = x * fit(_erf_over_root, x * x, 0, 1, 6)
    # From `end` on it rounds to 1. The polynomial is centred, or its terms would cancel.
    end = 4 if x.dtype is DType.FLOAT32 else 6
    far = 1 - short_exp(fit(_log_erfc_around_two, clip(abs(x), high=end) - 2, -1, end - 2, 8))
    return select(abs(x) < 1, near, copysign(far, x))


def normal_cdf(x: Expr) -> Expr:
    """(1 + erf(x / sqrt(2))) / 2. In float32 it is good to 1e-7, in half the steps of `erf`."""
    if x.dtype is not DType.FLOAT32:
        return multiply_add(erf(x * math.sqrt(0.5)), 0.5, 0.5)
    power = _polynomial(_normal_tail_coefficients(), clip(abs(x), high=_NORMAL_TAIL_END))
    biased = power + _BIASED_ROUNDER
    tail = fit(math.exp2, power - (biased - _BIASED_ROUNDER), -0.5, 0.5, 6) * _as_exponent(biased)
    return select(x > 0, 1 - tail, select(x < -_NORMAL_TAIL_END, 0, tail))


def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return copysign(select(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(x)), x)


def cosh(x: Expr) -> Expr:
    return _half_exp(x) + 0.25 / _half_exp(x)


def asinh(x: Expr) -> Expr:
    size = abs(x)
    return copysign(_log_of_sum(size, size + size * size / (1 + sqrt(1 + size * size))), x)


def acosh(x: Expr) -> Expr:
    return select(x < 1, math.nan, _log_of_sum(x, x - 1 + sqrt((x - 1) * (x + 1))))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return select(size > 1, math.nan, copysign(log1p(2 * size / (1 - size)) * 0.5, x))


def fit(function: Callable[[float], float], x: Expr, low: float, high: float, degree: int) -> Expr:
    """A polynomial in x that is close to `function` on [low, high]. The degree is for float32."""
    degree = degree if x.dtype is DType.FLOAT32 else 2 * degree + 4
    return _polynomial(_coefficients(function, low, high, degree), x)


def _polynomial(coefficients: list[float], x: Expr) -> Expr:
    *lower, second, first = coefficients
    total = multiply_add(x, first, second)
    for coefficient in reversed(lower):
        total = multiply_add(total, x, coefficient)
    return total


def power_of_two(n: Expr) -> Expr:
    """2**n as a float64, for an integer from -1022 to 1023."""
    return ((n.cast(DType.INT64) + 1023) << 52).bitcast(DType.FLOAT64)


def _fraction_bits(x: Expr) -> int:
    return int(np.finfo(x.dtype.numpy).nmant)


def _ldexp(x: Expr, n: Expr) -> Expr:
    if x.dtype is DType.FLOAT32:
        return apply("ldexp", x, n)
    whole = select(is_nan(n), 0, n).cast(DType.INT32)
    return x * power_of_two(whole >> 1) * power_of_two(whole - (whole >> 1))


def _exponent(x: Expr) -> Expr:
    if x.dtype is DType.FLOAT32:
        return apply("exponent", x)
    return (((x.bitcast(DType.INT64) >> 52).cast(DType.INT32) & 2047) - 1023).cast(x.dtype)


def _half_exp(x: Expr) -> Expr:
    """e**|x| / 2, which is finite for a little longer than e**|x|."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root


def _log_of_sum(x: Expr, sum_less_one: Expr) -> Expr:
    """log(x + sqrt(x * x ± 1)), which is log(2x) long before the square overflows."""
    large = x > 2.0**28
    return log1p(select(large, x - 1, sum_less_one)) + select(large, x.like(math.log(2)), 0)


def _twice_atanh(s: Expr) -> Expr:
    """log((1 + s) / (1 - s)), for s of at most a third."""
    return s * fit(_twice_atanh_over_root, s * s, 0, 1 / 9, 4)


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


@cache
def _normal_tail_coefficients() -> list[float]:
    """Of the tail's binary logarithm, which needs the fewer digits the smaller the tail is."""
    points = (np.polynomial.chebyshev.chebpts2(200) + 1) * _NORMAL_TAIL_END / 2
    tails = np.array([math.erfc(x * math.sqrt(0.5)) / 2 for x in points])
    fitted = np.polynomial.polynomial.polyfit(points, np.log2(tails), 8, w=tails * (1 + points))
    return [float(each) for each in fitted]


@cache
def _coefficients(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(each) for each in series.convert(kind=np.polynomial.Polynomial).coef]
