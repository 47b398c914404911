"""Steps of networks for pictures and sounds."""

import math
from typing import Any

import numpy as np

from graphir.testing.open_graphs.writer import TO_THE_END, Signal, Step, Writer


class WindowSteps(Writer):
    def window_steps(self) -> list[Step]:
        return [
            *[self.conv] * 3,
            *[self.depthwise, self.residual, self.pool, self.transposed],
            *[self.resize, self.pad, self.crop, self.gate, self.join],
        ]

    def conv(self, x: Signal, groups: int | None = None, filters: int | None = None) -> Signal:
        groups = groups or (self.divisor(x.channels) if self.chance(0.2) else 1)
        filters = filters or groups * max(1, self.channels() // groups)
        window = self._each([1, 1, 2, 3, 3, 3, 3, 4, 5, 7])
        geometry = self._geometry(window, self._each([1, 1, 1, 1, 2, 3]))
        w = self.weights(filters, x.channels // groups, *window)
        y = self.op("Conv", x, w, *self._bias(filters), group=groups, **geometry)
        return self.activation(x.as_(y, filters, 1 / math.prod(geometry["strides"])))

    def depthwise(self, x: Signal) -> Signal:
        multiplier = self.pick([1, 1, 1, 2, 3]) if x.channels < 24 else 1
        return self.conv(x, x.channels, x.channels * multiplier)

    def residual(self, x: Signal) -> Signal:
        y = x
        for filters in (self.channels(), x.channels):
            reach = self.pick([0, 1, 1])
            w = self.weights(filters, y.channels, *[2 * reach + 1] * self.axes)
            y = self.activation(y) if y is not x else y
            pads = [reach] * 2 * self.axes
            y = y.as_(self.op("Conv", y, w, *self._bias(filters), pads=pads), filters)
        return self.activation(x.as_(self.op("Add", x, y)))

    def transposed(self, x: Signal) -> Signal:
        groups = self.divisor(x.channels) if self.chance(0.3) else 1
        filters = max(1, self.channels() // groups)
        window, strides = self._each([1, 2, 2, 3, 4]), self._each([1, 2, 2, 2, 3])
        y = self.op(
            "ConvTranspose",
            x,
            self.weights(x.channels, filters, *window, depth=x.channels // groups),
            *self._bias(filters * groups),
            group=groups,
            strides=strides,
            dilations=self._each([1, 1, 1, 2]),
            pads=[self.size(0, (k - 1) // 2) for k in window * 2],
            output_padding=[self.size(0, stride - 1) for stride in strides],
        )
        return self.activation(x.as_(y, filters * groups, math.prod(strides)))

    def pool(self, x: Signal) -> Signal:
        window = self._each([1, 2, 2, 3, 3, 5])
        geometry = self._geometry(window, [1] * self.axes)
        del geometry["dilations"]
        if "pads" in geometry:
            geometry["ceil_mode"] = int(self.chance(0.25))
        kind = self.pick(["MaxPool", "AveragePool"])
        if kind == "AveragePool" and not geometry.get("ceil_mode"):
            geometry["count_include_pad"] = int(self.chance(0.4))
        y = self.op(kind, x, kernel_shape=window, **geometry)
        return x.as_(y, growth=1 / math.prod(geometry["strides"]))

    def resize(self, x: Signal) -> Signal:
        """By whole factors, which runtimes round alike."""
        factors = self._each([1, 2, 2, 3])
        style = self.pick(
            [
                {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
                {"mode": "linear"},
                {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
            ]
        )
        if self.chance(0.5):
            target = [np.array([1, 1, *factors], np.float32)]
        else:
            target = ["", self.op("Mul", self.op("Shape", x), [1, 1, *factors])]  # type: ignore[list-item]
        return x.as_(self.op("Resize", x, "", *target, **style), growth=math.prod(factors))

    def pad(self, x: Signal) -> Signal:
        """By fixed margins, or up to a multiple."""
        axes, mode = [*range(2, 2 + self.axes)], self.pick(["constant", "constant", "edge"])
        margins: Any = [self.size(0, 2) for _ in axes * 2]
        if self.chance(0.4):
            rest = self.op("Mod", self.op("Neg", self.op("Shape", x, start=2)), self.pick([2, 4]))
            margins = self.op("Concat", [0] * self.axes, rest, axis=0)
        return x.as_(self.op("Pad", x, margins, "", axes, mode=mode), growth=1.2)

    def crop(self, x: Signal) -> Signal:
        start, stop, step = self.pick(
            [
                (1, TO_THE_END, 1),
                (0, -1, 1),
                (0, 9, 1),
                (-5, TO_THE_END, 1),
                (self.size(0, 1), TO_THE_END, 2),
                (-1, -TO_THE_END, -1),
            ]
        )
        return x.as_(self.op("Slice", x, [start], [stop], [self.size(2, 1 + self.axes)], [step]))

    def gate(self, x: Signal) -> Signal:
        """Squeeze and excite."""
        means = self.op("GlobalAveragePool", x)
        scores = self.op("Conv", means, self.weights(x.channels, x.channels, *[1] * self.axes))
        return x.as_(self.op("Mul", x, self.op("Sigmoid", scores)))

    def join(self, x: Signal) -> Signal:
        other, axis = self.op("Tanh", x), self.size(1 if x.channels < 40 else 2, 1 + self.axes)
        y = self.op("Concat", x, other, axis=axis)
        return x.as_(y, 2 * x.channels) if axis == 1 else x.as_(y, growth=2)

    def activation(self, x: Signal) -> Signal:
        kind = self.pick(["", "", "Relu", "Relu", "Tanh", "HardSwish", "LeakyRelu"])
        return x.as_(self.op(kind, x)) if kind else x

    def _each(self, choices: list[int]) -> list[int]:
        return list(self.pair(choices)[: self.axes])

    def _bias(self, count: int) -> list[Any]:
        return [self.noise((count,), 0.3)] if self.chance(0.7) else []

    def _geometry(self, window: list[int], dilations: list[int]) -> dict[str, Any]:
        """Mostly with a padding that lets the window fit any size but 0."""
        strides = self._each([1, 1, 1, 2, 2, 3])
        steps: dict[str, Any] = {"strides": strides, "dilations": dilations}
        overlaps = all(k >= stride for k, stride in zip(window, strides, strict=True))
        if max(dilations) == 1 and overlaps and self.chance(0.15):
            return steps | {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER"])}
        if self.chance(0.25):
            return steps | {"pads": [self.size(0, k - 1) for k in window * 2]}
        gaps = [(k - 1) * d for k, d in zip(window, dilations, strict=True)]
        return steps | {"pads": [gap // 2 for gap in gaps] + [gap - gap // 2 for gap in gaps]}
