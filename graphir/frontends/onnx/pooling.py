"""Pooling, and the operators that scatter windows back into an image."""

import math
from typing import Unpack

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.onnx.converting import Ints, Operator, converts
from graphir.frontends.onnx.windows import (
    Window,
    WindowAttributes,
    channels_first,
    channels_last,
    image_size,
    window_over,
)
from graphir.frontends.overlapping import overlap_add
from graphir.graph import Value
from graphir.layers import ArgReduce, BroadcastTo, Gather, Pad, Pool, Reduce, ScatterElements
from graphir.layers.composing import widen
from graphir.layers.spatial import PoolFunction, reach
from graphir.limits import check_made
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
    means = _pool(op, "average", powers, attributes, ceil_mode)
    positions = window_over(image_size(x), attributes).positions(image_size(means))
    counts = (positions >= 0).sum(axis=1).reshape(image_size(means))
    return op.cast((means * counts) ** (1 / p), x.info.dtype)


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
    positions = window.positions(shape[2:])
    places, taps = positions.shape
    # A tap in the padding looks at the window's first pixel instead, which changes no winner.
    first = np.take_along_axis(positions, (positions >= 0).argmax(axis=1, keepdims=True), axis=1)
    positions = np.where(positions < 0, first, positions)
    patches = op.add(Gather(axis=1), x.reshape((planes, pixels)), op.constant(positions))
    tap = op.add(ArgReduce(function="max", axis=2, dtype=DType.INT64), patches)
    check_made("a table of places", max(planes, pixels))
    if column_major:
        positions = np.arange(pixels).reshape(window.image, order="F").ravel()[positions]
    found = op.add(Gather(axis=0), op.constant(positions.ravel()), tap + np.arange(places) * taps)
    return (found + np.arange(planes)[:, None] * pixels).reshape(shape)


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
    output_shape: Ints | None = None,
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
    image_shape: Ints,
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
    if depth % taps or places != math.prod(counts):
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
