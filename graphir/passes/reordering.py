"""How a layer is restated for tensors whose axes are in another order."""

from __future__ import annotations

from typing import Any

import attrs

from graphir.graph import Node, Value
from graphir.layers import (
    ArgReduce,
    BatchNorm,
    BroadcastTo,
    Concat,
    CumSum,
    Elementwise,
    Gather,
    L2Normalize,
    Layer,
    LocalResponseNorm,
    Normalize,
    Pad,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Softmax,
    Tile,
)
from graphir.passes.matching import is_per_channel
from graphir.passes.orders import Order, across_reshape, permute

# For each layer that can be restated, its fields that name axes or have an entry for each.
_AXIS_FIELDS: dict[type[Layer], tuple[str, ...]] = {
    ArgReduce: ("axis",),
    BatchNorm: ("axis",),
    BroadcastTo: ("shape",),
    Concat: ("axis",),
    CumSum: ("axis",),
    Gather: ("axis",),
    L2Normalize: ("axes",),
    LocalResponseNorm: ("axes",),
    Normalize: ("axes",),
    Pad: ("padding",),
    Reduce: ("axes",),
    Resize: ("shape", "scales", "roi"),
    Slice: ("starts", "sizes", "steps"),
    Softmax: ("axis",),
    Tile: ("repeats",),
}


@attrs.frozen
class Reordering:
    """Given each input transposed to its order, `layer` makes the output transposed to its own.

    An input of lower rank than its order gains leading axes first. One with no order is read
    as it is.
    """

    layer: Layer
    inputs: tuple[Order | None, ...]
    output: Order


def reordering(node: Node[Layer], value: Value, order: Order) -> Reordering | None:
    """The node restated so that `value`, an input or its output, is in `order`, if it can be."""
    layer = node.layer
    if not isinstance(layer, Elementwise | Reshape) and type(layer) not in _AXIS_FIELDS:
        return None
    if len(node.outputs) != 1 or not all(map(_can_move, (*node.inputs, node.output))):
        return None
    x, y = node.inputs[0], node.output
    if y.info.quantization is not None and _rounds_by_axis(layer):
        return None
    if isinstance(layer, Reshape):
        return _reshape(x, y, value, order)
    if isinstance(layer, Reduce | ArgReduce) and not layer.keep_dims:
        return _dropping_axes(layer, order) if value is x else None
    if len(order) != y.info.rank:
        return None
    if isinstance(layer, Gather) and (layer.batch_dims or node.inputs[1].info.rank != 1):
        return None
    if isinstance(layer, BatchNorm | Gather):
        if value not in (x, y):
            return None
        return Reordering(_restate(layer, order), (order, *[None] * len(node.inputs[1:])), order)
    return Reordering(_restate(layer, order), (order,) * len(node.inputs), order)


def _can_move(x: Value) -> bool:
    return x.info.size != 0 and not is_per_channel(x)


def _rounds_by_axis(layer: Layer) -> bool:
    """Whether the last bit of a result may depend on the order in which axes are visited."""
    if isinstance(layer, Resize):
        return layer.method != "nearest"
    if isinstance(layer, Reduce):
        return layer.function == "prod"
    return isinstance(layer, Normalize | LocalResponseNorm)


def _restate(layer: Layer, order: Order) -> Layer:
    changes: dict[str, Any] = {}
    for field in _AXIS_FIELDS.get(type(layer), ()):
        setting = getattr(layer, field)
        if field == "axis":
            changes[field] = order.index(setting)
        elif field == "axes":
            changes[field] = tuple(sorted(map(order.index, setting)))
        elif setting is not None:
            changes[field] = permute(setting, order)
    return attrs.evolve(layer, **changes)


def _reshape(x: Value, y: Value, value: Value, order: Order) -> Reordering | None:
    other = across_reshape(value.shape, order, (y if value is x else x).shape)
    if other is None:
        return None
    before, after = (order, other) if value is x else (other, order)
    return Reordering(Reshape(shape=permute(y.shape, after)), (before,), after)


def _dropping_axes(layer: Reduce | ArgReduce, order: Order) -> Reordering:
    dropped = layer.axes if isinstance(layer, Reduce) else (layer.axis,)
    left = [axis for axis in order if axis not in dropped]
    return Reordering(_restate(layer, order), (order,), tuple(map(sorted(left).index, left)))
