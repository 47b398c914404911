"""Writes an ONNX model node by node, and makes up the inputs of its calls."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graphir.tensor import Array
from graphir.testing.choices import Choices

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
TO_THE_END = 2**63 - 1
_OPSET, _IR_VERSION = 18, 9
_SIDES = {1: ("length",), 2: ("height", "width")}
_LONGEST_SIDE = {1: 70, 2: 24}
_MOST_GROWTH = 5


class Signal(NamedTuple):
    """A float32 tensor of [batch, channels, *sides], whose sides are open."""

    name: str
    channels: int
    growth: float = 1
    """Roughly its number of places, over the input's."""

    def as_(self, name: str, channels: int | None = None, growth: float = 1) -> "Signal":
        return Signal(name, channels or self.channels, self.growth * growth)


Step: TypeAlias = Callable[[Signal], Signal]
Port: TypeAlias = tuple[int, int]
"""A type and a rank."""


class Writer(Choices):
    """Every model takes a signal `x`, a few small integers `keys`, and one more, `count`.

    Only integers decide sizes and branches, so that rounding cannot.
    """

    def __init__(self, seed: int, axes: int) -> None:
        super().__init__(seed)
        self.axes, self.steps = axes, list[Step]()
        self.signal: Port = FLOAT, 2 + axes
        self._depth = self.channels()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._numbers = itertools.count()

    def input(self) -> Signal:
        return Signal("x", self._depth)

    def some_step(self, x: Signal) -> Signal:
        """One of `steps`, and again another if that would make the signal too large."""
        while True:
            known = len(self._nodes)
            if (y := self.pick(self.steps)(x)).growth <= max(_MOST_GROWTH, x.growth):
                return y
            del self._nodes[known:]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a tensor's name, a Signal, or numbers."""
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [self.fresh(kind.lower()) for _ in range(count)]
        names = list(map(self._name_of, inputs))
        self._nodes.append(helper.make_node(kind, names, outputs, self.fresh(kind), **attributes))
        return outputs

    def fresh(self, word: str) -> str:
        return f"{word}{next(self._numbers)}"

    def weights(self, *shape: int, depth: int | None = None) -> Array:
        """Such as keep the spread of what they multiply."""
        return self.noise(shape, (depth or math.prod(shape[1:])) ** -0.5)

    def side(self, x: Signal | str, axis: int) -> str:
        """A size, as an int64 scalar."""
        return self.op("Gather", self.op("Shape", x), axis)

    def shape(self, *sizes: str | int) -> str:
        parts = (self.op("Unsqueeze", n, [0]) if isinstance(n, str) else [n] for n in sizes)
        return self.op("Concat", *parts, axis=0)

    def body(
        self, inputs: Sequence[Port], outputs: Sequence[Port], write: Callable[..., Sequence[str]]
    ) -> onnx.GraphProto:
        """A graph of what `write` adds."""
        names, outer, self._nodes = [self.fresh("argument") for _ in inputs], self._nodes, []
        results = [self.op("Identity", y) for y in write(*names)]
        nodes, self._nodes = self._nodes, outer
        takes, gives = (
            [_port(name, kind, [None] * rank) for name, (kind, rank) in zip(*x, strict=True)]
            for x in ((names, inputs), (results, outputs))
        )
        return helper.make_graph(nodes, self.fresh("body"), takes, gives)

    def model(self, outputs: Sequence[Signal]) -> onnx.ModelProto:
        inputs = [
            _port("x", FLOAT, ("batch", self._depth, *_SIDES[self.axes])),
            _port("keys", INT64, ("keys",)),
            _port("count", INT64, ()),
        ]
        results = [_port(y.name, FLOAT, [None] * (2 + self.axes)) for y in outputs]
        graph = helper.make_graph(self._nodes, "random", inputs, results, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def calls(self) -> list[dict[str, Array]]:
        """Some at any sizes, some at small ones, and then with a 1 and a 0 along each axis."""

        def sizes(least: int, most: int) -> list[int]:
            return [self.size(1, 3), *(self.size(least, most) for _ in range(self.axes))]

        longest = _LONGEST_SIDE[self.axes]
        shapes = [*(sizes(8, longest) for _ in range(3)), sizes(2, 7), sizes(1, 4)]
        for special, axis in itertools.product((1, 0), range(1 + self.axes)):
            shapes.append(sizes(2, longest))
            shapes[-1][axis] = special
        return [
            {
                "x": self.noise((batch, self._depth, *sides)),
                "keys": self.rng.integers(0, 6, self.size(0, 7)),
                "count": np.array(self.size(0, 4), np.int64),
            }
            for batch, *sides in shapes
        ]

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, str | Signal):
            return operand if isinstance(operand, str) else operand.name
        data = np.asarray(operand)
        data = data.astype({"f": np.float32, "i": np.int64, "b": bool}[data.dtype.kind])
        self._constants.append(numpy_helper.from_array(data, name := self.fresh("constant")))
        return name


def _port(name: str, kind: int, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
