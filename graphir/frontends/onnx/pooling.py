"""Pooling, and the operators that scatter windows back into an image."""

import math
from typing import Unpack

import attrs

from graphir.errors import ShapeError
from graphir.frontends.frames import overlap_add
from graphir.frontends.onnx.conversion import Ints, Operator, Sizes, converts
from graphir.frontends.onnx.windows import (
    Window,
    WindowAttributes,
    channels_first,
    channels_last,
    image_size,
    window_over,
)
from graphir.frontends.shapes import counted
from graphir.graph import Value
from graphir.layers import ArgReduce, BroadcastTo, Gather, Pad, Pool, Reduce, ScatterElements
from graphir.layers.composing import widen
from graphir.layers.spatial import PoolFunction, reach
from graphir.sizes import larger, same
from graphir.tensor import DType, Shape


def _pool(
    op: Operator,
    function: PoolFunction,
    x: Value,
    attributes: WindowAttributes,
    ceil: bool,
    count_padding: bool = False,
) -> Value:
    window = window_over(image_size(x), attributes)
    layer = Pool(
        **window.steps,
        function=function,
        window=window.size,
        # SAME fixes the output's size whichever way it is rounded.
        ceil=ceil and not attributes.get("auto_pad", "").startswith("SAME"),
        count_padding=count_padding,
    )
    return channels_first(op.add(layer, channels_last(op, x)))


@converts("AveragePool")
def average_pool(
    op: Operator,
    x: Value,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    return _pool(op, "average", x, attributes, ceil_mode, count_include_pad)


@converts("LpPool", since=2)
def lp_pool(
    op: Operator,
    x: Value,
    *,
    ceil_mode: bool = False,
    p: int = 2,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    powers = op.unary("abs", widen(x)) ** p
    window = window_over(image_size(x), attributes)
    layer = Pool(**window.steps, function="average", window=window.size)
    ceil = ceil_mode and not attributes.get("auto_pad", "").startswith("SAME")
    counts = layer.output_sizes(window.image, window.size, ceil)
    # With zeros wherever a window reaches, each mean is of as many taps as the others.
    axes = zip(
        window.image,
        counts,
        window.size,
        layer.strides,
        layer.dilations,
        layer.padding,
        strict=True,
    )
    padding = tuple(
        (before, larger((count - 1) * stride + reach(k, dilation) - before - n, 0))
        for n, count, k, stride, dilation, (before, _) in axes
    )
    padded = op.add(Pad(padding=((0, 0), *padding, (0, 0))), channels_last(op, powers))
    means = op.add(attrs.evolve(layer, padding=((0, 0),) * len(padding)), padded)
    sums = channels_first(means).reshape((*x.shape[:2], *counts)) * math.prod(window.size)
    return op.cast(sums ** (1 / p), x.info.dtype)


@converts("MaxPool")
def max_pool(
    op: Operator,
    x: Value,
    *,
    ceil_mode: bool = False,
    storage_order: bool = False,
    **attributes: Unpack[WindowAttributes],
) -> list[Value]:
    y = _pool(op, "max", x, attributes, ceil_mode)
    if not op.wants(1):
        return [y]
    return [y, _winners(op, x, window_over(image_size(x), attributes), y.shape, storage_order)]


def _winners(op: Operator, x: Value, window: Window, shape: Shape, column_major: bool) -> Value:
    """Where in the flattened x each window has its first maximum."""
    planes, pixels = math.prod(shape[:2]), math.prod(window.image)
    table = math.prod(shape[2:]), math.prod(window.size)
    taps = list(window.taps(op.graph, shape[2:]))

    def positions(order: int) -> Value:
        (flat, _), *others = list(zip(taps, window.image, strict=True))[::order]
        for at, length in others:
            flat = flat * length + at
        return flat.reshape(table)

    patches = op.add(Gather(axis=1), x.reshape((planes, pixels)), positions(1))
    tap = op.add(ArgReduce(function="max", axis=2, dtype=DType.INT64), patches)
    listed = positions(-1 if column_major else 1).reshape((math.prod(table),))
    found = op.add(Gather(axis=0), listed, tap + counted(op.graph, table[0]) * table[1])
    return (found + counted(op.graph, planes)[:, None] * pixels).reshape(shape)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(op: Operator, x: Value) -> Value:
    layer = Reduce(
        function="max" if op.call.operator == "GlobalMaxPool" else "mean",
        axes=tuple(range(1, x.info.rank - 1)),
        keep_dims=True,
    )
    return channels_first(op.add(layer, channels_last(op, x)))


@converts("GlobalLpPool", since=2)
def global_lp_pool(op: Operator, x: Value, *, p: int = 2) -> Value:
    layer = Reduce(function="sum", axes=tuple(range(2, x.info.rank)), keep_dims=True)
    return op.cast(op.add(layer, op.unary("abs", widen(x)) ** p) ** (1 / p), x.info.dtype)


@converts("MaxUnpool")
def max_unpool(
    op: Operator,
    x: Value,
    indices: Value,
    output_shape: Sizes | None = None,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    window = window_over(image_size(x), attributes)
    axes = zip(
        window.image, window.size, window.steps["strides"], window.steps["padding"], strict=True
    )
    shape = (*x.shape[:2], *((n - 1) * stride + k - sum(pads) for n, k, stride, pads in axes))
    shape = output_shape or shape
    zeros = op.add(BroadcastTo(shape=(math.prod(shape),)), op.constant(0, x.info.dtype))
    flat = [value.reshape((value.info.size,)) for value in (indices, x)]
    return op.add(ScatterElements(axis=0), zeros, *flat).reshape(shape)


@converts("Col2Im")
def col2im(
    op: Operator,
    x: Value,
    image_shape: Sizes,
    block_shape: Ints,
    **attributes: Unpack[WindowAttributes],
) -> Value:
    window = window_over(image_shape, attributes, block_shape)
    steps = window.steps
    axes = image_shape, block_shape, steps["strides"], steps["dilations"], steps["padding"]
    counts = tuple(
        (n + sum(pads) - reach(k, dilation)) // stride + 1
        for n, k, stride, dilation, pads in zip(*axes, strict=True)
    )
    batch, depth, places = x.info.dims("NCL")
    taps = math.prod(block_shape)
    if not (same(depth % taps, 0) and same(places, math.prod(counts))):
        raise ShapeError(f"{x.shape} does not hold {counts} blocks of {block_shape}")
    planes = batch * (depth // taps)
    # One axis after another, its taps and places become its pixels.
    for axis, (size, k, stride, dilation, (before, _)) in enumerate(zip(*axes, strict=True)):
        outer = math.prod(block_shape[axis + 1 :]), math.prod(image_shape[:axis])
        x = x.reshape((planes, k, *outer, counts[axis], math.prod(counts[axis + 1 :])))
        x = overlap_add(x.transpose((0, 2, 3, 1, 4, 5)), stride, dilation)
        # The last pixels may lie beyond every block.
        x = op.add(Pad(padding=(*[(0, 0)] * 3, (0, stride - 1), (0, 0))), x)
        x = x[..., before : before + size, :]
    return x.reshape((batch, depth // taps, *image_shape))
