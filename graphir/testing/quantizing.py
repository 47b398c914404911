"""Turns a float graph into one of 8-bit codes, so that random graphs serve integer kernels too."""

from collections.abc import Mapping

import attrs
import numpy as np

from graphir.graph import Graph, Node, Value
from graphir.layers import Arithmetic, Conv, FullyConnected, Input, Layer, Pool, TransposeConv
from graphir.passes.interpreter import every_tensor
from graphir.tensor import Array, Quantization, TensorInfo
from graphir.testing.case import encode, spanning

_LEAST_RANGE = 1e-3


def quantized(
    graph: Graph, inputs: Mapping[str, Array], kind: str
) -> tuple[Graph, dict[str, Array]]:
    """The graph and its inputs in "qint8" or "quint8", calibrated on those inputs."""
    tensors, dtype = every_tensor(graph, inputs), kind[1:]
    result, codes = Graph(), dict[str, Array]()
    result.conditions = list(graph.conditions)
    twins: dict[Value, Value] = {}

    def fitted(value: Value) -> Quantization:
        real = tensors[value].astype(np.float32)
        return spanning(float(real.min(initial=0)), float(real.max(initial=_LEAST_RANGE)), kind)

    def operand(value: Value) -> Value:
        if value.constant is None:
            return twins[value]
        return result.constant(encode(value.constant, fitted(value), dtype), fitted(value))

    for node in graph:
        layer, operands = node.layer, list(map(operand, node.inputs))
        if isinstance(layer, Input):
            info = TensorInfo(layer.info.shape, dtype, fitted(node.output))
            layer = Input(name=layer.name, info=info)
            codes[layer.name] = encode(tensors[node.output], fitted(node.output), dtype)
        elif not node.inputs:
            continue
        elif isinstance(layer, Arithmetic) and not isinstance(layer, Pool):
            layer = attrs.evolve(layer, quantization=fitted(node.output))
        if isinstance(layer, Conv | TransposeConv | FullyConnected):
            operands[1:] = _weights(node, operands[0], operands[1])
        twin = result.add_node(layer, *operands, name=node.name)
        twins.update(zip(node.outputs, twin.outputs, strict=True))
    result.prune()
    return result, codes


def _weights(node: Node[Layer], x: Value, w: Value) -> list[Value]:
    """The weights, with a scale for each output if they are signed, and an int32 bias."""
    real, *biases = (np.asarray(value.constant) for value in node.inputs[1:])
    if x.info.dtype == "int8":
        largest = np.abs(real).reshape(len(real), -1).max(axis=1, initial=_LEAST_RANGE)
        each = Quantization(largest / 127, axis=0)
        w = x.graph.constant(encode(real, each, "int8"), each)
    assert x.info.quantization and w.info.quantization
    steps = x.info.quantization.scale * np.array(w.info.quantization.scales)
    return [w, *(x.graph.constant(np.rint(bias / steps).astype(np.int32)) for bias in biases)]
