"""Writes NCHW networks as ONNX, in the form that PyTorch exports them."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphir.tensor import Array, Shape


@attrs.frozen
class Features:
    """A tensor of the network."""

    name: str
    channels: int


class Network:
    """An ONNX graph that grows. Weights are looked up in `trained`, or else seeded."""

    def __init__(self, trained: Mapping[str, Array] | None = None) -> None:
        self._trained = trained
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, *shape: int) -> Features:
        self._inputs.append(helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape))
        return Features("input", shape[1])

    def finish(self, *outputs: Features) -> onnx.ModelProto:
        infos = [
            helper.make_tensor_value_info(y.name, onnx.TensorProto.FLOAT, None) for y in outputs
        ]
        graph = helper.make_graph(self._nodes, "network", self._inputs, infos, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def apply(
        self, operator: str, x: Features, *others: Features | Array | None, **attributes: Any
    ) -> Features:
        """Adds an operator that keeps the number of channels. None is an omitted input."""
        inputs = [x.name, *map(self._name_of, others)]
        name = self._next_name(operator)
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Features(name, x.channels)

    def conv(
        self,
        x: Features,
        channels: int,
        size: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        name: str = "",
    ) -> Features:
        shape = (channels, x.channels // groups, size, size)
        y = self.apply(
            "Conv",
            x,
            *self._filters(name, shape, math.prod(shape[1:]), channels if bias else None),
            kernel_shape=[size] * 2,
            strides=[stride] * 2,
            dilations=[dilation] * 2,
            pads=[(size - 1) * dilation // 2] * 4,
            group=groups,
        )
        return Features(y.name, channels)

    def transposed_conv(self, x: Features, channels: int, size: int) -> Features:
        """Doubles the height and the width. `size` is even."""
        fan_in = x.channels * size * size // 4
        filters = self._filters("", (x.channels, channels, size, size), fan_in, channels)
        y = self.apply("ConvTranspose", x, *filters, strides=[2, 2], pads=[size // 2 - 1] * 4)
        return Features(y.name, channels)

    def dense(self, x: Features, channels: int, name: str = "") -> Features:
        filters = self._filters(name, (channels, x.channels), x.channels, channels)
        return Features(self.apply("Gemm", x, *filters, transB=1).name, channels)

    def batch_norm(self, x: Features, *, gain: float = 1.0, name: str = "") -> Features:
        """`gain` is the mean of a seeded scale: under 1, it stops a residual sum from growing."""
        shape = (x.channels,)
        return self.apply(
            "BatchNormalization",
            x,
            self._weights(f"{name}.weight", shape, gain, gain / 10),
            self._weights(f"{name}.bias", shape, 0, 0.05),
            self._weights(f"{name}.running_mean", shape, 0, 0.05),
            self._weights(f"{name}.running_var", shape, 1, 0.1),
        )

    def relu(self, x: Features) -> Features:
        return self.apply("Relu", x)

    def relu6(self, x: Features) -> Features:
        return self.apply("Clip", x, np.array(0, np.float32), np.array(6, np.float32))

    def silu(self, x: Features) -> Features:
        return self.apply("Mul", x, self.apply("Sigmoid", x))

    def hard_swish(self, x: Features) -> Features:
        return self.apply("HardSwish", x)

    def add(self, x: Features, y: Features) -> Features:
        return self.apply("Add", x, y)

    def pool(
        self, operator: str, x: Features, size: int, stride: int, pad: int = 0, ceil: bool = False
    ) -> Features:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        return self.apply(operator, x, ceil_mode=int(ceil), **window)

    def channel_means(self, x: Features) -> Features:
        return self.apply("Flatten", self.apply("GlobalAveragePool", x))

    def upsample(self, x: Features, mode: str) -> Features:
        return self.apply("Resize", x, None, np.array([1, 1, 2, 2], np.float32), mode=mode)

    def concat(self, *parts: Features) -> Features:
        y = self.apply("Concat", *parts, axis=1)
        return Features(y.name, sum(part.channels for part in parts))

    def halves(self, x: Features) -> list[Features]:
        name = self._next_name("Split")
        outputs = [f"{name}a", f"{name}b"]
        self._nodes.append(helper.make_node("Split", [x.name], outputs, name, axis=1))
        return [Features(output, x.channels // 2) for output in outputs]

    def _next_name(self, operator: str) -> str:
        return f"{operator.lower()}{len(self._nodes)}"

    def _name_of(self, operand: Features | Array | None) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Features):
            return operand.name
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(operand, name))
        return name

    def _filters(self, name: str, shape: Shape, fan_in: int, biases: int | None) -> list[Array]:
        # He's variance keeps activations of one size from layer to layer.
        weights = self._weights(f"{name}.weight", shape, 0, math.sqrt(2 / fan_in))
        if biases is None:
            return [weights]
        return [weights, self._weights(f"{name}.bias", (biases,), 0, 0.05)]

    def _weights(self, name: str, shape: Shape, mean: float, deviation: float) -> Array:
        if self._trained is not None:
            return self._trained[name]
        return self._rng.standard_normal(shape, np.float32) * deviation + mean
