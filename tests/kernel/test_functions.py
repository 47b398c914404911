"""Each function against numpy, over all of its range."""

import math

import numpy as np
import pytest

from graphir.kernel import functions as fn
from graphir.kernel import periodic
from tests.kernel.running import TARGETS, evaluate

FUNCTIONS = {
    **{name: getattr(fn, name) for name in ("exp", "expm1", "log", "log1p", "floor", "erf")},
    **{name: getattr(fn, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(periodic, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(fn, name) for name in ("sigmoid", "softplus", "round_half_away")},
    "rint": fn.round_half_even,
}
NOT_IN_NUMPY = {
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "round_half_away": lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]),
}
RELATIVE_ERRORS = {"float32": 5 * 2**-23, "float64": 1e-13}
SPECIAL = [0.0, 0.5, 1, 1.5, 2, 2.5, 3, 88.5, 89.3, 709.5, 710.3, 2**23 + 1, math.inf, math.nan]


def samples(dtype, count, seed=0):
    """Of every size but the denormal ones, which kernels flush; most near 1."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp, info.maxexp - 0.001, count),
        2 ** rng.uniform(-8, 8, count),
        1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
        [*SPECIAL, info.max, info.tiny, np.nextafter(info.dtype.type(0.5), 0)],
    ]
    positive = np.concatenate(sizes).astype(dtype)
    return np.concatenate([positive, -positive])


def assert_near(actual, expected, relative):
    with np.errstate(over="ignore"):
        expected = expected.astype(actual.dtype)
    np.testing.assert_allclose(actual, expected, relative, 4 * np.finfo(actual.dtype).tiny)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "target"), [*(("float32", each) for each in TARGETS), ("float64", TARGETS[0])]
)
def test_function_is_accurate(name, dtype, target):
    x = samples(dtype, 10_000)
    with np.errstate(all="ignore"):
        expected = (NOT_IN_NUMPY.get(name) or getattr(np, name))(x.astype(np.float64))

    y = evaluate(FUNCTIONS[name], x, target=target)

    assert_near(y, expected, RELATIVE_ERRORS[dtype])
    at_zero = (x == 0) & (expected == 0)
    assert np.array_equal(np.signbit(y[at_zero]), np.signbit(expected[at_zero]))


@pytest.mark.parametrize("function", [periodic.sin, periodic.cos])
def test_angles_next_to_a_zero_keep_their_digits(function):
    x = (np.arange(1, 20_000) * (math.pi / 2)).astype(np.float32)

    assert_near(evaluate(function, x), getattr(np, function.__name__)(x.astype(float)), 5e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "expected", "errors"),
    [
        (fn.power, np.power, 5),
        (periodic.atan2, np.atan2, 1),
        (periodic.trunc_mod, np.fmod, 0),
        (periodic.floor_mod, np.mod, 0),
        (fn.maximum, np.maximum, 0),
        (fn.minimum, np.minimum, 0),
    ],
)
def test_function_of_two_is_accurate(function, expected, errors, dtype):
    x, y = samples(dtype, 60)[:, None], samples(dtype, 60, seed=1)
    with np.errstate(all="ignore"):
        wanted = expected(x.astype(np.float64), y.astype(np.float64))
        # Kernels flush a remainder that is denormal.
        kept = (np.fmod(x, y) == 0) | ~(np.abs(np.fmod(x, y)) < np.finfo(dtype).tiny)

    assert_near(evaluate(function, x, y)[kept], wanted[kept], errors * RELATIVE_ERRORS[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_powers_of_small_numbers_are_exact(dtype):
    x, y = np.arange(-9, 10, dtype=dtype)[:, None], np.arange(8, dtype=dtype)

    assert np.array_equal(evaluate(fn.power, x, y), x.astype(int) ** y.astype(int))
