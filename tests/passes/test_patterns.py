import math

import numpy as np
import pytest

from graphir import layers
from tests.passes.graphs import add, binary, checked, kinds, mean, noise, only, unary

VALUES = np.float32([*np.linspace(-7, 7, 57), np.nan, np.inf, -np.inf, 1e4, -1e4])
SLOPE = math.sqrt(2 / math.pi)
TOKENS = (2, 5, 8)
SCALE, OFFSET = noise(2, 8)


def relu6(x):
    return add(layers.Clip(high=6), x)


def erf_gate(x, root=2**0.5):
    return unary("erf", x / root) + 1


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (lambda x: x * erf_gate(x) * 0.5, "gelu"),
        (lambda x: (x * 0.5) * erf_gate(x), "gelu"),
        (lambda x: x * (0.5 + 0.5 * unary("erf", x * 0.70710678)), "gelu"),
        (lambda x: 0.5 * x * (1 + unary("tanh", SLOPE * (x + 0.044715 * x**3))), "gelu_tanh"),
        (lambda x: x * (unary("tanh", x * SLOPE * (1 + 0.044715 * x * x)) + 1) / 2, "gelu_tanh"),
        (lambda x: x * relu6(x + 3) / 6, "hard_swish"),
        (lambda x: (relu6(3 + x) * (1 / 6)) * x, "hard_swish"),
        (lambda x: add(layers.Clip(high=1), x / 6 + 0.5) * x, "hard_swish"),
        (lambda x: x * unary("hard_sigmoid", x, alpha=1 / 6, beta=0.5), "hard_swish"),
    ],
)
def test_an_activation_is_recognised(function, layer):
    assert kinds(checked(function, VALUES)) == [layer]
    assert kinds(checked(lambda x: function(x * 2 + 1), VALUES)) == ["mul", "add", layer]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * erf_gate(x, 1.414) * 0.5,
        lambda x: x * erf_gate(x),
        lambda x: x * erf_gate(-x) * 0.5,
        lambda x: x * erf_gate(x) * np.full((1, 1), 0.5),
        lambda x: 0.5 * x * (1 + unary("tanh", SLOPE * (x + 0.04 * x**3))),
        lambda x: x * relu6(x + 2) / 6,
        lambda x: x * unary("hard_sigmoid", x, alpha=0.2, beta=0.5),
    ],
)
def test_a_near_miss_is_no_activation(function):
    assert not {"gelu", "gelu_tanh", "hard_swish"} & set(kinds(checked(function, VALUES)))


def torch_norm(x, axes=(2,), variance_axes=(2,)):
    d = x - mean(x, *axes)
    return d / unary("sqrt", mean(d**2, *variance_axes) + 0.01)


def tensorflow_norm(x):
    centre = mean(x, 2)
    gain = unary("rsqrt", mean(binary("squared_difference", x, centre), 2) + 0.01) * SCALE
    return x * gain + (OFFSET - centre * gain)


@pytest.mark.parametrize(
    ("function", "center", "inputs"),
    [
        (torch_norm, True, 1),
        (lambda x: torch_norm(x) * SCALE + OFFSET, True, 3),
        (tensorflow_norm, True, 3),
        (lambda x: SCALE * (x * (1 / unary("sqrt", mean(x * x, 2) + 0.01))), False, 2),
        (lambda x: unary("rsqrt", 0.01 + mean(unary("square", x), 2)) * x, False, 1),
    ],
)
def test_a_norm_is_recognised(function, center, inputs):
    x = noise(*TOKENS)
    x[0, 0, 0], x[0, 1, 0] = np.nan, np.inf

    graph = checked(function, x)

    assert kinds(graph) == ["Normalize"]
    norm = only(graph, "Normalize")
    assert (norm.layer.axes, norm.layer.center, len(norm.inputs)) == ((2,), center, inputs)


def test_a_mean_along_other_axes_stays_outside_the_norm():
    graph = checked(lambda x: torch_norm(x, axes=(1,)), TOKENS)
    assert kinds(graph) == ["reduce_mean", "sub", "Normalize"]


def test_a_norm_that_is_an_output_keeps_its_values():
    graph = checked(lambda x: (y := torch_norm(x), y * SCALE), TOKENS)
    assert kinds(graph) == ["Normalize", "mul"]
