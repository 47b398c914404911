"""Small graphs that between them take every path through the heavy kernels."""

import math

import numpy as np

import graphir as gi
from graphir.testing import assert_close


class Net:
    """A builder with seeded inputs and weights of one type."""

    def __init__(self, dtype="float32"):
        self.b, self.feeds, self._dtype = gi.GraphBuilder(), {}, dtype
        self._rng, self._outputs = np.random.default_rng(0), 0

    def input(self, *shape):
        return self.feed(self._rng.standard_normal(shape))

    def feed(self, values):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = values.astype(self._dtype)
        return self.b.input(name, values.shape, self._dtype)

    def weights(self, *shape):
        values = self._rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        return values.astype(self._dtype)

    def output(self, value):
        self._outputs += 1
        self.b.output(f"y{self._outputs}", value)

    def run(self, backend, **options):
        return gi.compile(self.b.build(), backends=[backend], **options).run(self.feeds)

    def check(self, backend, **options):
        assert_close(self.run(backend, **options), self.run("ref"))


def windows(net):
    """Whole vectors of channels; rows, columns and depth that end inside a tile."""
    x, w = net.input(2, 9, 7, 24), net.weights(40, 3, 3, 24)
    y = net.b.conv2d(x, w, net.weights(40), padding="same")
    net.output(net.b.relu(y + net.input(2, 9, 7, 40)))


def odd_channels(net):
    x = net.input(1, 3, 15, 13).transpose((0, 2, 3, 1))
    net.output(net.b.conv2d(x, net.weights(19, 5, 5, 3), stride=2, padding=2))


def groups(net):
    x, w = net.input(1, 8, 9, 12), net.input(10, 2, 3, 6)
    net.output(net.b.conv2d(x, w, net.weights(10), groups=2, dilation=2, padding=1))


def deep_vector(net):
    y = net.b.fully_connected(net.input(1000), net.weights(21, 1000), net.weights(21))
    net.output(net.b.tanh(y))


def broadcast_batch(net):
    right = net.input(1, 3, 33, 20).transpose((0, 1, 3, 2))
    net.output(net.input(2, 1, 17, 20) @ right)


def into_a_concat(net):
    x = net.input(1, 5, 6, 16)
    parts = [net.b.conv2d(x, net.weights(n, 1, 1, 16)) for n in (3, 8)]
    net.output(net.b.concat(parts, axis=3))


def phases(net):
    """A window narrower than the stride leaves some outputs with the bias alone."""
    x, w = net.input(1, 5, 4, 8), net.weights(6, 3, 1, 8)
    net.output(net.b.transpose_conv2d(x, w, net.weights(6), stride=2, padding=((1, 0), (0, 0))))


def dilated_phases(net):
    x, w = net.input(1, 4, 5, 4), net.weights(4, 5, 2, 1)
    net.output(net.b.transpose_conv2d(x, w, groups=4, stride=(4, 1), dilation=(2, 3), padding=1))


def too_many_phases(net):
    x = net.input(1, 3, 4, 4)
    net.output(net.b.transpose_conv2d(x, net.weights(5, 7, 6, 4), stride=5, padding=1))
    net.output(net.b.transpose_conv2d(x, net.weights(4, 7, 6, 1), stride=5, groups=4))


def depthwise(net):
    x, w = net.input(2, 9, 11, 16), net.weights(16, 3, 3, 1)
    y = net.b.conv2d(x, w, net.weights(16), groups=16, stride=(1, 2), padding="same")
    net.output(net.b.relu(y))


def depthwise_oddities(net):
    x = net.input(1, 10, 9, 3)
    net.output(net.b.conv2d(x, net.weights(6, 3, 2, 1), groups=3, dilation=2, padding=1))
    net.output(net.b.conv2d(x, net.weights(3, 9, 9, 1), groups=3, padding="same"))
    net.output(net.b.conv1d(net.input(2, 13, 6), net.input(6, 4, 1), groups=6))


def attention(net):
    """The first query sees no key until the second tile, and the next one none at all."""
    mask = np.zeros((19, 70))
    mask[0, :40] = mask[1] = -np.inf
    q = net.input(2, 19, 3, 10).transpose((0, 2, 1, 3))
    y = net.b.attention(q, net.input(2, 1, 70, 10), net.input(3, 70, 37), net.feed(mask))
    net.output(net.b.relu(y))


PRODUCTS = [windows, odd_channels, groups, deep_vector, broadcast_batch, into_a_concat]
OTHERS = [phases, dilated_phases, too_many_phases, depthwise, depthwise_oddities, attention]


def made(*networks, dtype="float32"):
    net = Net(dtype)
    for network in networks:
        network(net)
    return net
