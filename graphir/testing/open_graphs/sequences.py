"""Steps of networks for text. They take a picture's places for one row."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphir.testing.open_graphs.writer import FLOAT, Signal, Step, Writer

_TABLE_ROWS = 11


class SequenceSteps(Writer):
    def sequence_steps(self) -> list[Step]:
        on_rows = [self.dense, self.attention, self.layer_norm, self.placed, self.recurrent]
        return [*(partial(self.in_rows, step) for step in on_rows), self.along_a_side]

    def in_rows(self, step: Callable[[Signal], Signal], x: Signal) -> Signal:
        """A step on [batch, length, channels]."""
        if self.axes == 1:
            y = step(x.as_(self.op("Transpose", x, perm=[0, 2, 1])))
            return y.as_(self.op("Transpose", y, perm=[0, 2, 1]))
        batch, height, width = (self.side(x, axis) for axis in (0, 2, 3))
        flat = self._reshaped(x, batch, x.channels, self.op("Mul", height, width))
        y = step(x.as_(self.op("Transpose", flat, perm=[0, 2, 1])))
        flat = self.op("Transpose", y, perm=[0, 2, 1])
        return y.as_(self._reshaped(flat, batch, y.channels, height, width))

    def dense(self, x: Signal) -> Signal:
        units = self.channels()
        y = self.op("Add", self._projected(x, units), self.noise((units,), 0.3))
        return x.as_(self.op("Relu", y) if self.chance(0.5) else y, units)

    def attention(self, x: Signal) -> Signal:
        heads, depth = self.size(1, 3), self.pick([4, 7, 16, 32])
        batch, length = self.side(x, 0), self.side(x, 1)
        queries, keys, values = (
            self.op(
                "Transpose",
                self._reshaped(self._projected(x, heads * depth), batch, length, heads, depth),
                perm=perm,
            )
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.op("Mul", self.op("MatMul", queries, self.op("Tanh", keys)), 1 / depth)
        if self.chance(0.6):
            scores = self.op("Add", scores, self._mask(length))
        y = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        y = self.op("Transpose", y, perm=[0, 2, 1, 3])
        return x.as_(self._reshaped(y, batch, length, heads * depth), heads * depth)

    def layer_norm(self, x: Signal) -> Signal:
        # A large epsilon keeps nearly equal elements from magnifying their rounding errors.
        scale, offset = 1 + self.noise((x.channels,), 0.2), self.noise((x.channels,), 0.3)
        return x.as_(self.op("LayerNormalization", x, scale, offset, epsilon=0.1))

    def placed(self, x: Signal) -> Signal:
        """Adds an embedding of each position."""
        positions = self.op("Mod", self.op("Range", 0, self.side(x, 1), 1), _TABLE_ROWS)
        rows = self.op("Gather", self.noise((_TABLE_ROWS, x.channels), 0.5), positions)
        return x.as_(self.op("Add", x, rows))

    def recurrent(self, x: Signal) -> Signal:
        kind, gates = self.pick([("LSTM", 4), ("GRU", 3)])
        units, direction = self.size(1, 20), self.pick(["forward", "reverse"])
        w, r = (self.weights(1, gates * units, n, depth=2 * n) for n in (x.channels, units))
        steps = self.op("Transpose", x, perm=[1, 0, 2])
        y = self.op(kind, steps, w, r, hidden_size=units, direction=direction)
        return x.as_(self.op("Transpose", self.op("Squeeze", y, [1]), perm=[1, 0, 2]), units)

    def along_a_side(self, x: Signal) -> Signal:
        axis = self.size(2, 1 + self.axes)
        count = self.op("Cast", self.op("Max", self.side(x, axis), 1), to=FLOAT)
        match self.size(0, 3):
            case 0:
                y = self.op("Softmax", x, axis=axis)
            case 1:
                y = self.op("Div", self.op("CumSum", x, axis, reverse=self.size(0, 1)), count)
            case 2:
                y = self.op("Add", x, self.op("Div", self.op("ReduceSum", x, [axis]), count))
            case _:
                top = self.op("Expand", self.op("ReduceMax", x, [axis]), self.op("Shape", x))
                y = self.op("Mean", x, top)
        return x.as_(y)

    def _mask(self, length: str) -> str:
        """Of the future, or of the places after some last one."""
        positions = self.op("Range", 0, length, 1)
        last = self.op("Unsqueeze", positions, [1]) if self.chance(0.5) else "count"
        hidden = self.op("Greater", positions, last)
        return self.op("Where", hidden, np.finfo(np.float32).min, 0.0)

    def _projected(self, x: Signal, units: int) -> str:
        return self.op("MatMul", x, self.weights(x.channels, units, depth=x.channels))

    def _reshaped(self, x: Signal | str, *sizes: str | int) -> str:
        return self.op("Reshape", x, self.shape(*sizes), allowzero=1)
