"""Normalizations. Those that ONNX's operators do not cover are decomposed."""

import numpy as np

from graphir.frontends.onnx_writing.writer import Laid, Writer, Written, writes
from graphir.graph import Node
from graphir.layers import BatchNorm, BroadcastTo, LocalResponseNorm, Normalize
from graphir.passes.orders import Order
from graphir.sizes import is_open


def _with_channels_second(axis: int, rank: int) -> Order:
    first, *others = (each for each in range(rank) if each != axis)
    return first, axis, *others


@writes
def batch_norm(node: Node[BatchNorm], out: Writer) -> Written | None:
    layer, (x, *parameters) = node.layer, node.inputs
    if x.info.rank < 2:
        return None
    order = _with_channels_second(layer.axis, x.info.rank)
    inputs = out.name(x, order), *map(out.name, parameters)
    return Laid(out.op("BatchNormalization", *inputs, epsilon=float(layer.epsilon)), order)


@writes
def normalize(node: Node[Normalize], out: Writer) -> Written | None:
    layer, (x, *parameters) = node.layer, node.inputs
    first = x.info.rank - len(layer.axes)
    shape = x.shape[first:]
    is_trailing = layer.axes and min(layer.axes) == first and not is_open(*shape)
    if not (layer.center and is_trailing) or any(p.info.rank > len(shape) for p in parameters):
        return None
    parameters = parameters or [node.graph.constant(np.ones(shape, x.info.dtype))]
    whole = (
        p if p.shape == shape else p.graph.add(BroadcastTo(shape=shape), p) for p in parameters
    )
    inputs = map(out.name, (x, *whole))
    return out.op("LayerNormalization", *inputs, axis=first, epsilon=float(layer.epsilon))


@writes
def local_response_norm(node: Node[LocalResponseNorm], out: Writer) -> Written | None:
    layer, (x,) = node.layer, node.inputs
    is_usual = len(layer.axes) == 1 and layer.size % 2 and min(layer.alpha, layer.beta) > 0
    if not is_usual or x.info.rank != 4:
        return None
    order = _with_channels_second(layer.axes[0], x.info.rank)
    numbers = {"alpha": layer.alpha * layer.size, "beta": layer.beta, "bias": layer.bias}
    options = {name: float(number) for name, number in numbers.items()}
    return Laid(out.op("LRN", out.name(x, order), size=layer.size, **options), order)
