import math

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from tests.passes.graphs import (
    NCHW,
    add,
    batch_norm,
    checked,
    conv,
    graph_of,
    kinds,
    noise,
    only,
    optimised,
    pool,
    relu,
    run,
    unary,
    window,
)

IMAGE = (2, 5, 5, 4)
PER_CHANNEL = np.array([0.5, -2, 3, 1.5], np.float32)
PRODUCTS = {
    "Conv": lambda x: conv(x, size=3),
    "TransposeConv": lambda x: conv(x, size=2, layer=layers.TransposeConv),
    "FullyConnected": lambda x: add(layers.FullyConnected(), x, noise(4, 4), noise(4)),
}


def pad(x, value=0.0, mode="constant", channels=(0, 0)):
    return add(layers.Pad(padding=((0, 0), (1, 1), (1, 0), channels), value=value, mode=mode), x)


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(
    "after",
    [
        batch_norm,
        lambda x: PER_CHANNEL * x + 2,
        lambda x: PER_CHANNEL - x,
        lambda x: (batch_norm(x) - PER_CHANNEL) / PER_CHANNEL.reshape(1, 1, 4),
        lambda x: batch_norm(x.transpose(NCHW), axis=1).transpose((0, 2, 3, 1)),
    ],
)
def test_per_channel_arithmetic_folds_into_a_product(product, after):
    assert kinds(checked(lambda x: after(PRODUCTS[product](x)), IMAGE)) == [product]


def test_batch_norm_folds_into_a_grouped_convolution():
    def grouped(x):
        return batch_norm(add(layers.Conv(groups=2, **window()), x, noise(6, 1, 1, 2)))

    assert kinds(checked(grouped, IMAGE)) == ["Conv"]


@pytest.mark.parametrize(
    ("after", "left"),
    [
        (lambda x: PER_CHANNEL / x, ["div"]),
        (lambda x: x * noise(5, 1), ["mul"]),
        (lambda x: x + noise(1, 1, 1, 1, 4), ["add"]),
        (lambda x: x * [1, np.inf, 2, 3], ["mul"]),
        (lambda x: x - [1, np.nan, 2, 3], ["sub"]),
        (lambda x: x / [1, 0, 2, 3], ["div"]),
        (lambda x: x * 1e30 * 1e30, ["mul", "mul"]),
        (lambda x: batch_norm(x, axis=2), ["mul", "add"]),
        (lambda x: (x * 2, x), ["mul"]),
        (lambda x: (batch_norm(x), pool("max", x)), ["mul", "add", "max_pool"]),
        (lambda x: (x, relu(x)), ["Clip"]),
        (lambda x: (gate := unary("sigmoid", x), x * gate), ["sigmoid", "mul"]),
    ],
)
def test_what_must_not_fold(after, left):
    assert kinds(checked(lambda x: after(conv(x)), IMAGE)) == ["Conv", *left]


def test_weights_that_would_overflow_stay():
    def dense(x):
        return add(layers.FullyConnected(), x, np.full((1, 1), 1e30, np.float32)) * 1e20

    assert kinds(checked(dense, np.full((1, 1), 1e-30, np.float32))) == ["FullyConnected", "mul"]


def test_half_precision_is_not_regrouped():
    graph = checked(lambda x: batch_norm(conv(x)), noise(*IMAGE, dtype="float16"))
    assert kinds(graph) == ["Conv", "BatchNorm"]


def test_a_bias_leaves_the_weights_uncopied():
    w = noise(4, 6)
    graph = checked(lambda x: x @ x.graph.constant(w) + noise(6), IMAGE)
    assert kinds(graph) == ["FullyConnected"]
    assert np.shares_memory(only(graph, "FullyConnected").inputs[1].constant, w)


def test_large_shared_weights_are_not_copied_for_each_user():
    def twice(x):
        w = x.graph.constant(noise(600, 600) / 25)
        return relu((x @ w) * 2) @ w * 3

    assert kinds(checked(twice, (1, 600))).count("mul") == 2


def test_a_folded_layer_keeps_its_name_and_knows_its_origins():
    graph = checked(lambda x: batch_norm(conv(pad(x))), IMAGE)
    assert set(graph["conv"].origins) == {"pad", "conv", "batchnorm"}


@pytest.mark.parametrize(
    ("function", "folds"),
    [
        (lambda x: conv(pad(x), size=3), True),
        (lambda x: conv(pad(pad(x))), True),
        (lambda x: conv(pad(x, 1.0)), False),
        (lambda x: conv(pad(x, mode="reflect")), False),
        (lambda x: conv(pad(x, channels=(0, 1))), False),
        (lambda x: pool("max", pad(x)), False),
        (lambda x: pool("max", pad(x, -math.inf)), True),
        (lambda x: pool("max", pad(relu(x))), True),
        (lambda x: pool("max", pad(relu(x), 0.5)), False),
        (lambda x: pool("max", pad(relu(x)), size=1), False),
        (lambda x: pool("average", pad(x)), True),
        (lambda x: pool("l2", pad(x)), True),
        (lambda x: pool("average", pad(x), 3, margin=1, count_padding=True), True),
        (lambda x: pool("average", pad(x), 3, margin=1), False),
        (lambda x: pool("average", pad(x), ceil=True), False),
    ],
)
def test_a_pad_folds_only_where_that_is_exact(function, folds):
    assert ("Pad" not in kinds(checked(function, IMAGE))) == folds


def test_zero_padding_wins_a_max_pool_of_negative_numbers():
    def padded_pool(x):
        return pool("max", add(layers.Pad(padding=((0, 0), (1, 1), (1, 1), (0, 0))), x))

    graph, feed = graph_of(padded_pool, np.float32([-1, -2, -3, -4]).reshape(1, 2, 2, 1))
    assert run(optimised(graph), feed)["y0"].ravel().tolist() == [0, 0, 0, 0]


def quantized(function):
    codes = noise(*IMAGE, dtype="int8")
    return kinds(checked(function, codes, quantization=gi.Quantization(0.1, 17)))


def codes_for(x, *shape):
    scales = gi.Quantization(np.linspace(0.001, 0.002, shape[0]), axis=0)
    return x.graph.constant(noise(*shape, dtype="int8"), scales)


def test_a_quantized_pad_folds_into_a_convolution():
    layer = layers.Conv(**window())
    assert quantized(lambda x: add(layer, pad(x), codes_for(x, 3, 2, 2, 4))) == ["Conv"]


@pytest.mark.parametrize(
    ("perm", "depth", "left"),
    [
        (NCHW, 100, []),
        ((0, 1, 3, 2), 20, []),
        ((3, 0, 1, 2), 200, []),
        ((1, 0, 3, 2), 20, ["Transpose"]),
        (NCHW, 50, ["Transpose"]),
    ],
)
def test_a_transpose_before_flattening_moves_into_the_weights(perm, depth, left):
    def flat(x):
        return x.transpose(perm).reshape((-1, depth))

    def dense(x):
        return add(layers.FullyConnected(), flat(x), codes_for(x, 3, depth))

    expected = [*left, "Reshape", "FullyConnected"]
    assert kinds(checked(lambda x: flat(x) @ noise(depth, 3), IMAGE)) == expected
    assert quantized(dense) == expected
