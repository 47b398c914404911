import math

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir import layers
from tests.passes.graphs import (
    add,
    binary,
    checked,
    concat,
    graph_of,
    kinds,
    noise,
    only,
    optimised,
    pool,
    relu,
    run,
    unary,
)

IMAGE = (2, 4, 6, 3)
CODES = noise(*IMAGE, dtype="int8")
FINE, COARSE = gi.Quantization(0.05, 3), gi.Quantization(0.21, -7)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -7.0], np.float32)


def clip(x, low, high, **options):
    return add(layers.Clip(low=low, high=high, **options), x)


def gather(x, indices, axis=2):
    return add(layers.Gather(axis=axis), x, np.array(indices))


@pytest.mark.parametrize(
    "layer",
    [
        layers.Reshape(shape=IMAGE),
        layers.Transpose(perm=(0, 1, 2, 3)),
        layers.Slice(starts=(0,) * 4, sizes=IMAGE, steps=(1,) * 4),
        layers.Pad(padding=((0, 0),) * 4),
        layers.Tile(repeats=(1,) * 4),
        layers.BroadcastTo(shape=IMAGE),
        layers.Cast(dtype="float32"),
        layers.Concat(axis=1),
        layers.Resize(shape=IMAGE, method="cubic"),
        layers.Reduce(function="sum", axes=()),
        layers.Clip(low=-math.inf),
        layers.DepthToSpace(block=1),
    ],
    ids=lambda layer: layer.kind,
)
def test_a_layer_that_changes_nothing_goes(layer):
    assert kinds(checked(lambda x: add(layer, x), IMAGE)) == []


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: (1 * x / 1 - 0) ** 1, []),
        (lambda x: 1 / x, ["div"]),
        (lambda x: 0 - x, ["sub"]),
        (lambda x: x * np.ones((1,) * 5), ["mul"]),
        (lambda x: x[:, ::-1], ["Slice"]),
        (lambda x: pool("average", x, 1, 1), []),
        (lambda x: pool("l2", x, 1, 1), ["l2_pool"]),
        (lambda x: pool("max", x, 1, 2), ["max_pool"]),
        (
            lambda x: add(layers.Resize(shape=IMAGE, method="linear", scales=(1, 1.2, 1, 1)), x),
            ["Resize"],
        ),
        (lambda x: x.reshape((8, 18)).reshape((3, -1)), ["Reshape"]),
        (lambda x: x.transpose((1, 0, 2, 3)).transpose((0, 2, 3, 1)), ["Transpose"]),
        (
            lambda x: (y := x[:1].transpose((0, 3, 1, 2)), y.transpose((1, 0, 2, 3))),
            ["Slice", "Transpose", "Reshape"],
        ),
        (lambda x: x[:, ::-1, 1:][:, 1::2, ::-2], ["Slice"]),
        (lambda x: x[:1].transpose((1, 2, 0, 3)), ["Slice", "Reshape"]),
        (lambda x: concat(1, concat(1, x, x), x[:, :0], concat(1, x, x)), ["Concat"]),
        (lambda x: concat(1, concat(2, x, x), concat(2, x, x)), ["Concat", "Concat"]),
        (lambda x: pool("average", x[:, :, :4], 4), ["Slice", "reduce_mean"]),
        (lambda x: pool("max", x[:, :, :4], 4), ["Slice", "reduce_max"]),
        (lambda x: pool("average", x[:, :, :4], 4, 4, 1), ["Slice", "average_pool"]),
        (lambda x: x @ noise(3, 5), ["FullyConnected"]),
        (lambda x: x @ noise(1, 1, 1, 3, 5), ["FullyConnected", "Reshape"]),
        (lambda x: x @ noise(4, 3, 5), ["MatMul"]),
        (lambda x: gather(x, -2), ["Slice", "Reshape"]),
        (lambda x: gather(x, [5, 3, 1]), ["Slice"]),
        (lambda x: gather(x, [[0, 1], [2, 3]]), ["Slice", "Reshape"]),
        (lambda x: gather(x, [0, 1, 3]), ["Gather"]),
        (lambda x: gather(x, [-1, 0, 1]), ["Gather"]),
        (lambda x: gather(x, [2, 2]), ["Gather"]),
        (lambda x: x - add(layers.BroadcastTo(shape=IMAGE), x[:1]), ["Slice", "sub"]),
        (lambda x: add(layers.BroadcastTo(shape=(2, *IMAGE)), x) * 2, ["BroadcastTo", "mul"]),
        (lambda x: unary("exp", x) + unary("exp", x), ["exp", "add"]),
        (lambda x: (x * [1, 2, 3]) + (x * [1, 2, 3]), ["mul", "add"]),
        (lambda x: (x * [1, 2, 3]) + (x * [1, 2, 4]), ["mul", "mul", "add"]),
        (lambda x: (unary("exp", x), relu(x))[1], ["Clip"]),
        (lambda x: relu(x[:0]).transpose((1, 0, 2, 3)), []),
    ],
)
def test_the_layers_that_are_left(function, left):
    assert kinds(checked(function, IMAGE)) == left


