"""Seeded random float32 networks, to compare backends and passes on."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphir import layers
from graphir.graph import Graph, Value
from graphir.graph.order import ancestors_first
from graphir.layers.elementwise import BinaryFunction, UnaryFunction
from graphir.layers.reduction import ReduceFunction
from graphir.layers.spatial import PoolFunction, reach, same_padding
from graphir.tensor import Array, Shape, TensorInfo
from graphir.testing.choices import Choices

Step: TypeAlias = Callable[[Value], Value]

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
LARGEST_TENSOR = 40_000
# Each of these is continuous, with a slope of about 1 at most, so rounding errors do not grow.
TAME_FUNCTIONS: list[UnaryFunction] = [
    "sigmoid", "tanh", "leaky_relu", "elu", "hard_sigmoid", "hard_swish", "gelu", "gelu_tanh",
    "softplus", "erf", "sin", "cos", "abs", "neg",
]  # fmt: skip


def random_graph(seed: int) -> tuple[Graph, dict[str, Array]]:
    """A graph of 5 to 25 layers, with the small ones that join them, and inputs for it by name."""
    return _Maker(seed).make()


class _Maker(Choices):
    """Grows a graph of NHWC images. A step takes an image, and adds a layer or a usual block."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.graph = Graph()
        self.feed: dict[str, Array] = {}
        self.images: list[Value] = []

    def make(self) -> tuple[Graph, dict[str, Array]]:
        batch = self.pick([1, 1, 1, 2, 3])
        self.images.append(self.input((batch, self.size(1, 20), self.size(1, 20), self.channels())))
        wanted = self.size(5, 25)
        steps: list[Step] = [
            *[self.conv] * 5,
            *[self.depthwise, self.pool, self.channels_first, self.activation] * 2,
            *[self.any_layout] * 6,
            self.transpose_conv,
            self.squeeze_excite,
            self.shuffle,
            self.blocks,
            self.product,
        ]
        while len(self.images) <= wanted:
            x = self.images[-1] if self.chance(0.75) else self.pick(self.images)
            y = self.pick(steps)(x)
            if y not in self.images and y.info.size <= LARGEST_TENSOR:
                self.images.append(y)
        self.add_outputs()
        self.graph.prune()
        return self.graph, self.feed

    def add_outputs(self) -> None:
        used = set(ancestors_first([self.images[-1].node]))
        results = [self.head(self.images[-1])]
        for x in reversed(self.images[1:]):
            if x.node not in used:
                results.append(self.head(x))
                used.update(ancestors_first([x.node]))
        if self.chance(0.4):
            results.append(self.pick(self.images))
        if self.chance(0.1):
            results.append(self.pick([*self.graph.inputs.values(), self.constant((2, 3))]))
        for index, y in enumerate(results):
            self.graph.add_node(layers.Output(name=f"y{index}"), y)

    def some_axes(self, x: Value) -> Shape:
        return tuple(axis for axis in range(1, x.info.rank) if self.chance(0.5)) or (1,)

    # Leaves.

    def input(self, shape: Shape) -> Value:
        """An NHWC image, which may arrive as NCHW."""
        name = f"x{len(self.feed)}"
        wrapped = self.chance(0.4)
        shape = tuple(shape[axis] for axis in TO_NCHW) if wrapped else shape
        self.feed[name] = self.noise(shape)
        x = self.graph.add(layers.Input(name=name, info=TensorInfo(shape)))
        return x.transpose(TO_NHWC) if wrapped else x

    def constant(self, shape: Shape, spread: float = 1.0) -> Value:
        return self.graph.constant(self.noise(shape, spread))

    def positive(self, shape: Shape) -> Value:
        return self.graph.constant(self.rng.uniform(0.6, 1.5, shape).astype(np.float32))

    def weights(self, shape: Shape) -> list[Value]:
        """Weights that keep the spread of their input, and mostly a bias."""
        w = self.constant(shape, math.prod(shape[1:]) ** -0.5)
        return [w, self.constant(shape[:1], 0.3)] if self.chance(0.7) else [w]

    # Steps on NHWC images.

    def geometry(self, x: Value, window: Shape, dilations: Shape) -> dict[str, Any]:
        """Strides, dilations and a padding with which the window fits."""
        strides = self.pair([1, 1, 1, 2, 2, 3])
        padding = same_padding(x.shape[1:3], window, strides, dilations)
        if self.chance(0.5):
            other = tuple((self.size(0, k - 1), self.size(0, k - 1)) for k in window)
            axes = zip(x.shape[1:3], other, window, dilations, strict=True)
            if all(size + sum(pair) >= reach(k, d) for size, pair, k, d in axes):
                padding = other
        return {"strides": strides, "dilations": dilations, "padding": padding}

    def conv(self, x: Value, groups: int | None = None, filters: int | None = None) -> Value:
        if self.chance(0.15):
            margins = [(self.size(0, 2), self.size(0, 2)) for _ in "HW"]
            x = self.graph.add(layers.Pad(padding=((0, 0), *margins, (0, 0))), x)
        groups = groups or (self.divisor(x.shape[3]) if self.chance(0.25) else 1)
        filters = filters or groups * max(1, self.channels() // groups)
        window = self.pair([1, 1, 2, 3, 3, 3, 4, 5, 7])
        layer = layers.Conv(groups=groups, **self.geometry(x, window, self.pair([1, 1, 1, 2, 3])))
        y = self.graph.add(layer, x, *self.weights((filters, *window, x.shape[3] // groups)))
        return self.epilogue(y)

    def depthwise(self, x: Value) -> Value:
        multiplier = self.pick([1, 1, 1, 2, 3]) if x.shape[3] < 24 else 1
        return self.conv(x, groups=x.shape[3], filters=x.shape[3] * multiplier)

    def transpose_conv(self, x: Value) -> Value:
        groups = self.divisor(x.shape[3]) if self.chance(0.3) else 1
        window = self.pair([1, 2, 2, 3, 4])
        layer = layers.TransposeConv(
            groups=groups,
            strides=self.pair([1, 2, 2, 3]),
            dilations=self.pair([1, 1, 1, 2]),
            padding=tuple((self.size(0, k // 2), self.size(-1, (k - 1) // 2)) for k in window),
        )
        shape = (groups * max(1, self.channels() // groups), *window, x.shape[3] // groups)
        return self.epilogue(self.graph.add(layer, x, *self.weights(shape)))

    def epilogue(self, x: Value) -> Value:
        if self.chance(0.3):
            x = self.batch_norm(x, x.info.rank - 1)
        if self.chance(0.2):
            x = x * self.positive(x.shape[-1:]) + self.constant(x.shape[-1:], 0.3)
        return self.activation(x) if self.chance(0.6) else x

    def pool(self, x: Value) -> Value:
        function: PoolFunction = self.pick(["max", "max", "average", "average", "l2"])
        if self.chance(0.15):
            whole: dict[str, Any] = {
                "strides": (1, 1),
                "dilations": (1, 1),
                "padding": ((0, 0), (0, 0)),
            }
            return self.graph.add(layers.Pool(function=function, window=x.shape[1:3], **whole), x)
        window = self.pair([1, 2, 2, 3, 3, 5])
        # With padding, a dilated window could miss the image altogether.
        fits = all(size >= 2 * k for size, k in zip(x.shape[1:3], window, strict=True))
        layer = layers.Pool(
            function=function,
            window=window,
            ceil=self.chance(0.25),
            count_padding=self.chance(0.4),
            **self.geometry(x, window, self.pair([1, 1, 1, 2]) if fits else (1, 1)),
        )
        return self.graph.add(layer, x)

    def squeeze_excite(self, x: Value) -> Value:
        n, _, _, c = x.shape
        means = self.graph.add(layers.Reduce(function="mean", axes=(1, 2)), x)
        hidden = self.graph.add(layers.Clip(), self.dense(means, max(1, c // 4)))
        gates = self.graph.add(layers.Unary(function="sigmoid"), self.dense(hidden, c))
        return x * gates.reshape((n, 1, 1, c))

    def shuffle(self, x: Value) -> Value:
        """A channel shuffle or a pixel shuffle, as PyTorch exports them."""
        n, h, w, c = x.shape
        x = x.transpose(TO_NCHW)
        if c % 4 == 0 and self.chance(0.5):
            y = x.reshape((n, c // 4, 2, 2, h, w)).transpose((0, 1, 4, 2, 5, 3))
            return y.reshape((n, c // 4, 2 * h, 2 * w)).transpose(TO_NHWC)
        y = x.reshape((n, self.divisor(c), -1, h, w)).transpose((0, 2, 1, 3, 4))
        return y.reshape(x.shape).transpose(TO_NHWC)

    def blocks(self, x: Value) -> Value:
        _, h, w, c = x.shape
        if c % 4 == 0:
            return self.graph.add(layers.DepthToSpace(block=2, channels_first=self.chance(0.5)), x)
        return x if h % 2 or w % 2 else self.graph.add(layers.SpaceToDepth(block=2), x)

    def dense(self, x: Value, units: int) -> Value:
        return self.graph.add(layers.FullyConnected(), x, *self.weights((units, x.shape[-1])))

    def product(self, x: Value) -> Value:
        depth = x.shape[3]
        if self.chance(0.4):
            return self.epilogue(self.dense(x, self.channels()))
        if self.chance(0.5):
            return self.epilogue(x @ self.constant((depth, self.channels()), depth**-0.5))
        keys = self.graph.add(layers.Unary(function="tanh"), x).transpose((0, 1, 3, 2))
        return self.graph.add(layers.Softmax(axis=3), (x @ keys) * (1 / depth)) @ x

    def head(self, x: Value) -> Value:
        """What a network ends in: nothing, an NCHW image, a classifier or a reduction."""
        if self.chance(0.4):
            x = x.transpose(TO_NCHW)
        if self.chance(0.25):
            logits = self.dense(x.reshape((x.shape[0], -1)), self.size(1, 20))
            return self.graph.add(layers.Softmax(axis=1), logits) if self.chance(0.5) else logits
        return self.reduce(x, keep_dims=False) if self.chance(0.15) else x

    # Steps on images of either layout. `axis` is that of the channels.

    def channels_first(self, x: Value) -> Value:
        x = x.transpose(TO_NCHW)
        for _ in range(self.size(1, 3)):
            x = self.any_layout(x, axis=1) if x.info.size <= LARGEST_TENSOR else x
        return x.transpose(TO_NHWC)

    def any_layout(self, x: Value, axis: int = 3) -> Value:
        if self.chance(0.6):
            on_channels = [self.binary] * 4 + [self.concat] * 2 + [self.batch_norm, self.resize]
            return self.pick(on_channels)(x, axis)
        steps: list[Step] = [
            self.activation,
            self.slice,
            self.pad,
            self.reduce,
            self.softmax,
            self.tile,
        ]
        return self.pick([*steps, self.normalize])(x)

    def activation(self, x: Value) -> Value:
        if self.chance(0.5):
            low, high = self.pick([(0.0, math.inf), (0.0, math.inf), (0.0, 6.0), (-1.0, 1.0)])
            return self.graph.add(layers.Clip(low=low, high=high), x)
        if self.chance(0.15):
            return x * self.graph.add(layers.Unary(function="sigmoid"), x)
        function = self.pick(TAME_FUNCTIONS)
        options = {"leaky_relu": (0.1, 0.0), "elu": (1.0, 0.0), "hard_sigmoid": (0.2, 0.5)}
        alpha, beta = options.get(function, (0.0, 0.0))
        return self.graph.add(layers.Unary(function=function, alpha=alpha, beta=beta), x)

    def partner(self, x: Value, axis: int, free_axis: int | None = None) -> Value:
        """An earlier image or a new input, in the layout and (but for one axis) shape of x."""
        order = TO_NCHW if axis == 1 else (0, 1, 2, 3)
        fixed = [each for each in range(4) if each != free_axis]
        fitting = [y for y in self.images if all(y.shape[order[i]] == x.shape[i] for i in fixed)]
        if fitting and self.chance(0.85):
            return self.pick(fitting).transpose(order)
        if self.chance(0.5):
            return self.activation(x)
        return self.input(tuple(x.shape[order.index(each)] for each in range(4))).transpose(order)

    def binary(self, x: Value, axis: int) -> Value:
        function: BinaryFunction = self.pick(
            ["add", "add", "add", "sub", "mul", "div", "maximum", "minimum", "prelu"]
        )
        if self.chance(0.6):
            y = self.partner(x, axis)
            y = self.reduce(y) if self.chance(0.25) else y
            if function in ("mul", "div", "prelu"):
                y = self.graph.add(layers.Unary(function="sigmoid"), y) + 0.5
        else:
            per_channel = (x.shape[axis], *[1] * (3 - axis))
            some = tuple(size if self.chance(0.5) else 1 for size in x.shape)[self.size(0, 3) :]
            y = self.positive(self.pick([(), per_channel, per_channel, some]))
        if function not in ("div", "prelu") and self.chance(0.3):
            x, y = y, x
        return self.graph.add(layers.Binary(function=function), x, y)

    def concat(self, x: Value, axis: int) -> Value:
        along = self.pick([axis, axis, axis, 2, self.size(1, 3)])
        others = [self.partner(x, axis, along) for _ in range(self.size(1, 3))]
        return self.graph.add(layers.Concat(axis=along), x, *others)

    def batch_norm(self, x: Value, axis: int) -> Value:
        shape = (x.shape[axis],)
        scale, variance = self.positive(shape), self.positive(shape)
        offset, mean = self.constant(shape, 0.3), self.constant(shape, 0.3)
        return self.graph.add(layers.BatchNorm(axis=axis), x, scale, offset, mean, variance)

    def resize(self, x: Value, axis: int) -> Value:
        doubled = self.chance(0.5)
        shape = [
            size if each in (0, axis) else 2 * size if doubled else self.size(1, 20)
            for each, size in enumerate(x.shape)
        ]
        layer = layers.Resize(
            shape=tuple(shape),
            method=self.pick(["nearest", "nearest", "linear", "linear", "cubic"]),
            coordinates=self.pick(["half_pixel", "align_corners", "asymmetric"]),
            nearest=self.pick(["floor", "half_up", "half_down"]),
        )
        return self.graph.add(layer, x)

    def slice(self, x: Value) -> Value:
        key = [slice(None)] * 4
        for axis in self.some_axes(x):
            start = self.size(0, x.shape[axis] // 2)
            stop = self.size(max(start + 1, x.shape[axis] // 2), x.shape[axis])
            forward = slice(start, stop, self.pick([1, 1, 1, 2, 3]))
            key[axis] = slice(None, None, -1) if self.chance(0.1) else forward
        return x[tuple(key)]

    def pad(self, x: Value) -> Value:
        axes = self.some_axes(x)
        most = [min(2, size - 1) if axis in axes else 0 for axis, size in enumerate(x.shape)]
        layer = layers.Pad(
            padding=tuple((self.size(0, n), self.size(0, n)) for n in most),
            mode=self.pick(["constant", "constant", "edge", "reflect", "symmetric", "wrap"]),
            value=self.pick([0.0, 0.0, 0.5]),
        )
        return self.graph.add(layer, x)

    def tile(self, x: Value) -> Value:
        axis = self.size(1, 3)
        return self.graph.add(layers.Tile(repeats=tuple(1 + (i == axis) for i in range(4))), x)

    def reduce(self, x: Value, keep_dims: bool = True) -> Value:
        function: ReduceFunction = self.pick(["mean", "mean", "max", "min", "sum"])
        axes = self.some_axes(x)
        y = self.graph.add(layers.Reduce(function=function, axes=axes, keep_dims=keep_dims), x)
        return y * (y.info.size / x.info.size) if function == "sum" else y

    def softmax(self, x: Value) -> Value:
        return self.graph.add(layers.Softmax(axis=self.size(1, 3), log=self.chance(0.2)), x)

    def normalize(self, x: Value) -> Value:
        # A large epsilon keeps nearly equal elements from magnifying their rounding errors.
        layer = layers.Normalize(axes=self.some_axes(x), epsilon=0.1, center=self.chance(0.8))
        affine = [self.positive(x.shape[-1:]), self.constant(x.shape[-1:], 0.3)]
        y = self.graph.add(layer, x, *affine[: self.size(0, 2)])
        # Without an offset, a later mean would be nothing but rounding error.
        return y + 0.25 if layer.center and len(y.node.inputs) < 3 else y
