"""Small float models, and samples for them."""

import numpy as np

import graphir as gi
from graphir.tools.distance import rms_error


def weights(rng, *shape):
    return rng.standard_normal(shape, np.float32) * np.float32((2 / np.prod(shape[1:])) ** 0.5)


def residual_network(batch=1, dtype="float32"):
    """Its channels differ in scale a hundredfold, as they do once batch norms are folded."""
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    spread = np.geomspace(0.02, 2, 16, dtype=np.float32)
    x = b.input("image", (batch, 12, 12, 3), dtype)
    x = b.conv2d(x, weights(rng, 16, 3, 3, 3) * spread[:, None, None, None], name="stem")
    x = b.max_pool(b.relu(x), 2)
    for block in "ab":
        y = b.conv2d(x, weights(rng, 16, 3, 3, 16) / spread, padding="same", name=f"{block}1")
        filters = weights(rng, 16, 1, 1, 16) * spread[:, None, None, None]
        x = b.relu(x + b.conv2d(b.relu(y), filters, spread / 4, name=f"{block}2"))
    x = b.conv2d(x, weights(rng, 16, 3, 3, 1) / spread[:, None, None, None], groups=16, name="each")
    x = b.transpose_conv2d(b.relu6(x), weights(rng, 8, 2, 2, 16), stride=2, name="up")
    b.output("y", b.fully_connected(b.mean(x, (1, 2)), weights(rng, 10, 8), name="head"))
    return b.build()


def language_model(length=6):
    """Its embedding is tied to its head."""
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    table = b.constant(weights(rng, 200, 80))
    x = b.gather(table, b.input("ids", (1, length), "int64"), name="embed")
    x = b.layer_norm(x, np.geomspace(0.2, 8, 80), np.zeros(80))
    y = b.relu(b.fully_connected(x, weights(rng, 96, 80), np.ones(96), name="up"))
    b.output("y", b.fully_connected(x + y @ weights(rng, 96, 80), table, name="head"))
    return b.build()


def images(count, seed=0, batch=1):
    rng = np.random.default_rng(seed)
    return [{"image": rng.random((batch, 12, 12, 3), np.float32)} for _ in range(count)]


def texts(count, seed=0, length=6):
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(200, size=(1, length))} for _ in range(count)]


def outputs(graph, samples, backends=("ref",)):
    model = gi.compile(graph, backends)
    return np.concatenate([model.run(sample)["y"].ravel() for sample in samples]).astype(float)


def error(graph, small, samples):
    return rms_error(outputs(small, samples), outputs(graph, samples))


def weight_bytes(graph):
    return sum(n.output.info.nbytes for n in graph if isinstance(n.layer, gi.layers.Constant))


def in_float(graph):
    """The layers that read float weights."""
    products = gi.layers.Conv | gi.layers.TransposeConv | gi.layers.FullyConnected
    nodes = (node for node in graph if isinstance(node.layer, products))
    return {node.name for node in nodes if node.inputs[1].constant is not None}