@pytest.mark.parametrize("inner", [(0, 6), (-9, -5), (8, 9), (-math.inf, 1)])
def test_clips_merge_even_if_their_ranges_do_not_meet(inner):
    assert kinds(checked(lambda x: clip(clip(x, *inner), -1, 2), SPECIAL)) == ["Clip"]


def test_bounds_become_one_clip():
    graph = checked(lambda x: binary("minimum", binary("maximum", x, -1), 6), SPECIAL)
    assert only(graph, "Clip").layer == layers.Clip(low=-1, high=6)


def test_a_nan_is_no_bound():
    assert kinds(checked(lambda x: binary("maximum", x, np.nan), SPECIAL)) == ["maximum"]


def test_a_large_integer_bound_keeps_its_digits():
    graph = checked(lambda x: binary("minimum", x, 2**60 + 1), np.array([2**61, 0]))
    assert kinds(graph) == ["minimum"]


def test_adding_zero_is_idle_for_integers_only():
    assert kinds(checked(lambda x: x + 0, CODES)) == []
    assert kinds(checked(lambda x: 1 / (x + 0), SPECIAL)) == ["add", "div"]


def test_zeros_of_different_sign_are_not_merged():
    def quotients(x):
        pads = [add(layers.Pad(padding=((1, 0),), value=zero), x) for zero in (0.0, -0.0)]
        return x / 0.0, x / -0.0, *(1 / y for y in pads)

    assert kinds(checked(quotients, SPECIAL)).count("div") == 4


def test_a_layer_without_a_hash_is_left_alone():
    @attrs.frozen(kw_only=True)
    class Lookup(layers.Layer):
        table: np.ndarray

        def infer(self, x):
            return (x,)

    def twice(x):
        table = x.graph.constant(noise(3))
        return add(Lookup(table=noise(4)), table) + add(Lookup(table=noise(5)), table)

    assert kinds(optimised(graph_of(twice, (3,))[0])) == ["Lookup", "Lookup", "add"]


def test_layers_with_settings_beside_their_fields_are_not_merged():
    class Scale(layers.Custom):
        def __init__(self, factor):
            object.__setattr__(self, "factor", factor)

        def infer(self, x):
            return (x,)

    graph, _ = graph_of(lambda x: add(Scale(2), x) + add(Scale(3), x), (3,))

    assert kinds(optimised(graph)) == ["Scale", "Scale", "add"]


def test_an_index_out_of_range_is_still_reported():
    graph, feed = graph_of(lambda x: gather(x, [5, 6]), IMAGE)
    with pytest.raises(gi.InputError, match="6"):
        run(optimised(graph), feed)


def requantize(x, quantization):
    return add(layers.Quantize(dtype="int8", quantization=quantization), x)


def product(x, rounding):
    w = x.graph.constant(noise(3, 2, dtype="int8"), gi.Quantization([0.01, 0.02], axis=1))
    return add(layers.MatMul(quantization=COARSE, rounding=rounding), x, w)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: clip(clip(x, 0, 6), -1, 2), ["Clip"]),
        (lambda x: clip(clip(x, 0, 6, quantization=COARSE), -1, 2), ["Clip", "Clip"]),
        (lambda x: concat(1, x, quantization=COARSE), ["Concat"]),
        (lambda x: concat(1, concat(1, x, x, quantization=COARSE), x), ["Concat"]),
        (lambda x: concat(1, x, concat(1, x, x, quantization=COARSE)), ["Concat", "Concat"]),
        (lambda x: concat(1, requantize(x, COARSE)[:, :0], x), ["Concat"]),
        (lambda x: x * x.graph.constant(np.int8(1), COARSE), ["mul"]),
        (lambda x: pool("average", x[:, :, :4], 4), ["Slice", "average_pool"]),
        (lambda x: requantize(add(layers.Dequantize(), x), FINE), []),
        (lambda x: requantize(add(layers.Dequantize(), x), COARSE), ["Dequantize", "Quantize"]),
        (lambda x: add(layers.Cast(dtype="int8"), x), ["Cast"]),
        (
            lambda x: add(
                layers.Cast(dtype="int8", quantization=FINE), add(layers.Cast(dtype="int8"), x)
            ),
            [],
        ),
        (lambda x: product(x, "half_even"), ["FullyConnected"]),
        (lambda x: product(x, "fixed_point"), ["MatMul"]),
    ],
)
def test_quantized_layers_keep_their_bits(function, left):
    assert kinds(checked(function, CODES, quantization=FINE)) == left
