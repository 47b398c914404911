import numpy as np
import pytest

import graphir as gi
from graphir import layers
from tests.passes.graphs import (
    NCHW,
    NHWC,
    add,
    assert_same_results,
    batch_norm,
    binary,
    checked,
    concat,
    graph_of,
    kinds,
    mean,
    nchw_conv,
    noise,
    optimised,
    relu,
    run,
    unary,
)

IMAGE = (2, 8, 5, 6)


def between_convolutions(function):
    """The layers left of an NCHW function that two convolutions surround."""

    def network(x):
        return nchw_conv(function(nchw_conv(x.transpose(NCHW))), 3).transpose(NHWC)

    return kinds(checked(network, (2, 5, 6, 8)))


def silu(x):
    return x * unary("sigmoid", x)


def upsample(x):
    n, c, h, w = x.shape
    return add(layers.Resize(shape=(n, c, 2 * h, 2 * w), method="linear", scales=(1, 1, 2, 2)), x)


def squeeze_excite(x):
    return x * unary("sigmoid", nchw_conv(silu(nchw_conv(mean(x, 2, 3), 2)), x.shape[1]))


def channel_shuffle(x):
    n, c, h, w = x.shape
    return x.reshape((n, 2, c // 2, h, w)).transpose((0, 2, 1, 3, 4)).reshape(x.shape)


@pytest.mark.parametrize(
    "layer",
    [
        layers.Pad(padding=((0, 0), (1, 0), (2, 1), (0, 3)), mode="reflect"),
        layers.Tile(repeats=(1, 2, 3, 1)),
        layers.Softmax(axis=1),
        layers.CumSum(axis=2),
        layers.Reduce(function="max", axes=(2,), keep_dims=True),
        layers.Normalize(axes=(2, 3)),
        layers.L2Normalize(axes=(1,)),
        layers.LocalResponseNorm(axes=(1,), size=3, alpha=0.1, beta=0.75),
    ],
    ids=lambda layer: layer.kind,
)
def test_transposes_cancel_around_a_layer(layer):
    assert between_convolutions(lambda x: add(layer, x)) == ["Conv", layer.kind, "Conv"]


@pytest.mark.parametrize(
    "function",
    [
        silu,
        upsample,
        lambda x: batch_norm(relu(x), axis=1),
        lambda x: binary("prelu", x, noise(8, 1, 1)) - noise(5, 6) * x,
        lambda x: relu(nchw_conv(relu(nchw_conv(x))) + x),
        lambda x: concat(1, x[:, 4:], nchw_conv(x[:, :4]), x.graph.constant(noise(*IMAGE))),
        lambda x: add(layers.Gather(axis=1), x, np.array([3, 0, 1])),
        lambda x: add(layers.Normalize(axes=(2, 3)), x, noise(8, 1, 1), noise(8, 1, 1)),
        lambda x: add(layers.Normalize(axes=(2,)), x.reshape((2, 4, 2, 30))).reshape(IMAGE),
        lambda x: x * nchw_conv(concat(1, mean(x, 1), mean(relu(x), 1)), 1),
        lambda x: x * (mean(x, 2, 3).reshape((2, 8)) @ noise(8, 8)).reshape((2, 8, 1, 1)),
    ],
)
def test_transposes_cancel_around_a_block(function):
    assert "Transpose" not in between_convolutions(function)


def test_squeeze_excite_needs_no_reshape_either():
    assert not {"Transpose", "Reshape"} & set(between_convolutions(squeeze_excite))


def test_a_channel_shuffle_moves_channels_only():
    def unit(x):
        return channel_shuffle(concat(1, x[:, :4], relu(nchw_conv(x[:, 4:]))))

    graph = checked(lambda x: nchw_conv(unit(unit(nchw_conv(x)))), IMAGE)

    perms = [node.layer.perm for node in graph if node.layer.kind == "Transpose"]
    assert perms == [NHWC, (0, 1, 2, 4, 3), (0, 1, 2, 4, 3), NCHW]


@pytest.mark.parametrize(
    ("shape", "perm"),
    [((2, 2, 2, 2, 5, 6), (0, 1, 4, 2, 5, 3)), ((2, 2, 2, 2, 5, 6), (0, 3, 4, 1, 5, 2))],
)
def test_a_pixel_shuffle_becomes_one_layer(shape, perm):
    found = between_convolutions(lambda x: x.reshape(shape).transpose(perm).reshape((2, 2, 10, 12)))
    assert found == ["Conv", "DepthToSpace", "Conv"]


def test_detection_heads_share_one_transpose():
    def heads(x):
        levels = [nchw_conv(x, 7), nchw_conv(upsample(nchw_conv(x)), 7)]
        cells = concat(2, *(y.reshape((2, 7, -1)) for y in levels))
        return concat(1, cells[:, :4] * noise(150), unary("sigmoid", cells[:, 4:]))

    found = kinds(checked(heads, IMAGE))
    assert (found.count("Transpose"), found[-1]) == (2, "Transpose")


def test_an_input_with_several_users_is_transposed_once():
    graph = checked(lambda x: upsample(nchw_conv(x) + x) + nchw_conv(upsample(x)), IMAGE)
    assert kinds(graph).count("Transpose") == 2


def test_an_activation_stays_beside_its_convolution():
    def network(x):
        y = silu(nchw_conv(x))
        return y[:, :2], y[:, 1:], y[:, ::2]

    expected = ["Transpose", "Conv", "sigmoid", "mul", "Transpose", "Slice", "Slice", "Slice"]
    assert kinds(checked(network, IMAGE)) == expected


def test_a_class_map_needs_no_transpose():
    graph = checked(lambda x: add(layers.ArgReduce(function="max", axis=1), nchw_conv(x)), IMAGE)
    assert kinds(graph) == ["Transpose", "Conv", "arg_max"]


@pytest.mark.parametrize(("axis", "share"), [(1, 0.25), (3, 1.0)])
def test_softmax_keeps_its_axis(axis, share):
    def network(x):
        return add(layers.Softmax(axis=axis), x.transpose(NCHW)).transpose(NHWC)

    graph, feed = graph_of(network, np.zeros((1, 1, 1, 4), np.float32))
    assert run(optimised(graph), feed)["y0"].ravel().tolist() == [share] * 4


def test_restated_layers_keep_their_names_and_hints():
    graph, _ = graph_of(lambda x: nchw_conv(relu(nchw_conv(x))), IMAGE)
    graph["clip"].hint = "ref"
    node = optimised(graph)["clip"]
    assert (node.origins, node.hint, node.output.shape) == (("clip",), "ref", (2, 5, 6, 8))


def test_a_fixed_point_resize_keeps_its_layout():
    def network(x):
        layer = layers.Resize(shape=(2, 11, 13, 8), method="linear")
        return add(layer, x.transpose(NHWC)).transpose(NCHW)

    graph = checked(network, noise(*IMAGE, dtype="int8"), quantization=gi.Quantization(0.1))
    assert kinds(graph) == ["Transpose", "Resize", "Transpose"]


def random_step(rng, x, earlier):
    """Some layer that works on any type and rank."""
    rank, axis = x.info.rank, int(rng.integers(x.info.rank))
    alike = [y for y in earlier if y.shape == x.shape]
    other = alike[rng.integers(len(alike))]
    match rng.integers(11):
        case 0 | 1 | 2:
            return x.transpose(rng.permutation(rank))
        case 3:
            return x.reshape((*x.shape[:axis], -1, *x.shape[axis + 2 :]))
        case 4 if rank < 6:
            return x.reshape((*x.shape[:axis], 2 - x.shape[axis] % 2, -1, *x.shape[axis + 1 :]))
        case 5:
            return x - other
        case 6:
            layer = layers.Reduce(function="max", axes=(0,), keep_dims=bool(rng.integers(2)))
            return binary("minimum", x, add(layer, other))
        case 7 if x.info.size < 2000:
            return concat(axis, x, other)
        case 8:
            return x[(*[slice(None)] * axis, slice(None, None, -2))]
        case 9 if rank > 1:
            return add(layers.Reduce(function="min", axes=(axis,)), x)
    return add(layers.Clip(low=-1), x)


def costly_transposes(graph):
    def long_axes(node):
        return [axis for axis in node.layer.perm if node.inputs[0].shape[axis] > 1]

    moves = [long_axes(node) for node in graph if node.layer.kind == "Transpose"]
    return sum(axes != sorted(axes) for axes in moves)


@pytest.mark.parametrize("quantization", [None, gi.Quantization(0.1, 5)])
@pytest.mark.parametrize("seed", range(100))
def test_tangled_transposes_keep_their_results_and_never_multiply(seed, quantization):
    rng = np.random.default_rng(seed)

    def tangle(x):
        values = [x]
        for _ in range(25):
            x = values[-1 if rng.random() < 0.8 else rng.integers(len(values))]
            values.append(random_step(rng, x, values))
        return *(y for y in values if not y.users), values[rng.integers(len(values))]

    shape = rng.choice([1, 2, 3, 4, 4], rng.integers(2, 6)).tolist()
    x = noise(*shape, dtype="int8" if quantization else "float32")
    graph, feed = graph_of(tangle, x, quantization=quantization)

    after = optimised(graph)

    assert_same_results(graph, after, feed)
    assert costly_transposes(after) <= costly_transposes(graph)
