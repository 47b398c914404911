"""Open sizes, branches and loops in the builder, against numpy."""

import pickle

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.sizes import at_least
from tests.frontends.gir.graphs import contents, round_trip
from tests.frontends.onnx.files import noise
from tests.open_sizes import fixed_because

W, FILTERS = noise(12, 4), noise(3, 3, 4)


def grown(b, x, n):
    return b.loop(lambda at, y: b.concat([y, y[:, -1:] * 2], 1), x, count=n - 1)


def nested(b, x, n):
    def outer(row, total):
        inner = b.loop(lambda at, y: y + b.cast(at * row, "float32"), total, count=row)
        return b.branch(row == 2, lambda: -inner, lambda: inner), b.mean(inner)

    last, means = b.loop(outer, x, count=n)
    return b.concat([b.reshape(last, -1), means])


def nested_in_numpy(x, n):
    means = []
    for row in range(n):
        x = x + sum(at * row for at in range(row))
        means.append(x.mean())
        x = -x if row == 2 else x
    return np.concatenate([x.ravel(), means])


def halved(b, x, n):
    def is_long(y):
        return b.compare("greater", y.shape[1], 1)

    return b.loop(lambda at, y: y[:, ::2], x, condition=is_long)


# Each takes x [batch, n, 4]. Where numpy's way is None, a static graph stands in for it.
FUNCTIONS = {
    "reshape": (lambda b, x, n: b.reshape(x, (-1, n * 2, 2)), lambda x, n: x.reshape(-1, n * 2, 2)),
    "numbers": (
        lambda b, x, n: (n * 2 + 1) / b.add(x, n**2) - n,
        lambda x, n: (n * 2 + 1) / (x + n**2) - n,
    ),
    "lists": (
        lambda b, x, n: b.mul(x - [n, 1, 2, 3], [1, n, 1, 1]),
        lambda x, n: (x - [n, 1, 2, 3]) * [1, n, 1, 1],
    ),
    "shape": (lambda b, x, n: b.shape(x), lambda x, n: np.array(x.shape)),
    "fill": (lambda b, x, n: b.fill((n + 1, 2), n), lambda x, n: np.full((n + 1, 2), n)),
    "clip": (lambda b, x, n: b.clip(x * 9, -n, n), lambda x, n: np.clip(x * 9, -n, n)),
    "pad": (
        lambda b, x, n: b.pad(x, [0, (n, 1), 0], value=n),
        lambda x, n: np.pad(x, [(0, 0), (n, 1), (0, 0)], constant_values=n),
    ),
    "tile": (lambda b, x, n: b.tile(x, (1, 2, n)), lambda x, n: np.tile(x, (1, 2, n))),
    "index": (
        lambda b, x, n: x[:, 1 : n // 2 + 2] + x[:, n - 1, None],
        lambda x, n: x[:, 1 : n // 2 + 2] + x[:, n - 1, None],
    ),
    "split": (lambda b, x, n: b.split(x, [n // 2, n - n // 2], 1)[1], lambda x, n: x[:, n // 2 :]),
    "reverse": (lambda b, x, n: b.reverse(x, 1), lambda x, n: x[:, ::-1]),
    "gather": (lambda b, x, n: b.gather(x, n // 2, 1), lambda x, n: x[:, n // 2]),
    "top_k": (
        lambda b, x, n: b.top_k(x, (n + 1) // 2, 1)[0],
        lambda x, n: -np.sort(-x, 1)[:, : (n + 1) // 2],
    ),
    "pool": (lambda b, x, n: b.max_pool(x, n), lambda x, n: x.max(1, keepdims=True)),
    "slope": (lambda b, x, n: b.leaky_relu(x, n), lambda x, n: np.where(x < 0, x * n, x)),
    "range": (lambda b, x, n: b.range(n * 2, 2, -3), lambda x, n: np.arange(n * 2, 2, -3)),
    "conv": (lambda b, x, n: b.conv1d(x, FILTERS, stride=2, padding="same"), None),
    "spread": (
        lambda b, x, n: b.transpose_conv2d(x[:, None], FILTERS[:, None], stride=2, padding="same"),
        None,
    ),
    "resize": (lambda b, x, n: b.resize(x, [n * 3 // 2]), None),
    "gru": (lambda b, x, n: b.gru(x, W, W)[0], None),
    "attention": (lambda b, x, n: b.attention(x, x, x, causal=True), None),
    "shuffle": (lambda b, x, n: b.channel_shuffle(b.tile(x, (1, 2, 1)), 2, 1), None),
    "nonzero": (lambda b, x, n: b.nonzero(b.relu(x)), lambda x, n: np.argwhere(x > 0)),
    "masked": (
        lambda b, x, n: b.masked(x, b.compare("greater", x[..., 0], 0)),
        lambda x, n: x[x[..., 0] > 0],
    ),
    "as_size": (
        lambda b, x, n: x[:, : b.as_size(b.arg_max(x[0, :, 0]))],
        lambda x, n: x[:, : x[0, :, 0].argmax()],
    ),
    "branch": (
        lambda b, x, n: b.branch(b.compare("greater", n, 4), lambda: x[:, 2:], lambda: x * n),
        lambda x, n: x[:, 2:] if n > 4 else x * n,
    ),
    "grown": (grown, lambda x, n: np.concatenate([x, *(x[:, -1:] * 2**k for k in range(1, n))], 1)),
    "nested": (nested, nested_in_numpy),
    "halved": (halved, lambda x, n: x[:, :1]),
}


def built(function, shape=("batch", "n", 4)):
    b = gi.GraphBuilder()
    x = b.input("x", shape)
    b.output("y", function(b, x, x.shape[1]))
    return b.build()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_graph_serves_every_size_and_survives_a_file_and_a_pickle(name, tmp_path):
    function, in_numpy = FUNCTIONS[name]
    graph = built(function)
    loaded = round_trip(graph, tmp_path)
    model = pickle.loads(pickle.dumps(gi.compile(loaded, ["ref"])))

    assert contents(loaded) == contents(graph)
    for x in noise(2, 3, 4), noise(3, 6, 4):
        wanted = (
            in_numpy(x, x.shape[1])
            if in_numpy
            else gi.compile(built(function, x.shape), ["ref"])(x)
        )
        np.testing.assert_allclose(
            model(x).astype(float), wanted.astype(float), 1e-5, 1e-5, strict=True
        )
    assert not fixed_because(model)


@pytest.mark.parametrize("name", ["numbers", "pool", "slope", "masked", "grown", "nested"])
def test_the_cpu_backend_gives_the_same(name):
    function, in_numpy = FUNCTIONS[name]
    model, x = gi.compile(built(function), ["cpu_simd"], threads=1), noise(2, 3, 4)

    np.testing.assert_allclose(model(x), in_numpy(x, 3), 1e-5, 1e-5)


@attrs.frozen(kw_only=True)
class Differences(gi.layers.Custom):
    def infer(self, x):
        if not at_least(x.shape[1], 1):
            raise gi.ShapeError("needs a row")
        return (x.with_shape((x.shape[0], x.shape[1] - 1, x.shape[2])),)

    def compute(self, x):
        return np.diff(x, axis=1)


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_layer_of_ones_own_keeps_sizes_open_if_it_says_so(is_marked):
    kind = type("Own", (Differences,), {"__module__": __name__})
    kind = gi.passes.takes_symbols(kind) if is_marked else kind
    model = gi.compile(built(lambda b, x, n: b.layer(kind(), x)), ["ref"])

    for x in noise(2, 3, 4), noise(3, 5, 4):
        np.testing.assert_array_equal(model(x), np.diff(x, axis=1))
    assert bool(fixed_because(model)) != is_marked


def test_a_loop_of_no_steps_gives_back_what_it_got():
    b = gi.GraphBuilder()
    x, count = b.input("x", ("n",)), b.input("count", (), "int32")
    for name, y in zip("yz", b.loop(lambda at, y: (y + 1, y), x, count=count), strict=True):
        b.output(name, y)

    y, z = gi.compile(b.build(), ["ref"])([1, 2], 0)

    assert (y.tolist(), z.shape) == ([1, 2], (0, 2))


def test_sizes_that_do_not_fit_are_named():
    model = gi.compile(built(lambda b, x, n: b.split(x, 2, 1, name="halves")[0]), ["ref"])

    with pytest.raises(gi.InputError, match=r"'x'.*n = 3.*'halves'"):
        model(noise(2, 3, 4))
    assert model(noise(2, 4, 4)).shape == (2, 2, 4)


def test_the_text_shows_bodies_and_the_names_of_sizes():
    lines = str(built(lambda b, x, n: grown(b, b.masked(x, x[:, 0, 0] == 0), n))).splitlines()

    assert lines[0] == "input x: float32[batch, n, 4]"
    assert any(line.startswith("count = ReadSizes(") for line in lines)
    assert any(
        line.startswith("    concat") and "float32[count, " in line
        for line in lines[lines.index("  body:") :]
    )


def leaking(b, x, n):
    inner = []
    b.loop(lambda at, y: inner.append(y) or y, x, count=2)
    return inner[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (leaking, "used outside it"),
        (lambda b, x, n: b.loop(lambda at, y: y, x), "would never end"),
        (lambda b, x, n: b.loop(lambda at, y: None, x, count=1), "must return a tensor"),
        (lambda b, x, n: b.loop(lambda at, y: y[0], x, count=1), "keep its rank"),
        (lambda b, x, n: b.loop(lambda at, y: at, x[0, 0, 0], count=1), "float32.* is needed"),
        (
            lambda b, x, n: b.loop(lambda at, y: b.input("z", ()), x, count=1),
            "outside the functions",
        ),
        (lambda b, x, n: b.branch(x, lambda: x, lambda: x), "one bool"),
        (lambda b, x, n: b.branch(True, x, x), "is a function"),
        (lambda b, x, n: b.branch(True, lambda: x, lambda: (x, x)), "give 1 and 2"),
        (lambda b, x, n: b.masked(x, x), "a mask is bools"),
        (lambda b, x, n: b.nonzero(x) * b.input("z", ("count",)), "comes from the data"),
        (lambda b, x, n: b.range(0, n, 0), "must not be 0"),
        (lambda b, x, n: b.unstack(x, 1), "needs the value of n"),
        (lambda b, x, n: b.mul(x, [n, 0.5, 1, 1]), "whole numbers"),
    ],
)
def test_mistakes_are_named(function, message):
    with pytest.raises(gi.GraphError, match=message):
        built(function)
