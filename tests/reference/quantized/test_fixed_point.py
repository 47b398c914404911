import numpy as np
import pytest

from graphir.reference.codes import round_half_away
from graphir.reference.quantized import fixed_point
from graphir.reference.quantized.fixed_point import Multiplier

WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, 5000)
POSITIVE = np.concatenate([[1, 2, 3, 2**31 - 1], 1 + (np.abs(WORDS) >> np.arange(5000) % 20)])


def real(multiplier):
    return np.ldexp(multiplier.mantissa, multiplier.exponent - 31)


@pytest.mark.parametrize(
    ("factor", "mantissa", "exponent"),
    [(0.25, 2**30, -1), (3, 3 * 2**29, 2), (1 - 2**-40, 2**30, 1), (2**-33, 0, 0), (0, 0, 0)],
)
def test_multiplier_parts(factor, mantissa, exponent):
    multiplier = Multiplier.of(factor)
    assert (multiplier.mantissa, multiplier.exponent) == (mantissa, exponent)


def test_products_round_halves_up_and_shifts_round_them_away_from_zero():
    odd = np.array([-3, -1, 1, 3])
    assert fixed_point.multiply(odd, 2**30).tolist() == [-1, 0, 1, 2]
    assert fixed_point.shift_right(odd, 1).tolist() == [-2, -1, 1, 2]
    assert fixed_point.shift_right(odd, 0).tolist() == odd.tolist()


def test_the_number_just_under_a_half_rounds_down():
    x = np.array([np.nextafter(0.5, 0), 0.5, -0.5, -2.5, np.inf])
    assert round_half_away(x).tolist() == [0, 1, -1, -3, np.inf]


@pytest.mark.parametrize("bits", [16, 32])
def test_minus_one_squared_saturates(bits):
    lowest = -(2 ** (bits - 1))
    assert fixed_point.multiply(lowest, lowest, bits) == -lowest - 1


def test_rescaling_never_wraps():
    assert Multiplier.of(2**-30).rescale(np.array([2**40, -(2**35)])).tolist() == [1024, -32]
    assert (Multiplier.of(1e30).rescale(np.array([1, 2**20])) >= 2**30).all()
    assert Multiplier.of(2**20).rescale_wide(np.array([-1, 2**40])).tolist() == [
        -(2**20),
        2**31 - 1,
    ]


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 5e-4), (32, 5e-7)])
@pytest.mark.parametrize("integer_bits", [0, 3, 4, 6])
def test_functions_are_near_their_formulas(bits, tolerance, integer_bits):
    words = np.append(WORDS, 0) >> 32 - bits
    x, one = words / 2 ** (bits - 1 - integer_bits), 2 ** (bits - 1)
    for function, argument, expected in [
        (fixed_point.exp, -np.abs(words), np.exp(-np.abs(x))),
        (fixed_point.sigmoid, words, 1 / (1 + np.exp(-x))),
        (fixed_point.tanh, words, np.tanh(x)),
    ]:
        actual = function(argument, integer_bits, bits) / one
        np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_reciprocal_root_and_logarithm_are_near_their_formulas():
    np.testing.assert_allclose(real(fixed_point.reciprocal(POSITIVE, 31)), 1 / POSITIVE, 1e-8)
    np.testing.assert_allclose(real(fixed_point.inverse_sqrt(POSITIVE)), POSITIVE**-0.5, 2e-6)
    x = POSITIVE[POSITIVE >= 2**19]
    np.testing.assert_allclose(fixed_point.log(x, 12, 5) / 2**26, np.log(x / 2**19), atol=2e-7)
