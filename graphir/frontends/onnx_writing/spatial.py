"""Convolutions and pools."""

import math
from typing import Any

import attrs
import numpy as np

from graphir.errors import UnsupportedError
from graphir.frontends.onnx_writing.writer import Laid, Writer, Written, writes
from graphir.graph import Node, Value
from graphir.layers import BroadcastTo, Conv, Pad, Pool, Slice, TransposeConv
from graphir.layers.composing import cast
from graphir.layers.spatial import Padding, Windowed, reach, same_padding
from graphir.passes.orders import Order
from graphir.sizes import is_open, larger, never_negative
from graphir.tensor import DType, Shape


def channels_first(rank: int) -> Order:
    return 0, rank - 1, *range(1, rank - 1)


def window_attributes(layer: Windowed, x: Value, window: Shape) -> dict[str, Any] | None:
    """None if the padding depends on open sizes, in a way that ONNX has no word for."""
    attributes = {"kernel_shape": window, "strides": layer.strides}
    if is_dilated := set(layer.dilations) != {1}:
        attributes["dilations"] = layer.dilations
    margins = [pair[side] for side in (0, 1) for pair in layer.padding]
    if not is_open(*margins):
        return attributes | {"pads": margins}
    usual = same_padding(x.shape[1:-1], window, layer.strides, layer.dilations)
    is_same = layer.padding == usual and not is_dilated
    return attributes | {"auto_pad": "SAME_UPPER"} if is_same else None


def _unpadded(layer: Windowed) -> Any:
    return attrs.evolve(layer, padding=((0, 0),) * len(layer.padding))


def _padded(x: Value, padding: Padding, value: float = 0) -> Value:
    return x.graph.add(Pad(padding=((0, 0), *padding, (0, 0)), value=value), x)


def _check_floats(x: Value) -> None:
    if not x.info.dtype.is_float:
        raise UnsupportedError("ONNX convolves floats and quantized tensors, not plain integers")


@writes
def conv(node: Node[Conv], out: Writer) -> Written:
    layer, (x, w, *bias) = node.layer, node.inputs
    _check_floats(x)
    if (window := window_attributes(layer, x, w.shape[1:-1])) is None:
        return node.graph.add(_unpadded(layer), _padded(x, layer.padding), w, *bias)
    order = channels_first(x.info.rank)
    inputs = out.name(x, order), out.name(w, order), *map(out.name, bias)
    return Laid(out.op("Conv", *inputs, group=layer.groups, **window), order)


@writes
def transpose_conv(node: Node[TransposeConv], out: Writer) -> Written:
    layer, (x, w, *bias) = node.layer, node.inputs
    _check_floats(x)
    pairs = zip(layer.padding, layer.strides, strict=True)
    if not all(not is_open(a, b) and a >= 0 and b > -stride for (a, b), stride in pairs):
        return _cut_to_size(node)
    groups, (outputs, *window, depth) = layer.groups, w.shape
    if groups > 1:
        grouped = w.reshape((groups, outputs // groups, math.prod(window), depth))
        w = grouped.transpose((1, 2, 0, 3)).reshape((outputs // groups, *window, groups * depth))
    order, last = channels_first(x.info.rank), w.info.rank - 1
    y = out.op(
        "ConvTranspose",
        *(out.name(x, order), out.name(w, (last, *range(last))), *map(out.name, bias)),
        group=groups,
        strides=layer.strides,
        dilations=layer.dilations,
        pads=[max(pair[side], 0) for side in (0, 1) for pair in layer.padding],
        output_padding=[max(-after, 0) for _, after in layer.padding],
    )
    return Laid(y, order)


def _cut_to_size(node: Node[TransposeConv]) -> Value:
    """The whole result, grown or cut by the padding, and then the bias."""
    padding, (x, w, *bias) = node.layer.padding, node.inputs
    whole = node.graph.add(_unpadded(node.layer), x, w)
    grown = _padded(whole, tuple((larger(-a, 0), larger(-b, 0)) for a, b in padding))
    starts = (0, *(larger(before, 0) for before, _ in padding), 0)
    y = node.graph.add(
        Slice(starts=starts, sizes=node.output.shape, steps=(1,) * len(starts)), grown
    )
    return y + bias[0] if bias else y


@writes
def pool(node: Node[Pool], out: Writer) -> Written | None:
    layer, (x,) = node.layer, node.inputs
    if layer.function == "l2":
        return None
    if not x.info.dtype.is_float:
        return cast(node.graph.add(layer, cast(x, DType.FLOAT64)), x.info.dtype)
    if (simpler := _simpler_pool(node)) is not None:
        return simpler
    order, window = channels_first(x.info.rank), window_attributes(layer, x, layer.window) or {}
    if layer.function == "average":
        window["count_include_pad"] = int(layer.count_padding)
    operator = f"{layer.function.capitalize()}Pool"
    return Laid(out.op(operator, out.name(x, order), ceil_mode=int(layer.ceil), **window), order)


def _simpler_pool(node: Node[Pool]) -> Value | None:
    """Runtimes disagree on a window that overhangs, and refuse padding as wide as the window."""
    layer, (x,), graph = node.layer, node.inputs, node.graph
    is_counted = layer.function == "average" and layer.count_padding
    if layer.ceil and not is_open(*x.shape[1:-1]):
        inner = _unpadded(layer) if is_counted else layer
        padding = tuple(
            (a, b + c) for (a, b), c in zip(inner.padding, _overhang(node), strict=True)
        )
        inner = attrs.evolve(inner, ceil=False, count_padding=False, padding=padding)
        y = graph.add(inner, _padded(x, layer.padding) if is_counted else x)
        return y[tuple(slice(None if is_open(size) else size) for size in node.output.shape)]
    pairs = zip(layer.padding, layer.window, strict=True)
    is_wide = any(never_negative(margin - size) for pair, size in pairs for margin in pair)
    if not is_wide and window_attributes(layer, x, layer.window):
        return None
    if layer.function == "max" or is_counted:
        return graph.add(
            _unpadded(layer), _padded(x, layer.padding, 0 if is_counted else -math.inf)
        )
    one = graph.constant(np.ones((), x.info.dtype))
    cells = graph.add(BroadcastTo(shape=(1, *x.shape[1:-1], 1)), one)
    sums, counts = (
        graph.add(_unpadded(layer), _padded(each, layer.padding)) for each in (x, cells)
    )
    return sums / counts


def _overhang(node: Node[Pool]) -> Shape:
    """How far the last window reaches beyond the padding, along each axis."""
    layer, sizes, counts = node.layer, node.inputs[0].shape[1:-1], node.output.shape[1:-1]
    axes = zip(
        sizes, counts, layer.window, layer.strides, layer.dilations, layer.padding, strict=True
    )
    return tuple(max((n - 1) * s + reach(k, d) - size - sum(p), 0) for size, n, k, s, d, p in axes)
