"""Builds small graphs, and checks that the passes keep what they compute."""

import numpy as np

import graphir as gi
from graphir import layers

NCHW, NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def noise(*shape, dtype="float32"):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(max(limits.min, -128), min(limits.max, 255), shape), dtype)
    return np.asarray(rng.standard_normal(shape), dtype)


def graph_of(function, *inputs, quantization=None):
    """The graph of a function of values, and its feed. An input is an array or a shape."""
    graph = gi.Graph()
    feed = {f"x{i}": noise(*x) if isinstance(x, tuple) else x for i, x in enumerate(inputs)}
    values = [
        graph.add(layers.Input(name=name, info=gi.TensorInfo(x.shape, x.dtype, quantization)))
        for name, x in feed.items()
    ]
    results = function(*values)
    for i, y in enumerate(results if isinstance(results, tuple) else [results]):
        graph.add_node(layers.Output(name=f"y{i}"), y)
    return graph, feed


def optimised(graph):
    graph = graph.copy()
    for each in gi.passes.default_passes():
        each(graph)
    return graph


def run(graph, feed):
    return gi.compile(graph, backends=["ref"], passes=[]).run(feed)


def assert_same_results(graph, other, feed):
    expected, found = run(graph, feed), run(other, feed)
    assert list(found) == list(expected)
    for name, y in expected.items():
        if y.dtype.kind == "f":
            span = np.abs(y[np.isfinite(y)]).max(initial=1)
            np.testing.assert_allclose(found[name], y, rtol=0, atol=1e-5 * span, strict=True)
        else:
            np.testing.assert_array_equal(found[name], y, strict=True)


def checked(function, *inputs, quantization=None):
    """The optimised graph of `function`, which is seen to give the same results as before."""
    graph, feed = graph_of(function, *inputs, quantization=quantization)
    after = optimised(graph)
    assert_same_results(graph, after, feed)
    return after


def kinds(graph):
    return [node.layer.kind for node in graph if not isinstance(node.layer, layers.Boundary)]


def only(graph, kind):
    (node,) = [node for node in graph if node.layer.kind == kind]
    return node


def add(layer, x, *others):
    """Adds a layer. Arrays become constants."""
    inputs = [y if isinstance(y, gi.Value) else x.graph.constant(y) for y in others]
    return x.graph.add(layer, x, *inputs)


def unary(function, x, **options):
    return add(layers.Unary(function=function, **options), x)


def binary(function, x, y):
    return x.graph.add(layers.Binary(function=function), *x.graph.operands(x, y, like=x))


def relu(x):
    return add(layers.Clip(), x)


def window(stride=1, margin=0):
    return {"strides": (stride,) * 2, "dilations": (1, 1), "padding": ((margin, margin),) * 2}


def conv(x, filters=None, size=1, layer=layers.Conv):
    w = noise(filters or x.shape[3], size, size, x.shape[3], dtype=x.info.dtype) / 2
    return add(layer(**window(margin=size // 2)), x, w)


def nchw_conv(x, filters=None):
    return conv(x.transpose(NHWC), filters).transpose(NCHW)


def pool(function, x, size=2, stride=2, margin=0, **options):
    layer = layers.Pool(function=function, window=(size, size), **window(stride, margin), **options)
    return add(layer, x)


def mean(x, *axes):
    return add(layers.Reduce(function="mean", axes=axes, keep_dims=True), x)


def concat(axis, *parts, **options):
    return add(layers.Concat(axis=axis, **options), *parts)


def batch_norm(x, axis=3):
    scale, offset, centre, variance = noise(4, x.shape[axis], dtype=x.info.dtype)
    return add(layers.BatchNorm(axis=axis), x, scale, offset, centre, abs(variance) + 0.5)
