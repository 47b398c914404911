"""A whole transformer and a whole CNN, as PyTorch exports them, with default options and halves."""

from collections import Counter

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.backends.cl.device import Device
from tests.backends.cl.heavy.networks import Net
from tests.sampling import share

BLOCKS, WIDTH, HEADS = 2, 32, 2
TOLERANCES = {"float32": 1e-5, "float16": 5e-3}


def transformer(batch, length, norm_first):
    """Its attention is spelt out, with a mask at the end of float32."""
    net = Net()
    b = net.b

    def dense(x, size):
        return x @ net.weights(size, x.shape[-1]).T + net.weights(size) / 4

    def norm(x):
        scale, offset = (b.constant(net.weights(WIDTH) / 4 + n) for n in (1, 0))
        return b.layer(layers.Normalize(axes=(2,)), x, scale, offset)

    def attend(x):
        split = (*x.shape[:2], HEADS, WIDTH // HEADS)
        q, k, v = (dense(x, WIDTH).reshape(split).transpose((0, 2, 1, 3)) for _ in "qkv")
        shares = b.softmax(q @ k.transpose((0, 1, 3, 2)) * 0.25 + mask)
        return dense((shares @ v).transpose((0, 2, 1, 3)).reshape(x.shape), WIDTH)

    def think(x):
        flat = x.reshape((x.shape[0] * x.shape[1], WIDTH))
        return dense(b.gelu(dense(flat, 2 * WIDTH)), WIDTH).reshape(x.shape)

    ids, seen = (b.input(name, (batch, length), "int64") for name in ("ids", "seen"))
    hidden = (1 - b.cast(seen, "float32")) * float(np.finfo(np.float32).min)
    mask = hidden.reshape((ids.shape[0], 1, 1, ids.shape[1]))
    x = norm(b.layer(layers.Gather(axis=0), b.constant(net.weights(50, WIDTH)), ids))
    for part in (attend, think) * BLOCKS:
        x = x + part(norm(x)) if norm_first else norm(x + part(x))
    b.output("y", x)
    return b.build()


def tokens(batch, length):
    rng = np.random.default_rng(length)
    seen = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(0, 50, (batch, length)), "seen": seen.astype(np.int64)}


def cnn(batch, height, width):
    """A stem, a pool, an inverted residual with squeeze and excitation, and a classifier."""
    net = Net()
    b = net.b

    def conv(x, size, window=1, groups=1, stride=1):
        weights = net.weights(size, window, window, x.shape[-1] // groups)
        return b.conv2d(
            x, weights, net.weights(size), groups=groups, stride=stride, padding=window // 2
        )

    x = b.input("image", (batch, 3, height, width)).transpose((0, 2, 3, 1))
    x = b.max_pool(b.relu(conv(x, 16, 3, stride=2)), 3, stride=2, padding=1)
    wide = b.relu(conv(b.relu(conv(x, 32)), 32, 3, groups=32))
    squeezed = b.layer(layers.Reduce(function="mean", axes=(1, 2), keep_dims=True), wide)
    x = x + conv(wide * b.sigmoid(conv(b.relu(conv(squeezed, 8)), 32)), 16)
    pooled = b.layer(layers.Reduce(function="mean", axes=(1, 2), keep_dims=False), x)
    b.output("y", b.softmax(b.fully_connected(pooled, net.weights(10, 16))))
    return b.build()


def picture(batch, height, width):
    return {"image": np.random.default_rng(width).standard_normal((batch, 3, height, width), "f4")}


def check(model, graph, feeds, precision):
    found, wanted = model.run(feeds)["y"], gi.compile(graph, ["ref"]).run(feeds)["y"]
    assert found.shape == wanted.shape
    assert np.linalg.norm(found - wanted) <= TOLERANCES[precision] * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("precision", "norm_first", "each_block"),
    [("float32", False, 7), ("float16", False, 5), ("float16", True, 5)],
)
def test_a_transformer_takes_few_launches(launches, precision, norm_first, each_block):
    graph = transformer(2, 11, norm_first)
    check(gi.compile(graph, ["cl"], precision=precision), graph, tokens(2, 11), precision)
    counts = Counter(launch.name for launch in launches)
    assert (counts["product"], counts["attention"]) == (4 * BLOCKS, BLOCKS)
    # The others find the tokens and the mask, and convert at the ends.
    assert len(launches) <= each_block * BLOCKS + 5, counts
    heads = (launch.views[0].dtype for launch in launches if launch.name == "attention")
    assert set(heads) == {precision}


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_cnn(gpu, launches, precision):
    graph = cnn(2, 19, 22)
    check(gi.compile(graph, [gpu], precision=precision), graph, picture(2, 19, 22), precision)
    names = [launch.name for launch in launches]
    squeeze = names.index("reduce")
    assert names[squeeze + 1 : squeeze + 4] == ["bottleneck", "conv", "reduce"]


OPEN = {
    "transformer": lambda: (
        transformer("batch", "length", False),
        tokens,
        [(1, 5), (3, 70), (2, 1)],
    ),
    "cnn": lambda: (cnn("batch", "height", "width"), picture, [(1, 9, 30), (3, 41, 17), (0, 8, 8)]),
}


@pytest.mark.parametrize("name", share([*OPEN], 2))
def test_a_new_size_builds_nothing(monkeypatch, name):
    graph, feed, sizes = OPEN[name]()
    feeds = [feed(*each) for each in sizes]
    model = gi.compile(graph, ["cl"], precision="float16")
    check(model, graph, feeds[0], "float16")
    monkeypatch.delattr(Device, "build")
    for each in feeds[1:]:
        check(model, graph, each, "float16")
