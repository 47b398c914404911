"""ONNX's random operators draw from the right distributions, and repeat themselves if seeded."""

import math

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import parse, save

COUNT = 200_000


def compiled(tmp_path, call, result="float", backend="ref"):
    text = f"(float[n, c] x) => ({result}[n, k] y) {{ y = {call} }}"
    return gi.compile(save(tmp_path, parse(text)), [backend])


def distance(draws, law):
    """Kolmogorov's, times the root of the count. A true sample passes 2 once in 1,500 times."""
    ordered = np.sort(draws.ravel())
    return np.abs(law(ordered) - np.arange(ordered.size) / ordered.size).max() * ordered.size**0.5


def test_uniform_and_normal_numbers_follow_their_laws(tmp_path, each_backend):
    like = np.zeros((COUNT // 4, 4), np.float32)
    flat = "RandomUniformLike<low = -1.0, high = 3.0, seed = 1.0>(x)"
    bell = "RandomNormalLike<mean = 1.0, scale = 2.0, seed = 2.0>(x)"
    erf = np.vectorize(math.erf)

    uniform, normal = (compiled(tmp_path, c, backend=each_backend)(like) for c in (flat, bell))

    assert distance(uniform, lambda x: (x + 1) / 4) < 2
    assert distance(normal, lambda x: (1 + erf((x - 1) / 2 / 2**0.5)) / 2) < 2
    assert abs(np.corrcoef(normal[:, 0], normal[:, 1])[0, 1]) < 0.02


def test_bernoulli_and_multinomial_follow_their_odds(tmp_path):
    odds = np.array([0, 0.1, 0.6, 0.3], np.float32)
    coins = compiled(tmp_path, "Bernoulli<seed = 3.0>(x)")(np.tile(odds, (COUNT, 1)))
    dice = compiled(tmp_path, f"Multinomial<sample_size = {COUNT}, seed = 4.0>(x)", "int32")

    with np.errstate(divide="ignore"):
        throws = dice(np.log(odds[None]) + 5)

    np.testing.assert_allclose(coins.mean(0), odds, atol=0.005)
    np.testing.assert_allclose(np.bincount(throws[0]) / COUNT, odds, atol=0.005)
    assert not coins[:, 0].any() and throws.all()


@pytest.mark.parametrize("seed", ["<seed = 7.0>", ""])
def test_each_call_draws_anew_and_a_seed_repeats_the_series(tmp_path, seed):
    like = np.zeros((3, 5), np.float32)
    models = [compiled(tmp_path, f"RandomNormalLike{seed}(x)") for _ in range(2)]

    first, second = ([model(like), model(like)] for model in models)

    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)
