"""Norms and softmax take one launch, or none."""

import numpy as np
import pytest

from graphir import layers
from tests.backends.cl.heavy.networks import Net


def names(launches):
    return [launch.name for launch in launches]


def norm(net, x, axes=1, **fields):
    shape, rank = x.shape[-axes:], x.info.rank
    layer = layers.Normalize(axes=tuple(range(rank - axes, rank)), **fields)
    scale, offset = (net.b.constant(net.weights(*shape)) for _ in range(2))
    return net.b.layer(layer, x, scale, offset)


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "center"),
    [
        ("float32", (5, 3, 7), 1, True),
        ("float16", (37, 96), 1, False),
        ("float16", (3, 5, 20), 2, True),
        ("float32", (2, 9001), 1, True),
    ],
)
def test_a_norm_is_one_launch_with_its_residual_add(gpu, launches, dtype, shape, axes, center):
    net = Net(dtype)
    net.output(net.b.relu(norm(net, net.input(*shape) + net.input(*shape), axes, center=center)))
    net.check(gpu)
    assert names(launches) == ["norm"]


def test_a_sum_that_others_read_is_stored_on_the_way(launches):
    net = Net()
    net.output(total := net.input(9, 40) + net.input(40))
    net.output(norm(net, total))
    net.check("cl")
    assert names(launches) == ["norm"]


@pytest.mark.parametrize(
    ("length", "beta", "log"), [(10, 1, False), (1200, -2, False), (5003, 1, True)]
)
def test_a_softmax_is_one_launch_with_its_casts(launches, length, beta, log):
    net = Net("float16")
    x = net.b.cast(net.input(3, length), "float32")
    net.output(net.b.cast(net.b.layer(layers.Softmax(axis=1, beta=beta, log=log), x), "float16"))
    net.check("cl")
    assert names(launches) == ["softmax"]


@pytest.mark.parametrize("center", [True, False])
def test_the_product_that_reads_a_half_norm_computes_it(launches, center):
    net = Net("float16")
    x = np.random.default_rng(0).standard_normal((2, 21, 40)) + 3
    x[0, 0] = 7
    normal = norm(net, net.feed(x), center=center)
    hidden = net.b.relu(net.b.fully_connected(normal, net.weights(24, 40), net.weights(24)))
    net.output(net.b.fully_connected(hidden, net.weights(40, 24)) + normal)
    net.check("cl")
    assert names(launches) == ["product", "product"]


def test_a_mean_of_halves_is_one_launch(launches):
    net = Net("float16")
    net.output(
        net.b.tanh(net.b.layer(layers.Reduce(function="mean", axes=(1, 2)), net.input(2, 7, 7, 24)))
    )
    net.check("cl")
    assert names(launches) == ["reduce"]
